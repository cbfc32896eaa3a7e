"""Data association: which known hypothesis each new mask shows, and starting, merging and dropping hypotheses.

A mask is compared with earlier masks only on the surface that both keyframes see. So a table that
comes into view piece by piece stays one object, while its top and its whole remain two.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.rgbd.visibility import View, project_point
from cityvg_ros.scene.model.objects import Hypothesis, Observation

NO_OWNER = -1
STRIDE = 2  # pixels between those that are compared
MIN_SHARED_PIXELS = 24  # the least union that an IoU is taken over, so that slivers match nothing


@dataclass(frozen=True, eq=False)
class Overlap:
    ids: Array  # (O,) the objects that the earlier keyframes show
    iou: Array  # (M, O) of each new mask with each object, over all those keyframes
    visible: Array  # (O,) pixels of the new keyframe that show the object

    def only(self, kept: Array) -> Overlap:
        return Overlap(self.ids[kept], self.iou[:, kept], self.visible[kept])


def overlap(view: View, earlier: list[tuple[View, Array]]) -> Overlap:
    """Compute the IoU of new masks with known hypotheses. `earlier` pairs keyframes with their masks' (M,) ids."""
    ids = np.unique(np.concatenate([[NO_OWNER], *(owners for _, owners in earlier)]))[1:]
    shared, union = np.zeros((2, len(view.keyframe.masks), len(ids)))
    visible = np.zeros(len(ids))
    now = view.keyframe
    for other, owners in earlier:
        column = np.where(owners == NO_OWNER, -1, np.searchsorted(ids, owners))
        _accumulate(
            now.depth, now.masks.superpixels, view.lens, view.starts, view.covering,
            other.camera_from_world @ now.world_from_camera,
            other.keyframe.depth, other.keyframe.masks.superpixels, other.lens, other.starts, other.covering,
            column, shared, union, visible,
        )  # fmt: skip
    return Overlap(ids, shared / np.maximum(union, MIN_SHARED_PIXELS), visible)


@njit(cache=True, nogil=True, fastmath=True)
def _accumulate(
    depth: Array, superpixels: Array, lens: Array, starts: Array, covering: Array,
    other_from_this: Array,
    other_depth: Array, other_superpixels: Array, other_lens: Array, other_starts: Array, other_covering: Array,
    column: Array, shared: Array, union: Array, visible: Array,
) -> None:  # fmt: skip
    """Project a keyframe into another, and add up the pixels that their masks share and cover together."""
    masks, others = shared.shape[0], len(column)
    both, here, there = np.zeros((masks, others)), np.zeros(masks), np.zeros(others)
    for v in range(0, depth.shape[0], STRIDE):
        # Neighbouring pixels mostly join the same two superpixels, so they are counted in runs.
        superpixel, other_superpixel, run = 0, 0, 0
        for u in range(0, depth.shape[1] + STRIDE, STRIDE):
            a, b = -1, -1
            if u < depth.shape[1]:
                z = depth[v, u]
                if z == 0:
                    continue
                row, col, behind = project_point(
                    (u - lens[2]) * z / lens[0],
                    (v - lens[3]) * z / lens[1],
                    z,
                    other_from_this,
                    other_lens,
                    other_depth,
                )
                if row < 0 or abs(behind) > 1:
                    continue
                a, b = superpixels[v, u] + 0, other_superpixels[row, col] + 0  # as signed integers
            if a != superpixel or b != other_superpixel:
                for j in range(other_starts[other_superpixel], other_starts[other_superpixel + 1]):
                    there[other_covering[j]] += run
                for i in range(starts[superpixel], starts[superpixel + 1]):
                    here[covering[i]] += run
                    for j in range(other_starts[other_superpixel], other_starts[other_superpixel + 1]):
                        both[covering[i], other_covering[j]] += run
                superpixel, other_superpixel, run = a, b, 0
            run += STRIDE * STRIDE
    for j in range(others):
        if column[j] >= 0 and there[j] > 0:
            visible[column[j]] = max(visible[column[j]], there[j])
            for i in range(masks):
                shared[i, column[j]] += both[i, j]
                union[i, column[j]] += here[i] + there[j] - both[i, j]


MATCH_IOU = 0.42  # from which a mask shows a hypothesis
MERGE_IOU = 0.55  # from which a second hypothesis under the same mask is merged with the first
CLEARLY_VISIBLE_PIXELS = 150  # of a hypothesis in a keyframe, from which having no mask there is a miss
MISSES_TO_DROP = 4  # misses after which a hypothesis that was seen once is dropped
SEEN_APART_SHARE = 0.25  # of its keyframes that gave a hypothesis a mask apart from another's, which bars a merge


