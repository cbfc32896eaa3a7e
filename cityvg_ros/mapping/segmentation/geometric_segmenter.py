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
from cityvg_ros.mapping.segmentation.surface import PatchEmbeddings, Surface
from cityvg_ros.scene.model.sensor_data import Frame, Masks
from cityvg_ros.threads import one_blas_thread

MIN_MASK_PIXELS = 60  # pixels at the working resolution
MAX_MASKS = 128  # masks of one frame
SAME_MASK_IOU = 0.8  # the IoU from which two masks are duplicates


@dataclass(frozen=True, eq=False)
class Segmentation:
    masks: Masks
    depth: Array  # the surface's depth, with any holes that the segmenter could fill


class Segmenter(Protocol):
    name: str

    def segment(self, frame: Frame, surface: Surface, patches: PatchEmbeddings) -> Segmentation:
        """Return overlapping masks of parts and wholes, at the surface's resolution."""


def drop_duplicate_masks(members: Array, pixels: Array) -> Array:
    """Drop each (M, A) mask that nearly repeats an earlier one, and the smallest ones past `MAX_MASKS`."""
    weighted = (members * pixels).astype(np.float32)
    with one_blas_thread():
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
SHARPNESS = 140  # turns cosines into logits; more than in recognition, since a patch's cosines are flatter

# A border's cost adds up its cues. A scale is the difference in CIELAB that costs 1, and a limit is the mean cost of a
# border up to which its two groups merge.
FACE_LIMIT = 5.0  # for faces, which are smooth and of one colour; their costs are in CIELAB units
FACE_JUMP_COST = 30  # the cost of a depth edge in a face
FACE_BEND_COST = 20  # the cost of a right angle in a face
ALIKE_SCALE = 40  # for superpixels that look like the same kind of thing
ALIKE_LIMIT = 0.5  # for the same
WHOLE_LIMITS = (0.35, 0.5, 0.65)  # for ever larger wholes that are made of those groups
WHOLE_CREASE_COST = 0.3  # the cost of a crease or a depth edge in a whole
WHOLE_MAX_STEP = 0.35  # metres of depth across which a whole may join
PART_SCALE = 80  # for convex parts
PART_LIMIT = 0.35  # for the same
BODY_CREASE_COST = 0.5  # for bodies, which are touching parts of like colour
BODY_SCALE = 30  # for the same
BODY_LIMIT = 0.75  # for the same
FLUSH_SCALE = 30  # for superpixels that lie flush on a wall
FLUSH_LIMIT = 0.4  # for the same
FLUSH_WHOLE_LIMITS = (0.25, 0.6)  # for ever larger wholes that are made of those groups
FLUSH_WHOLE_SCALE = 100  # for the same
FLUSH_MAX_STEP = 0.1  # metres of depth between two superpixels that are flush
FLOOR_RIM = 0.025  # metres above the floor that still belong to it
BACKGROUND_COLOR = 8  # CIELAB units from a plane's largest face, within which a face is its background
MIN_BACKGROUND_PIXELS = 300  # pixels that such a face must have
MIN_FACE_PIXELS = 600  # pixels from which a face of a wall is a mask of its own


class GeometricSegmenter:
    name = "geometric"

    def segment(self, frame: Frame, surface: Surface, patches: PatchEmbeddings) -> Segmentation:
        pieces = _Grouper(surface, patches)
        superpixels, borders = pieces.superpixels, pieces.borders
        depth, panels = fill_panels(surface, superpixels, borders, pieces.planes, pieces.faces)
        members = np.concatenate([*pieces.solids(), *pieces.flats(), panels])
        with one_blas_thread():
            outline = (members[:, borders.a] != members[:, borders.b]) @ (borders.length * borders.in_image)
        members = members[members @ superpixels.pixels > MIN_THICKNESS * outline]
        return Segmentation(
            Masks(superpixels.labels.astype(np.uint16), drop_duplicate_masks(members, superpixels.pixels)), depth
        )


