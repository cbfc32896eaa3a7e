"""Scene representations that render colour, depth and weights: 3D Gaussians, Instant-NGP and NeRF."""
