"""Depth from posed colour: a plane sweep, smoothed semi-globally, and kept where other views agree."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from time import monotonic

import cv2
import numpy as np

from cityvg_ros.fields.radiance import sweep_cpu, sweep_cuda
from cityvg_ros.fields.radiance.base import Shot, deadline_in
from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.threads import spread

SAMPLED_VIEWS = 16  # views whose features give the range of depth
MIN_MATCHES = 12  # triangulated features that this needs
MIN_PARALLAX = np.radians(1.5)  # between the two rays of a match
BEST_PARALLAX = np.radians(8.0)  # between two views for stereo
MAX_MISS = 2.0  # pixels by which the two rays of a match may pass each other
ALIKE_COSINE = 0.7  # between the axes of two views whose features are matched
MATCH_RATIO = 0.75  # of the distances to the best match and the second best, in Lowe's ratio test
NEAR_FACTOR = 0.6  # times the depth of near features, at which the sweep begins
FAR_FACTOR = 2  # times that of far ones, at which it ends
MIN_PARTNER_SCORE = 0.02  # about the share of a view that a partner must see from a good angle


def depth_range(shots: Sequence[Shot]) -> tuple[float, float, float] | None:
    """Return near, typical and far depth from features triangulated by the known poses; None if too few match."""
    poses = np.array([shot.world_from_camera for shot in shots])  # (S, 4, 4)
    features = cache(lambda i: _features(shots[i]))
    depths = [np.empty(0)]
    for i in np.unique(np.linspace(0, len(shots) - 1, SAMPLED_VIEWS).astype(int)):
        distances = np.linalg.norm(poses[:, :3, 3] - poses[i, :3, 3], axis=1)
        alike = [
            j for j in np.argsort(distances) if distances[j] > 0 and poses[j, :3, 2] @ poses[i, :3, 2] > ALIKE_COSINE
        ]
        # The right baseline is not known yet, so near and far partners are tried.
        for j in (alike[rank] for rank in (0, 1, 3, 7, 15, 31) if rank < len(alike)):
            depths.append(_triangulate(features(i), features(j), invert(poses[i]) @ poses[j], shots[i].camera.fx))
    found = np.concatenate(depths)
    if len(found) < MIN_MATCHES:
        return None
    near, typical, far = np.percentile(found, [3, 50, 97])
    return NEAR_FACTOR * near, typical, FAR_FACTOR * far


def partners(shots: Sequence[Shot], reference: int, typical: float, count: int) -> list[int]:
    """Return up to `count` views, best first, that see much of what the reference does from a useful angle."""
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
    return [int(j) for j in np.argsort(-scores)[:count] if scores[j] > MIN_PARTNER_SCORE]


def _features(shot: Shot) -> tuple[Array, Array]:
    """Return the (N, 3) unit rays of a view's SIFT features in the optical frame, and their descriptors."""
    gray, camera = cv2.cvtColor(shot.color, cv2.COLOR_RGB2GRAY), shot.camera
    points, descriptors = cv2.SIFT_create(500, contrastThreshold=0.02).detectAndCompute(gray, None)
    pixels = np.array([(*point.pt, 1) for point in points]).reshape(-1, 3)
    return unit(pixels @ np.linalg.inv(camera.matrix).T), descriptors


def _triangulate(mine: tuple[Array, Array], theirs: tuple[Array, Array], mine_from_theirs: Array, fx: float) -> Array:
    """Return the depths, in the first view, of the matches that agree with the poses."""
    if min(len(mine[0]), len(theirs[0])) < 2:
        return np.empty(0)
    nearest = cv2.BFMatcher().knnMatch(mine[1], theirs[1], 2)
    pairs = np.array([(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < MATCH_RATIO * b.distance], int)
    i, j = pairs.reshape(-1, 2).T
    a, b, baseline = mine[0][i], theirs[0][j] @ mine_from_theirs[:3, :3].T, mine_from_theirs[:3, 3]
    cosine = (a * b).sum(1)
    along = (a @ baseline - cosine * (b @ baseline)) / np.maximum(1 - cosine**2, 1e-12)
    miss = np.abs(unit(np.cross(a, b)) @ baseline)
    return (along * a[:, 2])[(cosine < np.cos(MIN_PARALLAX)) & (miss * fx < MAX_MISS * along)]


WIDTH = 256  # pixels, at most
MIN_VIEWS = 16  # views that are swept even after the deadline
MAX_VIEWS = 300  # views that are swept at most
PLANES = 96  # depths that are tried
SOURCES = 6  # views that each is matched with
JUDGES = 16  # views that its depth is checked against
VETO = 2  # the votes for a depth that one view cancels by seeing through it
MIN_PATCH = 30  # pixels below which a patch of depth is dropped


def estimate_depth(
    shots: Sequence[Shot], wanted: Sequence[int] | None = None, seconds: float | None = None, device: str = "cpu"
) -> list[Array]:
    """Return (H, W) depth for each of two or more shots, 0 where unsure.

    Only `wanted` shots are swept, 300 of them at most, and after `seconds` no more than 16; the others get zeros.
    A shot is checked against the other swept ones, and against any depth that the rest bring.
    The sweep and that check run on `device`. The host chooses their range and their views, and drops small patches.
    """
    deadline = deadline_in(seconds)
    depths = [np.zeros_like(shot.depth) for shot in shots]
    small = [Shot.of(s.color, s.depth, s.camera, s.world_from_camera, WIDTH) for s in shots]
    if len(shots) < 2 or (found := depth_range(small)) is None:
        return depths
    near, typical, far = found
    planes = np.linspace(far**-0.5, near**-0.5, PLANES) ** 2  # inverse depths: between even in those and in logarithms
    chosen = np.random.default_rng(0).permutation(range(len(shots)) if wanted is None else wanted)[:MAX_VIEWS].tolist()
    guesses = [shot.depth for shot in small]
    swept_depth = sweep_cpu.swept_depth if device == "cpu" else partial(sweep_cuda.swept_depth, device=device)
    tally = sweep_cpu.tally if device == "cpu" else partial(sweep_cuda.tally, device=device)
    each = spread if device == "cpu" else map  # a GPU takes one view at a time, since each holds a cost volume

    def sweep(i: int) -> list[int]:
        others = partners(small, i, typical, JUDGES) if monotonic() < deadline or i in chosen[:MIN_VIEWS] else []
        if others:
            guesses[i] = swept_depth(small[i], [small[j] for j in others[:SOURCES]], planes)
        return others

    judges = dict(zip(chosen, each(sweep, chosen), strict=True))

    def check(i: int, veto: int) -> Array:
        return _agreed(guesses[i], tally(small[i], guesses[i], [(small[j], guesses[j]) for j in judges[i]]), veto)

    # Only depths that have passed once may count against others.
    for veto in (0, VETO):
        for i, agreed in zip(chosen, list(each(partial(check, veto=veto), chosen)), strict=True):
            guesses[i] = agreed
    for i in chosen:
        depths[i] = cv2.resize(guesses[i], depths[i].shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return depths


def _agreed(depth: Array, tally: Array, veto: int) -> Array:
    """Keep the depths that other views find too and far fewer see through, and average them with theirs."""
    votes, vetoes, ratios = tally
    sure = filters.larger_than((votes > veto * vetoes) & (depth > 0), MIN_PATCH)
    return np.where(sure, depth * (ratios + 1) / (votes + 1), 0).astype(np.float32)
