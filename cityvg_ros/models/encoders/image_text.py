"""SigLIP: pictures, parts of pictures and phrases in one space. Each tower loads on first use."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.encoders.embedding_cache import cached_embeddings
from cityvg_ros.models.runtime import load_checked
from cityvg_ros.scene.model.room_kinds import room_kinds
from cityvg_ros.scene.model.vocabulary import SHARPNESS, vocabulary

PROMPT = "a photo of a {}."
REMEMBERED_PHRASES = 4096
SIZE_WEIGHT = 0.5  # of the log-likelihood of a thing's size under a label, against 1 for that of its look


def relabel(labels: Sequence[str], embeddings: Array, look: Array, size_fits: Array, margin: float) -> str:
    """Return the label that beats the first by `margin` in log-likelihood, by look and size, or "" if none does.

    `embeddings` (L, D) and `size_fits` (L,) are those of the labels, and `look` (D,) embeds a picture of the thing.
    """
    fits = SHARPNESS * embeddings @ look + SIZE_WEIGHT * size_fits
    return labels[int(fits.argmax())] if fits.max() > fits[0] + margin else ""


class ImageTextModel:
    """Embeds pictures and phrases. Every embedding is float32 and of unit length."""

    def __init__(self, name: str, device: str) -> None:
        self.name, self._device = name, device
        self._phrases: dict[str, Array] = {}

    def check_made(self, made_with: str) -> None:
        """Raise if a map's embeddings are from another model, since they could not be compared."""
        if made_with and made_with != self.name:
            raise ModelError(f"the map's embeddings are from {made_with!r}, but models.image_text is {self.name!r}")

    @cached_property
    def _vision(self) -> Any:
        from cityvg_ros.models.encoders.siglip_vision import VisionTower  # torch takes a second to import

        picture = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
        sample = partial(VisionTower.embed_crops, images=[picture], masks=[np.ones((8, 8), bool)])
        return load_checked("the vision tower", partial(VisionTower, self.name), sample, self._device)

    @cached_property
    def _text(self) -> Any:
        from cityvg_ros.models.encoders.siglip_tower import TextTower  # torch takes a second to import

        sample = partial(TextTower.encode, texts=[PROMPT.format("chair")])
        return load_checked("the text tower", partial(TextTower, self.name), sample, self._device)

    @cached_property
    def kinds(self) -> Array:
        """(K, D) embeddings of the vocabulary."""
        return self._nouns[: len(vocabulary().names)]

    @property
    def room_kinds(self) -> Array:
        """(R, D) embeddings of the kinds of room."""
        return self._nouns[len(vocabulary().names) :]

    @cached_property
    def _nouns(self) -> Array:
        """The embeddings of all those kinds. Another instance makes them, since a mapper needs no text tower after."""
        names, fresh = vocabulary().names + room_kinds().names, ImageTextModel(self.name, self._device)
        return cached_embeddings(self.name, [PROMPT, *names], partial(fresh._encode, names))

    def warm_text(self) -> None:
        self.embed_phrases(["thing"])
        _ = self.kinds

    def embed_phrases(self, phrases: Sequence[str]) -> Array:
        """Return (N, D) embeddings of noun phrases such as "red chair"."""
        # Replaced rather than cleared, since another thread may be reading it.
        known = self._phrases = {} if len(self._phrases) > REMEMBERED_PHRASES else self._phrases
        if new := [phrase for phrase in dict.fromkeys(phrases) if phrase not in known]:
            known.update(zip(new, self._encode(new), strict=True))
        return np.array([known[phrase] for phrase in phrases])

    def embed_nouns(self, nouns: Sequence[str]) -> Array:
        """Embed nouns as `embed_phrases` does, but take each synonym in the vocabulary for its kind."""
        kinds = [vocabulary().kind_of(noun) for noun in nouns]
        others = iter(self.embed_phrases([noun for noun, kind in zip(nouns, kinds, strict=True) if kind is None]))
        return np.array([next(others) if kind is None else self.kinds[kind] for kind in kinds])

    def embed_crops(self, images: Sequence[Array], masks: Sequence[Array]) -> Array:
        """Return (N, D) embeddings of uint8 RGB crops of any size, each with the (H, W) mask of its object."""
        return np.asarray(self._vision.embed_crops(images, masks))

    def embed_patches(self, image: Array) -> Array:
        """Return the (h, w, D) embeddings of an image's patches."""
        return np.asarray(self._vision.embed_patches(image))

    def _encode(self, phrases: Sequence[str]) -> Array:
        return np.asarray(self._text.encode([PROMPT.format(phrase.lower()) for phrase in phrases]))
