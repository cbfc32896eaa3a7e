"""Where a recording's own frame lies in a map."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import world_from_map

LOCAL_REACH = 10_000.0  # metres from the origin within which poses are not taken for projected coordinates


def placement(path: Path, poses: Array, crs: str, config: Config) -> Array:
    """In a georeferenced map, `datum` says where it lies, unless its (..., 4, 4) poses are in the CRS already."""
    if not crs or np.abs(poses[..., :2, 3]).max() >= LOCAL_REACH:
        return np.eye(4)
    if not config.datum:
        raise InputError(f"{path}: is in a local frame; set datum to place it in {crs[:60]}")
    return world_from_map(config.datum, crs)
