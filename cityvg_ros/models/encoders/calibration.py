"""Puts any image-text model's cosines on the scale of the model that the thresholds were set for.

Models differ mostly in where their embeddings are centred. So each kind of embedding is shifted along the mean
directions, until its statistics over a few bundled pictures and the vocabulary are those of the reference model.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit

REFERENCE_MODEL = "google/siglip2-base-patch16-224"
TILES = 3  # along each side of a picture, each of which stands for a thing
BEST = 5  # kinds that count as a tile's best
SYNONYM_PERCENTILE = 90  # of the cosines between each kind and its nearest, which is about that of two synonyms
CLOSE_UP_WEIGHT = 2.0  # of a crop's embedding against its patches', as in a map's objects
TOLERANCE = 0.005  # in cosine; a model that is this near the reference is left as it is
RESTRAINT = 1e-4  # the cost of each unit of a shift, which keeps a model that cannot be matched from extremes


class Statistics(NamedTuple):
    """Cosines that the thresholds rely on."""

    crops: float  # the mean between two tiles' crops
    patches: float  # the same for their patches
    best: float  # the mean between a tile and its best kinds
    usual: float  # the mean between a tile and any kind
    synonyms: float  # between two kinds that are nearly the same


REFERENCE = Statistics(crops=0.623, patches=0.728, best=0.0796, usual=0.0214, synonyms=0.951)  # of that model


class Vision(Protocol):
    def embed_crops(self, images: Sequence[Array], masks: Sequence[Array]) -> Array: ...

    def embed_patches(self, image: Array) -> Array: ...


class Shift(NamedTuple):
    """A vector that is added to embeddings, and the length that they are then given."""

    vector: Array  # (D,)
    length: float = 1.0

    def __call__(self, embeddings: Array) -> Array:
        if not self.vector.any():
            return embeddings
        return np.asarray(self.length * unit(embeddings + self.vector), np.float32)


class Calibration(NamedTuple):
    crops: Shift = Shift(np.zeros(1))
    patches: Shift = Shift(np.zeros(1))
    texts: Shift = Shift(np.zeros(1))

    def to_array(self) -> Array:
        return np.array([[*shift.vector, shift.length] for shift in self], np.float32)

    @staticmethod
    def from_array(rows: Array) -> Calibration:
        return Calibration(*(Shift(row[:-1], float(row[-1])) for row in rows))


def calibrate(crops: Array, patches: Array, kinds: Array, keeps_images: bool) -> Calibration:
    """Fit the shifts to what `embed_tiles` gave, and to the (K, D) embeddings of the vocabulary."""
    if keeps_images:
        for_crops = for_patches = Shift(np.zeros(crops.shape[1]))
    else:
        for_crops, for_patches = _image_shift(crops, REFERENCE.crops), _image_shift(patches, REFERENCE.patches)
    return Calibration(for_crops, for_patches, _text_shift(_things(for_crops(crops), for_patches(patches)), kinds))


def embed_tiles(vision: Vision) -> tuple[Array, Array]:
    """Return the (N, D) embeddings of the tiles of scikit-image's photographs: as crops, and pooled from patches."""
    from skimage import data

    crops, patches, middle = [], [], np.pad(np.ones((4, 4), bool), 1)
    for picture in (data.stereo_motorcycle()[0], data.coffee(), data.astronaut(), data.chelsea()):
        crops.append(vision.embed_crops(_tiles(picture), [middle] * TILES**2))
        patches += [tile.mean((0, 1)) for tile in _tiles(vision.embed_patches(picture))]
    return np.concatenate(crops), unit(np.array(patches))


def statistics(crops: Array, patches: Array, kinds: Array) -> Statistics:
    return Statistics(_mean_cosine(crops), _mean_cosine(patches), *_text_statistics(_things(crops, patches), kinds))


def _image_shift(images: Array, wanted: float) -> Shift:
    """Move embeddings towards their mean or away from it, until two of them have the wanted cosine on average."""
    from scipy.optimize import minimize_scalar

    mean = images.mean(0, np.float64)
    fit = minimize_scalar(lambda x: abs(_mean_cosine(unit(images + x * mean)) - wanted), bounds=(-0.9, 9))
    return Shift(fit.x * mean)


def _text_shift(things: Array, kinds: Array) -> Shift:
    """Fit the texts' spread by their own mean, their offset by the images' mean, and synonyms' cosine by the length."""
    from scipy.optimize import least_squares

    means = np.array([kinds.mean(0, np.float64), things.mean(0, np.float64)])

    def errors(x: Array) -> Array:
        found = _text_statistics(things, x[2] * unit(kinds + x[:2] @ means))
        return np.append(np.subtract(found, (REFERENCE.best, REFERENCE.usual, REFERENCE.synonyms)), RESTRAINT * x[:2])

    if np.abs(errors(unchanged := np.array([0.0, 0.0, 1.0]))).max() < TOLERANCE:
        return Shift(0 * means[0])
    x = least_squares(errors, unchanged, bounds=((-1, -3, 0.5), (9, 3, 3))).x
    return Shift(x[:2] @ means, float(x[2]))


def _text_statistics(things: Array, kinds: Array) -> tuple[float, float, float]:
    cosines, between = things @ kinds.T, kinds @ kinds.T
    np.fill_diagonal(between, -1)
    synonyms = np.percentile(between.max(1), SYNONYM_PERCENTILE)
    return float(np.sort(cosines)[:, -BEST:].mean()), float(cosines.mean()), float(synonyms)


def _things(crops: Array, patches: Array) -> Array:
    return unit(patches + CLOSE_UP_WEIGHT * crops)


def _mean_cosine(images: Array) -> float:
    return float((images @ images.T)[np.triu_indices(len(images), 1)].mean())


def _tiles(grid: Array) -> list[Array]:
    return [tile for band in np.array_split(grid, TILES) for tile in np.array_split(band, TILES, 1)]
