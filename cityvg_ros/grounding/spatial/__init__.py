"""The solver for spatial relations."""
