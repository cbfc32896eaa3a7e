"""The segmenter for a CPU: part and whole masks from planes, depth edges, concavity and colour.

Geometry draws every outline. The patch embeddings, which the mapper has computed anyway, only help
to decide which pieces belong together.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.mapping.segmentation.planes import fill_panels, find_planes
from cityvg_ros.mapping.segmentation.superpixels import group, over_segment
from cityvg_ros.mapping.segmentation.surface import Patches, Surface
from cityvg_ros.scene.model.sensor_data import Frame, Masks

MIN_MASK_PIXELS = 60  # at the working resolution
MAX_MASKS = 128
SAME_MASK_IOU = 0.8


@dataclass(frozen=True, eq=False)
class Segmentation:
    masks: Masks
    depth: Array  # the surface's depth, with any holes that the segmenter could fill


class Segmenter(Protocol):
    name: str

    def segment(self, frame: Frame, surface: Surface, patches: Patches) -> Segmentation:
        """Overlapping masks of parts and wholes, at the surface's resolution."""


def distinct(members: Array, pixels: Array) -> Array:
    """Drop each (M, A) mask that nearly repeats an earlier one, and the smallest ones past the limit."""
    weighted = (members * pixels).astype(np.float32)
    shared = weighted @ members.T.astype(np.float32)
    area = shared.diagonal()
    same = shared > SAME_MASK_IOU * (area[:, None] + area - shared)
    keep = area >= MIN_MASK_PIXELS
    for mask in range(len(members)):
        if keep[mask]:
            keep[mask + 1 :] &= ~same[mask, mask + 1 :]
    kept = np.flatnonzero(keep)
    return members[kept[np.argsort(-area[kept], kind="stable")[:MAX_MASKS]]]


MIN_THICKNESS = 1.9  # pixels of area per pixel of outline; thinner masks are slivers along edges
SHARPNESS = 140  # more than in recognition, since a patch's cosines are flatter than a crop's


class GeometricSegmenter:
    name = "geometric"

    def segment(self, frame: Frame, surface: Surface, patches: Patches) -> Segmentation:
        pieces = _Pieces(surface, patches)
        superpixels, borders = pieces.superpixels, pieces.borders
        depth, panels = fill_panels(surface, superpixels, borders, pieces.planes, pieces.faces)
        members = np.concatenate([*pieces.solids(), *pieces.flats(), panels])
        outline = (members[:, borders.a] != members[:, borders.b]) @ (borders.length * borders.in_image)
        members = members[members @ superpixels.pixels > MIN_THICKNESS * outline]
        return Segmentation(Masks(superpixels.labels.astype(np.uint16), distinct(members, superpixels.pixels)), depth)


