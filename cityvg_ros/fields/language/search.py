"""Asks a field for a phrase: its relevance at a few scales, the regions that show it, and parts of a whole."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cityvg_ros.errors import MapError
from cityvg_ros.fields.language.field import Field
from cityvg_ros.fields.language.regions import Group, Voxels, find_groups, pooled
from cityvg_ros.fields.language.relevance import (
    CANONICAL,
    REMEMBERED_SCALES,
    CombinedFeatures,
    Features,
    LiftedFeatures,
    Rivals,
    TrainedFeatures,
    scales_of,
)
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import out_of_memory_explained

if TYPE_CHECKING:
    from cityvg_ros.config import Config

REMEMBERED_PHRASES = 16
MAX_REGIONS = 48  # that are returned for a phrase
WHOLE = 0.5  # the share of its masks that a region must cover to count in full
VIEWS_SHARE = 0.7  # of a region's best views in its embedding and its score; its mean has the rest
SEEN_SHARE = 0.2  # of a region's strongest mask, from which a mask counts as a sighting of it
SAMPLED = 2000  # primitives of a region, at most, whose masks and features describe it
PART_SCALE = 0.3  # a part's scale over the whole's diagonal, at most
PART_SHARE = 0.5  # of the whole's primitives that a part has, at most
PART_ODDS = -0.5  # the mean log-odds that it has at least


@dataclass(frozen=True, eq=False)
class Region:
    """One thing in the field, in the map's coordinates."""

    points: Array  # (N, 3)
    color: Array  # (3,) in 0..1
    embedding: Array  # (D,)
    score: float  # belief that it is a real, whole thing
    seen_from: Array  # (3,)
    last_seen_ns: int


class _Level(NamedTuple):
    """What a phrase finds at one scale."""

    scale: float  # metres
    odds: Array  # (S,) log-odds of the solid primitives
    groups: list[Group]


