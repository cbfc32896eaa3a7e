"""Divides a floor plan into rooms: at doorways by a watershed, and in an open plan by what stands on either side."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit
from scipy.ndimage import maximum_filter1d

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.graph.height_grid import CELL

DOOR_CLEARANCE = 0.7  # metres from the middle of a doorway to its jambs, at most
NARROWING = 0.75  # a doorway's clearance over that of the widest place on either side, at most
MIN_ROOM_AREA = 1.5  # square metres
WALL_SHARE = 2  # cells of a wall that belong to the room beside it


def split_at_doorways(free: Array, clearance: Array, by_furniture: Array) -> Array:
    """Label the enclosed spaces of a mask from 1. `clearance` is each cell's metres to the nearest wall.

    Basins grow from the widest places down, and two that meet stay apart only at a doorway. A gap `by_furniture`, such
    as an aisle between two racks, is none.
    """
    cells = np.flatnonzero(free)
    steps = np.minimum(clearance.ravel()[cells] / (CELL / 8), 255).astype(np.uint8)  # which numpy sorts in linear time
    order = cells[np.argsort(255 - steps, kind="stable")]
    roots = _watershed(order, clearance.ravel(), by_furniture.ravel(), free.shape[1])
    is_room = np.bincount(roots[cells], minlength=1) * CELL**2 >= MIN_ROOM_AREA
    labels = np.zeros(free.size, np.int32)
    labels[cells] = (np.cumsum(is_room) * is_room)[roots[cells]]
    return labels.reshape(free.shape)


@njit(cache=True, nogil=True)
def _watershed(order: Array, clearance: Array, by_furniture: Array, width: int) -> Array:
    """Return each cell's basin by union-find. A basin's root is its widest cell. No cell may lie on the border."""
    parent = np.full(len(clearance), -1)
    for cell in order:
        parent[cell], widest = cell, -1.0
        for other in (cell - 1, cell + 1, cell - width, cell + width):
            if parent[other] >= 0 and clearance[other] > widest:
                parent[cell], widest = _root(parent, other), clearance[other]
        for other in (cell - 1, cell + 1, cell - width, cell + width):
            a, b = _root(parent, cell), _root(parent, other if parent[other] >= 0 else cell)
            wider, narrower = (a, b) if clearance[a] >= clearance[b] else (b, a)
            is_doorway = clearance[cell] <= min(DOOR_CLEARANCE, NARROWING * clearance[narrower])
            if a != b and (by_furniture[cell] or not is_doorway):
                parent[narrower] = wider
    for cell in order:
        parent[cell] = _root(parent, cell)
    return parent


@njit(cache=True, nogil=True)
def _root(parent: Array, cell: int) -> int:
    while parent[cell] != cell:
        parent[cell] = parent[parent[cell]]
        cell = parent[cell]
    return cell


UNKNOWN_ODDS = 2.5  # log-odds that a room's contents must reach for its kind to be named
OPENING_COST = 0.25  # log-odds for each metre along which two rooms have no wall between them
MIN_ZONE_AREA = 6.0  # square metres of a room in an open plan
CORNER_GAIN = 0.15  # log-odds for each metre by which the space is wider just beside a cut, as at a corner or a jamb
CORNER_REACH = 3  # cells that count as just beside it
MARK_DISTANCE = 0.1  # log-odds for each metre between a boundary and the nearest thing, which centres it in a gap
MAX_MARK_DISTANCE = 1.5  # metres of that which count


@dataclass(frozen=True, eq=False)
class Marks:
    """The things that tell kinds of room apart."""

    places: Array  # (M, 2) in cells
    labels: Array  # (M,) a code for each label; several things with one label count once
    odds: Array  # (M, R) log-odds for each kind of room

    def __getitem__(self, rows: Array) -> Marks:
        return Marks(self.places[rows], self.labels[rows], self.odds[rows])

    def running_odds(self) -> Array:
        """Return (M + 1, R) the log-odds that none, the first, the first two and so on give together."""
        total = np.zeros((len(self.labels) + 1, self.odds.shape[1]))
        for label in np.unique(self.labels).tolist():
            total[1:] += np.maximum.accumulate(self.odds * (self.labels == label)[:, None])
        return total


def split_open_plan(cells: Array, marks: Marks, yaw: float) -> list[Array]:
    """Divide a space's (C, 2) cells into rooms, by straight cuts along its walls, which run at `yaw`.

    A cut is made where the two sides are better explained as rooms of different kinds than as one. Each metre of it
    that crosses open floor has a cost, so it runs between the ends of walls if there are any.
    """
    cuts = [_best_cut(cells, marks, np.array([np.cos(angle), np.sin(angle)])) for angle in (yaw, yaw + np.pi / 2)]
    gain, normal, offset = max(cuts, key=lambda cut: cut[0])
    if gain <= 0:
        return [cells]
    is_before, is_mark_before = cells @ normal < offset, marks.places @ normal < offset
    before = split_open_plan(cells[is_before], marks[is_mark_before], yaw)
    return before + split_open_plan(cells[~is_before], marks[~is_mark_before], yaw)


def _best_cut(cells: Array, marks: Marks, normal: Array) -> tuple[float, Array, float]:
    """Return the gain in log-odds of the best cut with this normal, the normal, and the cut's offset along it."""
    if len(marks.labels) < 2:
        return 0.0, normal, 0.0
    along, at = cells @ normal, marks.places @ normal
    counts = np.bincount((along - along.min() + 0.5).astype(int))
    offsets, order = along.min() + np.arange(len(counts)), np.argsort(at)
    passed = np.searchsorted(at[order], offsets)
    before, after = marks[order].running_odds(), marks[order[::-1]].running_odds()[::-1]
    explained = before.max(1) + after.max(1) - before[-1].max() - UNKNOWN_ODDS
    explained[
        (before.argmax(1) == after.argmax(1)) | (np.minimum(before.max(1), after.max(1)) < UNKNOWN_ODDS)
    ] = -np.inf
    opening = CELL * np.convolve(counts, (0.25, 0.5, 0.25), "same") if len(counts) > 2 else CELL * counts
    corner = maximum_filter1d(opening, 2 * CORNER_REACH + 1) - opening
    gain, area = explained[passed] - OPENING_COST * opening, CELL**2 * np.cumsum(counts)
    gain[np.minimum(area, area[-1] - area) < MIN_ZONE_AREA] = -np.inf
    sides = np.concatenate([[-np.inf], at[order], [np.inf]])
    apart = np.minimum(CELL * np.minimum(offsets - sides[passed], sides[passed + 1] - offsets), MAX_MARK_DISTANCE)
    best = int((gain + CORNER_GAIN * corner + MARK_DISTANCE * apart).argmax())
    return float(gain[best]), normal, float(offsets[best])


def wall_yaw(mask: Array) -> float:
    """Return the direction, up to a quarter turn, in which most of a mask's edges run."""
    smooth = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 2)
    slope = (cv2.Scharr(smooth, -1, 1, 0) + 1j * cv2.Scharr(smooth, -1, 0, 1)).ravel()
    slope = slope[np.abs(slope) > 0.5]
    return float(np.angle((np.square(np.square(slope))).sum()) / 4)


def grown_into(labels: Array, open_cells: Array, steps: int) -> Array:
    """Spread labels by so many cells into those that are open and have none."""
    for _ in range(steps):
        spread = cv2.dilate(labels.astype(np.float32), np.ones((3, 3), np.uint8)).astype(labels.dtype)
        labels = np.where(open_cells & (labels == 0), spread, labels)
    return labels


def touching(labels: Array) -> set[tuple[int, int]]:
    """Return the pairs of labels whose cells share a side, both ways round."""
    pairs = set()
    for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        differ = (one != other) & (one > 0) & (other > 0)
        pairs |= set(zip(one[differ].tolist(), other[differ].tolist(), strict=True))
    return pairs | {(b, a) for a, b in pairs}
