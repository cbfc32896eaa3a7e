"""KITTI's `.bin` sweeps, and nuScenes' `.pcd.bin`: rows of little-endian float32 with no header."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.io.clouds.columns import Columns, Table, binary_rows

_LAYOUTS = (("x", "y", "z", "intensity"), ("x", "y", "z", "intensity", "ring"))
_JUDGED_POINTS = 4096
_MAX_RANGE = 1000.0  # metres
_PLAUSIBLE_SHARE = 0.99  # of those rows, that must fit a layout


class KittiBin(Table):
    def __init__(self, path: Path) -> None:
        """Choose the layout in which the first rows are places near the sensor, with an intensity and a ring."""
        rows = [np.dtype([(name, "<f4") for name in names]) for names in _LAYOUTS]
        size = path.stat().st_size
        fitting = [
            row for row in rows if not size % row.itemsize and _is_plausible(np.fromfile(path, row, _JUDGED_POINTS))
        ]
        if not fitting:
            raise InputError("is no whole KITTI sweep (float32 x, y, z and intensity) nor nuScenes' (with a ring too)")
        self._path, self._row, self.count = path, fitting[-1], size // fitting[-1].itemsize

    def blocks(self, size: int) -> Iterator[Columns]:
        for rows in binary_rows(self._path, 0, self._row, self.count, size):
            yield {name: rows[name] for name in _LAYOUTS[0]}


def _is_plausible(rows: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        ranges = np.abs(np.stack([rows[axis] for axis in "xyz"])).max(0)
        fits = (ranges < _MAX_RANGE) & ((ranges == 0) | (ranges > 1e-3)) & (rows["intensity"] >= 0)
        if "ring" in (rows.dtype.names or ()):
            fits &= (rows["ring"] >= 0) & (rows["ring"] == np.round(rows["ring"]))
        return bool((fits | np.isnan(ranges)).mean() > _PLAUSIBLE_SHARE and fits.any())
