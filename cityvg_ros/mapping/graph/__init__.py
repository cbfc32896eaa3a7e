"""The scene graph: things from hypotheses, and the rooms and storeys that they are in."""
