"""Sorts a stream of points into overlapping tiles on disk without its outliers, so that memory follows the tile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage.point_store import STEP

PATCH = 10.0  # metres across the squares in which density is measured
LEAST_DENSITY = 0.2  # points a square metre; below it, the gaps between points pass for water and the points for trees


class Density:
    """Measures point density over the patches that have a point, so that neither a stray nor a lake lowers it."""

    def __init__(self) -> None:
        self._points, self._patches = 0, set[float]()

    def add(self, xyz: Array) -> None:
        patches = np.floor(xyz[:, 0] / PATCH) * 2**25 + np.floor(xyz[:, 1] / PATCH)
        self._patches.update(np.unique(patches[np.diff(patches, prepend=np.nan) != 0]).tolist())
        self._points += len(xyz)

    @property
    def is_enough(self) -> bool:
        return self._points >= LEAST_DENSITY * PATCH**2 * max(len(self._patches), 1)


COLUMN = 2.0  # metres across a voxel of the outlier filter
LAYER = 1.0  # metres that it is high
LAYERS = 2048  # about the median height; what lies beyond them is noise
NEAR = 1  # columns to each side of a point in which its support is counted first
WIDE = 5  # columns to each side in which it is counted if that leaves doubt
DENSE = 30  # points in the near columns, from which one that stands alone is noise
NEAR_SHARE = 0.004  # of the points in the near columns, that a surface has at its own height at least
WIDE_SHARE = 0.003  # the same in the wide columns, for what lies under all else or floats
AFLOAT = 20  # layers with next to nothing in them, above which a point floats
FEW = 0.02  # of the points in the near columns: fewer at one height are no surface by themselves
SURE_IN_VOXEL = 3  # points in its own voxel that may spare a point further tests
SURE_NEARBY = 5  # points at its height in the near columns that may do so


def is_supported(xyz: Array) -> Array:
    """Return (N,) whether each of a tile's points has enough others at its height, for the density around it.

    Ground that few pulses reach, under trees, is supported by the ground farther off. A pole is by its own points.
    """
    middle = float(np.median(xyz[:: len(xyz) // 1000 + 1, 2]))
    low, high = np.clip((xyz[:, 2].min(), xyz[:, 2].max()), middle - LAYERS * LAYER / 2, middle + LAYERS * LAYER / 2)
    corner = np.array([xyz[:, 0].min(), xyz[:, 1].min(), low], np.float32)
    size = (np.array([xyz[:, 0].max(), xyz[:, 1].max(), high]) - corner) / (COLUMN, COLUMN, LAYER)
    return np.asarray(_supported(xyz, corner, *(size.astype(int) + 2).tolist()))


@numba.njit(cache=True, nogil=True)
def _supported(xyz: Array, corner: Array, width: int, depth: int, layers: int) -> Array:
    counts, totals = np.zeros((width, depth, layers), np.int32), np.zeros((width, depth), np.int32)
    cells = np.empty((len(xyz), 3), np.int32)
    for i in range(len(xyz)):
        x, y = int((xyz[i, 0] - corner[0]) / COLUMN), int((xyz[i, 1] - corner[1]) / COLUMN)
        z = np.floor((xyz[i, 2] - corner[2]) / LAYER)
        cells[i, 0], cells[i, 1], cells[i, 2] = x, y, z if 0 <= z < layers else -1
        if cells[i, 2] >= 0:
            counts[x, y, cells[i, 2]] += 1
            totals[x, y] += 1
    supported = np.ones(len(xyz), np.bool_)
    for i in range(len(xyz)):
        x, y, z = cells[i, 0], cells[i, 1], cells[i, 2]
        if z < 0:
            supported[i] = False
        elif counts[x, y, z] < max(SURE_IN_VOXEL, 9 * FEW * totals[x, y]):
            supported[i] = _has_support(counts, totals, x, y, z)
    return supported


@numba.njit(cache=True, nogil=True)
def _has_support(counts: Array, totals: Array, x: int, y: int, z: int) -> bool:
    near, total = _count(counts, totals, x, y, z - 1, z + 2, NEAR)
    if near >= max(SURE_NEARBY, FEW * total):
        return True
    if total >= DENSE and near < max(2, NEAR_SHARE * total):
        return False
    wide, wide_total = _count(counts, totals, x, y, z - 1, z + 2, WIDE)
    if wide < 2 and wide_total >= DENSE:
        return False
    is_lowest = _count(counts, totals, x, y, 0, z + 2, NEAR)[0] < max(2 * near, FEW * total)
    is_afloat = _count(counts, totals, x, y, z - AFLOAT, z - 1, WIDE)[0] < WIDE_SHARE * wide_total
    return not ((is_lowest or is_afloat) and wide < WIDE_SHARE * wide_total)


@numba.njit(cache=True, nogil=True)
def _count(counts: Array, totals: Array, x: int, y: int, low: int, high: int, reach: int) -> tuple[int, int]:
    """Count the points from layer `low` up to `high` in the columns around one, and all points in those columns."""
    found = total = 0
    for i in range(max(x - reach, 0), min(x + reach + 1, counts.shape[0])):
        for j in range(max(y - reach, 0), min(y + reach + 1, counts.shape[1])):
            total += totals[i, j]
            for k in range(max(low, 0), min(high, counts.shape[2])):
                found += counts[i, j, k]
    return found, total


TILE = 250  # metres
HALO = 30  # metres around a tile; whatever is smaller is whole in the tile that has its centre
LOW_CELL = 2  # metres across the coarse cells in which the ground is found
LOW_HALO = 120  # metres around a tile in which it is, which is past the widest roof
MAX_TILE_POINTS = 5_000_000  # a denser tile is thinned evenly
LEAST_TILE_POINTS = 20  # fewer are strays
MAX_COORDINATE = 1e8  # metres from the origin; points beyond it are dropped
LEAST_WIDTH = 4.0  # metres; nothing that geometry finds fits into a narrower cloud
VOXEL = 0.5  # metres between the points that a map keeps
SMALL = 30.0  # metres across a cloud, up to which it keeps finer voxels
SMALL_VOXELS = 500  # along each side of such a cloud
_RECORD = np.dtype(
    [("xyz", "f4", 3), ("color", "u1", 3), ("intensity", "f2"), ("split", "?"), ("classes", "u1"), ("instances", "i8")]
)
INTENSITY_PERCENTILES = (10, 90)  # that stand for asphalt and for grass
Key = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Tile:
    """All that the work on one tile needs."""

    key: Key
    points: Points  # with the halo; x and y from the tile's corner
    lows: Array  # the lowest z in each coarse cell of the tile and its wider halo, by y then x; inf where none
    bright: float  # the survey's intensity between that of asphalt and that of grass
    voxel: float  # metres between the points to keep
    is_searchable: bool  # its points are enough to find objects by


class TileSorter:
    """Sorts points into one file a tile, and reads each tile back with its halo."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: Counter[Key] = Counter()  # the points in each tile, without its halo
        self._near: Counter[Key] = Counter()  # with it
        self._bounds: dict[Key, Array] = {}  # (2, 2) of each tile's own points
        self._dense, self._sparse = set[Key](), set[Key]()  # the tiles of either kind of file
        self._layouts: list[np.dtype[np.void]] = []
        self._intensities: list[Array] = []  # of each chunk, the dark and the bright end
        self._noise: dict[Key, Array] = {}  # the rows of each tile's outliers
        self._lows = lru_cache(16)(self._read_lows)

    def add_file(self, chunks: Iterable[Points], is_open_air: Callable[[], bool] = lambda: True) -> bool:
        """Sort a file's points, and say whether objects can be found in it: it is dense and, once read, open air.

        All files come before anything is asked.
        """
        before, density = self._own.copy(), Density()
        for points in chunks:
            density.add(points.xyz)
            self._add(points)
        is_searchable = density.is_enough and is_open_air()
        (self._dense if is_searchable else self._sparse).update(self._own - before)
        return is_searchable

    @cached_property
    def keys(self) -> list[Key]:
        """List the tiles whose points are kept. In a sparse file, no point is a stray."""
        return sorted(self._sparse | {key for key in self._dense if self._near[key] >= LEAST_TILE_POINTS})

    @cached_property
    def searchable(self) -> set[Key]:
        """Return the tiles in which objects are sought."""
        return set() if self.is_narrow else {key for key in self._dense if self._own[key] >= LEAST_TILE_POINTS}

    @property
    def fullest(self) -> Key | None:
        """Return the searchable tile with the most points."""
        return max(sorted(self.searchable), key=self._own.__getitem__, default=None)

    @property
    def is_narrow(self) -> bool:
        return bool(self._size.min() < LEAST_WIDTH)

    @cached_property
    def _size(self) -> Array:
        return np.asarray(np.ptp(np.concatenate([self._bounds[key] for key in self.keys]), axis=0))

    def _add(self, points: Points) -> None:
        if len(points) and max(points.xyz.max(), -points.xyz.min()) > MAX_COORDINATE:
            points = points[(np.abs(points.xyz) <= MAX_COORDINATE).all(1)]
        columns = points.columns
        layout = np.dtype([(name, _RECORD[name]) for name in columns])
        if layout not in self._layouts:
            self._layouts.append(layout)
        if points.intensity is not None and len(points):
            self._intensities.append(
                np.percentile(points.intensity[:: 1 + len(points) // 20_000], INTENSITY_PERCENTILES)
            )
        index, cells = _with_halos(points.xyz)
        first = cells.min(0, initial=np.iinfo(np.int64).max)
        order = np.argsort((cells[:, 0] - first[0]) << 32 | (cells[:, 1] - first[1]), kind="stable")
        index, cells = index[order], cells[order]
        starts = np.flatnonzero(np.diff(cells, axis=0, prepend=first[None] - 1).any(1))
        for chosen, (x, y) in zip(np.split(index, starts[1:]), cells[starts].tolist(), strict=False):
            records = np.empty(len(chosen), layout)
            for name, column in columns.items():
                values = column.take(chosen, 0)
                records[name] = values - (x * TILE, y * TILE, 0) if name == "xyz" else values
            self._count((x, y), records["xyz"])
            with self._path((x, y), self._layouts.index(layout)).open("ab") as file:
                file.write(records.data)

    def tile(self, key: Key) -> Tile:
        side, margin = TILE // LOW_CELL, LOW_HALO // LOW_CELL
        lows = np.block([[self._lows((key[0] + x, key[1] + y)) for x in (-1, 0, 1)] for y in (-1, 0, 1)])
        window = slice(side - margin, 2 * side + margin)
        bright, across = float(np.mean(self._intensities or 0)), float(np.sqrt(self._size.prod()))
        voxel = VOXEL if across > SMALL else max(across / SMALL_VOXELS, STEP)
        return Tile(key, self._points(key), lows[window, window], bright, voxel, key in self.searchable)

    def _count(self, key: Key, xyz: Array) -> None:
        own = is_own(xyz)
        self._near[key] += len(xyz)
        if own.any():
            x, y = xyz[:, 0][own], xyz[:, 1][own]
            ends = np.array([(x.min(), y.min()), (x.max(), y.max())], np.float64) + np.multiply(key, TILE)
            ends = np.concatenate([ends, self._bounds.get(key, ends)])
            self._own[key] += len(x)
            self._bounds[key] = np.array([ends.min(0), ends.max(0)])

    def _path(self, key: Key, layout: int) -> Path:
        return self._folder / f"{key[0]}_{key[1]}_{layout}"

    def _points(self, key: Key) -> Points:
        paths = [(self._path(key, i), layout) for i, layout in enumerate(self._layouts)]
        files = [np.memmap(path, layout, "r") for path, layout in paths if path.exists()]
        stride = -(-sum(map(len, files)) // MAX_TILE_POINTS)
        points = Points.join([Points(**{n: file[n][::stride] for n in file.dtype.names or ()}) for file in files])
        if key not in self.searchable:
            return points
        if key not in self._noise:
            is_noise = ~is_supported(points.xyz)
            self._noise[key] = np.flatnonzero(
                is_noise if points.instances is None else is_noise & (points.instances < 0)
            )
        noise = self._noise[key]
        return points[np.delete(np.arange(len(points)), noise)] if 0 < len(noise) < len(points) else points

    def _read_lows(self, key: Key) -> Array:
        """Return the lowest z in each of a tile's coarse cells. It is kept on disk for the eight tiles around."""
        path, lows = self._path(key, -1), np.full((TILE // LOW_CELL,) * 2, np.inf, np.float32)
        if path.exists():
            return np.fromfile(path, np.float32).reshape(lows.shape)
        if self._own[key] >= LEAST_TILE_POINTS:
            _lower(lows, self._points(key).xyz)
            lows.tofile(path)
        return lows


def is_own(places: Array) -> Array:
    """Say whether (N, 2 or 3) places, from a tile's corner, lie in the tile itself and not in its halo."""
    x, y = places[:, 0], places[:, 1]
    return np.asarray((x >= 0) & (x < TILE) & (y >= 0) & (y < TILE))


@numba.njit(cache=True, nogil=True)
def _with_halos(xyz: Array) -> tuple[Array, Array]:
    """Return each point's index once for every tile whose halo it is in, and those tiles."""
    index, cells, count = np.empty(4 * len(xyz), np.int32), np.empty((4 * len(xyz), 2), np.int64), 0
    for i in range(len(xyz)):
        for x in range(int(np.floor((xyz[i, 0] - HALO) / TILE)), int(np.floor((xyz[i, 0] + HALO) / TILE)) + 1):
            for y in range(int(np.floor((xyz[i, 1] - HALO) / TILE)), int(np.floor((xyz[i, 1] + HALO) / TILE)) + 1):
                index[count], cells[count, 0], cells[count, 1] = i, x, y
                count += 1
    return index[:count], cells[:count]


@numba.njit(cache=True, nogil=True)
def _lower(lows: Array, xyz: Array) -> None:
    for x, y, z in xyz:
        if 0 <= x < TILE and 0 <= y < TILE:
            row, column = int(y / LOW_CELL), int(x / LOW_CELL)
            lows[row, column] = min(lows[row, column], z)
