"""A CLIP-family model: pictures, parts of pictures and phrases in one space. Each tower loads on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.encoders.calibration import (
    REFERENCE,
    REFERENCE_MODEL,
    Calibration,
    Vision,
    calibrate,
    embed_tiles,
)
from cityvg_ros.models.encoders.embedding_cache import cached_embeddings
from cityvg_ros.models.runtime import load_checked, may_use_gpu, model_folder, model_type, weight_files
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
    """Embeds pictures and phrases as float32 vectors, whose products are on the default model's scale of cosines.

    A picture's embedding has unit length. A phrase's has the length that the calibration gives it, which is near 1.
    """

    def __init__(self, name: str, device: str) -> None:
        self.name, self._device = name, device
        self._phrases: dict[str, Array] = {}
        self.expects_many = False  # whether to take the text tower that is slower to load and quicker to run

    def check_made(self, made_with: str) -> None:
        """Raise if a map's embeddings are from another model, since they could not be compared."""
        if made_with and made_with != self.name:
            raise ModelError(f"the map's embeddings are from {made_with!r}, but models.image_text is {self.name!r}")

    @cached_property
    def _vision(self) -> Vision:
        return self._load_vision()

    @cached_property
    def _text(self) -> Any:
        """The tower for a query's phrases. For a few queries, a CPU does without torch, which is slow to import."""
        from cityvg_ros.models.encoders.siglip_phrases import PhraseTower

        if self._is_fast and not (self.expects_many or may_use_gpu(self._device)) and PhraseTower.can_run(self.name):
            return PhraseTower(self.name)
        return self._load_text()

    @cached_property
    def _is_fast(self) -> bool:
        """Whether the package's own towers can run the model, which they do for SigLIP in transformers' format."""
        is_safetensors = any(path.match("model*.safetensors") for path in weight_files(model_folder(self.name)))
        return is_safetensors and model_type(self.name) == "siglip"

    def _load_vision(self) -> Vision:
        from cityvg_ros.models.encoders.library_towers import library_vision  # torch takes a second to import
        from cityvg_ros.models.encoders.siglip_vision import VisionTower

        load: Callable[[str], Vision] = partial(VisionTower if self._is_fast else library_vision, self.name)
        images, masks = (
            [np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)],
            [np.ones((8, 8), bool)],
        )
        return load_checked("the vision tower", load, lambda tower: tower.embed_crops(images, masks), self._device)

    def _load_text(self) -> Any:
        from cityvg_ros.models.encoders.library_towers import LibraryText  # torch takes a second to import
        from cityvg_ros.models.encoders.siglip_tower import TextTower

        load: Callable[[str], Any] = partial(TextTower if self._is_fast else LibraryText, self.name)
        return load_checked("the text tower", load, lambda tower: tower.encode(_prompts(["chair"])), self._device)

    @cached_property
    def _calibration(self) -> Calibration:
        """The shifts for this model. The fast towers' images get none, since maps hold them as the model gave them."""
        if self.name == REFERENCE_MODEL:
            return Calibration()

        def fit() -> Array:
            tiles = embed_tiles(vars(self).get("_vision") or self._load_vision())  # a grounder needs none after
            return calibrate(*tiles, self._own_nouns[: len(vocabulary().names)], keeps_images=self._is_fast).to_array()

        return Calibration.from_array(cached_embeddings(self.name, [repr(REFERENCE), PROMPT, *vocabulary().names], fit))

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
        return self._calibration.texts(self._own_nouns)

    @cached_property
    def _own_nouns(self) -> Array:
        """The model's own embeddings of all those kinds. The text tower is let go, as a mapper needs none after."""
        names = vocabulary().names + room_kinds().names
        return cached_embeddings(self.name, [PROMPT, *names], lambda: self._load_text().encode(_prompts(names)))

    def warm_text(self) -> None:
        self.expects_many = True
        self.embed_phrases(["thing"])
        _ = self.kinds

    def embed_phrases(self, phrases: Sequence[str]) -> Array:
        """Return (N, D) embeddings of noun phrases such as "red chair"."""
        # Replaced rather than cleared, since another thread may be reading it.
        known = self._phrases = {} if len(self._phrases) > REMEMBERED_PHRASES else self._phrases
        if new := [phrase for phrase in dict.fromkeys(phrases) if phrase not in known]:
            known.update(zip(new, self._calibration.texts(self._text.encode(_prompts(new))), strict=True))
        return np.array([known[phrase] for phrase in phrases])

    def embed_nouns(self, nouns: Sequence[str]) -> Array:
        """Embed nouns as `embed_phrases` does, but take each synonym in the vocabulary for its kind."""
        kinds = [vocabulary().kind_of(noun) for noun in nouns]
        others = iter(self.embed_phrases([noun for noun, kind in zip(nouns, kinds, strict=True) if kind is None]))
        return np.array([next(others) if kind is None else self.kinds[kind] for kind in kinds])

    def embed_crops(self, images: Sequence[Array], masks: Sequence[Array]) -> Array:
        """Return (N, D) embeddings of uint8 RGB crops of any size, each with the (H, W) mask of its object."""
        embeddings = self._vision.embed_crops(images, masks)
        return self._calibration.crops(embeddings)

    def embed_patches(self, image: Array) -> Array:
        """Return the (h, w, D) embeddings of an image's patches."""
        embeddings = self._vision.embed_patches(image)
        return self._calibration.patches(embeddings)


def _prompts(phrases: Sequence[str]) -> list[str]:
    return [PROMPT.format(phrase.lower()) for phrase in phrases]
