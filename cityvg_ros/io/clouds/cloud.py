"""Point cloud files, streamed in chunks and in metres, with the instance ids that a segmenter gave their points."""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path

import numpy as np

from cityvg_ros.config import CloudConfig
from cityvg_ros.errors import InputError, reading
from cityvg_ros.files import read_text
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import axis_named, levelling
from cityvg_ros.io.clouds.columns import Peaks, Table, cut_short, to_points, xyz_of
from cityvg_ros.io.clouds.kitti import KittiBin
from cityvg_ros.io.clouds.pcd import Pcd
from cityvg_ros.io.clouds.ply import Ply
from cityvg_ros.scene.model.sensor_data import Points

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
    """Read a sidecar for a cloud file of `count` points, those that reading drops included."""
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
    """Read the ScanNet benchmark's layout: a line of `MASK_FILE CLASS SCORE` an instance. Ids count those lines."""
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


MESH_SUFFIXES = (".glb", ".gltf", ".obj")
SUFFIXES = (".las", ".laz", ".copc", ".ply", ".pcd", ".cdr", ".bin", ".e57", *MESH_SUFFIXES)
CHUNK_POINTS = 1_000_000


class Cloud:
    def __init__(self, path: Path, table: Table) -> None:
        self.path, self._table = path, table
        self.count = table.count  # in the file, before any point is dropped
        self.sidecar = sidecar_of(path)
        self._georeference = table.georeference
        self._levelling: Array | None = None  # the rotation that makes z up

    @property
    def crs(self) -> str:
        """The metric CRS that the points come out in; "" without one."""
        return self._georeference.crs

    @property
    def has_unit(self) -> bool:
        """Whether the file or the settings say what its numbers are in."""
        return self._georeference.has_unit

    def placed(self, config: CloudConfig) -> Cloud:
        """Return it with the CRS, unit and up axis of the settings, unless the file has a CRS of its own."""
        if self.crs:
            return self
        cloud = copy(self)
        if config.crs or config.unit:
            with reading(self.path):
                cloud._georeference = self._table.georeference_in(config.crs, config.unit or None)
        if (up := self._table.up if config.up == "auto" and not cloud.crs else config.up) not in ("auto", "z"):
            if cloud.crs:
                raise InputError(f"{self.path}: z is up in {cloud.crs[:60]}, so cloud.up cannot be {config.up}")
            cloud._levelling = levelling(axis_named(up))
        return cloud

    @property
    def instance_labels(self) -> dict[int, str]:
        return self._instances.labels if self._instances else {}

    @property
    def instance_scores(self) -> dict[int, float]:
        return self._instances.scores if self._instances else {}

    def chunks(self, crs: str = "", size: int = CHUNK_POINTS) -> Iterator[Points]:
        """Yield the points in file order, in chunks that are not empty. `crs` is a metric CRS to reproject into."""
        instances, read, kept = self._instances, 0, 0
        with reading(self.path):
            samples = self._table.samples(size) if self.count > size else ()
            peaks = reduce(Peaks.__or__, map(Peaks.of, samples), Peaks())
            for columns in self._table.blocks(size):
                xyz = xyz_of(columns)
                if not len(xyz):
                    break
                if instances:
                    columns["instances"] = instances.ids[read : read + len(xyz)]
                # A column that the samples missed is kept, but the scale of colour never changes.
                seen = peaks | Peaks.of(columns)
                peaks = replace(seen, color=peaks.color or seen.color)
                self._georeference.to_metres(xyz, crs)
                xyz = xyz if self._levelling is None else xyz @ self._levelling.T
                points = to_points(columns, xyz, peaks)
                read, kept = read + len(xyz), kept + len(points)
                if len(points):
                    yield points
            if read < self.count:
                raise cut_short(self.count, read)
            if not kept:
                raise InputError("has no points that are finite and not marked as noise")

    @cached_property
    def _instances(self) -> Instances | None:
        return read_instances(self.sidecar, self.count) if self.sidecar else None


def open_cloud(path: Path) -> Cloud:
    """Open a cloud by its header alone. Damage further on is found by `chunks`."""
    with reading(path):
        table = _open_table(path)
        if not table.count:
            raise InputError("has no points")
    return Cloud(path, table)


def _open_table(path: Path) -> Table:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"not a point cloud file ({', '.join(SUFFIXES)})")
    if suffix in (".ply", ".pcd"):
        return Ply(path) if suffix == ".ply" else Pcd(path)
    if suffix == ".bin":
        return KittiBin(path)
    if suffix == ".e57":
        from cityvg_ros.io.clouds.e57 import E57  # pye57 is optional

        return E57(path)
    if suffix in MESH_SUFFIXES:
        from cityvg_ros.io.clouds.mesh import Mesh  # trimesh is slow to import

        return Mesh(path)
    if suffix == ".cdr":
        from cityvg_ros.io.ros.cdr import CloudMessage  # rosbags is slow to import

        return CloudMessage(path)
    from cityvg_ros.io.clouds.las import Las  # laspy is slow to import

    return Las(path)
