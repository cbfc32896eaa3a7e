"""Choosing a representation by name."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cityvg_ros.errors import InputError, MapError, one_line
from cityvg_ros.fields.radiance import splat_cuda
from cityvg_ros.fields.radiance.base import Radiance
from cityvg_ros.fields.radiance.gaussians import Gaussians
from cityvg_ros.fields.radiance.volume import Volume
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import fall_back, pick_device

BACKENDS = ("gaussians", "ngp", "nerf")
_CPU_CAPS = {"gaussians": 300_000, "ngp": 500_000, "nerf": 500_000}
_GPU_CAP = 1_500_000


def radiance_device(backend: str, requested: str) -> str:
    """Return the device for a back end. Gaussians on a GPU need gsplat, and take the CPU where that cannot run."""
    device = pick_device(requested)
    if backend == "gaussians" and device != "cpu" and (problem := splat_cuda.gsplat_problem(device)):
        fall_back("gsplat", "fitting Gaussians on the CPU, since gsplat cannot run", problem)
        return "cpu"
    return device


def open_radiance(
    backend: str,
    device: str,
    origin: Array,
    state: Mapping[str, Array] | None = None,
    max_primitives: int | None = None,
) -> Radiance:
    """Open an empty scene, or the one that gave `state`. Without `max_primitives`, the cap suits the device."""
    if backend not in BACKENDS:
        raise InputError(f"the back end {backend!r} is not one of {', '.join(BACKENDS)}")
    device = radiance_device(backend, device)
    cap = max_primitives or (_GPU_CAP if device != "cpu" else _CPU_CAPS[backend])
    try:
        if state and not np.array_equal(state["origin"], origin):
            raise ValueError(f"its origin is {state['origin'].tolist()}")
        if backend == "gaussians":
            return Gaussians(device, origin, cap, state)
        return Volume(backend, device, origin, cap, state)
    except (KeyError, ValueError) as error:
        raise MapError(f"the saved scene does not fit the {backend} back end: {one_line(error)[:200]}") from error
