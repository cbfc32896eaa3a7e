"""Objects from the sweeps of a LiDAR on the ground."""
