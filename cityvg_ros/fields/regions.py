"""From relevance to things: candidates, the instance graph over them, and its connected components."""

from __future__ import annotations

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cityvg_ros.config import FieldsConfig
from cityvg_ros.fields.features import Features
from cityvg_ros.fields.field import Field
from cityvg_ros.fields.relevance import Relevance
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.grid import voxel_keys

PEAK_PRIMITIVES = 20
BAND = 4.0  # of log-odds under the peak, within which a primitive is relevant
CELLS_PER_SCALE = 8
SAME_CELL, SAME_THING = 0.25, 0.45  # distances between instance features
LEAST_PRIMITIVES, MAX_REGIONS, MAX_RELEVANT = 8, 24, 60_000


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
    labels = _candidates(points, instances, max(relevance.scale / CELLS_PER_SCALE, 0.03))
    if config.instance_field and config.instance_graph:
        labels = _merged(labels, points, instances, relevance.scale)
    sizes = np.bincount(labels)
    merit = np.bincount(labels, odds) / sizes + 0.5 * np.log(sizes)
    ranked = [label for label in np.argsort(-merit) if sizes[label] >= LEAST_PRIMITIVES]
    return [rows[labels == label] for label in ranked[:MAX_REGIONS]]


def _candidates(points: Array, instances: Array, cell: float) -> Array:
    """Relevant regions that hang together, and within which the instance features change only slowly."""
    cells = np.unique(voxel_keys(points, cell), return_inverse=True)[1]
    places, features = _means(cells, points), _means(cells, instances)
    return _components(KDTree(places).query_pairs(1.5 * cell, output_type="ndarray"), features, SAME_CELL)[cells]


def _merged(labels: Array, points: Array, instances: Array, scale: float) -> Array:
    """Equations 6 and 7. The instance field is trained on neighbours, so only neighbours are compared."""
    pairs = KDTree(_means(labels, points)).query_pairs(scale, output_type="ndarray")
    sizes = np.bincount(labels)
    pairs = pairs[sizes[pairs].min(1) >= 3]  # strays would chain one thing to the next
    return _components(pairs, _means(labels, instances), SAME_THING)[labels]


def _components(pairs: Array, features: Array, limit: float) -> Array:
    a, b = pairs[np.linalg.norm(features[pairs[:, 0]] - features[pairs[:, 1]], axis=1) < limit].T
    graph = coo_array((np.ones(len(a), bool), (a, b)), (len(features),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def _means(labels: Array, values: Array) -> Array:
    sums = torch.zeros(labels.max() + 1, values.shape[1]).index_add_(
        0, torch.as_tensor(labels), torch.as_tensor(values)
    )
    return np.asarray(sums.numpy() / np.bincount(labels)[:, None])
