"""Depth for dark or glassy panels (doors, screens, windows), which return none, from the plane around them."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.atoms import Atoms, Borders
from cityvg_ros.mapping.planes import Plane
from cityvg_ros.mapping.surface import Surface

MIN_PIXELS = 200
MIN_FRAMED = 0.4  # share of a hole's outline that must lie on one upright plane


def fill_panels(
    surface: Surface, atoms: Atoms, borders: Borders, planes: list[Plane], faces: Array
) -> tuple[Array, Array]:
    """Fill each evenly coloured hole that an upright plane frames.

    `faces` (A,) groups atoms by colour. Returns (h, w) depth and the (P, A) masks of the filled panels.
    """
    depth, panels = surface.depth.copy(), []
    upright = [plane for plane in planes if not plane.is_level]
    missing = np.bincount(faces, atoms.pixels * ~atoms.measured, len(faces))
    total = np.bincount(faces, atoms.pixels, len(faces))
    for face in np.flatnonzero((missing >= MIN_PIXELS) & (missing > 0.4 * total)) if upright else ():
        inside = faces == face
        outline = (inside[borders.a] != inside[borders.b]) & borders.in_image
        beside, length = np.where(inside[borders.a], borders.b, borders.a)[outline], borders.length[outline]
        known = atoms.measured[beside]
        framed = [length[known & (np.abs(atoms.center[beside] @ p.normal - p.offset) < 0.1)].sum() for p in upright]
        if max(framed) < max(MIN_FRAMED * length.sum(), 0.6 * length[known].sum(), 20):
            continue
        plane = upright[int(np.argmax(framed))]
        v, u = np.nonzero(inside[atoms.labels] & (depth == 0))
        nx, ny, nz = plane.normal @ surface.rotation
        slope = nx * (u - surface.camera.cx) / surface.camera.fx + ny * (v - surface.camera.cy) / surface.camera.fy + nz
        # A ray that grazes the plane would land anywhere on it.
        depth[v, u] = np.where(slope < -0.25, plane.offset / np.minimum(slope, -0.25), 0)
        panels.append(inside)
    return depth, np.array(panels, bool).reshape(-1, len(faces))
