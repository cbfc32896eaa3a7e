"""Superpixels that cross no edge in depth, shape or colour, and their average-linkage clustering."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.segmentation.surface import FAR_DEPTH, Surface

MIN_SUPERPIXEL_PIXELS = 16  # smaller ones are absorbed by a neighbour
CONTACT_METRES = 0.05  # the side of the cells in which superpixels touch; twice that from `FAR_DEPTH` on
_LEVELS = 1024  # buckets of the counting sort of the edges
_LEVELS_PER_UNIT = 8  # of those buckets in one unit of weight
JUMP_METRES = 0.012  # of depth between neighbouring pixels that make a depth edge at the camera
JUMP_GROWTH = 0.022  # more metres for each metre of depth
LIGHTNESS_WEIGHT = 0.4  # of a squared step in lightness, against 1 for hue
JUMP_WEIGHT = 60.0  # what a depth edge adds to the weight between two pixels, in CIELAB units
TURN_WEIGHT = 20  # what each radian between their normals adds
HOLE_WEIGHT = 6.0  # what the border of a hole in depth adds
MERGE_SCALE = 30  # Felzenszwalb and Huttenlocher's k; a larger one gives larger superpixels


@dataclass(frozen=True, eq=False)
class Superpixels:
    labels: Array  # (h, w) int32
    pixels: Array  # (A,)
    measured: Array  # (A,) bool: most of its pixels have depth
    center: Array  # (A, 3) in the axes of `Surface.points`
    normal: Array  # (A, 3) the mean of unit normals, so shorter where the patch is curved
    lab: Array  # (A, 3)
    area: Array  # (A,) square metres, as seen from the camera


@dataclass(frozen=True, eq=False)
class Borders:
    """Pairs of superpixels that meet in the image or touch in space. The cues run from 0 up."""

    a: Array  # (E,)
    b: Array
    length: Array  # in pixels
    in_image: Array  # bool
    touching: Array  # bool: within a few centimetres in space
    jump: Array  # share of the border that is a depth edge
    step: Array  # mean difference in depth across the border, in metres; infinite where unknown
    concave: Array  # 1 is a right-angled inner corner
    convex: Array  # 1 is a right-angled outer corner
    contrast: Array  # colour step across the border, in CIELAB units


def over_segment(surface: Surface) -> tuple[Superpixels, Borders]:
    """Cut a frame into superpixels, and measure the cues along their borders."""
    labels = _label(surface.bridged, surface.normals, surface.lab)
    count = int(labels.max()) + 1
    sums = _sums(labels, count, surface.bridged, surface.points, surface.normals, surface.lab)
    pixels, with_depth = sums[:, 0], np.maximum(sums[:, 1:2], 1)
    area = sums[:, 11] / (surface.camera.fx * surface.camera.fy)
    superpixels = Superpixels(
        labels, pixels, sums[:, 1] > pixels / 2, sums[:, 2:5] / with_depth, sums[:, 5:8] / with_depth,
        sums[:, 8:11] / pixels[:, None], area,
    )  # fmt: skip
    pairs, cues = _borders(labels, count, surface.bridged, surface.points, surface.normals, surface.lab)
    length, with_depth = cues[:, 0], np.maximum(cues[:, 1], 1)
    smooth = np.maximum(cues[:, 1] - cues[:, 2], 1)
    jump = np.where(cues[:, 1] > 0, cues[:, 2] / with_depth, 1.0)
    borders = Borders(
        pairs[:, 0], pairs[:, 1], np.maximum(length, 2), length > 0, (cues[:, 6] > 0) | (jump < 0.5), jump,
        np.where(cues[:, 1] > 0, cues[:, 7] / with_depth, np.inf),
        cues[:, 3] / smooth, cues[:, 4] / smooth, cues[:, 5] / np.maximum(length, 1),
    )  # fmt: skip
    return superpixels, borders


@njit(cache=True, nogil=True, inline="always")
def _find_root(parent: Array, node: int) -> int:
    """Find a node's set in a union-find forest, with path halving."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@njit(cache=True, nogil=True, inline="always", fastmath=True)
