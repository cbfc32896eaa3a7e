"""Objects, sensor data and scenes in memory."""
