"""Where in the field an answer's target is, as points and as a picture for people to look at."""

from __future__ import annotations

import cv2
import numpy as np
import torch
from torch import Tensor

from cityvg_ros.errors import MapError
from cityvg_ros.fields.language.search import FieldSearch
from cityvg_ros.fields.language.supervision import MASK_BITS
from cityvg_ros.fields.radiance.base import Radiance
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.grounding.evidence.embeddings import phrases
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.models.runtime import out_of_memory_explained

SPAN = 8.0  # log-odds under the peak over which the shade falls to its floor
FLOOR = 0.25  # share of its relevance that a primitive far under the peak keeps
ELSEWHERE = 0.4  # share of the shade that is left outside the answer
REACH = 0.03  # metres around the answer's box that count as inside it
FAINT = 0.05  # the shade under which a primitive is not worth a point
BRIGHT = 0.5  # share of the peak from which a shade is what the picture should show


def highlight(search: FieldSearch, answer: Answer, map_from_stored: Array | None = None) -> Tensor:
    """Shade (P,) primitives from 0 to 1 by their relevance to the target's phrase, dimmed outside the first match.

    `map_from_stored` takes the field's coordinates to the answer's, where a datum makes them differ.
    """
    field = search.field
    shades = torch.zeros_like(field.seen)
    if answer.tree is None or not len(odds := search.relevance(phrases(answer.tree)[0])):
        return shades
    shade = odds.sigmoid() * (FLOOR + (1 - FLOOR) * (1 + (odds - odds.max()) / SPAN).clamp(min=0))
    if answer.matches:
        points, bounds = field.points[field.solid, :3], answer.matches[0].object.bounds
        if map_from_stored is None:
            bounds = bounds - field.origin
        else:
            points = points @ points.new_tensor(map_from_stored[:3, :3].T)
            bounds = bounds - map_from_stored[:3, :3] @ field.origin - map_from_stored[:3, 3]
        low, high = points.new_tensor(bounds)
        inside = ((points > low - REACH) & (points < high + REACH)).all(1)
        shade = torch.where(inside, shade / (shade * inside).max().clamp(min=1e-6), ELSEWHERE * shade)
    shades[field.solid] = shade
    return shades


class RelevanceMap:
    """The shade of each primitive, from 0 to 1, for an answer or a text. The grounder must have a field."""

    def __init__(self, grounder: Grounder, asked: Answer | str, datum: tuple[float, ...] = ()) -> None:
        """`datum` is that of the grounder's settings."""
        self.answer = grounder.ground(asked) if isinstance(asked, str) else asked
        search = grounder.field()
        if search is None:
            raise MapError("the map has no field; run `cityvg fields` on it")
        self._field, crs = search.field, grounder.stored.info.crs
        self._map_from_stored = invert(world_from_map(datum, crs)) if datum and crs else None
        with out_of_memory_explained():
            self._shades: Tensor = highlight(search, self.answer, self._map_from_stored)  # (P,)

    def view(self, radiance: Radiance, camera: Camera, pose: Array) -> Array:
        """Render (H, W) shades. `radiance` is of the field's snapshot, and `pose` in the map file's coordinates."""
        with out_of_memory_explained():
            return np.asarray(radiance.paint(self._shades[:, None], camera, pose)[..., 0].clamp(0, 1).cpu().numpy())

    def points(self, most: int) -> tuple[Array, Array]:
        """Return the most relevant (N, 3) places, in the answer's coordinates, and their (N,) shades."""
        shades, rows = self._shades.topk(min(most, int((self._shades >= FAINT).sum())))
        points = self._field.points[rows, :3].cpu().numpy() + self._field.origin
        return points if self._map_from_stored is None else apply(self._map_from_stored, points), shades.cpu().numpy()

    def best_keyframe(self, ids: list[int]) -> int:
        """Find among the map's keyframes the one whose masks gave the most to the brightest primitives."""
        field, shades = self._field, self._shades
        if not shades.any():
            return ids[0]
        rows = torch.nonzero(shades >= BRIGHT * shades.max())[:, 0]
        keyframes = field.table.key[field.slot[rows].long()].long() >> MASK_BITS
        given = torch.bincount(keyframes.flatten(), (field.weight[rows] * shades[rows, None]).flatten(), ids[-1] + 1)
        return ids[int(given[ids].argmax())]


def heat_colors(shades: Array) -> Array:
    """Map shades to (..., 3) uint8 RGB, from blue at 0 to red at 1."""
    palette = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)[:, 0, ::-1]
    return np.asarray(palette[np.round(255 * shades).astype(np.uint8)])


def overlaid(picture: Array, heat: Array) -> Array:
    """Blend (H, W) heat over a dimmed (H, W, 3) uint8 picture."""
    cover = 0.75 * heat[..., None]
    return np.asarray((0.6 * (1 - cover) * picture + cover * heat_colors(heat)).astype(np.uint8))
