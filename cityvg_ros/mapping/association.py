"""Which known object does each new mask show?

A mask is compared with earlier masks only on the surface that both keyframes see. So a table that
comes into view piece by piece stays one object, while its top and its whole remain two.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.view import View, land

NO_OWNER = -1
STRIDE = 2
MIN_SHARED_PIXELS = 24


@dataclass(frozen=True, eq=False)
class Overlap:
    ids: Array  # (O,) the objects that the earlier keyframes show
    iou: Array  # (M, O) of each new mask with each object, over all those keyframes
    visible: Array  # (O,) pixels of the new keyframe that show the object

    def only(self, kept: Array) -> Overlap:
        return Overlap(self.ids[kept], self.iou[:, kept], self.visible[kept])


def overlap(view: View, earlier: list[tuple[View, Array]]) -> Overlap:
    """`earlier` pairs each keyframe with the (M,) ids of what its masks show."""
    ids = np.unique(np.concatenate([[NO_OWNER], *(owners for _, owners in earlier)]))[1:]
    shared, union = np.zeros((2, len(view.keyframe.masks), len(ids)))
    visible = np.zeros(len(ids))
    now = view.keyframe
    for other, owners in earlier:
        column = np.where(owners == NO_OWNER, -1, np.searchsorted(ids, owners))
        _accumulate(
            now.depth, now.masks.atoms, view.lens, view.starts, view.covering,
            other.camera_from_world @ now.world_from_camera,
            other.keyframe.depth, other.keyframe.masks.atoms, other.lens, other.starts, other.covering,
            column, shared, union, visible,
        )  # fmt: skip
    return Overlap(ids, shared / np.maximum(union, MIN_SHARED_PIXELS), visible)


@njit(cache=True, nogil=True, fastmath=True)
def _accumulate(
    depth: Array, atoms: Array, lens: Array, starts: Array, covering: Array,
    other_from_this: Array,
    other_depth: Array, other_atoms: Array, other_lens: Array, other_starts: Array, other_covering: Array,
    column: Array, shared: Array, union: Array, visible: Array,
) -> None:  # fmt: skip
    masks, others = shared.shape[0], len(column)
    both, here, there = np.zeros((masks, others)), np.zeros(masks), np.zeros(others)
    for v in range(0, depth.shape[0], STRIDE):
        # Neighbouring pixels mostly join the same two atoms, so they are counted in runs.
        atom, other_atom, run = 0, 0, 0
        for u in range(0, depth.shape[1] + STRIDE, STRIDE):
            a, b = -1, -1
            if u < depth.shape[1]:
                z = depth[v, u]
                if z == 0:
                    continue
                row, col, behind = land(
                    (u - lens[2]) * z / lens[0],
                    (v - lens[3]) * z / lens[1],
                    z,
                    other_from_this,
                    other_lens,
                    other_depth,
                )
                if row < 0 or abs(behind) > 1:
                    continue
                a, b = atoms[v, u] + 0, other_atoms[row, col] + 0  # as signed integers
            if a != atom or b != other_atom:
                for j in range(other_starts[other_atom], other_starts[other_atom + 1]):
                    there[other_covering[j]] += run
                for i in range(starts[atom], starts[atom + 1]):
                    here[covering[i]] += run
                    for j in range(other_starts[other_atom], other_starts[other_atom + 1]):
                        both[covering[i], other_covering[j]] += run
                atom, other_atom, run = a, b, 0
            run += STRIDE * STRIDE
    for j in range(others):
        if column[j] >= 0 and there[j] > 0:
            visible[column[j]] = max(visible[column[j]], there[j])
            for i in range(masks):
                shared[i, column[j]] += both[i, j]
                union[i, column[j]] += here[i] + there[j] - both[i, j]
