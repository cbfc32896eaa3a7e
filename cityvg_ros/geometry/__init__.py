"""Boxes, cameras, poses in time and grid keys."""
