"""Point clouds as named columns: reading them in blocks, and telling coordinates, colour and intensity apart."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import Georeference, georeference
from cityvg_ros.scene.model.sensor_data import Points

MAX_HEADER_BYTES = 1 << 20
_PLACING_POINTS = 10_000  # from the start of a file, which say where on Earth it lies


class Table(ABC):
    """A cloud file's points as named columns. Each format has a subclass."""

    count: int
    georeference = Georeference()
    up = "z"  # the axis that is up, unless the settings name another

    @abstractmethod
    def blocks(self, size: int) -> Iterator[Columns]:
        """Yield every point in file order, at most `size` at a time."""

    def georeference_in(self, crs: str, unit_m: float | None = None) -> Georeference:
        """Return how its coordinates become metres, if they are in `crs`."""
        return georeference(crs, np.nanmedian(xyz_of(next(iter(self.blocks(_PLACING_POINTS)))), 0), unit_m)

    def samples(self, size: int) -> Iterator[Columns]:
        """Yield points from all over the file, to judge it by."""
        return self.blocks(size)


def header_lines(path: Path, last: str) -> tuple[list[list[str]], int]:
    """Return the words of each line up to the one that starts with `last`, and the offset of the data."""
    with path.open("rb") as file:
        lines = []
        while line := file.readline(MAX_HEADER_BYTES - file.tell()):
            if words := line.decode("utf-8-sig", "replace").split():
                lines.append(words)
                if words[0].lower() == last.lower():
                    return lines, file.tell()
    raise InputError(f"the header has no {last!r} line")


def cut_short(count: int, found: int) -> InputError:
    return InputError(f"truncated: the header promises {count} points, but there are at most {max(found, 0)}")


def binary_rows(path: Path, offset: int, row: np.dtype, count: int, size: int) -> Iterator[Array]:
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, count, size):
            yield np.fromfile(file, row, min(size, count - start))


def text_rows(path: Path, offset: int, skip: int, width: int, count: int, size: int) -> Iterator[Array]:
    """Yield (N, width) float64 blocks, after `skip` rows of something else."""
    with path.open("rb") as file:
        file.seek(offset)
        lines = itertools.islice((line for line in file if not line.isspace()), skip, None)
        for start in range(0, count, size):
            if (first := next(lines, None)) is None:  # the caller reports the missing rows
                return
            try:
                rest = itertools.islice(lines, min(size, count - start) - 1)
                rows = np.loadtxt(itertools.chain([first], rest), ndmin=2, comments=None)
            except ValueError as error:
                cause = one_line(error).partition("; use `usecols`")[0]
                raise InputError(f"in the points from number {start + 1} on, {cause}") from error
            if len(rows) and rows.shape[1] != width:
                raise InputError(f"the header promises {width} values a point, but there are {rows.shape[1]}")
            yield rows


def from_text(role: str, column: Array, kind: np.dtype) -> Array:
    """Give a column of text what its declared type implies."""
    if role == "packed":
        # Writers print either the integer or the float that has its bits, whichever type they declare.
        with np.errstate(invalid="ignore", over="ignore"):
            whole = (column == np.floor(column)) & (column >= -(2**31)) & (column < 2**32)
            return np.where(whole, column.astype(np.int64).astype(np.uint32), column.astype(np.float32).view(np.uint32))
    if role in "xyz" or kind.kind == "f":
        return column
    return np.nan_to_num(column).clip(-(2**62), 2**62).astype(np.int64)


Columns = dict[str, Array]  # each (N,), by role

NOISE = (7, 18)  # ASPRS low and high noise
_RGB = ("red", "green", "blue")
# Each role's spellings, best first, in lower case and without separators.
_SPELLINGS = {
    **{axis: (axis,) for axis in "xyz"},
    **{name: (name, name[0], f"diffuse{name}") for name in _RGB},
    "packed": ("rgb", "rgba"),
    "intensity": ("intensity", "i", "reflectance", "reflectivity", "remission"),
    "time": ("time", "t", "timestamp", "offsettime", "timeoffset"),
    "return": ("returnnumber",),
    "returns": ("numberofreturns", "numreturns"),
    "classes": ("classification",),
    "withheld": ("withheld",),
    "instances": ("instance", "instanceid", "instances", "instancelabel", "objectid"),
}


