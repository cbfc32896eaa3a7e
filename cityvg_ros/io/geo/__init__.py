"""Landmarks from GeoJSON and OpenStreetMap."""
