"""Objects from aerial point clouds, one tile at a time."""
