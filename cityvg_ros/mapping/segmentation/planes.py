"""The large planes of a view, such as floor, walls and table tops, and depth for the dark panels that lie in them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.segmentation.superpixels import Borders, Superpixels
from cityvg_ros.mapping.segmentation.surface import Surface

MAX_PLANES = 10  # planes of one frame
MIN_AREA = 0.08  # square metres as seen from the camera
MIN_PIXELS = 400  # pixels that a plane must explain
LEVEL_NORMAL = 0.7  # the z of a unit normal from which a plane counts as level
INLIER_METRES = 0.015  # from a plane, within which a superpixel at the camera lies on it
INLIER_GROWTH = 0.008  # more metres for each metre of range
INLIER_COSINE = 0.8  # between its normal and the plane's
LEVEL_SEED = 0.95  # the z of a normal above which a superpixel proposes a level plane
UPRIGHT_SEED = 0.25  # the z below which it proposes an upright one
MIN_FLATNESS = 0.85  # the length of its mean unit normal
MAX_SEEDS = 60  # the largest such superpixels that are tried
BEYOND_METRES = 0.15  # behind a plane, from which something is seen past it
MAX_BEYOND = 0.08  # the share of its own pixels that may be seen past a plane that closes the view
WALL_AREA = 1.5  # square metres from which any upright plane is a wall
MIN_WALL_AREA = 0.3  # square metres from which one that closes the view is


@dataclass(frozen=True, eq=False)
class Plane:
    normal: Array  # (3,) towards the camera
    offset: float  # normal . point, for points relative to the camera
    members: Array  # (A,) bool
    is_shell: bool  # floor, wall or ceiling: the view ends at it

    @property
    def is_level(self) -> bool:
        return bool(abs(self.normal[2]) > LEVEL_NORMAL)


def find_planes(superpixels: Superpixels) -> list[Plane]:
    """Extract planes greedily: each large flat superpixel proposes one, and that with the most inliers wins."""
    flatness = np.linalg.norm(superpixels.normal, axis=1)
    normal = superpixels.normal / np.maximum(flatness, 1e-6)[:, None]
    tolerance = INLIER_METRES + INLIER_GROWTH * np.linalg.norm(superpixels.center, axis=1)
    aligned = (np.abs(normal[:, 2]) > LEVEL_SEED) | (np.abs(normal[:, 2]) < UPRIGHT_SEED)
    seeds = np.flatnonzero(superpixels.measured & (flatness > MIN_FLATNESS) & aligned)
    seeds = seeds[np.argsort(-superpixels.pixels[seeds])[:MAX_SEEDS]]

    def near(normals: Array, centers: Array) -> Array:
        distance = np.abs(normals @ superpixels.center.T - (normals * centers).sum(-1, keepdims=True))
        return np.asarray((distance < tolerance) & (normals @ normal.T > INLIER_COSINE) & superpixels.measured)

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
    """Say whether a plane is a floor, wall or ceiling rather than a face of furniture."""
    area = superpixels.area[members].sum()
    beyond = superpixels.measured & (superpixels.center @ normal - offset < -BEYOND_METRES)
    closes_view = superpixels.pixels[beyond].sum() < MAX_BEYOND * superpixels.pixels[members].sum()
    if abs(normal[2]) > LEVEL_NORMAL:
        return bool(closes_view)
    return bool(area > WALL_AREA or (closes_view and area > MIN_WALL_AREA))


MIN_PANEL_PIXELS = 200  # pixels without depth that a panel has at least
MIN_FRAMED = 0.4  # share of a hole's outline that must lie on one upright plane
MIN_MISSING = 0.4  # the share of its pixels that those must be
FRAME_METRES = 0.1  # from a plane, within which a superpixel beside the hole lies on it
MIN_KNOWN_FRAMED = 0.6  # the share of the outline with depth that must lie on the plane
MIN_FRAME_PIXELS = 20  # pixels of outline that must
MIN_INCIDENCE = 0.25  # about the cosine between a ray and the plane's normal, below which the ray grazes it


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
    for face in np.flatnonzero((missing >= MIN_PANEL_PIXELS) & (missing > MIN_MISSING * total)) if upright else ():
        inside = faces == face
        outline = (inside[borders.a] != inside[borders.b]) & borders.in_image
        beside, length = np.where(inside[borders.a], borders.b, borders.a)[outline], borders.length[outline]
        known = superpixels.measured[beside]
        framed = [
            length[known & (np.abs(superpixels.center[beside] @ p.normal - p.offset) < FRAME_METRES)].sum()
            for p in upright
        ]
        if max(framed) < max(MIN_FRAMED * length.sum(), MIN_KNOWN_FRAMED * length[known].sum(), MIN_FRAME_PIXELS):
            continue
        plane = upright[int(np.argmax(framed))]
        v, u = np.nonzero(inside[superpixels.labels] & (depth == 0))
        nx, ny, nz = plane.normal @ surface.world_from_optical
        slope = nx * (u - surface.camera.cx) / surface.camera.fx + ny * (v - surface.camera.cy) / surface.camera.fy + nz
        # A ray that grazes the plane would land anywhere on it.
        depth[v, u] = np.where(slope < -MIN_INCIDENCE, plane.offset / np.minimum(slope, -MIN_INCIDENCE), 0)
        panels.append(inside)
    return depth, np.array(panels, bool).reshape(-1, len(faces))
