"""The towers of any CLIP-family model, run by its own library. They have the methods of SigLIP's fast towers.

Pictures are (H, W, 3) uint8 RGB. Embeddings are float32 and of unit length.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.models.encoders.clip_libraries import Clip, load_clip
from cityvg_ros.models.encoders.patch_grid import grid_for, mask_cover, resized, stretched_positions
from cityvg_ros.models.runtime import check_close, pick_device, pick_precision

BATCH = 16  # pictures or texts at a time
INSIDE = 0.5  # of the best covered patch's share in a mask, from which a patch counts as inside it
PARTS_TOLERANCE = 0.01  # the relative error, in float32, of a tower that was taken apart
WINDOWS = 48  # per frame, for a model whose patches cannot be embedded
WINDOW_SIDE = 384  # pixels of the square that a library is given, so that it crops nothing away
GREY = 127  # stands in for all that lies outside a mask
logger = logging.getLogger(__name__)


class LibraryText:
    def __init__(self, name: str, device: str) -> None:
        self._clip = load_clip(name)
        self._clip.keep_only("text")
        _place(self._clip, device)

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> Array:
        """Return (N, D) embeddings."""
        return np.concatenate([_unit(self._clip.embed_texts(texts[part])) for part in _batches(len(texts))])


def library_vision(name: str, device: str) -> TokenVision | WindowVision:
    """Load the vision tower. It is taken apart only if its parts give the library's own embedding of a picture."""
    clip = load_clip(name)
    clip.keep_only("vision")
    clip.network.eval()
    try:
        TokenVision(clip).check()
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # as each other architecture fails
        logger.warning("%s has no known way to embed patches, so each frame takes %d passes of it", name, WINDOWS)
        _place(clip, device)
        return WindowVision(clip)
    _place(clip, device)
    return TokenVision(clip)


class TokenVision:
    """A vision transformer whose pooling is given some of the tokens: those in a mask, or each one alone.

    Attention over one token is its value path, so the latter is MaskCLIP's reading. A class-token model's last
    residual and MLP are left out of it, since they blur what a patch shows.
    """

    def __init__(self, clip: Clip) -> None:
        self._clip, self._parts = clip, clip.parts()
        self._first = len(self._parts.class_tokens)  # the index of the first patch's token
        self._patch, self._grid = self._parts.patches.stride[0], round(len(self._parts.positions[self._first :]) ** 0.5)

    @torch.no_grad()
    def check(self) -> None:
        """Raise unless the parts add up to the library's tower."""
        side = self._grid * self._patch
        picture = resized(np.random.default_rng(0).integers(256, size=(5, 5, 3), dtype=np.uint8), side, side)
        found = self._parts.head(self._tokens([picture], self._grid, self._grid))
        self._parts.dense(self._parts.positions[:1, None])
        check_close(_unit(found), _unit(self._clip.embed_images([Image.fromarray(picture)])), PARTS_TOLERANCE)

    @torch.no_grad()
    def embed_crops(self, images: Sequence[Array], masks: Sequence[Array]) -> Array:
        """Average two embeddings from one pass: of the whole crop, and of the patches in its mask."""
        sums, head = [], self._parts.head
        for part in _batches(len(images)):
            tokens = self._tokens(images[part], self._grid, self._grid)  # (N, L, C)
            inside = [head(each[self._inside(mask)][None]) for each, mask in zip(tokens, masks[part], strict=True)]
            sums.append(_unit(head(tokens)) + _unit(torch.cat(inside)))
        return unit(np.concatenate(sums))

    @torch.no_grad()
    def embed_patches(self, image: Array) -> Array:
        """Return the (h, w, D) embeddings of a picture's patches, from one pass over all of it."""
        rows, columns = grid_for(image)
        tokens = self._tokens([image], rows, columns)[0, self._first :]  # (L, C)
        return _unit(self._parts.dense(tokens[:, None])).reshape(rows, columns, -1)

    def _inside(self, mask: Array) -> list[int]:
        """Return the indices of the class tokens, and of the tokens of a mask's patches."""
        cover = mask_cover(mask, self._grid)
        return [*range(self._first), *(self._first + np.flatnonzero(cover >= INSIDE * cover.max())).tolist()]

    def _tokens(self, images: Sequence[Array], rows: int, columns: int) -> Tensor:
        parts, first = self._parts, self._first
        pixels = np.stack([resized(image, columns * self._patch, rows * self._patch) for image in images])
        pixels = (pixels / np.float32(255) - np.array(parts.mean, np.float32)) / np.array(parts.deviation, np.float32)
        patches = parts.patches(torch.from_numpy(pixels).to(parts.positions).permute(0, 3, 1, 2)).flatten(2).mT
        patches = patches + stretched_positions(parts.positions[first:], rows, columns)  # (N, rows * columns, C)
        classes = (parts.class_tokens + parts.positions[:first]).expand(len(images), -1, -1)
        return parts.body(torch.cat([classes, patches], 1))


class WindowVision:
    """Any other tower, which embeds only whole pictures. Overlapping windows stand in for patches."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip

    def embed_crops(self, images: Sequence[Array], masks: Sequence[Array]) -> Array:
        """Average two embeddings: of the whole crop, and of the crop with all but its mask greyed out."""
        cut_outs = []
        for image, mask in zip(images, masks, strict=True):
            inside = cv2.resize(mask.astype(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
            cut_outs.append(np.where(inside[..., None], image, np.uint8(GREY)))
        return unit(self._embed(images) + self._embed(cut_outs))

    def embed_patches(self, image: Array) -> Array:
        """Return (h, w, D) embeddings of a grid's cells, each seen with half of its neighbours."""
        rows, columns = grid_for(image, WINDOWS)
        windows = [
            image[_window(row, rows, image.shape[0]), _window(column, columns, image.shape[1])]
            for row, column in np.ndindex(rows, columns)
        ]
        return self._embed(windows).reshape(rows, columns, -1)

    @torch.no_grad()
    def _embed(self, images: Sequence[Array]) -> Array:
        squares = [Image.fromarray(resized(image, WINDOW_SIDE, WINDOW_SIDE)) for image in images]
        return np.concatenate([_unit(self._clip.embed_images(squares[part])) for part in _batches(len(squares))])


def _window(cell: int, cells: int, pixels: int) -> slice:
    return slice(max(int((cell - 0.5) * pixels / cells), 0), int((cell + 1.5) * pixels / cells) + 1)


def _place(clip: Clip, device: str) -> None:
    device = pick_device(device)
    clip.network.eval().requires_grad_(False).to(device, pick_precision(device))


def _batches(count: int) -> list[slice]:
    return [slice(first, first + BATCH) for first in range(0, count, BATCH)]


def _unit(embeddings: Tensor) -> Array:
    return unit(embeddings.float().cpu().numpy())