@dataclass
class Changes:
    """What one step did to the hypotheses, which the map file must follow."""

    observed: list[tuple[int, Observation]] = field(default_factory=list)  # with the id of their hypothesis
    missed: list[int] = field(default_factory=list)
    merged_into: dict[int, int | None] = field(default_factory=dict)  # None: dropped


class Tracker:
    """Keeps the hypotheses, and knows which of them each mask of each keyframe belongs to."""

    def __init__(
        self, hypotheses: list[Hypothesis], mask_counts: dict[int, int], is_named: Callable[[int], bool]
    ) -> None:
        self._is_named = is_named
        self.hypotheses: dict[int, Hypothesis] = {}
        self.next_id = 0  # its owner sets this before each update
        self.owners = {id_: np.full(count, NO_OWNER, np.int64) for id_, count in mask_counts.items()}  # of each mask
        for hypothesis in hypotheses:
            self.add(hypothesis)

    def update(self, keyframe: int, observations: dict[int, Observation], seen: Overlap) -> Changes:
        """Assign the next keyframe's observations, which come by mask, to known or new hypotheses."""
        changes, owners = Changes(), np.full(len(seen.iou), NO_OWNER, np.int64)
        self.owners[keyframe] = owners
        matched = self._match(observations, seen, owners, changes)
        for mask, observation in observations.items():
            if owners[mask] == NO_OWNER:
                owners[mask], self.hypotheses[self.next_id] = self.next_id, Hypothesis(self.next_id)
                self.next_id += 1
            hypothesis = self.hypotheses[int(owners[mask])]
            hypothesis.observations.append(observation)
            hypothesis.best_views.append(observation)
            hypothesis.last_seen_ns = observation.stamp_ns
            changes.observed.append((hypothesis.id, observation))
        for id_ in seen.ids[~matched & (seen.visible >= CLEARLY_VISIBLE_PIXELS)].tolist():
            hypothesis = self.hypotheses[id_]
            hypothesis.misses += 1
            if hypothesis.hits == 1 and hypothesis.misses >= MISSES_TO_DROP and not self._is_named(id_):
                self.drop(id_)
                changes.merged_into[id_] = None
            else:
                changes.missed.append(id_)
        return changes

    def drop(self, id_: int) -> Hypothesis:
        hypothesis = self.hypotheses.pop(id_)
        self._assign(hypothesis.observations, NO_OWNER)
        return hypothesis

    def add(self, hypothesis: Hypothesis) -> None:
        self.hypotheses[hypothesis.id] = hypothesis
        self._assign(hypothesis.observations, hypothesis.id)

    def _match(self, observations: dict[int, Observation], seen: Overlap, owners: Array, changes: Changes) -> Array:
        """Match masks to hypotheses greedily by IoU, and merge duplicates. Return which of `seen.ids` matched."""
        matched = np.zeros(len(seen.ids), bool)
        masks, columns = np.nonzero(seen.iou >= MATCH_IOU)
        order = np.argsort(-seen.iou[masks, columns], kind="stable")
        pairs = [
            pair for pair in zip(masks[order].tolist(), columns[order].tolist(), strict=True) if pair[0] in observations
        ]
        for mask, column in pairs:
            if owners[mask] == NO_OWNER and not matched[column]:
                owners[mask], matched[column] = seen.ids[column], True
        for mask, column in pairs:
            if not matched[column] and seen.iou[mask, column] >= MERGE_IOU:
                a, b = self.hypotheses[int(owners[mask])], self.hypotheses[int(seen.ids[column])]
                if not _seen_apart(a, b):
                    owners[mask], matched[column] = self._merge(a, b, changes), True
        return matched

    def _merge(self, a: Hypothesis, b: Hypothesis, changes: Changes) -> int:
        """Merge two hypotheses into the older one, and return its id."""
        heir, gone = (a, b) if a.id < b.id else (b, a)
        self._assign(gone.observations, heir.id)
        heir.observations += gone.observations
        heir.retired_hits += gone.retired_hits
        heir.best_views += gone.best_views
        heir.misses = min(heir.misses, gone.misses)
        del self.hypotheses[gone.id]
        changes.merged_into[gone.id] = heir.id
        return heir.id

    def _assign(self, observations: list[Observation], owner: int) -> None:
        for observation in observations:
            self.owners[observation.keyframe][observation.mask] = owner


def _seen_apart(a: Hypothesis, b: Hypothesis) -> bool:
    """Say whether keyframes often gave each its own mask, as they do for two things or a part and its whole."""
    ours, theirs = {o.keyframe for o in a.observations}, {o.keyframe for o in b.observations}
    return len(ours & theirs) > SEEN_APART_SHARE * min(len(ours), len(theirs))
