"""Opening a path as the kind of source that it is."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from cityvg_ros.errors import InputError
from cityvg_ros.files import parse_json, read_text
from cityvg_ros.io.captures.capture import Capture
from cityvg_ros.io.captures.colmap import find_model, read_colmap
from cityvg_ros.io.captures.nerfstudio import read_nerfstudio
from cityvg_ros.io.captures.tum_scannet import TUM_LISTS, read_scannet, read_tum
from cityvg_ros.io.clouds.cloud import SUFFIXES, Cloud, open_cloud
from cityvg_ros.io.datasets.queries import boxes_as_objects
from cityvg_ros.io.objects_file import ObjectsFile

BAG_SUFFIXES = (".mcap", ".db3")


@dataclass(frozen=True)
class BagPath:
    """A ROS 2 bag. It is opened later, since the settings say which of its topics to read."""

    path: Path


Source = Capture | ObjectsFile | Cloud | BagPath


def open_source(path: Path) -> Source:
    if (path / "transforms.json").is_file():
        path = path / "transforms.json"
    elif model := find_model(path):
        return read_colmap(model)
    elif path.is_dir():
        return _open_folder(path)
    if path.is_file() and path.suffix in BAG_SUFFIXES:
        return BagPath(path)
    if path.is_file() and path.name in ("metadata.yaml", *TUM_LISTS):
        return _open_folder(path.parent)
    if path.suffix == ".bag":
        raise InputError(f"{path}: ROS 1 bags are not read; convert it with `rosbags-convert`")
    if path.suffix.lower() in SUFFIXES:
        return open_cloud(path)
    if path.exists() and path.suffix.lower() != ".json":
        raise InputError(
            f"{path}: not a capture, a bag, an objects file (.json) or a point cloud ({', '.join(SUFFIXES)})"
        )
    document = parse_json(read_text(path), str(path))
    if isinstance(document, dict) and "frames" in document:
        return read_nerfstudio(path, document)
    if isinstance(document, dict) and "objects" in document:
        return ObjectsFile(path, document)
    if isinstance(document, dict) and "bboxes" in document:
        return boxes_as_objects(path, document)
    raise InputError(f"{path}: has neither 'frames' (a nerfstudio capture) nor 'objects' (an objects file)")


def _open_folder(path: Path) -> Source:
    stored = [file for suffix in BAG_SUFFIXES for file in path.glob(f"*{suffix}")]
    if (path / "rgb.txt").is_file():
        return read_tum(path)
    if (path / "pose").is_dir():
        return read_scannet(path)
    if (path / "metadata.yaml").is_file():
        return BagPath(path)
    if len(stored) == 1:
        return BagPath(stored[0])
    if stored:
        raise InputError(f"{path}: has {len(stored)} bag files but no metadata.yaml; name the files themselves")
    raise InputError(
        f"{path}: has no transforms.json, no COLMAP model in itself or in sparse/0, no metadata.yaml (a bag), "
        "no rgb.txt (TUM) and no folder `pose` (ScanNet)"
    )
