"""Asks a field for a phrase: relevant candidates, the instance graph over them, and its connected regions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.spatial import KDTree

from cityvg_ros.errors import MapError
from cityvg_ros.fields.language.field import Field
from cityvg_ros.fields.language.relevance import (
    CANONICAL,
    Features,
    LiftedFeatures,
    Relevance,
    Tolerance,
    TrainedFeatures,
    odds_of,
)
from cityvg_ros.geometry.arrays import Array, voxel_keys
from cityvg_ros.geometry.neighbours import components
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import out_of_memory_explained

if TYPE_CHECKING:
    from cityvg_ros.config import Config, FieldsConfig


PEAK_PRIMITIVES = 20  # the most relevant ones, the least of which gives the peak
BAND = 4.0  # of log-odds under the peak, within which a primitive is relevant
CELLS_PER_SCALE = 8  # voxels across a thing, in which its primitives are pooled
MIN_PRIMITIVES = 8  # of a region
MAX_SEEDS = 64  # candidates that are grown for a phrase
MAX_REGIONS = 24  # regions that are returned
MAX_RELEVANT = 60_000  # primitives that are considered
MIN_CELL = 0.03  # metres across such a voxel, at least
SIZE_WEIGHT = 0.5  # of the log of a region's size in its rank, against 1 for its mean log-odds
LINK_CELLS = 1.5  # voxels between two that are neighbours


def find_regions(field: Field, features: Features, relevance: Relevance, config: FieldsConfig) -> list[Array]:
    """Return the rows among the solid primitives of each relevant thing, the most relevant first."""
    best = relevance.odds.topk(min(MAX_RELEVANT, len(relevance.odds)), sorted=False)
    peak = best.values.topk(min(PEAK_PRIMITIVES, len(best.values))).values[-1]
    chosen = best.indices[best.values > (peak - BAND).clamp(min=0)].sort().values
    if len(chosen) < MIN_PRIMITIVES:
        return []
    rows, odds = chosen.cpu().numpy(), relevance.odds[chosen].cpu().numpy()
    points = field.points[field.solid[chosen], :3].cpu().numpy()
    instances = features.instances(relevance.scale, chosen).cpu().numpy()
    instances = instances if config.instance_field else instances[:, :0]
    cell = max(relevance.scale / CELLS_PER_SCALE, MIN_CELL)
    labels = _candidates(points, instances, odds, cell, features.tolerance)
    if config.instance_field and config.instance_graph:
        labels = _merged(labels, points, instances, relevance.scale, features.tolerance.edge)
    sizes = np.bincount(labels)
    merit = np.bincount(labels, odds) / sizes + SIZE_WEIGHT * np.log(sizes)
    ranked = [label for label in np.argsort(-merit) if sizes[label] >= MIN_PRIMITIVES]
    return [rows[labels == label] for label in ranked[:MAX_REGIONS]]


def _candidates(points: Array, instances: Array, odds: Array, cell: float, tolerance: Tolerance) -> Array:
    """Label connected relevant regions, each grown around the instance feature of a most relevant place."""
    cells = np.unique(voxel_keys(points, cell), return_inverse=True)[1]
    places, features = _means(cells, points), _means(cells, instances)
    pairs = KDTree(places).query_pairs(LINK_CELLS * cell, output_type="ndarray")
    pairs = pairs[_apart(features, pairs) < tolerance.step]
    blobs, seeds = components(pairs, len(places)), np.full(len(places), -1)
    appeal = _means(cells, odds[:, None])[:, 0] + np.log(np.bincount(cells))
    for seed in range(MAX_SEEDS):
        if seeds[peak := np.where(seeds < 0, appeal, -np.inf).argmax()] >= 0:
            break
        free = np.flatnonzero((blobs == blobs[peak]) & (seeds < 0))
        distance = np.linalg.norm(features[free] - features[peak], axis=1)
        distance = np.linalg.norm(features[free] - features[free[distance < tolerance.seed]].mean(0), axis=1)
        seeds[free[distance < tolerance.seed]] = seeds[peak] = seed
    return components(pairs[seeds[pairs[:, 0]] == seeds[pairs[:, 1]]], len(places))[cells]


def _merged(labels: Array, points: Array, instances: Array, scale: float, limit: float) -> Array:
    """Merge candidates by the instance graph (equations 6 and 7). Only neighbours are compared, as in training.

    A candidate has one edge, to the larger one most like it, or the blur between two things would join them.
    """
    sizes, features = np.bincount(labels), _means(labels, instances)
    pairs = KDTree(_means(labels, points)).query_pairs(scale, output_type="ndarray")
    pairs = np.take_along_axis(pairs, sizes[pairs].argsort(1, kind="stable"), 1)
    distance = _apart(features, pairs)
    pairs = pairs[np.argsort(distance)[: (distance < limit).sum()]]
    return components(pairs[np.unique(pairs[:, 0], return_index=True)[1]], len(sizes))[labels]


def _apart(features: Array, pairs: Array) -> Array:
    return np.asarray(np.linalg.norm(features[pairs[:, 0]] - features[pairs[:, 1]], axis=1))


def _means(labels: Array, values: Array) -> Array:
    sums = torch.zeros(labels.max() + 1, values.shape[1]).index_add_(
        0, torch.as_tensor(labels), torch.as_tensor(values)
    )
    return np.asarray(sums.numpy() / np.bincount(labels)[:, None])


REMEMBERED_PHRASES = 16
WHOLE = 0.5  # the share of its masks that a region must cover to count in full
PART_SCALE = 0.3  # a part's scale over the whole's diagonal, at most
PART_ODDS = 0.8  # the log-odds that a part has at least
PART_PRIMITIVES = 5  # primitives that it has at least
PART_MASKS = 6  # masks that are tried for it
SEEN_SHARE = 0.2  # of a region's strongest mask, from which a mask counts as a sighting of it


@dataclass(frozen=True, eq=False)
class Region:
    """One thing in the field, in the map's coordinates."""

    points: Array  # (N, 3)
    color: Array  # (3,) in 0..1
    embedding: Array  # (D,)
    score: float  # belief that it is a real, whole thing
    seen_from: Array  # (3,)
    last_seen_ns: int


