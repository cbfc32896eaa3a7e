"""Where a robot can stand and drive, and the pose from which it approaches an object."""
