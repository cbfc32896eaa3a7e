"""Named columns of numbers to Points: what cloud files and live messages have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.points import Points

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
    """The field that plays each role. CloudCompare's `scalar_` prefix is ignored."""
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
    """Leaves out noise, withheld points and points that are not finite."""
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
