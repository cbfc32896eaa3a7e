"""What kind of source a path is."""

from __future__ import annotations

from pathlib import Path

from cityvg_ros.errors import InputError
from cityvg_ros.files import parse_json, read_text
from cityvg_ros.sources.nerfstudio import Capture
from cityvg_ros.sources.objects_file import ObjectsFile

Source = Capture | ObjectsFile


def open_source(path: Path) -> Source:
    if path.is_dir():
        path = path / "transforms.json"
    if path.exists() and path.suffix.lower() != ".json":
        raise InputError(f"{path}: not a nerfstudio capture (transforms.json) or an objects file (.json)")
    document = parse_json(read_text(path), str(path))
    if isinstance(document, dict) and "frames" in document:
        return Capture(path, document)
    if isinstance(document, dict) and "objects" in document:
        return ObjectsFile(path, document)
    raise InputError(f"{path}: has neither 'frames' (a nerfstudio capture) nor 'objects' (an objects file)")