def _color_step(lab: Array, p: int, q: int) -> float:
    """Return the distance between two pixels' colours. Lightness counts less, because shading changes it."""
    return float(
        np.sqrt(
            LIGHTNESS_WEIGHT * (lab[p, 0] - lab[q, 0]) ** 2
            + (lab[p, 1] - lab[q, 1]) ** 2
            + (lab[p, 2] - lab[q, 2]) ** 2
        )
    )


@njit(cache=True, nogil=True, inline="always", fastmath=True)
def _is_jump(z: float, other: float) -> bool:
    return abs(z - other) > JUMP_METRES + JUMP_GROWTH * min(z, other)


@njit(cache=True, nogil=True, fastmath=True)
def _label(depth: Array, normals: Array, lab: Array) -> Array:
    """Label the pixels by Felzenszwalb and Huttenlocher's graph segmentation, with a counting sort of the edges."""
    height, width = depth.shape
    size = height * width
    z, n, c = depth.ravel(), normals.reshape(size, 3), lab.reshape(size, 3)
    level = np.full(2 * size, -1, np.int32)  # edge 2p goes right from pixel p, edge 2p + 1 down
    starts = np.zeros(_LEVELS + 1, np.int32)
    for p in range(size):
        for down in range(2):
            q = p + (width if down else 1)
            if q >= size or (not down and q % width == 0):
                continue
            weight = _color_step(c, p, q)
            if z[p] > 0 and z[q] > 0:
                turn = np.sqrt((n[p, 0] - n[q, 0]) ** 2 + (n[p, 1] - n[q, 1]) ** 2 + (n[p, 2] - n[q, 2]) ** 2)
                weight += JUMP_WEIGHT if _is_jump(z[p], z[q]) else TURN_WEIGHT * turn
            elif z[p] > 0 or z[q] > 0:
                weight += HOLE_WEIGHT
            level[2 * p + down] = min(int(weight * _LEVELS_PER_UNIT), _LEVELS - 1)
            starts[level[2 * p + down] + 1] += 1
    starts = np.cumsum(starts).astype(np.int32)
    order = np.empty(starts[-1], np.int32)
    for edge in range(2 * size):
        if level[edge] >= 0:
            order[starts[level[edge]]] = edge
            starts[level[edge]] += 1

    parent, pixels, inner = np.arange(size, dtype=np.int32), np.ones(size, np.int32), np.zeros(size, np.float32)
    for absorb_small in range(2):
        for edge in order:
            a, b = _find_root(parent, edge >> 1), _find_root(parent, (edge >> 1) + (width if edge & 1 else 1))
            if a == b:
                continue
            weight = level[edge] / _LEVELS_PER_UNIT
            if absorb_small:
                join = min(pixels[a], pixels[b]) < MIN_SUPERPIXEL_PIXELS
            else:
                join = weight <= min(inner[a] + MERGE_SCALE / pixels[a], inner[b] + MERGE_SCALE / pixels[b])
            if join:
                if pixels[a] < pixels[b]:
                    a, b = b, a
                parent[b], inner[a] = a, weight
                pixels[a] += pixels[b]

    labels, number, count = np.empty(size, np.int32), np.full(size, -1, np.int32), 0
    for p in range(size):
        a = _find_root(parent, p)
        if number[a] < 0:
            number[a] = count
            count += 1
        labels[p] = number[a]
    return labels.reshape(height, width)


@njit(cache=True, nogil=True)
def _sums(labels: Array, count: int, depth: Array, points: Array, normals: Array, lab: Array) -> Array:
    """Return (A, 12) sums over each superpixel: pixels, those with depth, points, normals, colours, squared depth."""
    sums = np.zeros((count, 12))
    for v in range(labels.shape[0]):
        for u in range(labels.shape[1]):
            superpixel = labels[v, u]
            sums[superpixel, 0] += 1
            sums[superpixel, 1] += depth[v, u] > 0
            sums[superpixel, 11] += depth[v, u] ** 2
            for k in range(3):
                sums[superpixel, 2 + k] += points[v, u, k]
                sums[superpixel, 5 + k] += normals[v, u, k]
                sums[superpixel, 8 + k] += lab[v, u, k]
    return sums


