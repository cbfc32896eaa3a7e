"""Writing a map's things and rooms or its cloud for other tools."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.files import as_path
from cityvg_ros.pipeline.read_map import read_scene
from cityvg_ros.scene.model.links import links_of
from cityvg_ros.scene.model.objects import Links, SceneObject
from cityvg_ros.scene.model.outline import outline
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage.database import Connection, is_database, snapshot
from cityvg_ros.scene.storage.edge_store import edges_of
from cityvg_ros.scene.storage.learned_store import read_field_arrays, read_field_info
from cityvg_ros.scene.storage.point_store import count_points, read_pages

SPLATS = ".splat.ply"


def export(scene: str | Path, output: str | Path) -> None:
    """Write a map's things or cloud, in the format that the output's extension names.

    `.json` is an objects file, `.geojson` the footprints, `.txt` an outline, `.ply` the cloud, and `.splat.ply` the
    field's Gaussians.
    """
    scene, output = as_path(scene), as_path(output)
    write = _FORMATS.get(output.suffix.lower())
    if write is None:
        raise InputError(f"{output}: the extension must be one of {', '.join(_FORMATS)}")
    if output.resolve() == scene.resolve():
        raise InputError(f"{output}: is the scene itself")
    objects = read_scene(scene)
    if output.name.lower().endswith(SPLATS):
        return _splats(scene, output)
    with snapshot(scene) if is_database(scene) else nullcontext() as connection:
        try:
            with output.open("wb") as file:
                file.writelines(write(objects, connection))
        except OSError as error:
            raise InputError(f"{output}: {error.strerror}") from error


def _splats(scene: Path, output: Path) -> None:
    with snapshot(scene) if is_database(scene) else nullcontext() as connection:
        if not connection or not (info := read_field_info(connection)) or info.backend != "gaussians":
            raise InputError(f"{scene}: has no Gaussians; run `cityvg fields --backend gaussians` on a map")
        state = read_field_arrays(connection, "radiance")
    from cityvg_ros.fields.radiance.gaussian_parameters import write_splat_ply  # torch takes seconds to import

    try:
        write_splat_ply(state, output)
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from error


def _record(thing: SceneObject, links: Links) -> dict[str, Any]:
    color = {"color": list(thing.color)} if thing.color else {}
    aliases = {"aliases": list(thing.aliases)} if thing.aliases else {}
    return thing.to_json() | color | aliases | {"score": thing.score} | links.to_json()


def _origin(thing: SceneObject) -> dict[str, Any]:
    """Return the keys that mark an object found by geometry: its floor, and for a LiDAR's where that stood."""
    return {"floor": thing.floor} | ({} if thing.seen_from is None else {"seen_from": thing.seen_from.tolist()})


def _objects_file(scene: Scene, connection: Connection | None) -> Iterator[bytes]:
    objects: list[dict[str, Any]] = [
        _record(thing, links)
        | {"footprint": thing.outline[0].tolist(), "holes": [ring.tolist() for ring in thing.rings[1:]]}
        | (_origin(thing) if thing.source in ("lidar", "survey") else {})
        for thing, links in zip(scene.entries, links_of(scene), strict=True)
    ]
    edges = [vars(edge) for edge in edges_of(scene, connection)] if connection else []
    yield json.dumps(
        ({"crs": scene.info.crs} if scene.info.crs else {}) | {"objects": objects, "edges": edges}
    ).encode()


def _geojson(scene: Scene, connection: Connection | None) -> Iterator[bytes]:
    """Encode the footprints in the map's own coordinates."""
    features = [
        {
            "type": "Feature",
            "id": thing.id,
            "geometry": {
                "type": "Polygon",
                "coordinates": [[*ring.tolist(), ring[0].tolist()] for ring in thing.outline],
            },
            "properties": _record(thing, links),
        }
        for thing, links in zip(scene.entries, links_of(scene), strict=True)
    ]
    crs = {"crs": {"type": "name", "properties": {"name": scene.info.crs}}} if scene.info.crs else {}
    yield json.dumps({"type": "FeatureCollection", **crs, "features": features}).encode()


def _ply(scene: Scene, connection: Connection | None) -> Iterator[bytes]:
    """Encode the cloud. A scene of boxes alone has none, and gives their corners."""
    cloud, paged = Points(scene.cloud, scene.cloud_colors), count_points(connection) if connection else 0
    if not len(cloud) + paged:
        cloud = Points(scene.boxes.corners.reshape(-1, 3), np.nan_to_num(scene.colors, nan=128).repeat(8, 0))
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud) + paged}"]
    header += [f"property double {axis}" for axis in "xyz"]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    yield "\n".join([*header, "end_header", ""]).encode()
    for points in chain([cloud], (page for page, _ in read_pages(connection)) if connection else ()):
        vertices = np.empty(len(points), [("position", "<f8", 3), ("color", "u1", 3)])
        vertices["position"], vertices["color"] = points.xyz, points.color
        yield vertices.tobytes()


def _outline(scene: Scene, connection: Connection | None) -> Iterator[bytes]:
    yield outline(scene).encode(errors="replace")


_FORMATS = {".json": _objects_file, ".geojson": _geojson, ".txt": _outline, ".ply": _ply}
