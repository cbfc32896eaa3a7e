"""Masks and their embeddings for one RGB-D frame."""
