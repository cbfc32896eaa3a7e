"""Preparing and checking sensor data, whichever file or topic it came from."""
