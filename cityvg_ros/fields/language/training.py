"""The two ways in which primitives get features: masks are lifted onto them, or the heads are trained on masks."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cityvg_ros.fields.language.field import Heads
from cityvg_ros.fields.language.supervision import MaskSupervision, SemanticsLookup
from cityvg_ros.fields.radiance.base import Primitives, Weights
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import pick_precision

REPLAY = 8192  # masks in the replay buffer
RAYS = 96  # kept inside each mask, and as many outside
SAMPLES = 2  # on each ray
CPU_MASKS = 256  # in one step on a CPU
CUDA_MASKS = 1024  # in one step on a GPU
STEP_RAYS = 4  # of each mask in one step
FIRST_RATE = 1e-2  # the learning rate at the start of the offline schedule
LAST_RATE = 1e-3  # the one at its end
ONLINE_RATE = 3e-3  # the one while mapping
INSTANCE_WEIGHT = 0.1  # of the instance loss, against 1 for the language loss
SCALE_JITTER = 0.3  # in log units, so that scales between those of the masks are defined too
MIN_RAY_WEIGHT = 0.2  # the rendering weight that a ray's samples must have together
OUTSIDE_GAP = 2  # pixels from a mask beyond which a ray is outside it
OUTSIDE_REACH = 6  # pixels within which such rays are drawn
OUTSIDE_GROWTH = 0.7  # more pixels for each pixel across the mask


class HeadTrainer:
    """Trains the heads on a replay buffer of rays from inside and around masks."""

    def __init__(self, heads: Heads, device: str) -> None:
        self.heads, self._device = heads.to(device), device
        self._optimizer = torch.optim.Adam(heads.parameters(), FIRST_RATE, eps=1e-15, weight_decay=1e-9, fused=True)
        self._random, self._offered = np.random.default_rng(0), 0
        self._keys, self._worth = np.zeros(REPLAY, np.int32), np.zeros(REPLAY)
        self._rays = torch.zeros(REPLAY, 2, RAYS, SAMPLES, 8, device=device)
        self._scale = torch.ones(REPLAY, device=device)
        self._embedding = torch.zeros(REPLAY, heads.embedding.out_features, device=device)
        self._dtype = pick_precision(device)

    def add(self, supervision: MaskSupervision, weights: Weights, primitives: Primitives) -> None:
        """Add a keyframe's masks by reservoir sampling, so that every mask so far has the same chance."""
        weight, index = (x[..., :SAMPLES].flatten(0, 1) for x in (weights.weight, weights.index))
        solid = (weight.sum(1) > MIN_RAY_WEIGHT).cpu().numpy().reshape(supervision.masks.superpixels.shape)
        chosen: dict[int, tuple[int, Array]] = {}
        for mask in range(len(supervision.keys)):
            slot = self._offered if self._offered < REPLAY else int(self._random.integers(self._offered + 1))
            pixels = self._pixels(supervision.masks[mask], solid) if slot < REPLAY else None
            if pixels is not None:
                chosen[slot] = (mask, pixels)
            if pixels is not None or slot >= REPLAY:
                self._offered += 1
        if not chosen:
            return
        slots, masks = list(chosen), [mask for mask, _ in chosen.values()]
        rays = torch.as_tensor(np.array([pixels for _, pixels in chosen.values()]), device=self._device)  # (M, 2, R)
        rows, shares = index[rays], normalize(weight[rays], 1, -1)
        columns = (primitives.position[rows], primitives.opacity[rows, None], primitives.color[rows], shares[..., None])
        at, self._keys[slots] = torch.as_tensor(slots, device=self._device), supervision.keys[masks]
        self._rays[at] = torch.cat(columns, -1)
        self._scale[at] = torch.as_tensor(supervision.scale[masks], device=self._device)

    def refresh(self, semantics_of: SemanticsLookup) -> None:
        """Take up what the map now says of the masks."""
        count = min(self._offered, REPLAY)
        semantics = semantics_of(self._keys[:count])
        self._worth[:count] = semantics.score * np.sqrt(semantics.quality * self._scale[:count].cpu().numpy())
        if semantics.score.any():
            self._embedding[:count] = torch.as_tensor(semantics.embedding, device=self._device)

    def learn(self, steps: int, seconds: float, progress: Callable[[float], None] | None = None) -> int:
        """Train until either limit, and return the steps taken. With `progress` it is the whole, decaying schedule."""
        started, chances = time.monotonic(), np.cumsum(self._worth)
        for step in range(steps if chances[-1] else 0):
            if (done := max(step / steps, (time.monotonic() - started) / seconds)) >= 1:
                return step
            self._optimizer.param_groups[0]["lr"] = (
                FIRST_RATE * (LAST_RATE / FIRST_RATE) ** done if progress else ONLINE_RATE
            )
            self._step(chances)
            if progress:
                progress(done)
        return steps if chances[-1] else 0

    def _step(self, chances: Array) -> None:
        count = CPU_MASKS if self._device == "cpu" else CUDA_MASKS
        masks, rays, jitter = (
            torch.as_tensor(values, device=self._device)
            for values in (
                np.searchsorted(chances, self._random.uniform(0, chances[-1], count), "right"),
                self._random.integers(RAYS, size=(count, STEP_RAYS)),
                np.exp(self._random.normal(0, SCALE_JITTER, count)).astype(np.float32),
            )
        )
        inside, outside = (self._rays[masks[:, None], side, rays] for side in (0, 1))
        # Without loss scaling, float16 would lose the small gradients of a cosine.
        with torch.autocast(torch.device(self._device).type, torch.bfloat16, self._dtype == torch.bfloat16):
            language, instance = self.heads.losses(inside, outside, self._scale[masks] * jitter, self._embedding[masks])
        self._optimizer.zero_grad()
        (language + INSTANCE_WEIGHT * instance).backward()
        self._optimizer.step()

    def _pixels(self, mask: Array, solid: Array) -> Array | None:
        """Draw (2, RAYS) flat pixels in the mask, and outside it but close by, where a wrong box would reach."""
        away = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L1, 3)
        sides = [
            np.flatnonzero(side & solid)
            for side in (mask, (away > OUTSIDE_GAP) & (away < OUTSIDE_REACH + OUTSIDE_GROWTH * mask.sum() ** 0.5))
        ]
        return np.array([self._random.choice(side, RAYS) for side in sides]) if all(map(len, sides)) else None


