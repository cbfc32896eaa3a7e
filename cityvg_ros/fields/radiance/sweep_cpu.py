"""The plane sweep of one view on a CPU: its cost volume, semi-global matching, the best depth, and its check."""

from __future__ import annotations

import cv2
import numpy as np
from numba import njit

from cityvg_ros.fields.radiance.base import Shot
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import invert

WINDOW = (5, 5)  # pixels that are correlated
NOISE = 1.0  # grey levels: fainter texture correlates with nothing
UNSEEN = 0.7  # the cost where no source sees a point; 0 is a perfect match, and 1 no correlation
SLANT = 0.15  # the cost of moving by one plane between neighbouring pixels
JUMP = 2.0  # the cost of moving by more
DISTINCT = 0.5  # the least cost by which the best plane beats all that are not its neighbours
NEIGHBOURS = 3  # planes on either side of the best that are its neighbours
AGREE = 0.02  # the relative difference within which two views' depths agree
BEYOND = 4 * AGREE  # the same, beyond which a view sees through a point
MEDIAN = 5  # pixels across the median filter of depth


def swept_depth(shot: Shot, sources: list[Shot], planes: Array) -> Array:
    """Return the (H, W) depth at which the sources match a shot best, among (D,) inverse depths; 0 where unsure."""
    return _best_depth(_smooth(_costs(shot, sources, planes)), planes)


def tally(shot: Shot, depth: Array, judges: list[tuple[Shot, Array]]) -> Array:
    """Return (3, H, W): the judges that agree with a depth, those that see through it, and the sum of agreed ratios."""
    points = shot.camera.unproject(depth)
    votes, vetoes, ratios = sums = np.zeros((3, *depth.shape), np.float32)
    for other, theirs in judges:
        projected = cv2.transform(points, projection(shot, other).astype(np.float32))  # (H, W, 3)
        z = np.maximum(projected[..., 2], 1e-6)
        ratio = cv2.remap(theirs, (projected[..., :2] / z[..., None]).clip(-2, 30000), None, cv2.INTER_NEAREST) / z
        agrees = np.abs(ratio - 1) < AGREE
        votes += agrees
        vetoes += ratio > 1 + BEYOND
        ratios += ratio * agrees
    return sums


def centred_gray(shot: Shot) -> Array:
    return np.asarray(cv2.cvtColor(shot.color, cv2.COLOR_RGB2GRAY).astype(np.float32) - 128)


def homographies(shot: Shot, source: Shot, planes: Array) -> Array:
    """Return the (D, 3, 3) maps from a shot's pixels to a source's, by way of each plane."""
    motion = projection(shot, source)
    turn = motion[:, :3] @ np.linalg.inv(shot.camera.matrix)
    return np.asarray(turn + planes[:, None, None] * np.outer(motion[:, 3], (0, 0, 1)))


def projection(shot: Shot, other: Shot) -> Array:
    """Return the (3, 4) matrix from one shot's optical frame to the other's homogeneous pixels."""
    return np.asarray(other.camera.matrix @ (invert(other.world_from_camera) @ shot.world_from_camera)[:3])


def _costs(shot: Shot, sources: list[Shot], planes: Array) -> Array:
    """Return the (H, W, D) cost volume: one minus the normalised cross-correlation with the two best sources."""
    gray, *grays = (centred_gray(each) for each in (shot, *sources))
    mean = cv2.blur(gray, WINDOW)
    variance = cv2.blur(gray * gray, WINDOW) - mean * mean
    size, flags = gray.shape[::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    best = np.full((2, len(planes), *gray.shape), UNSEEN, np.float32)
    for source, picture in zip(sources, grays, strict=True):
        for d, homography in enumerate(homographies(shot, source, planes)):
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
    np.put_along_axis(
        total, (inner[..., None] + np.arange(-NEIGHBOURS, NEIGHBOURS + 1)).clip(0, len(planes) - 1), np.inf, 2
    )
    depth = cv2.medianBlur((1 / np.interp(place, np.arange(len(planes)), planes)).astype(np.float32), MEDIAN)
    return np.where((lowest != inner) | (total.min(2) - middle < DISTINCT), 0, depth)