class FieldSearch:
    def __init__(self, field: Field, model: ImageTextModel, config: Config) -> None:
        self.field, self._model, self._config = field, model, config.fields
        self.kind: str = config.fields.features
        if self.kind == "auto":
            self.kind = "combined" if field.heads and config.method == "spatial_reasoner" else "lifted"
        if self.kind != "lifted" and field.heads is None:
            raise MapError(f"fields.features is {self.kind!r}, but the map's field is only lifted; run `cityvg fields`")
        self._voxels = lru_cache(REMEMBERED_SCALES)(self._pool)
        self._levels = lru_cache(REMEMBERED_PHRASES)(self._search)
        self.regions = lru_cache(REMEMBERED_PHRASES)(self._regions)

    @cached_property
    def _lifted(self) -> LiftedFeatures:
        texts = np.concatenate([self._model.embed_phrases(CANONICAL), self._model.kinds])
        return LiftedFeatures(self.field, Rivals(self.field.points.new_tensor(texts)))

    @cached_property
    def _features(self) -> Features:
        if self.kind == "lifted" or self.field.heads is None:
            return self._lifted
        trained = TrainedFeatures(self.field, self.field.heads, self._lifted.rivals)
        return trained if self.kind == "trained" else CombinedFeatures(trained, self._lifted)

    @cached_property
    def _positions(self) -> Array:
        return self.field.points[self.field.solid, :3].cpu().numpy()

    def prepare(self, phrases: list[str]) -> None:
        """Embed the phrases of a query in one batch."""
        self._model.embed_phrases([*phrases, *CANONICAL])

    def relevance(self, phrase: str) -> Tensor:
        """Return the (S,) log-odds that each solid primitive shows a phrase, pooled over regions and over scales."""
        with out_of_memory_explained():
            odds = [pooled(level.odds, level.groups) for level in self._levels(phrase)]
            return self.field.points.new_tensor(np.mean(odds, 0) if odds else [])

    def part(self, phrase: str, bounds: Array) -> tuple[Region, float] | None:
        """Find the small region within a whole's (2, 3) bounds that is most like a phrase, and its log-odds."""
        table, (low, high) = self.field.table, bounds - self.field.origin
        inside = np.flatnonzero(((self._positions > low) & (self._positions < high)).all(1))
        is_near = ((table.center > table.center.new_tensor(low)) & (table.center < table.center.new_tensor(high))).all(
            1
        )
        is_near &= (table.scale < PART_SCALE * float(np.linalg.norm(high - low))) & (table.score > 0)
        if not (len(inside) and is_near.any()):
            return None
        with out_of_memory_explained():
            vector, found = self._embedded(phrase), []
            masks = self._lifted.mask_odds(vector)
            for scale in scales_of(table, torch.where(is_near, masks, -torch.inf)):
                voxels = Voxels.of(self._positions[inside], self._instances(scale)[inside], scale)
                groups = self._groups(voxels, self._features.odds(scale, vector).cpu().numpy()[inside])
                found += [(g, scale) for g in groups if g.odds > PART_ODDS and len(g.rows) < PART_SHARE * len(inside)]
            if not found:
                return None
            best, scale = max(found, key=lambda each: each[0].merit)
            return self._region(inside[best.rows], scale, masks), best.odds

    def _groups(self, voxels: Voxels, odds: Array) -> list[Group]:
        """Only a learned instance feature completes a group, since the centres of masks let it leak over the floor."""
        is_completed = self._config.instance_field and self._config.instance_graph and self.kind != "lifted"
        return [*find_groups(voxels, odds, is_completed)]

    def _instances(self, scale: float) -> Array:
        """Return the (S, I) instance features, which are all the same if the instance field is off."""
        if not self._config.instance_field:
            return np.zeros((len(self._positions), 1), np.float32)
        return self._features.instances(scale).cpu().numpy()

    def _embedded(self, phrase: str) -> Tensor:
        return self.field.points.new_tensor(self._model.embed_phrases([phrase])[0])

    def _pool(self, scale: float) -> Voxels:
        return Voxels.of(self._positions, self._instances(scale), scale)

    def _search(self, phrase: str) -> list[_Level]:
        if not len(self.field.solid):
            return []
        vector, levels = self._embedded(phrase), []
        for scale in scales_of(self.field.table, self._lifted.mask_odds(vector)):
            odds = self._features.odds(scale, vector).cpu().numpy()
            levels.append(_Level(scale, odds, self._groups(self._voxels(scale), odds)))
        return levels

    def _regions(self, phrase: str) -> list[Region]:
        """Return the regions of all scales, the best first. They overlap, as a map's hypotheses do."""
        with out_of_memory_explained():
            found = [(group, level.scale) for level in self._levels(phrase) for group in level.groups]
            if not found:
                return []
            found.sort(key=lambda each: -each[0].merit)
            masks = self._lifted.mask_odds(self._embedded(phrase))
            return [self._region(group.rows, scale, masks) for group, scale in found[:MAX_REGIONS]]

    def _region(self, members: Array, scale: float, mask_odds: Tensor) -> Region:
        """Describe some solid primitives, given the (M,) log-odds that each mask shows what is sought.

        A mean over all views looks less like anything than the best view does, and objects are judged by their best.
        """
        field, table, step = self.field, self.field.table, len(members) // SAMPLED + 1
        rows = torch.as_tensor(members[::step], device=field.points.device)
        masks, coverage = self._lifted.masks(scale, rows), (step * self._lifted.coverage(rows)).clamp(max=1)
        views = ((masks * coverage * table.score).log() + mask_odds).softmax(0)
        embedding = torch.lerp(self._features.embedding(scale, rows), views @ table.embedding, VIEWS_SHARE)
        wholeness = (masks @ coverage / WHOLE).clamp(max=1) ** 0.5
        return Region(
            self._positions[members] + field.origin,
            field.points[field.solid[rows], 4:].median(0).values.cpu().numpy(),
            normalize(embedding, dim=0).cpu().numpy(),
            float(torch.lerp(masks, views, VIEWS_SHARE) @ table.score * wholeness),
            (masks @ table.seen_from).cpu().numpy() + field.origin,
            int(table.stamp_ns[masks >= SEEN_SHARE * masks.max()].max()),
        )
