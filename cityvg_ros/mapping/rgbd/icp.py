"""Point-to-plane ICP between depth images, by Open3D. Where that cannot be imported, it proposes nothing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from cityvg_ros.errors import one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.mapping.rgbd.visibility import DepthView

VOXEL = 0.1  # metres to which the other views' points are thinned
STRIDE = 4  # pixels between those points before that
MAX_DEPTH = 6.0  # metres beyond which depth is too noisy to align with
LEAST_POINTS = 30  # in each cloud, without which there is nothing to align
MATCH_METRES = (1.0, 0.5, 0.2, 0.1)  # within which points are paired, in each round
ITERATIONS = 15  # of each round, at most
CONVERGED = 1e-3  # the relative change of the fit at which a round ends
START_METRES = 1.2  # from the given pose to the further starts
MAX_TILT = 0.1  # radians; a localiser knows which way is down, so a result that tilts more is a false fit
_STARTS = [(0.0, 0.0), *(START_METRES * np.array([np.cos(x), np.sin(x)]) for x in np.arange(6) * np.pi / 3)]


def icp_poses(others: Sequence[DepthView], depth_view: DepthView) -> Array:
    """Return the (T, 4, 4) poses at which ICP settles, from the view's own pose and from a ring around it."""
    if open3d_problem():
        return np.empty((0, 4, 4))
    # Open3D turns about the origin, so that is put at the camera: a map's own may be kilometres away.
    world_from_local = np.eye(4)
    world_from_local[:3, 3] = depth_view.pose[:3, 3]
    local_pose = np.linalg.solve(world_from_local, depth_view.pose)
    known = np.concatenate([_points(other) for other in others]) - depth_view.pose[:3, 3]
    if min(len(known), len(depth_view.samples)) < LEAST_POINTS:
        return np.empty((0, 4, 4))
    source, target = _cloud(apply(local_pose, depth_view.samples)), _cloud(known).voxel_down_sample(VOXEL)
    target.estimate_normals()
    motions = np.array([_register(source, target, start) for start in _STARTS])
    return np.asarray(world_from_local @ motions[motions[:, 2, 2] > np.cos(MAX_TILT)] @ local_pose)


@cache
def open3d_problem() -> str:
    """Import Open3D, and say why that fails, or nothing if it works."""
    names = set(os.environ)
    try:
        import open3d  # noqa: F401
    except (ImportError, OSError) as error:  # it is an extra, and needs system libraries
        return one_line(error)
    finally:
        if "TCM_ENABLE" not in names:  # it sets this, but the environment is the caller's
            os.environ.pop("TCM_ENABLE", None)
    return ""


def _register(source: Any, target: Any, start: Sequence[float]) -> Array:
    """Return the (4, 4) motion that lays one cloud on another, from a first shift in x and y."""
    from open3d import pipelines

    library, motion = pipelines.registration, np.eye(4)
    motion[:2, 3], criteria = start, library.ICPConvergenceCriteria(CONVERGED, CONVERGED, ITERATIONS)
    for metres in MATCH_METRES:
        estimation = library.TransformationEstimationPointToPlane(library.TukeyLoss(metres))
        motion = library.registration_icp(source, target, metres, motion, estimation, criteria).transformation
    return motion


def _points(depth_view: DepthView) -> Array:
    """Return (N, 3) of a view's points in the world."""
    points = depth_view.camera.unproject(depth_view.depth)[::STRIDE, ::STRIDE].reshape(-1, 3)
    return apply(depth_view.pose, points[(points[:, 2] > 0) & (points[:, 2] < MAX_DEPTH)].astype(np.float64))


def _cloud(points: Array) -> Any:
    from open3d import geometry, utility

    return geometry.PointCloud(utility.Vector3dVector(points))
