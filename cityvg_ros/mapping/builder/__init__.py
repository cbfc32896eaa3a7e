"""`MapBuilder`, through which every sensor reading reaches a map."""
