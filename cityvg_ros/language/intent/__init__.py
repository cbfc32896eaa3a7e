"""What a text wants of the robot: to go, to know, to avoid, or nothing."""
