"""Reading a map or an objects file as a scene."""

from __future__ import annotations

import os
from pathlib import Path

from cityvg_ros.errors import InputError
from cityvg_ros.scene.database import is_database
from cityvg_ros.scene.scene import MapInfo, Scene
from cityvg_ros.scene.store import load_scene
from cityvg_ros.sources.detect import open_source
from cityvg_ros.sources.objects_file import ObjectsFile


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
    return Scene(sorted(source.objects(), key=lambda thing: thing.id), MapInfo(crs=source.crs))
