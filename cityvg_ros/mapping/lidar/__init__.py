"""Objects from a LiDAR's sweeps."""