class _Pieces:
    """The superpixels of one frame, and the several ways of grouping them. No one way suits every object."""

    def __init__(self, surface: Surface, patches: Patches) -> None:
        self.superpixels, self.borders = superpixels, borders = over_segment(surface)
        self.planes = find_planes(superpixels)
        self._likeness = patches.likeness(superpixels.labels)
        self._alone = np.arange(len(superpixels.pixels))
        self._strange = self._unlike(self._alone)
        bent = self._within(superpixels.measured) * (30 * borders.jump + 20 * (borders.concave + borders.convex))
        self.faces = group(
            self._alone, borders, borders.in_image, borders.contrast + bent, 5.0
        )  # smooth, of one colour

    def solids(self) -> list[Array]:
        """Things that stand out from the floor and walls, from wholes down to convex parts."""
        superpixels, borders, alone = self.superpixels, self.borders, self._alone
        solid, tops = superpixels.measured.copy(), np.zeros(len(alone), bool)
        for plane in self.planes:
            if plane.is_shell:
                # The floor's rim has no clear normal, and would tie together all that stands on it.
                solid &= ~(
                    plane.members | (plane.is_level & (superpixels.center @ plane.normal - plane.offset < 0.025))
                )
            elif plane.is_level:
                tops |= plane.members
        inside = self._within(solid)
        adjacent, contact = inside & borders.in_image, inside & borders.touching
        crease = borders.jump + (1 - borders.jump) * 2 * borders.concave
        hue = _color_distance(superpixels.lab[borders.a], superpixels.lab[borders.b])

        alike = [group(alone, borders, adjacent, crease + borders.contrast / 40 + self._strange, 0.5)]
        for limit in (0.35, 0.5, 0.65):
            cost = self._unlike(alike[-1]) + 0.3 * np.minimum(crease, 1)
            alike.append(group(alike[-1], borders, contact | (inside & (borders.step < 0.35)), cost, limit))
        loose = self._connected(contact & self._within(~tops))
        parts = group(alone, borders, adjacent, crease + borders.contrast / 80, 0.35)
        bodies = group(parts, borders, contact, 0.5 * crease + hue / 30, 0.75)
        return [
            *(self._masks(groups, solid) for groups in alike[:0:-1]),
            self._masks(loose, solid & ~tops),
            self._masks(bodies, solid),
            self._masks(parts, solid),
        ]

    def flats(self) -> list[Array]:
        """The planes themselves, and what lies flush with them: doors, posters, rugs."""
        superpixels, borders, faces = self.superpixels, self.borders, self.faces
        plane_of = np.full(len(faces), -1)
        marked, large, upright = np.zeros((3, len(faces)), bool)
        mean_lab, row = _means(faces, superpixels.pixels, superpixels.lab)
        face_lab = mean_lab[row]
        for index, plane in enumerate(self.planes):
            plane_of[plane.members] = index
            cover = np.bincount(faces, superpixels.pixels * plane.members, len(faces))
            background = (_color_distance(face_lab, face_lab[cover.argmax()]) < 8) & (cover[faces] > 300)
            marked |= plane.members & ~background & (faces != cover.argmax())
            upright |= plane.members & (not plane.is_level)
            large |= plane.members & upright & (cover[faces] > 600)
        coplanar = (plane_of[borders.a] == plane_of[borders.b]) & self._within(plane_of >= 0)

        flush = self._within(upright) & borders.in_image & (borders.step < 0.1)
        alike = group(self._alone, borders, flush, borders.contrast / 30 + self._strange, 0.4)
        for limit in (0.25, 0.6):
            alike = group(alike, borders, flush, borders.contrast / 100 + self._unlike(alike), limit)
        return [
            self._masks(self._connected(coplanar), plane_of >= 0),
            self._masks(self._connected(coplanar & borders.in_image & self._within(marked)), marked),
            self._masks(faces, large),
            self._masks(alike, upright),
        ]

    def _within(self, chosen: Array) -> Array:
        return np.asarray(chosen[self.borders.a] & chosen[self.borders.b])

    def _connected(self, usable: Array) -> Array:
        return group(self._alone, self.borders, usable, 0.0, 1.0)

    def _masks(self, groups: Array, chosen: Array) -> Array:
        """(M, A): the groups of chosen superpixels that are large enough to be a thing."""
        large = np.flatnonzero(np.bincount(groups, self.superpixels.pixels * chosen) >= MIN_MASK_PIXELS)
        return np.asarray((groups == large[:, None]) & chosen)

    def _unlike(self, groups: Array) -> Array:
        """(E,) from 0, where the groups on both sides of a border look like the same kinds of thing, to 1."""
        likeness, row = _means(groups, self.superpixels.pixels, self._likeness)
        roots = unit(np.exp(SHARPNESS / 2 * (likeness - likeness.max(1, keepdims=True))))  # of the chance of each kind
        return np.asarray(1 - np.einsum("ek,ek->e", roots[row[self.borders.a]], roots[row[self.borders.b]]))


@njit(cache=True, nogil=True)
def _means(groups: Array, pixels: Array, values: Array) -> tuple[Array, Array]:
    """(G, C) means of the superpixels' (A, C) values over each group's pixels, and (A,) the row of each superpixel."""
    totals = np.bincount(groups, pixels)
    rows = (np.cumsum(totals > 0) - 1)[groups]
    means = np.zeros((rows.max() + 1, values.shape[1]), values.dtype)
    for superpixel in range(len(groups)):
        share = np.float32(pixels[superpixel] / totals[groups[superpixel]])
        for column in range(values.shape[1]):
            means[rows[superpixel], column] += share * values[superpixel, column]
    return means, rows


def _color_distance(a: Array, b: Array) -> Array:
    """In CIELAB, with lightness counting less, because shading changes it."""
    return np.asarray(np.linalg.norm((a - b) * (0.5, 1, 1), axis=-1))
