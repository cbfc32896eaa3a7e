"""Embeds an object anew from the keyframes that show all of it, when the evidence for its kind is thin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage.database import read_info, snapshot
from cityvg_ros.views.whole_views import read_whole_views

REMEMBERED = 4096  # objects
KnownLooks = dict[tuple[str, int, bytes], "Array | None"]  # by the map's uuid, and an object's id and bounds


@dataclass(frozen=True, eq=False)
class SecondLook:
    """An embedding is remembered until its object's box changes, so `known` can serve all versions of a map."""

    model: ImageTextModel
    path: Path
    uuid: str
    known: KnownLooks

    def warm(self) -> None:
        if not self.known:
            self.model.embed_crops([np.zeros((8, 8, 3), np.uint8)], [np.ones((8, 8), bool)])
            self.known[self.uuid, -1, b""] = None

    def at(self, stored: Sequence[SceneObject], rows: list[int]) -> list[Array | None]:
        """Return a (D,) embedding for each row of the objects as the file has them, or None if no keyframe shows it."""
        things = [stored[row] for row in rows]
        keys = [(self.uuid, thing.id, thing.bounds.tobytes()) for thing in things]
        looks = {key: self.known[key] for key in keys if key in self.known}
        if new := {key: thing for key, thing in zip(keys, things, strict=True) if key not in looks}:
            looks |= zip(new, self._embed([*new.values()]), strict=True)
            self.known.update(looks)
            for key in [*self.known][:-REMEMBERED]:
                del self.known[key]
        return [looks[key] for key in keys]

    def _embed(self, things: list[SceneObject]) -> list[Array | None]:
        with snapshot(self.path) as connection:
            if read_info(connection).uuid != self.uuid:
                raise MapError(f"{self.path}: another map has taken its place")
            views = [read_whole_views(connection, thing) for thing in things]
        crops = [crop for each in views for crop in each]
        embeddings = self.model.embed_crops(*zip(*crops, strict=True)) if crops else np.empty(0)
        parts = np.split(embeddings, np.cumsum([*map(len, views)])[:-1])
        return [unit(part.mean(0)) if len(part) else None for part in parts]
