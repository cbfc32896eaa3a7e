"""Scene representations that render colour, depth and weights: 3D Gaussians, Instant-NGP and NeRF."""

from cityvg_ros.radiance.backends import BACKENDS, open_radiance, radiance_device
from cityvg_ros.radiance.base import Primitives, Radiance, Rendering, Shot, Weights
from cityvg_ros.radiance.splat_ply import write_splat_ply
from cityvg_ros.radiance.stereo import estimate_depth

__all__ = [
    "BACKENDS",
    "Primitives",
    "Radiance",
    "Rendering",
    "Shot",
    "Weights",
    "estimate_depth",
    "open_radiance",
    "radiance_device",
    "write_splat_ply",
]
