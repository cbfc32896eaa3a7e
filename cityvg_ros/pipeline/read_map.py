"""Reading a map or an objects file as a scene of things and rooms."""

from __future__ import annotations

import os
from pathlib import Path

from cityvg_ros.errors import InputError
from cityvg_ros.io.objects_file import ObjectsFile
from cityvg_ros.io.sources import open_source
from cityvg_ros.scene.model.scene import MapInfo, Scene
from cityvg_ros.scene.storage.database import is_database, snapshot
from cityvg_ros.scene.storage.thing_store import read_stored_scene


class RawSceneError(InputError):
    """The path is a capture, a bag or a cloud, which must be mapped before it can be asked."""


def read_scene(path: Path) -> Scene:
    if not os.path.exists(path):  # noqa: PTH110  # unlike Path.exists, it does not raise for an impossible name
        raise InputError(f"{path}: No such file or directory")
    if path.is_file() and is_database(path):
        return load_scene(path)
    source = open_source(path)
    if not isinstance(source, ObjectsFile):
        raise RawSceneError(f"{path}: is raw data, not a map; run `cityvg map` on it first")
    from cityvg_ros.mapping.graph.scene_graph import with_rooms  # numba takes a second to import

    return with_rooms(Scene.of(sorted(source.objects(), key=lambda thing: thing.id), MapInfo(crs=source.crs)))


def load_scene(path: Path, known: Scene | None = None) -> Scene:
    """Read a map's scene. Given an earlier one, read only the changes, and return that one if there are none.

    A map of an older format gains its things and rooms in memory, and the file stays as it is.
    """
    with snapshot(path) as connection:
        scene = read_stored_scene(connection, known)
        if scene is known or scene.info.is_resolved:
            return scene
        from cityvg_ros.mapping.graph.scene_graph import resolved_in_memory  # numba takes a second to import

        return resolved_in_memory(connection, scene)
