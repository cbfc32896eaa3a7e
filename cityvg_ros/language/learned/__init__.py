"""Parsers that are language models, and their training sentences."""
