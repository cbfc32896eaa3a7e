"""Instance masks from a learned segmenter, as one id for each point of a cloud."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.files import read_text
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.sources.failures import reading

# A class number means nothing without the data set that the segmenter was trained on.
_CLASSES = {
    "scannet": {
        **dict(enumerate(["cabinet", "bed", "chair", "sofa", "table", "door", "window", "bookshelf", "picture"], 3)),
        **{12: "counter", 14: "desk", 16: "curtain", 24: "refrigerator", 28: "shower curtain", 33: "toilet"},
        **{34: "sink", 36: "bathtub", 39: "furniture"},
    },
    "stpls3d": {
        **dict(enumerate(["building", "bush", "bush", "tree", "car", "truck", "aircraft", "military vehicle"], 1)),
        **{9: "bicycle", 10: "motorcycle", 11: "street light", 12: "sign", 14: "fence"},
    },
}


@dataclass(frozen=True, eq=False)
class Instances:
    ids: Array  # (N,) integers in file order; negative for a point of no instance
    labels: dict[int, str] = field(default_factory=dict)
    scores: dict[int, float] = field(default_factory=dict)


def sidecar_of(cloud: Path) -> Path | None:
    stems = (cloud.stem, cloud.stem.removesuffix(".copc"))
    paths = (cloud.with_name(f"{stem}.instances.{kind}") for stem in stems for kind in ("npy", "txt"))
    return next((path for path in paths if path.exists()), None)


def read_instances(path: Path, count: int) -> Instances:
    """`count` is the number of points in the cloud's file, those that reading drops included."""
    return Instances(_one_per_point(path, count)) if path.suffix.lower() == ".npy" else _read_masks(path, count)


def _one_per_point(path: Path, count: int) -> Array:
    with reading(path):
        is_binary = path.suffix.lower() == ".npy"
        values = np.lib.format.open_memmap(path, "r") if is_binary else np.loadtxt(path, encoding="utf-8-sig")
        if values.size != count or np.squeeze(values).ndim > 1:
            raise InputError(f"has values of shape {values.shape}, but the cloud has {count} points")
        kind = values.dtype.kind
        if kind not in "biuf" or (kind == "f" and (values != np.floor(values)).any()):
            raise InputError("must hold whole numbers")
        return values.reshape(-1)


def _read_masks(path: Path, count: int) -> Instances:
    """The ScanNet benchmark's layout: a line of `MASK_FILE CLASS SCORE` for each instance. Ids count those lines."""
    names: dict[int, str] = {}
    found: list[tuple[Path, str, float]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        words = line.split()
        if line.lower().replace(" ", "").startswith("#classes:"):
            if (data_set := line.partition(":")[2].strip().lower()) not in _CLASSES:
                raise InputError(f"{path}: line {number}: the known classes are {' and '.join(_CLASSES)}")
            names = _CLASSES[data_set]
        elif words and not words[0].startswith("#"):
            if len(words) < 3 or not math.isfinite(score := _number(words[-1])):
                raise InputError(f"{path}: line {number}: expected a mask file, a class and a score")
            found.append((path.parent / words[0].replace("\\", "/"), " ".join(words[1:-1]), score))
    if not found:
        raise InputError(f"{path}: lists no masks")
    ids = np.full(count, -1, np.int32)
    for id_ in sorted(range(len(found)), key=lambda id_: (found[id_][2], -id_)):
        ids[_one_per_point(found[id_][0], count) != 0] = id_
    labels = {
        id_: names.get(int(code), "") if math.isfinite(code := _number(kind)) else kind.replace("_", " ")
        for id_, (_, kind, _) in enumerate(found)
    }
    return Instances(ids, {i: label for i, label in labels.items() if label}, {i: f[2] for i, f in enumerate(found)})


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan
