"""From relevance to things: candidates, the instance graph over them, and its connected components."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.spatial import KDTree

from cityvg_ros.fields.features import Features, Tolerance
from cityvg_ros.fields.field import Field
from cityvg_ros.fields.relevance import Relevance
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.grid import voxel_keys
from cityvg_ros.geometry.neighbours import components

if TYPE_CHECKING:
    from cityvg_ros.config import FieldsConfig

PEAK_PRIMITIVES = 20
BAND = 4.0  # of log-odds under the peak, within which a primitive is relevant
CELLS_PER_SCALE = 8
LEAST_PRIMITIVES, MAX_SEEDS, MAX_REGIONS, MAX_RELEVANT = 8, 64, 24, 60_000


def find_regions(field: Field, features: Features, relevance: Relevance, config: FieldsConfig) -> list[Array]:
    """The rows among the solid primitives of each thing, the most relevant first."""
    best = relevance.odds.topk(min(MAX_RELEVANT, len(relevance.odds)), sorted=False)
    peak = best.values.topk(min(PEAK_PRIMITIVES, len(best.values))).values[-1]
    chosen = best.indices[best.values > (peak - BAND).clamp(min=0)].sort().values
    if len(chosen) < LEAST_PRIMITIVES:
        return []
    rows, odds = chosen.cpu().numpy(), relevance.odds[chosen].cpu().numpy()
    points = field.points[field.solid[chosen], :3].cpu().numpy()
    instances = features.instances(relevance.scale, chosen).cpu().numpy()
    instances = instances if config.instance_field else instances[:, :0]
    cell = max(relevance.scale / CELLS_PER_SCALE, 0.03)
    labels = _candidates(points, instances, odds, cell, features.tolerance)
    if config.instance_field and config.instance_graph:
        labels = _merged(labels, points, instances, relevance.scale, features.tolerance.edge)
    sizes = np.bincount(labels)
    merit = np.bincount(labels, odds) / sizes + 0.5 * np.log(sizes)
    ranked = [label for label in np.argsort(-merit) if sizes[label] >= LEAST_PRIMITIVES]
    return [rows[labels == label] for label in ranked[:MAX_REGIONS]]


def _candidates(points: Array, instances: Array, odds: Array, cell: float, tolerance: Tolerance) -> Array:
    """Relevant regions that hang together, each around the instance feature of a most relevant place."""
    cells = np.unique(voxel_keys(points, cell), return_inverse=True)[1]
    places, features = _means(cells, points), _means(cells, instances)
    pairs = KDTree(places).query_pairs(1.5 * cell, output_type="ndarray")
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
    """Equations 6 and 7. The instance field is trained on neighbours, so only neighbours are compared.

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
