"""Average-linkage clustering on a sparse graph."""

from __future__ import annotations

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.atoms import Borders, root


def group(start: Array, borders: Borders, usable: Array, cost: Array | float, limit: float) -> Array:
    """Merge groups of atoms while the mean cost along their common border is under the limit.

    `start` (A,) names each atom's group by one of its atoms, and so does the result.
    """
    length = borders.length[usable]
    total = np.broadcast_to(cost, usable.shape)[usable] * length
    return np.asarray(_merge(start.astype(np.int32), borders.a[usable], borders.b[usable], length, total, limit))


@njit(cache=True, nogil=True)
def _merge(parent: Array, a: Array, b: Array, length: Array, total: Array, limit: float) -> Array:
    count, edges = len(parent), len(a)
    best, head, slot = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int32)
    following, alive = np.empty(edges, np.int32), np.arange(edges, dtype=np.int32)
    merged = True
    while merged:
        # Bucket the edges by their lower end, to add up those that now join the same two groups.
        head[:], slot[:], best[:] = -1, -1, -1
        for e in alive[:edges]:
            i, j = root(parent, a[e]), root(parent, b[e])
            if i != j:
                a[e], b[e] = min(i, j), max(i, j)
                following[e], head[a[e]] = head[a[e]], e
        edges = 0
        for i in range(count):
            e = head[i]
            while e >= 0:
                twin = slot[b[e]]
                if twin >= 0 and a[twin] == i:
                    length[twin] += length[e]
                    total[twin] += total[e]
                else:
                    slot[b[e]], alive[edges] = e, e
                    edges += 1
                e = following[e]
        for e in alive[:edges]:
            for i in (a[e], b[e]):
                if best[i] < 0 or total[e] / length[e] < total[best[i]] / length[best[i]]:
                    best[i] = e
        # Groups that are each other's best neighbour would merge in the greedy order too.
        merged = False
        for e in alive[:edges]:
            if best[a[e]] == e and best[b[e]] == e and total[e] < limit * length[e]:
                parent[b[e]], merged = a[e], True
    for i in range(count):
        parent[i] = root(parent, i)
    return parent
