"""The fast path: each primitive keeps the masks that its rendering weights fell in. Nothing is trained."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from cityvg_ros.fields.supervision import Lesson
from cityvg_ros.radiance.base import Weights

LEVELS = (0.25, 0.5, 1.0)  # metres of scale that part small things from larger ones
SLOTS = 3  # for each level
FULL_WEIGHT = 0.5  # pixels' worth of rendering weight at which a view has seen a primitive well


@dataclass(eq=False)
class Lifted:
    id: Tensor  # (P,) of the primitives
    key: Tensor  # (P, L, SLOTS) int32 of the masks
    weight: Tensor  # (P, L, SLOTS); 0 in an empty slot
    seen: Tensor  # (P,) about the number of keyframes that saw it

    @staticmethod
    def empty(id_: Tensor) -> Lifted:
        weight = torch.zeros(len(id_), len(LEVELS) + 1, SLOTS, device=id_.device)
        return Lifted(id_, weight.int(), weight, torch.zeros(len(id_), device=id_.device))

    def following(self, id_: Tensor) -> Lifted:
        """For the primitives that there are now."""
        if torch.equal(id_, self.id):
            return self
        moved, rows = Lifted.empty(id_), torch.searchsorted(id_, self.id).clamp(max=max(len(id_) - 1, 0))
        alive = id_[rows] == self.id if len(id_) else rows < 0
        rows = rows[alive]
        moved.key[rows], moved.weight[rows], moved.seen[rows] = self.key[alive], self.weight[alive], self.seen[alive]
        return moved

    def add(self, lesson: Lesson, weights: Weights) -> None:
        """At each level, a primitive's best mask in this view takes the place of its weakest so far."""
        device, meanings = self.id.device, lesson.meanings
        hit = weights.weight > 0  # (h, w, K)
        rows, visible = torch.unique(weights.index[hit], return_inverse=True)
        atoms = torch.as_tensor(lesson.masks.atoms.astype("i8"), device=device)[..., None].expand_as(hit)[hit]
        members = torch.as_tensor(lesson.masks.members.T.copy(), device=device)  # (A, M)
        weight = weights.weight[hit]
        total = torch.zeros(len(rows), device=device).index_add_(0, visible, weight)
        inside = torch.zeros(len(rows), members.shape[1], device=device)
        inside.index_add_(0, visible, members[atoms] * weight[:, None])
        seen = (total / FULL_WEIGHT).clamp(max=1)
        self.seen[rows] += seen
        worth = torch.as_tensor(meanings.score * meanings.quality**0.5, device=device)
        merit = (inside / total[:, None]) ** 2 * seen[:, None] * worth  # (U, M)
        keys, scale = torch.as_tensor(lesson.keys, device=device), torch.as_tensor(lesson.scale, device=device)
        levels = torch.bucketize(scale, torch.tensor(LEVELS, device=device))
        for level in levels.unique().tolist():
            best, mask = merit[:, levels == level].max(1)
            weakest, slot = self.weight[rows, level].min(1)
            better = best > weakest
            at = (rows[better], level, slot[better])
            self.weight[at], self.key[at] = best[better], keys[levels == level][mask[better]]
