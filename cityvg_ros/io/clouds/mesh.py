"""Meshes as phones export them, glTF or OBJ, read as coloured points that are spread evenly over their surfaces."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.io.clouds.columns import Columns, Table

DENSITY = 15_000  # points to a square metre
MOST_POINTS = 20_000_000


class Mesh(Table):
    up = "y"  # as glTF prescribes, and as most writers of OBJ have it

    def __init__(self, path: Path) -> None:
        parts = trimesh.load_scene(path, process=False).dump()
        self._parts: list[Any] = [part for part in parts if isinstance(part, trimesh.Trimesh) and part.area > 0]
        if not self._parts:
            raise InputError("has no triangles")
        areas = np.array([part.area for part in self._parts])
        self._counts = np.ceil(areas * min(DENSITY, MOST_POINTS / areas.sum())).astype(int).tolist()
        self.count = sum(self._counts)
        self._has_color = any(map(_has_color, self._parts))

    def blocks(self, size: int) -> Iterator[Columns]:
        rng = np.random.default_rng(0)
        for part, count in zip(self._parts, self._counts, strict=True):
            for start in range(0, count, size):
                faces = rng.choice(len(part.faces), min(size, count - start), p=part.area_faces / part.area)
                weights = rng.dirichlet(np.ones(3), len(faces))
                columns = dict(zip("xyz", _blend(part.vertices, part.faces[faces], weights).T, strict=True))
                if self._has_color:
                    columns |= zip(("red", "green", "blue"), _colors(part, faces, weights).T, strict=False)
                yield columns


def _blend(values: Array, corners: Array, weights: Array) -> Array:
    """Interpolate (V, C) values of vertices at (N, 3) barycentric weights."""
    return np.asarray(np.einsum("nk,nkc->nc", weights, np.asarray(values)[corners]))


def _texture(part: Any) -> Any:
    material = getattr(part.visual, "material", None)
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is None or part.visual.uv is None:
        return None
    return image if image.width > 2 else None  # trimesh puts a tiny image in place of a missing one


def _has_color(part: Any) -> bool:
    return _texture(part) is not None or part.visual.kind in ("vertex", "face")


def _colors(part: Any, faces: Array, weights: Array) -> Array:
    """Return (N, 4) uint8 RGBA."""
    if (texture := _texture(part)) is not None:
        return np.asarray(trimesh.visual.uv_to_color(_blend(part.visual.uv, part.faces[faces], weights), texture))
    if part.visual.kind == "texture":
        return np.tile(part.visual.material.main_color, (len(faces), 1))
    return _blend(part.visual.vertex_colors, part.faces[faces], weights).round().astype(np.uint8)
