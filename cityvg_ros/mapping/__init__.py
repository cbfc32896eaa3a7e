"""From sensor data to the objects of a map."""
