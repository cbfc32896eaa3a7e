"""Objects from aerial surveys."""
