"""Point cloud files, streamed in chunks and in metres."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path

from cityvg_ros.errors import InputError
from cityvg_ros.scene.points import Points
from cityvg_ros.sources.failures import reading
from cityvg_ros.sources.instances import Instances, read_instances, sidecar_of
from cityvg_ros.sources.pcd import Pcd
from cityvg_ros.sources.ply import Ply
from cityvg_ros.sources.records import Peaks, to_points, xyz_of
from cityvg_ros.sources.tables import Table, cut_short

SUFFIXES = (".las", ".laz", ".copc", ".ply", ".pcd", ".cdr")
CHUNK_POINTS = 1_000_000


class Cloud:
    def __init__(self, path: Path, table: Table) -> None:
        self.path, self._table = path, table
        self.count = table.count  # in the file, before any point is dropped
        self.crs = table.georeference.crs  # the metric one that the points come out in; "" without one
        self.sidecar = sidecar_of(path)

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
                if len(xyz) < min(size, self.count - read):
                    raise cut_short(self.count, read + len(xyz))
                if instances:
                    columns["instances"] = instances.ids[read : read + len(xyz)]
                # A column that the samples missed is kept, but the scale of colour never changes.
                seen = peaks | Peaks.of(columns)
                peaks = replace(seen, color=peaks.color or seen.color)
                self._table.georeference.to_metres(xyz, crs)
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
    if suffix == ".cdr":
        from cityvg_ros.sources.cdr import CloudMessage  # rosbags is slow to import

        return CloudMessage(path)
    from cityvg_ros.sources.las import Las  # laspy is slow to import

    return Las(path)