class FieldSearch:
    def __init__(self, field: Field, model: ImageTextModel, config: Config) -> None:
        self.field, self._model, self._config = field, model, config.fields
        self._lifted = LiftedFeatures(field)
        self._features: Features = self._lifted
        wanted = config.fields.features
        if wanted == "trained" and field.heads is None:
            raise MapError("fields.features is 'trained', but the map's field is only lifted; run `cityvg fields`")
        if field.heads and (wanted == "trained" or (wanted == "auto" and config.method == "spatial_reasoner")):
            self._features = TrainedFeatures(field, field.heads)
        self.kind = "lifted" if self._features is self._lifted else "trained"
        self.relevance = lru_cache(REMEMBERED_PHRASES)(self._relevance)
        self.regions = lru_cache(REMEMBERED_PHRASES)(self._regions)

    def prepare(self, phrases: list[str]) -> None:
        """Embed the phrases of a query in one batch."""
        self._model.embed_phrases([*phrases, *CANONICAL])

    def part(self, phrase: str, whole: str, bounds: Array) -> tuple[Region, float] | None:
        """Find the small mask within (2, 3) bounds that is most like a phrase, not the whole, and its log-odds."""
        field, table = self.field, self.field.table
        low, high = table.center.new_tensor(bounds - field.origin)
        near = ((table.center > low) & (table.center < high)).all(1) & (table.scale < PART_SCALE * (high - low).norm())
        if not len(masks := torch.nonzero(near & (table.score > 0))[:, 0]):
            return None
        with out_of_memory_explained():
            texts = table.embedding.new_tensor(self._model.embed_phrases([phrase, whole, *CANONICAL]))
            best = odds_of(table.embedding[masks] @ texts.T).topk(min(PART_MASKS, len(masks)))
            for odds, mask in zip(best.values.tolist(), masks[best.indices].tolist(), strict=True):
                rows = self._lifted.holders(mask)
                points = field.points[field.solid[rows], :3]
                rows = rows[((points > low) & (points < high)).all(1)]
                if odds > PART_ODDS and len(rows) >= PART_PRIMITIVES:
                    return self._region(rows, float(table.scale[mask])), odds
        return None

    def _relevance(self, phrase: str) -> Relevance:
        if not len(self.field.solid):
            return Relevance(1.0, self.field.seen[:0])
        texts = self._model.embed_phrases([phrase, *CANONICAL])
        with out_of_memory_explained():
            vectors = torch.as_tensor(texts, device=self.field.points.device)
            return Relevance.of(self._features, self.field.table, vectors[0], vectors[1:])

    def _regions(self, phrase: str) -> list[Region]:
        if not len((relevance := self.relevance(phrase)).odds):
            return []
        with out_of_memory_explained():
            found = find_regions(self.field, self._features, relevance, self._config)
            return [
                self._region(torch.as_tensor(rows, device=relevance.odds.device), relevance.scale) for rows in found
            ]

    def _region(self, rows: torch.Tensor, scale: float) -> Region:
        field, table, masks = self.field, self.field.table, self._lifted.masks(scale, rows)
        points = field.points[field.solid[rows]].cpu().numpy()
        return Region(
            points[:, :3] + field.origin,
            np.median(points[:, 4:], 0),
            self._features.embedding(scale, rows).cpu().numpy(),
            float(masks @ table.score * (masks @ self._lifted.coverage(rows) / WHOLE).clamp(max=1) ** 0.5),
            (masks @ table.seen_from).cpu().numpy() + field.origin,
            int(table.stamp_ns[masks >= SEEN_SHARE * masks.max()].max()),
        )
