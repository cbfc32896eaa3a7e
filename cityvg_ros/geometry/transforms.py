"""Rigid transforms as 4x4 float64 matrices, and a robot's planar pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array, product, unit

QUATERNION_TOLERANCE = 0.05  # by which the length of a pose's quaternion may differ from 1
ROTATION_TOLERANCE = 0.02  # by which a rotation matrix may be off orthonormal


@dataclass(frozen=True, eq=False)
class Pose:
    """A place in the map frame, and the heading there."""

    position: Array  # (3,)
    yaw: float


def rigid(translation: Sequence[float] | Array, quaternion_xyzw: Sequence[float] | Array) -> Array:
    if (
        not np.isfinite([*translation, *quaternion_xyzw]).all()
        or abs(np.linalg.norm(quaternion_xyzw) - 1) > QUATERNION_TOLERANCE
    ):
        raise InputError("the pose is not finite, or its quaternion does not have length 1")
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(quaternion_xyzw).as_matrix()
    matrix[:3, 3] = translation
    return matrix


def quaternion_of(matrix: Array) -> Array:
    """Return the rotation of a transform, as x, y, z, w."""
    return np.asarray(Rotation.from_matrix(matrix[:3, :3]).as_quat())


def is_rigid(matrix: Array) -> bool:
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        return False
    rotation = matrix[:3, :3]
    return bool(
        np.abs(rotation @ rotation.T - np.eye(3)).max() < ROTATION_TOLERANCE
        and np.linalg.det(rotation) > 0
        and np.abs(matrix[3] - (0, 0, 0, 1)).max() < 1e-6
    )


def invert(matrix: Array) -> Array:
    """Invert (..., 4, 4) rigid transforms."""
    inverse, turn = np.zeros(matrix.shape), matrix[..., :3, :3].swapaxes(-1, -2)
    inverse[..., :3, :3], inverse[..., :3, 3:], inverse[..., 3, 3] = turn, -turn @ matrix[..., :3, 3:], 1
    return inverse


def apply(matrix: Array, points: Array) -> Array:
    """Transform (..., 3) points; the result is float64."""
    return np.asarray(product(np.asarray(points), matrix[:3, :3].T) + matrix[:3, 3])


def interpolate(start: Array, end: Array, fraction: float | Array) -> Array:
    """Interpolate one transform or (N, 4, 4): linearly in position, and by slerp in rotation."""
    part = np.asarray(fraction)[..., None]
    turn = Rotation.from_matrix(start[..., :3, :3].swapaxes(-1, -2) @ end[..., :3, :3]).as_rotvec()
    matrix = start + part[..., None] * (end - start)
    matrix[..., :3, :3] = start[..., :3, :3] @ Rotation.from_rotvec(part * turn).as_matrix()
    return np.asarray(matrix)


def displacement(poses: Array, others: Array) -> Array:
    """Return the most metres that the origin, or a point 2 m along an axis, moves between (..., 4, 4) poses."""
    change = poses[..., :3, :] - others[..., :3, :]
    points = change[..., 3:] + change * (2, 2, 2, 0)
    return np.asarray(np.linalg.norm(points, axis=-2).max(-1))


def yaw_of(transform: Array) -> float:
    """Return the heading of a transform's x axis."""
    return float(np.arctan2(transform[1, 0], transform[0, 0]))


def levelling(up: Array) -> Array:
    """Return the least rotation that takes `up` to z."""
    axis = np.cross(up, (0, 0, 1))
    axis = unit(axis) if np.linalg.norm(axis) > 1e-6 else np.eye(3)[0]
    return np.asarray(Rotation.from_rotvec(axis * np.arccos(up[2].clip(-1, 1))).as_matrix())


def axis_named(name: str) -> Array:
    """Return the (3,) unit vector of an axis such as "y" or "-z"."""
    return np.asarray(np.eye(3)["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1))
