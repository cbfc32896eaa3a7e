"""Choosing one of each set of hypotheses that occupy the same space. Boxes given as certain are all kept."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import bounds_overlap, bounds_volume, grown
from cityvg_ros.scene.scene import Scene

MARGIN = 0.05  # gives flat things a volume
# Shares of the smaller box. A detector's boxes are mostly whole things, so they must overlap more to be rivals.
SAME_SPACE = 0.25
CONTAINED = 0.65
# A whole replaces its part when it is at most this much weaker, in log units, and its size at most this much odder.
WEAKER, ODDER = 1.0, 0.35


def distinct_objects(scene: Scene, rows: Array, merit: Array, size_fit: Array) -> Array:
    """Positions in `rows`, best first, of the objects that share their space with no better one.

    A sofa's seat often looks more like a sofa than the whole does, so wholes go before their parts.
    """
    mapped = scene.is_mapped[rows]
    uncertain = np.flatnonzero(mapped | (scene.scores[rows] < 1))
    bounds = grown(scene.bounds[rows], MARGIN)
    volume = bounds_volume(bounds)
    small, large = _touching(bounds, uncertain)
    share = bounds_overlap(bounds[small], bounds[large]) / np.minimum(volume[small], volume[large])
    is_part = (share > CONTAINED) & (volume[large] > 1.3 * volume[small])
    is_part &= (merit[large] > merit[small] - WEAKER) & (size_fit[large] > size_fit[small] - ODDER)
    priority = merit + 0.1 * np.log(volume) * mapped
    priority[small[is_part]] -= 100

    same = share > np.where(mapped[small] & mapped[large], SAME_SPACE, CONTAINED)
    rivals: dict[int, list[int]] = {}
    for a, b in zip(small[same].tolist(), large[same].tolist(), strict=True):
        rivals.setdefault(a, []).append(b)
        rivals.setdefault(b, []).append(a)
    keep = np.ones(len(rows), bool)
    for i in uncertain[np.argsort(-priority[uncertain], kind="stable")].tolist():
        if keep[i]:
            keep[rivals.get(i, [])] = False
    kept = np.flatnonzero(keep)
    return kept[np.argsort(-merit[kept], kind="stable")]


def _touching(bounds: Array, among: Array) -> tuple[Array, Array]:
    """Pairs that may overlap, the smaller in volume first."""
    center, side = bounds[among].mean(1), np.ptp(bounds[among], axis=1).max(1)
    near = KDTree(center).query_ball_point(center, side, p=np.inf)
    a = np.repeat(among, [len(found) for found in near])
    b = among[np.concatenate([np.empty(0, int), *near])]
    a, b = a[a != b], b[a != b]
    swap = bounds_volume(bounds[a]) > bounds_volume(bounds[b])
    return np.where(swap, b, a), np.where(swap, a, b)
