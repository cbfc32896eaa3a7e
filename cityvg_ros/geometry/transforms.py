"""Rigid transforms as 4x4 float64 matrices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array


def rigid(translation: Sequence[float] | Array, quaternion_xyzw: Sequence[float] | Array) -> Array:
    if not np.isfinite([*translation, *quaternion_xyzw]).all() or abs(np.linalg.norm(quaternion_xyzw) - 1) > 0.05:
        raise InputError("the pose is not finite, or its quaternion does not have length 1")
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(quaternion_xyzw).as_matrix()
    matrix[:3, 3] = translation
    return matrix


def quaternion_of(matrix: Array) -> Array:
    """The rotation of a transform, as x, y, z, w."""
    return np.asarray(Rotation.from_matrix(matrix[:3, :3]).as_quat())


def is_rigid(matrix: Array) -> bool:
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        return False
    rotation = matrix[:3, :3]
    return bool(
        np.abs(rotation @ rotation.T - np.eye(3)).max() < 0.02
        and np.linalg.det(rotation) > 0
        and np.abs(matrix[3] - (0, 0, 0, 1)).max() < 1e-6
    )


def invert(matrix: Array) -> Array:
    inverse = np.eye(4)
    inverse[:3, :3] = matrix[:3, :3].T
    inverse[:3, 3] = -matrix[:3, :3].T @ matrix[:3, 3]
    return inverse


def apply(matrix: Array, points: Array) -> Array:
    """Transform (..., 3) points; the result is float64."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def interpolate(start: Array, end: Array, fraction: float) -> Array:
    """Linear in position, along the shortest arc in rotation."""
    turn = Rotation.from_matrix(start[:3, :3].T @ end[:3, :3]).as_rotvec()
    matrix = start + fraction * (end - start)
    matrix[:3, :3] = start[:3, :3] @ Rotation.from_rotvec(fraction * turn).as_matrix()
    return matrix


def yaw_of(transform: Array) -> float:
    """The heading of its x axis."""
    return float(np.arctan2(transform[1, 0], transform[0, 0]))
