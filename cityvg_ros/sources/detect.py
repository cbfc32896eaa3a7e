"""What kind of source a path is."""

from __future__ import annotations

from pathlib import Path

from cityvg_ros.errors import InputError
from cityvg_ros.files import parse_json, read_text
from cityvg_ros.sources.capture import Capture
from cityvg_ros.sources.city_benchmarks import boxes_as_objects
from cityvg_ros.sources.clouds import SUFFIXES, Cloud, open_cloud
from cityvg_ros.sources.colmap import find_model, read_colmap
from cityvg_ros.sources.nerfstudio import read_nerfstudio
from cityvg_ros.sources.objects_file import ObjectsFile

Source = Capture | ObjectsFile | Cloud


def open_source(path: Path) -> Source:
    if (path / "transforms.json").is_file():
        path = path / "transforms.json"
    elif model := find_model(path):
        return read_colmap(model)
    elif path.is_dir():
        raise InputError(f"{path}: has no transforms.json, and no COLMAP model in itself or in sparse/0")
    if path.suffix.lower() in SUFFIXES:
        return open_cloud(path)
    if path.exists() and path.suffix.lower() != ".json":
        raise InputError(f"{path}: not a capture, an objects file (.json) or a point cloud ({', '.join(SUFFIXES)})")
    document = parse_json(read_text(path), str(path))
    if isinstance(document, dict) and "frames" in document:
        return read_nerfstudio(path, document)
    if isinstance(document, dict) and "objects" in document:
        return ObjectsFile(path, document)
    if isinstance(document, dict) and "bboxes" in document:
        return boxes_as_objects(path, document)
    raise InputError(f"{path}: has neither 'frames' (a nerfstudio capture) nor 'objects' (an objects file)")
