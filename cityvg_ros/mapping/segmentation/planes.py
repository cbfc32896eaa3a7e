"""The large planes of a view, such as floor, walls and table tops, and depth for the dark panels that lie in them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.segmentation.superpixels import Borders, Superpixels
from cityvg_ros.mapping.segmentation.surface import Surface

MAX_PLANES = 10
MIN_AREA = 0.08  # square metres as seen from the camera
MIN_PIXELS = 400


@dataclass(frozen=True, eq=False)
class Plane:
    normal: Array  # (3,) towards the camera
    offset: float  # normal . point, for points relative to the camera
    members: Array  # (A,) bool
    is_shell: bool  # floor, wall or ceiling: the view ends at it

    @property
    def is_level(self) -> bool:
        return bool(abs(self.normal[2]) > 0.7)


def find_planes(superpixels: Superpixels) -> list[Plane]:
    """Each large flat superpixel proposes a plane, and the planes that explain the most pixels win."""
    flatness = np.linalg.norm(superpixels.normal, axis=1)
    normal = superpixels.normal / np.maximum(flatness, 1e-6)[:, None]
    tolerance = 0.015 + 0.008 * np.linalg.norm(superpixels.center, axis=1)
    aligned = (np.abs(normal[:, 2]) > 0.95) | (np.abs(normal[:, 2]) < 0.25)
    seeds = np.flatnonzero(superpixels.measured & (flatness > 0.85) & aligned)
    seeds = seeds[np.argsort(-superpixels.pixels[seeds])[:60]]

    def near(normals: Array, centers: Array) -> Array:
        distance = np.abs(normals @ superpixels.center.T - (normals * centers).sum(-1, keepdims=True))
        return np.asarray((distance < tolerance) & (normals @ normal.T > 0.8) & superpixels.measured)

    support = near(normal[seeds], superpixels.center[seeds]).astype(np.float64)  # (S, A)
    free = superpixels.pixels * superpixels.measured
    planes: list[Plane] = []
    while len(seeds) and len(planes) < MAX_PLANES:
        explained = support @ free
        best = int(explained.argmax())
        if explained[best] < MIN_PIXELS:
            break
        members = support[best] > 0
        for _ in range(2):
            weight = members * free + 1e-9
            direction, center = weight @ superpixels.normal, weight @ superpixels.center / weight.sum()
            direction /= max(np.linalg.norm(direction), 1e-9)
            members = near(direction, center) & (free > 0)
        support[best] = 0
        free = free * ~members
        if superpixels.area[members].sum() >= MIN_AREA:
            offset = float(direction @ center)
            planes.append(Plane(direction, offset, members, _is_shell(superpixels, direction, offset, members)))
    return planes


def _is_shell(superpixels: Superpixels, normal: Array, offset: float, members: Array) -> bool:
    area = superpixels.area[members].sum()
    beyond = superpixels.measured & (superpixels.center @ normal - offset < -0.15)
    closes_view = superpixels.pixels[beyond].sum() < 0.08 * superpixels.pixels[members].sum()
    if abs(normal[2]) > 0.7:
        return bool(closes_view)
    return bool(area > 1.5 or (closes_view and area > 0.3))


MIN_PANEL_PIXELS = 200
MIN_FRAMED = 0.4  # share of a hole's outline that must lie on one upright plane


def fill_panels(
    surface: Surface, superpixels: Superpixels, borders: Borders, planes: list[Plane], faces: Array
) -> tuple[Array, Array]:
    """Fill each evenly coloured hole that an upright plane frames.

    `faces` (A,) groups superpixels by colour. Returns (h, w) depth and the (P, A) masks of the filled panels.
    """
    depth, panels = surface.depth.copy(), []
    upright = [plane for plane in planes if not plane.is_level]
    missing = np.bincount(faces, superpixels.pixels * ~superpixels.measured, len(faces))
    total = np.bincount(faces, superpixels.pixels, len(faces))
    for face in np.flatnonzero((missing >= MIN_PANEL_PIXELS) & (missing > 0.4 * total)) if upright else ():
        inside = faces == face
        outline = (inside[borders.a] != inside[borders.b]) & borders.in_image
        beside, length = np.where(inside[borders.a], borders.b, borders.a)[outline], borders.length[outline]
        known = superpixels.measured[beside]
        framed = [
            length[known & (np.abs(superpixels.center[beside] @ p.normal - p.offset) < 0.1)].sum() for p in upright
        ]
        if max(framed) < max(MIN_FRAMED * length.sum(), 0.6 * length[known].sum(), 20):
            continue
        plane = upright[int(np.argmax(framed))]
        v, u = np.nonzero(inside[superpixels.labels] & (depth == 0))
        nx, ny, nz = plane.normal @ surface.rotation
        slope = nx * (u - surface.camera.cx) / surface.camera.fx + ny * (v - surface.camera.cy) / surface.camera.fy + nz
        # A ray that grazes the plane would land anywhere on it.
        depth[v, u] = np.where(slope < -0.25, plane.offset / np.minimum(slope, -0.25), 0)
        panels.append(inside)
    return depth, np.array(panels, bool).reshape(-1, len(faces))
