"""Labels drawn on images: LERF-OVS polygons, and labelme files such as LERF's own."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from cityvg_ros.errors import InputError
from cityvg_ros.files import Record, parse_json, read_text, validate
from cityvg_ros.geometry.arrays import Array

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Phrase = Annotated[_Text, AfterValidator(lambda text: " ".join(text.split()))]
_Pixel = Annotated[float, Field(gt=-1e5, lt=1e5)]
_Point = tuple[_Pixel, _Pixel]


class _Info(Record):
    name: _Text
    width: int = Field(gt=0)
    height: int = Field(gt=0)


class _Object(Record):
    category: _Phrase
    segmentation: list[_Point] = Field(min_length=3)
    bbox: tuple[_Pixel, _Pixel, _Pixel, _Pixel] | tuple[_Point, _Point]  # two corners


class _Ovs(Record):
    info: _Info
    objects: list[_Object]


class _Shape(Record):
    label: _Phrase
    points: list[_Point]
    shape_type: Literal["polygon", "rectangle"] | None = None

    @model_validator(mode="after")
    def _has_an_area(self) -> _Shape:
        if len(self.points) < (least := 2 if self.shape_type == "rectangle" else 3):
            raise ValueError(f"a {self.shape_type or 'polygon'} needs {least} points")
        return self


class _Labelme(Record):
    shapes: list[_Shape]
    name: _Text = Field(alias="imagePath")
    width: int = Field(alias="imageWidth", gt=0)
    height: int = Field(alias="imageHeight", gt=0)


@dataclass(frozen=True, eq=False)
class Mark:
    corners: Array  # (N, 2) pixels, whose bounds are its box
    outline: Array | None  # (N, 2) pixels; None for a plain box


@dataclass(frozen=True, eq=False)
class LabelledImage:
    path: Path  # of the labels
    name: str
    size: tuple[int, int]
    marks: dict[str, list[Mark]]  # by their text


def read_labels(path: Path) -> list[LabelledImage] | None:
    """Read the labels of a folder or of one file. Return None for a file of another kind."""
    if not path.is_dir():
        text = read_text(path)
        is_labels = ('"shapes"' in text or '"info"' in text) and '"query"' not in text and '"scene_id"' not in text
        return [image] if is_labels and (image := _image(path, parse_json(text, str(path)))) else None
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".json" and file.name[0] != ".")
    if images := [image for file in files if (image := _image(file, parse_json(read_text(file), str(file))))]:
        return images
    raise InputError(f"{path}: has no LERF or labelme files; give the folder of one scene's labels")


def _image(path: Path, document: object) -> LabelledImage | None:
    marks = defaultdict[str, list[Mark]](list)
    about: _Info | _Labelme
    if isinstance(document, dict) and "shapes" in document:
        about = validate(_Labelme, document, str(path))
        for shape in about.shapes:
            points = np.array(shape.points)
            marks[shape.label].append(Mark(points, None if shape.shape_type == "rectangle" else points))
    elif isinstance(document, dict) and ("info" in document or "objects" in document):
        labels = validate(_Ovs, document, str(path))
        about = labels.info
        for thing in labels.objects:
            marks[thing.category].append(Mark(np.reshape(thing.bbox, (2, 2)), np.array(thing.segmentation)))
    else:
        return None
    return LabelledImage(path, about.name.replace("\\", "/"), (about.width, about.height), dict(marks))
