"""The hierarchical language and instance field."""
