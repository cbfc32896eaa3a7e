"""Point cloud files, streamed in chunks and in metres."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path

from cityvg_ros.config import CloudConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import axis_named, levelling
from cityvg_ros.scene.points import Points
from cityvg_ros.sources.failures import reading
from cityvg_ros.sources.instances import Instances, read_instances, sidecar_of
from cityvg_ros.sources.kitti import KittiBin
from cityvg_ros.sources.pcd import Pcd
from cityvg_ros.sources.ply import Ply
from cityvg_ros.sources.records import Peaks, to_points, xyz_of
from cityvg_ros.sources.tables import Table, cut_short

SUFFIXES = (".las", ".laz", ".copc", ".ply", ".pcd", ".cdr", ".bin", ".e57")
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
        """The metric one that the points come out in; "" without one."""
        return self._georeference.crs

    @property
    def has_unit(self) -> bool:
        """Whether the file or the settings say what its numbers are in."""
        return self._georeference.has_unit

    def placed(self, config: CloudConfig) -> Cloud:
        """With the coordinate system, unit and up axis of the settings, unless the file has a system of its own."""
        if self.crs:
            return self
        cloud = copy(self)
        if config.crs or config.unit:
            with reading(self.path):
                cloud._georeference = self._table.georeference_in(config.crs, config.unit or None)
        if config.up not in ("auto", "z"):
            if cloud.crs:
                raise InputError(f"{self.path}: z is up in {cloud.crs[:60]}, so cloud.up cannot be {config.up}")
            cloud._levelling = levelling(axis_named(config.up))
        return cloud

    @property
    def instance_labels(self) -> dict[int, str]:
        return self._instances.labels if self._instances else {}

    @property
    def instance_scores(self) -> dict[int, float]:
        return self._instances.scores if self._instances else {}

    def chunks(self, crs: str = "", size: int = CHUNK_POINTS) -> Iterator[Points]:
        """In file order, none of them empty. `crs` is another metric CRS to reproject into."""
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
    """Reads only the header. Damage further on is found by `chunks`."""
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
        from cityvg_ros.sources.e57 import E57  # pye57 is optional

        return E57(path)
    if suffix == ".cdr":
        from cityvg_ros.sources.cdr import CloudMessage  # rosbags is slow to import

        return CloudMessage(path)
    from cityvg_ros.sources.las import Las  # laspy is slow to import

    return Las(path)
