"""Text in, query tree out."""
