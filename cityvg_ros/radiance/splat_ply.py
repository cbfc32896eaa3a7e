"""Gaussians as the PLY file that 3DGS viewers read."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.radiance.base import Radiance
from cityvg_ros.radiance.seeding import COLOR, LOG_SCALE, LOGIT, MEAN, QUAT

_PROPERTIES = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
_HARMONIC_0 = 0.5 / np.sqrt(np.pi)
_MAX_WORLD_M = 8192.0  # below it, float32 resolves half a millimetre


def write_splat_ply(gaussians: Radiance | Mapping[str, Array], path: Path) -> None:
    """In world coordinates if float32 holds them. Otherwise the header has `comment origin X Y Z`, to be added."""
    state = gaussians if isinstance(gaussians, Mapping) else gaussians.state()
    if "gaussians" not in state:
        raise InputError(f"{path}: only the gaussians back end can be written as splats")
    table, origin = state["gaussians"], state["origin"]
    header = ["ply", "format binary_little_endian 1.0"]
    positions = table[:, MEAN] + origin
    if np.abs(positions).max(initial=0) >= _MAX_WORLD_M:
        positions = table[:, MEAN]
        header.append("comment origin " + " ".join(map(repr, origin.tolist())))
    header += [f"element vertex {len(table)}", *(f"property float {name}" for name in _PROPERTIES.split())]
    harmonics = (table[:, COLOR] - 0.5) / _HARMONIC_0
    columns = positions, np.zeros_like(positions), harmonics, table[:, LOGIT], table[:, LOG_SCALE], unit(table[:, QUAT])
    with Path(path).open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        file.write(np.column_stack(columns).astype("<f4").tobytes())
