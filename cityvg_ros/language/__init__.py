"""Turns a text into an intent and a query tree."""
