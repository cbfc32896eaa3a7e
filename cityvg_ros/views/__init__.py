"""Pictures of the map and of answers."""