class _Grouper:
    """Groups one frame's superpixels by average linkage, with several costs, since no one suits every object."""

    def __init__(self, surface: Surface, patches: PatchEmbeddings) -> None:
        self.superpixels, self.borders = superpixels, borders = over_segment(surface)
        self.planes = find_planes(superpixels)
        self._likeness = patches.likeness(superpixels.labels)
        self._singletons = np.arange(len(superpixels.pixels))
        self._superpixel_distance = self._semantic_distance(self._singletons)
        bent = self._within(superpixels.measured) * (
            FACE_JUMP_COST * borders.jump + FACE_BEND_COST * (borders.concave + borders.convex)
        )
        self.faces = group(self._singletons, borders, borders.in_image, borders.contrast + bent, FACE_LIMIT)

    def solids(self) -> list[Array]:
        """Return masks of the things that stand out from the floor and walls, from wholes down to convex parts."""
        superpixels, borders, alone = self.superpixels, self.borders, self._singletons
        solid, tops = superpixels.measured.copy(), np.zeros(len(alone), bool)
        for plane in self.planes:
            if plane.is_shell:
                # The floor's rim has no clear normal, and would tie together all that stands on it.
                solid &= ~(
                    plane.members | (plane.is_level & (superpixels.center @ plane.normal - plane.offset < FLOOR_RIM))
                )
            elif plane.is_level:
                tops |= plane.members
        inside = self._within(solid)
        adjacent, contact = inside & borders.in_image, inside & borders.touching
        crease = borders.jump + (1 - borders.jump) * 2 * borders.concave
        hue = _color_distance(superpixels.lab[borders.a], superpixels.lab[borders.b])

        alike = [
            group(
                alone,
                borders,
                adjacent,
                crease + borders.contrast / ALIKE_SCALE + self._superpixel_distance,
                ALIKE_LIMIT,
            )
        ]
        for limit in WHOLE_LIMITS:
            cost = self._semantic_distance(alike[-1]) + WHOLE_CREASE_COST * np.minimum(crease, 1)
            alike.append(group(alike[-1], borders, contact | (inside & (borders.step < WHOLE_MAX_STEP)), cost, limit))
        loose = self._connected(contact & self._within(~tops))
        parts = group(alone, borders, adjacent, crease + borders.contrast / PART_SCALE, PART_LIMIT)
        bodies = group(parts, borders, contact, BODY_CREASE_COST * crease + hue / BODY_SCALE, BODY_LIMIT)
        return [
            *(self._masks(groups, solid) for groups in alike[:0:-1]),
            self._masks(loose, solid & ~tops),
            self._masks(bodies, solid),
            self._masks(parts, solid),
        ]

    def flats(self) -> list[Array]:
        """Return masks of the planes and of what lies flush with them, such as doors, posters and rugs."""
        superpixels, borders, faces = self.superpixels, self.borders, self.faces
        plane_of = np.full(len(faces), -1)
        marked, large, upright = np.zeros((3, len(faces)), bool)
        mean_lab, row = _means(faces, superpixels.pixels, superpixels.lab)
        face_lab = mean_lab[row]
        for index, plane in enumerate(self.planes):
            plane_of[plane.members] = index
            cover = np.bincount(faces, superpixels.pixels * plane.members, len(faces))
            background = (_color_distance(face_lab, face_lab[cover.argmax()]) < BACKGROUND_COLOR) & (
                cover[faces] > MIN_BACKGROUND_PIXELS
            )
            marked |= plane.members & ~background & (faces != cover.argmax())
            upright |= plane.members & (not plane.is_level)
            large |= plane.members & upright & (cover[faces] > MIN_FACE_PIXELS)
        coplanar = (plane_of[borders.a] == plane_of[borders.b]) & self._within(plane_of >= 0)

        flush = self._within(upright) & borders.in_image & (borders.step < FLUSH_MAX_STEP)
        alike = group(
            self._singletons, borders, flush, borders.contrast / FLUSH_SCALE + self._superpixel_distance, FLUSH_LIMIT
        )
        for limit in FLUSH_WHOLE_LIMITS:
            alike = group(
                alike, borders, flush, borders.contrast / FLUSH_WHOLE_SCALE + self._semantic_distance(alike), limit
            )
        return [
            self._masks(self._connected(coplanar), plane_of >= 0),
            self._masks(self._connected(coplanar & borders.in_image & self._within(marked)), marked),
            self._masks(faces, large),
            self._masks(alike, upright),
        ]

    def _within(self, chosen: Array) -> Array:
        """Return (E,) whether each border has chosen superpixels on both sides."""
        return np.asarray(chosen[self.borders.a] & chosen[self.borders.b])

    def _connected(self, usable: Array) -> Array:
        return group(self._singletons, self.borders, usable, 0.0, 1.0)

    def _masks(self, groups: Array, chosen: Array) -> Array:
        """Return the (M, A) masks of the groups of chosen superpixels that are large enough to be a thing."""
        large = np.flatnonzero(np.bincount(groups, self.superpixels.pixels * chosen) >= MIN_MASK_PIXELS)
        return np.asarray((groups == large[:, None]) & chosen)

    def _semantic_distance(self, groups: Array) -> Array:
        """Return for each border one minus the Bhattacharyya coefficient of the kinds that its two groups look like."""
        likeness, row = _means(groups, self.superpixels.pixels, self._likeness)
        roots = unit(np.exp(SHARPNESS / 2 * (likeness - likeness.max(1, keepdims=True))))  # of the chance of each kind
        return np.asarray(1 - np.einsum("ek,ek->e", roots[row[self.borders.a]], roots[row[self.borders.b]]))


@njit(cache=True, nogil=True)
def _means(groups: Array, pixels: Array, values: Array) -> tuple[Array, Array]:
    """Return the (G, C) means of (A, C) values over each group's pixels, and each superpixel's row among them."""
    totals = np.bincount(groups, pixels)
    rows = (np.cumsum(totals > 0) - 1)[groups]
    means = np.zeros((rows.max() + 1, values.shape[1]), values.dtype)
    for superpixel in range(len(groups)):
        share = np.float32(pixels[superpixel] / totals[groups[superpixel]])
        for column in range(values.shape[1]):
            means[rows[superpixel], column] += share * values[superpixel, column]
    return means, rows


def _color_distance(a: Array, b: Array) -> Array:
    """Return the distance in CIELAB, with lightness counting half, because shading changes it."""
    return np.asarray(np.linalg.norm((a - b) * (0.5, 1, 1), axis=-1))
