"""The `cityvg` command."""
