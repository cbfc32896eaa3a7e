"""Grounding: finds the objects of a scene that a text means, and gives the reasons."""
