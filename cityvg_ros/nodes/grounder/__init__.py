"""The `grounder` node: it answers goals and queries from the map file."""
