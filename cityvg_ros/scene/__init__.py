"""The map: its data model, and the SQLite file that stores it."""
