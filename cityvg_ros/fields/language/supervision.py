"""The field's supervision: each keyframe's masks, with the physical scale and the embedding of each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.scene.model.sensor_data import Keyframe, Masks

if TYPE_CHECKING:  # the storage is imported on use, since it needs shapely and the GPU's code must import without it
    from cityvg_ros.scene.storage.database import Connection

MASK_BITS = 8  # a mask's key is its keyframe's id, then its number in these bits
UNCONFIRMED = 0.08  # the score of a mask that belongs to no object
OWN_SHARE = 0.3  # of a mask's own embedding, against 1 for that of its object's best views
MIN_SCALE = 0.02  # metres, that a mask's scale is at least


@dataclass(frozen=True, eq=False)
class MaskSemantics:
    """What the map says of some masks now. It improves as keyframes and close-ups come."""

    embedding: Array  # (M, D) float16, unit length
    score: Array  # (M,) belief that it is a real, whole thing; 0 if the mapper has dropped it
    quality: Array  # (M,) of the picture


SemanticsLookup = Callable[[Array], MaskSemantics]  # looks up masks by their (M,) keys


@dataclass(frozen=True, eq=False)
class MaskSupervision:
    """The masks of one keyframe that the field is trained on."""

    keys: Array  # (M,) int32
    masks: Masks
    center: Array  # (M, 3) from the field's origin
    scale: Array  # (M,) metres: twice the standard deviation of its points
    semantics: MaskSemantics

    @staticmethod
    def of(
        semantics_of: SemanticsLookup, id_: int, keyframe: Keyframe, rendered: Array, origin: Array
    ) -> MaskSupervision:
        """Measure a keyframe's masks. `rendered` is the scene's (h, w) depth, which fills the sensor's holes."""
        keys = (id_ << MASK_BITS) + np.arange(len(keyframe.masks), dtype=np.int32)
        depth = np.where(keyframe.depth > 0, keyframe.depth, rendered)
        points = apply(keyframe.world_from_camera, keyframe.camera.unproject(depth)[depth > 0]) - origin
        superpixels, members = keyframe.masks.superpixels[depth > 0], keyframe.masks.members
        columns = (np.ones(len(points)), *points.T, (points**2).sum(1))
        sums = members @ np.stack([np.bincount(superpixels, each, members.shape[1]) for each in columns], 1)  # (M, 5)
        means = sums / np.maximum(sums[:, :1], 1)
        scale = 2 * np.sqrt(np.maximum(means[:, 4] - (means[:, 1:4] ** 2).sum(1), 0))
        semantics = semantics_of(keys)
        kept = (semantics.score > 0) & (sums[:, 0] > 0)
        return MaskSupervision(
            keys[kept],
            Masks(keyframe.masks.superpixels, members[kept]),
            means[kept, 1:4].astype(np.float32),
            np.maximum(scale[kept], MIN_SCALE).astype(np.float32),
            MaskSemantics(semantics.embedding[kept], semantics.score[kept], semantics.quality[kept]),
        )


def read_keys(connection: Connection) -> Array:
    """Return the keys of all masks that the map has."""
    from cityvg_ros.scene.storage import keyframe_store

    return np.array([(id_ << MASK_BITS) + mask for id_, mask in keyframe_store.list_masks(connection)], np.int32)


def read_semantics(connection: Connection, keys: Array) -> MaskSemantics:
    """Look masks up in the map. Those of one object share most of their embedding, so that views agree."""
    from cityvg_ros.scene.storage import keyframe_store

    rows, embeddings = dict(zip(keys.tolist(), range(len(keys)), strict=True)), {}
    score, quality = np.zeros((2, len(keys)), np.float32)
    for keyframe in np.unique(keys >> MASK_BITS).tolist():
        for mask, its_quality, own, shared, its_score in keyframe_store.read_mask_embeddings(connection, keyframe):
            if (row := rows.get((keyframe << MASK_BITS) + mask)) is not None:
                score[row], quality[row] = max(its_score or 0, UNCONFIRMED), its_quality
                embeddings[row] = OWN_SHARE * own + (0 if shared is None else shared)
    embedding = np.zeros((len(keys), len(next(iter(embeddings.values()), ()))), np.float16)
    if embeddings:
        embedding[list(embeddings)] = unit(np.array([*embeddings.values()]))
    return MaskSemantics(embedding, score, quality)
