"""Depth from posed colour: a plane sweep, smoothed semi-globally, and kept where other views agree."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from time import monotonic

import cv2
import numpy as np
from numba import njit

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
WINDOW = (5, 5)  # pixels that are correlated
NOISE = 1.0  # grey levels: fainter texture correlates with nothing
UNSEEN = 0.7  # the cost where no source sees a point; 0 is a perfect match, and 1 no correlation
SLANT = 0.15  # the cost of moving by one plane between neighbouring pixels
JUMP = 2.0  # the cost of moving by more
DISTINCT = 0.5  # the least cost by which the best plane beats all that are not its neighbours
AGREE = 0.02  # the relative difference within which two views' depths agree
VETO = 2  # the votes for a depth that one view cancels by seeing through it
MIN_PATCH = 30  # pixels below which a patch of depth is dropped


def estimate_depth(
    shots: Sequence[Shot], wanted: Sequence[int] | None = None, seconds: float | None = None
) -> list[Array]:
    """Return (H, W) depth for each of two or more shots, 0 where unsure.

    Only `wanted` shots are swept, 300 of them at most, and after `seconds` no more than 16; the others get zeros.
    A shot is checked against the other swept ones, and against any depth that the rest bring.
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

    def sweep(i: int) -> list[int]:
        others = partners(small, i, typical, JUDGES) if monotonic() < deadline or i in chosen[:MIN_VIEWS] else []
        if others:
            guesses[i] = _best_depth(_smooth(_costs(small[i], [small[j] for j in others[:SOURCES]], planes)), planes)
        return others

    judges = dict(zip(chosen, spread(sweep, chosen), strict=True))

    def check(i: int, veto: int) -> Array:
        return _agreed(small[i], guesses[i], [(small[j], guesses[j]) for j in judges[i]], veto)

    # Only depths that have passed once may count against others.
    for veto in (0, VETO):
        for i, agreed in zip(chosen, spread(partial(check, veto=veto), chosen), strict=True):
            guesses[i] = agreed
    for i in chosen:
        depths[i] = cv2.resize(guesses[i], depths[i].shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return depths


def _costs(shot: Shot, sources: list[Shot], planes: Array) -> Array:
    """Return the (H, W, D) cost volume: one minus the normalised cross-correlation with the two best sources."""
    gray, *grays = (cv2.cvtColor(s.color, cv2.COLOR_RGB2GRAY).astype(np.float32) - 128 for s in (shot, *sources))
    mean = cv2.blur(gray, WINDOW)
    variance = cv2.blur(gray * gray, WINDOW) - mean * mean
    size, flags = gray.shape[::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    best = np.full((2, len(planes), *gray.shape), UNSEEN, np.float32)
    for source, picture in zip(sources, grays, strict=True):
        motion = _projection(shot, source)
        turn = motion[:, :3] @ np.linalg.inv(shot.camera.matrix)
        for d, inverse in enumerate(planes):
            homography = turn + np.outer(motion[:, 3], (0, 0, inverse))
            warped = cv2.warpPerspective(picture, homography, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            sums = (cv2.blur(each, WINDOW) for each in (warped, warped * warped, warped * gray))
            _compete(mean, variance, *sums, homography.astype(np.float32), *picture.shape, best[0, d], best[1, d])
    return np.ascontiguousarray(best.mean(0).transpose(1, 2, 0))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compete(
    mean: Array, variance: Array, other: Array, square: Array, product: Array, h: Array, rows: int, columns: int,
    first: Array, second: Array,
) -> None:  # fmt: skip
    """Enter one source's cost on one plane among each pixel's two lowest, where the source sees the point."""
    noise, bottom, right = np.float32(NOISE**2), np.float32(rows - 1), np.float32(columns - 1)
    for y in range(mean.shape[0]):
        for x in range(mean.shape[1]):
            a, b = np.float32(x), np.float32(y)
            u, v = h[0, 0] * a + h[0, 1] * b + h[0, 2], h[1, 0] * a + h[1, 1] * b + h[1, 2]
            w = h[2, 0] * a + h[2, 1] * b + h[2, 2]
            spreads = (variance[y, x] + noise) * (square[y, x] - other[y, x] * other[y, x] + noise)
            cost = np.float32(1) - (product[y, x] - mean[y, x] * other[y, x]) / np.sqrt(spreads)
            cost = cost if (u >= 0) & (v >= 0) & (u <= right * w) & (v <= bottom * w) else np.float32(UNSEEN)
            lowest = first[y, x]
            first[y, x], second[y, x] = min(lowest, cost), min(second[y, x], max(lowest, cost))


def _smooth(costs: Array) -> Array:
    """Aggregate costs by semi-global matching along rows and columns, both ways."""
    height, width, planes = costs.shape
    total, pixels = np.zeros_like(costs), np.arange(height * width).reshape(height, width)
    for paths in (pixels, pixels[:, ::-1], pixels.T, pixels.T[:, ::-1]):
        _follow(costs.reshape(-1, planes), np.ascontiguousarray(paths), total.reshape(-1, planes))
    return total


@njit(cache=True, nogil=True, fastmath=True)
def _follow(costs: Array, paths: Array, total: Array) -> None:
    planes = costs.shape[1]
    before, now = np.full(planes + 2, 1e6, np.float32), np.empty(planes, np.float32)
    bits = now.view(np.int32)  # positive floats order as their bits do, and a minimum of integers vectorises
    for path in paths:
        before[1:-1] = 0
        for pixel in path:
            for d in range(planes):
                slanted = min(before[d], before[d + 2]) + np.float32(SLANT)
                now[d] = max(costs[pixel, d], np.float32(0)) + min(before[d + 1], slanted, np.float32(JUMP))
            least = bits[0]
            for d in range(planes):
                least = min(least, bits[d])
            floor = np.int32(least).view(np.float32)
            for d in range(planes):
                before[d + 1] = now[d] - floor
                total[pixel, d] += now[d]


def _best_depth(total: Array, planes: Array) -> Array:
    """Refine the lowest cost by a parabola. Depth is 0 at either end of the range, and where another is as low."""
    lowest = total.argmin(2)
    inner = lowest.clip(1, len(planes) - 2)
    left, middle, right = (np.take_along_axis(total, inner[..., None] + k, 2)[..., 0] for k in (-1, 0, 1))
    place = inner + (left - right) / np.maximum(2 * (left + right - 2 * middle), 1e-6)
    np.put_along_axis(total, (inner[..., None] + np.arange(-3, 4)).clip(0, len(planes) - 1), np.inf, 2)
    depth = cv2.medianBlur((1 / np.interp(place, np.arange(len(planes)), planes)).astype(np.float32), 5)
    return np.where((lowest != inner) | (total.min(2) - middle < DISTINCT), 0, depth)


def _agreed(shot: Shot, depth: Array, judges: list[tuple[Shot, Array]], veto: int) -> Array:
    """Keep the depths that other views find too and far fewer see through, and average them with theirs."""
    points = shot.camera.unproject(depth)
    votes, vetoes, ratios = np.zeros((3, *depth.shape), np.float32)
    for other, theirs in judges:
        projected = cv2.transform(points, _projection(shot, other).astype(np.float32))  # (H, W, 3)
        z = np.maximum(projected[..., 2], 1e-6)
        ratio = cv2.remap(theirs, (projected[..., :2] / z[..., None]).clip(-2, 30000), None, cv2.INTER_NEAREST) / z
        agrees = np.abs(ratio - 1) < AGREE
        votes += agrees
        vetoes += ratio > 1 + 4 * AGREE
        ratios += ratio * agrees
    sure = filters.larger_than((votes > veto * vetoes) & (depth > 0), MIN_PATCH)
    return np.where(sure, depth * (ratios + 1) / (votes + 1), 0).astype(np.float32)


def _projection(shot: Shot, other: Shot) -> Array:
    """Return the (3, 4) matrix from one shot's optical frame to the other's homogeneous pixels."""
    return np.asarray(other.camera.matrix @ (invert(other.world_from_camera) @ shot.world_from_camera)[:3])