def roles_of(names: list[str]) -> dict[str, str]:
    """Return the name of the field that plays each role. CloudCompare's `scalar_` prefix is ignored."""
    plain = {name.lower().removeprefix("scalar_").replace("_", "").replace(" ", ""): name for name in reversed(names)}
    roles = {role: plain[word] for role, words in _SPELLINGS.items() for word in reversed(words) if word in plain}
    if not roles.keys() >= set("xyz"):
        raise InputError(f"has no fields x, y and z, only {' '.join(names)[:100]!r}")
    return roles


@dataclass(frozen=True)
class Peaks:
    """The largest values of a source. They tell which of its columns are blank, and the scale of its colour."""

    color: float = 0
    returns: float = 0
    classes: float = 0

    @staticmethod
    def of(columns: Mapping[str, Array]) -> Peaks:
        def peak(*found: Array | None) -> float:
            return max((float(np.fmax.reduce(c, initial=0)) for c in found if c is not None), default=0)

        return Peaks(peak(*_channels(columns)), peak(columns.get("returns")), peak(columns.get("classes")))

    def __or__(self, other: Peaks) -> Peaks:
        return Peaks(max(self.color, other.color), max(self.returns, other.returns), max(self.classes, other.classes))


def to_points(columns: Mapping[str, Array], xyz: Array, peaks: Peaks) -> Points:
    """Make points of columns, without noise, withheld points and points that are not finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        points = Points(
            xyz,
            color=colors_of(columns, peaks),
            intensity=_whole(columns["intensity"], 0, np.float32) if "intensity" in columns else None,
            split=columns["return"] < columns["returns"] if peaks.returns > 1 and "return" in columns else None,
            classes=_whole(columns["classes"], 0, np.uint8) if peaks.classes > 1 else None,
            instances=_whole(columns["instances"], -1, np.int64) if "instances" in columns else None,
        )
        keep = np.isfinite(xyz[:, 0] + xyz[:, 1] + xyz[:, 2])
    if points.classes is not None:
        keep &= (points.classes != NOISE[0]) & (points.classes != NOISE[1])
    if "withheld" in columns:
        keep &= columns["withheld"] == 0
    return points if keep.all() else points[keep]


def colors_of(columns: Mapping[str, Array], peaks: Peaks) -> Array | None:
    with np.errstate(invalid="ignore", over="ignore"):
        return _color(_channels(columns), peaks.color) if peaks.color else None


def xyz_of(columns: Mapping[str, Array]) -> Array:
    with np.errstate(invalid="ignore"):
        return np.stack([columns[axis] for axis in "xyz"], axis=1, dtype=np.float64)


def _whole(column: Array, blank: int, kind: type) -> Array:
    if column.dtype.kind == "f":
        column = np.nan_to_num(column, nan=blank, posinf=blank, neginf=blank)
    return column.astype(kind)


def _channels(columns: Mapping[str, Array]) -> list[Array]:
    if all(name in columns for name in _RGB):
        return [columns[name].view(np.uint8) if columns[name].dtype == np.int8 else columns[name] for name in _RGB]
    packed = columns.get("packed")
    if packed is None or packed.itemsize != 4:
        return []
    bits = packed.view(np.dtype(np.uint32).newbyteorder(packed.dtype.byteorder))
    return [(bits >> shift).astype(np.uint8) for shift in (16, 8, 0)]


def _color(channels: list[Array], peak: float) -> Array:
    color = np.empty((len(channels[0]), 3), np.uint8)
    for index, channel in enumerate(channels):
        if channel.dtype.kind == "f":
            channel = np.nan_to_num(channel) * (255 if peak < 2 else 1) + 0.5
        color[:, index] = np.clip(channel // 256 if peak > 255 else channel, 0, 255)
    return color
