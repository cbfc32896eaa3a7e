"""Readers that turn files and messages into frames, objects and queries."""
