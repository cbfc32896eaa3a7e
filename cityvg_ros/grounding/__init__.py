"""Query tree and scene in, answer and reasons out."""
