"""Writing a map's objects or cloud for other tools."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.pipeline.querying import read_scene
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.scene import Scene


def export(scene: str | Path, output: str | Path) -> None:
    """The extension picks the format: `.json` (an objects file), `.geojson` (footprints) or `.ply` (the cloud)."""
    scene, output = Path(scene), Path(output)
    write = _FORMATS.get(output.suffix.lower())
    if write is None:
        raise InputError(f"{output}: the extension must be one of {', '.join(_FORMATS)}")
    if output.resolve() == scene.resolve():
        raise InputError(f"{output}: is the scene itself")
    data = write(read_scene(scene))
    try:
        output.write_bytes(data)
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from error


def _record(thing: SceneObject) -> dict[str, Any]:
    color = {"color": list(thing.color)} if thing.color else {}
    return thing.to_json() | color | {"score": thing.score, "category": thing.category}


def _objects_file(scene: Scene) -> bytes:
    objects: list[dict[str, Any]] = [
        _record(thing) | {"footprint": thing.outline[0].tolist(), "holes": [ring.tolist() for ring in thing.rings[1:]]}
        for thing in scene.objects
    ]
    return json.dumps(({"crs": scene.info.crs} if scene.info.crs else {}) | {"objects": objects}).encode()


def _geojson(scene: Scene) -> bytes:
    """In the map's own coordinates."""
    features = [
        {
            "type": "Feature",
            "id": thing.id,
            "geometry": {
                "type": "Polygon",
                "coordinates": [[*ring.tolist(), ring[0].tolist()] for ring in thing.outline],
            },
            "properties": _record(thing),
        }
        for thing in scene.objects
    ]
    crs = {"crs": {"type": "name", "properties": {"name": scene.info.crs}}} if scene.info.crs else {}
    return json.dumps({"type": "FeatureCollection", **crs, "features": features}).encode()


def _ply(scene: Scene) -> bytes:
    """A scene of boxes alone has no cloud, and gives their corners."""
    points, colors = scene.cloud, scene.cloud_colors
    if not len(points):
        points, colors = scene.boxes.corners.reshape(-1, 3), np.nan_to_num(scene.colors, nan=128).repeat(8, 0)
    vertices = np.empty(len(points), [("position", "<f8", 3), ("color", "u1", 3)])
    vertices["position"], vertices["color"] = points, colors
    fields = [f"property double {axis}" for axis in "xyz"] + [
        f"property uchar {channel}" for channel in ("red", "green", "blue")
    ]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}", *fields, "end_header", ""]
    return "\n".join(header).encode() + vertices.tobytes()


_FORMATS: dict[str, Callable[[Scene], bytes]] = {".json": _objects_file, ".geojson": _geojson, ".ply": _ply}
