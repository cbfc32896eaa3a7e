"""The map file. All SQL is here."""
