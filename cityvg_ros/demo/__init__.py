"""`make demo`: maps the bundled garage, asks for things in it, and draws the answers."""
