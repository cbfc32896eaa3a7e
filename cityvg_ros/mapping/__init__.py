"""Posed RGB-D frames in, objects out."""