@njit(cache=True, nogil=True, inline="always")
def _slot(slots: Array, pairs: Array, used: int, a: int, b: int) -> tuple[int, int]:
    """Return the row of a pair of superpixels, adding one if it is new, and the number of rows in use."""
    a, b = min(a, b), max(a, b)
    if slots[a, b] == 0:
        pairs[used, 0], pairs[used, 1] = a, b
        used += 1
        slots[a, b] = used
    return slots[a, b] - 1, used


@njit(cache=True, nogil=True, fastmath=True)
def _borders(labels: Array, count: int, depth: Array, points: Array, normals: Array, lab: Array) -> tuple[Array, Array]:
    """Return (E, 2) pairs and their (E, 8) sums of cues.

    Those are length, length with depth, jumps, concavity, convexity, contrast, contacts and steps in depth.
    """
    height, width = labels.shape
    size = height * width
    superpixel, z, c = labels.ravel(), depth.ravel(), lab.reshape(size, 3)
    x, n = points.reshape(size, 3), normals.reshape(size, 3)
    slots, used = np.zeros((count, count), np.int32), 0
    rows = min(3 * size, count * count)
    pairs, cues = np.empty((rows, 2), np.int32), np.zeros((rows, 8))
    for v in range(height):
        for u in range(width):
            p = v * width + u
            for step, at, end in ((1, u, width), (width, v, height)):
                q = p + step
                if at + 1 == end or superpixel[p] == superpixel[q]:
                    continue
                row, used = _slot(slots, pairs, used, superpixel[p], superpixel[q])
                cues[row, 0] += 1
                # Colour and normals are blurred at the border itself, so read them a little further in.
                cues[row, 5] += _color_step(c, p - step * min(1, at), q + step * min(1, end - at - 2))
                if z[p] == 0 or z[q] == 0:
                    continue
                cues[row, 1] += 1
                cues[row, 7] += abs(z[p] - z[q])
                if _is_jump(z[p], z[q]):
                    cues[row, 2] += 1
                    continue
                i, j = p, q
                for k in range(1, 4):
                    if k <= at and superpixel[p - k * step] == superpixel[p] and z[p - k * step] > 0:
                        i = p - k * step
                    if at + 1 + k < end and superpixel[q + k * step] == superpixel[q] and z[q + k * step] > 0:
                        j = q + k * step
                bend, span = 0.0, 1e-12
                for k in range(3):
                    bend += (n[i, k] - n[j, k]) * (x[j, k] - x[i, k])
                    span += (x[j, k] - x[i, k]) ** 2
                cues[row, 3 if bend > 0 else 4] += abs(bend) / np.sqrt(span) / 1.41

    # Leaves, chair legs and the halves of a partly hidden thing meet in space without meeting in the image.
    for shift in (0.0, 0.5):
        first = np.full(1 << 16, -1, np.int32)
        for p in range(0, size, 2):
            if z[p] == 0:
                continue
            cell = CONTACT_METRES * (1 if z[p] < FAR_DEPTH else 2)
            i, j, k = (
                int(np.floor(x[p, 0] / cell + shift)),
                int(np.floor(x[p, 1] / cell + shift)),
                int(np.floor(x[p, 2] / cell + shift)),
            )
            bucket = (i * 73856093 ^ j * 19349663 ^ k * 83492791) & 0xFFFF
            q, first[bucket] = first[bucket], p
            if q < 0 or superpixel[p] == superpixel[q]:
                continue
            if abs(x[p, 0] - x[q, 0]) + abs(x[p, 1] - x[q, 1]) + abs(x[p, 2] - x[q, 2]) < 3 * cell:
                row, used = _slot(slots, pairs, used, superpixel[p], superpixel[q])
                cues[row, 6] += 1
    return pairs[:used], cues[:used]


def group(start: Array, borders: Borders, usable: Array, cost: Array | float, limit: float) -> Array:
    """Merge groups of superpixels while the mean cost along their common border is under the limit.

    `start` (A,) names each superpixel's group by one of its superpixels, and so does the result.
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
            i, j = _find_root(parent, a[e]), _find_root(parent, b[e])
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
        parent[i] = _find_root(parent, i)
    return parent
