"""E57 files: one or more scans, each with its pose, in Cartesian or spherical coordinates."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.io.clouds.columns import Columns, Table

try:
    from pye57 import libe57
except ImportError as error:  # it has no wheel for every machine
    raise InputError("E57 files need pye57: install this package with its 'e57' extra") from error

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_INVALID = ("cartesianInvalidState", "sphericalInvalidState")
_ROLES = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue", "intensity": "intensity"}


class E57(Table):
    def __init__(self, path: Path) -> None:
        self._path = path
        with closing(libe57.ImageFile(str(path), "r")) as file:
            root = file.root()
            self.count = sum(scan["points"].childCount() for scan in root["data3D"])
            crs = root["coordinateMetadata"].value().strip() if root.isDefined("coordinateMetadata") else ""
        if crs.upper().startswith(("EPSG:", "PROJ", "COMPD", "COMPOUND")) and self.count:  # it may be any text
            self.georeference = self.georeference_in(crs, unit_m=1.0)

    def blocks(self, size: int) -> Iterator[Columns]:
        with closing(libe57.ImageFile(str(self._path), "r")) as file:
            for scan in file.root()["data3D"]:
                if scan["points"].childCount():
                    yield from _blocks(file, scan, size)


def _blocks(file: Any, scan: Any, size: int) -> Iterator[Columns]:
    prototype = libe57.StructureNode(scan["points"].prototype())
    axes = _CARTESIAN if prototype.isDefined(_CARTESIAN[0]) else _SPHERICAL
    size = min(size, scan["points"].childCount())
    fields = {name: np.empty(size) for name in (*axes, *_INVALID, *_ROLES) if prototype.isDefined(name)}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in fields.items():
        buffers.append(libe57.SourceDestBuffer(file, name, values, size, True, True))
    with closing(scan["points"].reader(buffers)) as reader:
        while count := reader.read():
            xyz = np.stack([fields[name][:count] for name in axes], 1)
            xyz = _posed(xyz if axes is _CARTESIAN else _from_spherical(xyz), scan)
            for name in fields.keys() & _INVALID:
                xyz[fields[name][:count] != 0] = np.nan
            others = {role: fields[name][:count].copy() for name, role in _ROLES.items() if name in fields}
            yield dict(zip("xyz", xyz.T, strict=True)) | others


def _from_spherical(points: Array) -> Array:
    reach, azimuth, elevation = points.T
    level = reach * np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), reach * np.sin(elevation)], 1)


def _posed(xyz: Array, scan: Any) -> Array:
    if not scan.isDefined("pose"):
        return xyz
    pose = scan["pose"]
    if pose.isDefined("rotation"):
        xyz = Rotation.from_quat([pose["rotation"][part].value() for part in "xyzw"]).apply(xyz)
    if pose.isDefined("translation"):
        xyz = xyz + np.array([pose["translation"][axis].value() for axis in "xyz"])
    return xyz