LEVELS = (0.25, 0.5, 1.0)  # metres of scale that part small things from larger ones
SLOTS = 3  # for each level
FULL_WEIGHT = 0.5  # pixels' worth of rendering weight at which a view has seen a primitive well


@dataclass(eq=False)
class LiftedMasks:
    """For each primitive, the masks that cover it best at each level of scale."""

    id: Tensor  # (P,) of the primitives
    key: Tensor  # (P, L, SLOTS) int32 of the masks
    weight: Tensor  # (P, L, SLOTS); 0 in an empty slot
    seen: Tensor  # (P,) about the number of keyframes that saw it

    @staticmethod
    def empty(id_: Tensor) -> LiftedMasks:
        weight = torch.zeros(len(id_), len(LEVELS) + 1, SLOTS, device=id_.device)
        return LiftedMasks(id_, weight.int(), weight, torch.zeros(len(id_), device=id_.device))

    def following(self, id_: Tensor) -> LiftedMasks:
        """Return the same for the primitives that there are now, some of which may be new or gone."""
        if torch.equal(id_, self.id):
            return self
        if not len(self.id):
            return LiftedMasks.empty(id_)
        rows = torch.searchsorted(self.id, id_).clamp(max=len(self.id) - 1)
        is_old = self.id[rows] == id_  # (P,)
        key, weight = (each.index_select(0, rows).mul_(is_old[:, None, None]) for each in (self.key, self.weight))
        return LiftedMasks(id_, key, weight, self.seen[rows] * is_old)

    def add(self, supervision: MaskSupervision, weights: Weights) -> None:
        """Lift a view's masks: at each level, a primitive's best mask replaces its weakest so far."""
        device, semantics = self.id.device, supervision.semantics
        hit = (weights.weight > 0).nonzero(as_tuple=True)  # (F,) rows, columns and ranks
        rows, visible = torch.unique(weights.index[hit], return_inverse=True)
        superpixels = torch.as_tensor(supervision.masks.superpixels.astype("i4"), device=device)[hit[:2]]
        members = torch.as_tensor(supervision.masks.members.T.copy(), device=device)  # (A, M)
        weight = weights.weight[hit]
        total = torch.zeros(len(rows), device=device).index_add_(0, visible, weight)
        inside = torch.zeros(len(rows), members.shape[1], device=device)
        inside.index_add_(0, visible, members[superpixels] * weight[:, None])
        seen = (total / FULL_WEIGHT).clamp(max=1)
        self.seen[rows] += seen
        worth = torch.as_tensor(semantics.score * semantics.quality**0.5, device=device)
        merit = (inside / total[:, None]) ** 2 * seen[:, None] * worth  # (U, M)
        levels = np.searchsorted(LEVELS, supervision.scale)  # (M,)
        order = np.argsort(levels, kind="stable")
        masks, keys = torch.as_tensor(np.stack([order, supervision.keys[order]]), device=device)  # (M,) by level
        for level, first, count in np.transpose(
            np.unique(levels[order], return_index=True, return_counts=True)
        ).tolist():
            best, mask = merit[:, masks[first : first + count]].max(1)  # (U,)
            weakest, slot = self.weight[rows, level].min(1)
            is_better, at = best > weakest, (rows, level, slot)
            self.weight[at] = torch.where(is_better, best, weakest)
            self.key[at] = torch.where(is_better, keys[first + mask].int(), self.key[at])
