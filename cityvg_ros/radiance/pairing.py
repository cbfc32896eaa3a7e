"""How far away a capture's surfaces are, and which of its views suit each other for stereo."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.radiance.base import Shot

SAMPLED_VIEWS = 16
MIN_MATCHES = 12
MIN_PARALLAX, BEST_PARALLAX = np.radians(1.5), np.radians(8.0)
MAX_MISS = 2.0  # pixels by which the two rays of a match may pass each other


def depth_range(shots: Sequence[Shot]) -> tuple[float, float, float] | None:
    """Near, typical and far depth, from features triangulated with the known poses. None if too few match."""
    poses = np.array([shot.world_from_camera for shot in shots])  # (S, 4, 4)
    features = cache(lambda i: _features(shots[i]))
    depths = [np.empty(0)]
    for i in np.unique(np.linspace(0, len(shots) - 1, SAMPLED_VIEWS).astype(int)):
        distances = np.linalg.norm(poses[:, :3, 3] - poses[i, :3, 3], axis=1)
        alike = [j for j in np.argsort(distances) if distances[j] > 0 and poses[j, :3, 2] @ poses[i, :3, 2] > 0.7]
        # The right baseline is not known yet, so near and far partners are tried.
        for j in (alike[rank] for rank in (0, 1, 3, 7, 15, 31) if rank < len(alike)):
            depths.append(_triangulate(features(i), features(j), invert(poses[i]) @ poses[j], shots[i].camera.fx))
    found = np.concatenate(depths)
    if len(found) < MIN_MATCHES:
        return None
    near, typical, far = np.percentile(found, [3, 50, 97])
    return 0.6 * near, typical, 2 * far


def partners(shots: Sequence[Shot], reference: int, typical: float, count: int) -> list[int]:
    """Up to `count` views, best first, that see much of what the reference does and from a useful angle."""
    camera, pose = shots[reference].camera, shots[reference].world_from_camera
    rays = camera.resized(6, 4).unproject(np.ones((4, 6))).reshape(-1, 3)
    probes = apply(pose, np.concatenate([rays * typical * share for share in (0.6, 1, 1.6)]))  # (72, 3)
    outward = unit(probes - pose[:3, 3])
    scores = np.zeros(len(shots))
    for j, other in enumerate(shots):
        local = apply(invert(other.world_from_camera), probes)
        ahead = local[:, 2] > 0.1 * typical
        pixels = other.camera.project(local[ahead])
        inside = ((pixels >= 0) & (pixels < (other.camera.width, other.camera.height))).all(1)
        cosines = (outward * unit(probes - other.world_from_camera[:3, 3])).sum(1)[ahead][inside]
        angles = np.arccos(cosines.clip(-1, 1)) / BEST_PARALLAX
        scores[j] = np.where(angles < 1, angles**2, np.exp(-((angles - 1) ** 2) / 6)).sum() / len(probes)
    return [int(j) for j in np.argsort(-scores)[:count] if scores[j] > 0.02]


def _features(shot: Shot) -> tuple[Array, Array]:
    """(N, 3) unit rays in the optical frame, and their (N, 128) descriptors."""
    gray, camera = cv2.cvtColor(shot.color, cv2.COLOR_RGB2GRAY), shot.camera
    points, descriptors = cv2.SIFT_create(500, contrastThreshold=0.02).detectAndCompute(gray, None)
    pixels = np.array([(*point.pt, 1) for point in points]).reshape(-1, 3)
    return unit(pixels @ np.linalg.inv(camera.matrix).T), descriptors


def _triangulate(mine: tuple[Array, Array], theirs: tuple[Array, Array], mine_from_theirs: Array, fx: float) -> Array:
    """The depths, in the first view, of the matches that agree with the poses."""
    if min(len(mine[0]), len(theirs[0])) < 2:
        return np.empty(0)
    nearest = cv2.BFMatcher().knnMatch(mine[1], theirs[1], 2)
    pairs = np.array([(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.75 * b.distance], int)
    i, j = pairs.reshape(-1, 2).T
    a, b, baseline = mine[0][i], theirs[0][j] @ mine_from_theirs[:3, :3].T, mine_from_theirs[:3, 3]
    cosine = (a * b).sum(1)
    along = (a @ baseline - cosine * (b @ baseline)) / np.maximum(1 - cosine**2, 1e-12)
    miss = np.abs(unit(np.cross(a, b)) @ baseline)
    return (along * a[:, 2])[(cosine < np.cos(MIN_PARALLAX)) & (miss * fx < MAX_MISS * along)]
