"""Coloured scans of rooms and buildings, which are mapped through views that are rendered of them."""
