"""Classifies a tile's cells by height, smoothness and colour: what stands on the ground, and what covers it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.aerial.raster import CELL, Raster, cells, rectangle_around

RAISED, ROOF_HEIGHT, TREE_HEIGHT = 0.7, 2.0, 2.5  # metres
SMOOTH = 0.09  # the roughness of a roof
LEAST_ROOF = 14.0  # square metres
# ASPRS codes, and from 64 this project's own.
GROUND_CODES, VEGETATION_CODES = (2, 9, 10, 11, 65, 66), (3, 4, 5)
BUILDING, BRIDGE, VEHICLE, FENCE = 6, 17, 64, 67


@dataclass(frozen=True, eq=False)
class Standing:
    """Masks, or for the things that may touch their like, labels from 1."""

    roofs: Array
    vehicles: Array
    poles: Array
    fences: Array
    plants: Array

    @staticmethod
    def of(raster: Raster) -> Standing:
        raised = (raster.height > RAISED) & ~np.isin(raster.classes, GROUND_CODES)
        green = np.isin(raster.classes, VEGETATION_CODES)
        roofs = _roofs(raster, raised & ~green)
        free = raised & ~filters.grow(roofs, 1)
        vehicles = _vehicles(raster, free & ~green)
        free &= ~filters.grow(vehicles > 0, 1)
        bulky = filters.opened(filters.closed(free, 1), 1)
        thin = free & ~filters.grow(bulky, 2) & ~green
        fences = _fences(raster, thin)
        plants = _plants(raster, bulky & ~fences)
        plants *= (filters.share(plants, (raster.roughness > 0.17) | raster.leafy | green) > 0.45)[plants]
        return Standing(roofs, vehicles, _poles(raster, free, thin & ~fences), fences, plants)


def _roofs(raster: Raster, raised: Array) -> Array:
    """Smooth, opaque patches, grown over their ridges, chimneys and edges."""
    high = raised & (raster.height > ROOF_HEIGHT)
    opaque = high & (raster.depth < 0.5) & ~raster.leafy
    smooth = opaque & (raster.roughness < SMOOTH)
    cores = filters.larger_than(smooth & (filters.mean(smooth, np.ones_like(high), 3) > 0.5), cells(3))
    if (raster.classes == BUILDING).any():  # the file knows
        cores, high = np.isin(raster.classes, (BUILDING, BRIDGE)), high & (raster.classes > 1)
    if not cores.any():
        return cores
    z, solid, roofs = raster.height + raster.ground, filters.mean(opaque, high, 5) > 0.7, cores
    for reach, allowed in ((12, solid & opaque), (3, high)):
        source, far = filters.nearest_cell(roofs)
        roofs = roofs | (allowed & (far <= reach) & (np.abs(z - z.ravel()[source]) < 1.0 + 0.4 * np.minimum(far, 3)))
    roofs = filters.opened(filters.closed(roofs, 2) & (high | cores), 1)
    holes, sizes = filters.components(~roofs)
    roofs |= ((sizes < cells(60)) & (filters.share(holes, high) > 0.7))[holes]
    labels, sizes = filters.components(roofs)
    return np.asarray(((sizes >= cells(LEAST_ROOF)) & (filters.share(labels, cores) > 0.2))[labels] & roofs)


def _vehicles(raster: Raster, free: Array) -> Array:
    """Solid blobs of a car's height and length. One that is several cars wide is cut into bays."""
    low = free & (raster.height < 3.2) & ~filters.grow(free & (raster.height > 4), 1)
    blobs, sizes = filters.components(filters.opened(low, 1) | (raster.classes == VEHICLE))
    solid = filters.share(blobs, ~raster.leafy & (raster.roughness < 0.4))
    whole = np.where(low & (blobs == 0), ndimage.grey_dilation(blobs, 3), blobs)
    firm = filters.mean(raster.roughness < 0.06, ~filters.grow(raster.height > 0.4, 1) & raster.seen, 13)
    open_ground = filters.share(blobs, firm)
    given = filters.share(blobs, raster.classes == VEHICLE) > 0.5
    likely = (sizes >= cells(4)) & (sizes < cells(250)) & (((solid > 0.7) & (open_ground > 0.75)) | given)
    vehicles, count = np.zeros_like(blobs), 0
    for label, window in enumerate(ndimage.find_objects(whole), 1):
        # The opening that parts a car from a hedge also takes the ends off one that stands at a slant to the cells.
        for cells_of in (blobs, whole) if likely[label] else ():
            where = np.argwhere(cells_of[window] == label)
            bays = _bays(where, float(np.percentile(raster.height[window][tuple(where.T)], 80)), given[label])
            vehicles[window][tuple(where.T)] = bays + count * (bays > 0)
            count += int(bays.max())
            if bays.any():
                break
    return vehicles


def _bays(where: Array, height: float, given: bool) -> Array:
    """The number, from 1, of the vehicle that each cell of a blob belongs to; all 0 if it is none."""
    _, (length, width), axis = rectangle_around(where)
    along, count = where @ (np.cos(axis), np.sin(axis)), int(given)
    if len(where) * CELL**2 > 0.62 * width * length and height > 1.0:
        if 1.3 < width < 3.1 and 3.0 < length < (6.6 if height < 2.3 else 13) and length > 1.45 * width:
            count = 1
        elif 3.6 < width < 6.2 and height < 2.3:
            count = round(length / 2.55)
    return np.asarray(np.ceil((along - along.min() + 0.5) / (np.ptp(along) + 1) * count), int)


def _fences(raster: Raster, thin: Array) -> Array:
    """Low, thin and long."""
    strips, sizes = filters.components(filters.grow(thin & (raster.height < 3.5), 1))
    extents = [max(w.stop - w.start for w in window) * CELL for window in ndimage.find_objects(strips)]
    is_long = (np.array([0, *extents]) > 10) & (sizes * CELL**2 < 5 * np.array([0, *extents]))
    return np.asarray(is_long[strips] | filters.grow(raster.classes == FENCE, 1))


def _poles(raster: Raster, free: Array, thin: Array) -> Array:
    """Tall, slim, and clear of all else that is tall."""
    tall, sizes = filters.components(filters.grow(free & (raster.height > 3), 2) & raster.seen)
    is_pole = (sizes < cells(14)) & (filters.share(tall, thin & (raster.height > 3.5)) > 0)
    is_pole[0] = False
    return np.asarray(tall * is_pole[tall] * (raster.height > 3))


def _plants(raster: Raster, canopy: Array) -> Array:
    """Each cell of the canopy goes to the nearest peak. The taller a peak, the further it must be from the next."""
    canopy = filters.larger_than(canopy, cells(3))
    crowns = cv2.GaussianBlur(cv2.dilate(raster.height * canopy, np.ones((3, 3), np.uint8)), (0, 0), 2.5)
    tops = [cv2.dilate(crowns, np.ones((side, side), np.uint8)) for side in (9, 13, 19)]
    peaks = canopy & (crowns >= np.where(crowns < 8, tops[0], np.where(crowns < 18, tops[1], tops[2])))
    if not peaks.any():
        return np.zeros(canopy.shape, np.int32)
    far, labels = cv2.distanceTransformWithLabels((~peaks).view(np.uint8), cv2.DIST_L2, 3)
    patches = filters.components(canopy)[0]
    own_patch = np.zeros(labels.max() + 1, np.int32)
    own_patch[labels[peaks]] = patches[peaks]
    return np.asarray(labels * (canopy & (patches == own_patch[labels]) & (far * CELL < 12)))


WATER_CODE, ROAD_CODE, PARKING_CODE = 9, 11, 65
WIDEST_ROAD, NARROWEST_ROAD, NARROWEST_LAWN, WIDEST_GAP = 24.0, 3.5, 12.0, 45.0  # metres


@dataclass(frozen=True, eq=False)
class Cover:
    water: Array
    void: Array  # a wide gap in the points: open water, or beyond the survey
    lawns: Array
    fields: Array  # dry grass and bare earth
    lots: Array
    roads: Array

    @staticmethod
    def of(raster: Raster, standing: Standing) -> Cover:
        bare = raster.seen & (raster.height < 0.4)
        color = None if raster.color is None else filters.mean(raster.color, bare, 5)
        void = filters.opened(~raster.seen, WIDEST_GAP / 2 / CELL) & ~raster.seen
        water = _water(raster, bare, color) & ~filters.grow(void, 8)
        land = bare & ~water
        paved, green = _surfaces(raster, land, color)
        grass = land & ~paved & (color is not None or raster.intensity is not None)
        # Cars and single trees hide paving, but do not interrupt it.
        hidden = ~land & ~water & raster.seen & ~standing.roofs & ~filters.opened(standing.plants > 0, 7 / CELL)
        paved = paved | (hidden & (filters.mean(paved, land, 25) > 0.5)) | (standing.vehicles > 0)
        paved &= cv2.morphologyEx(raster.ground, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8)) < 1.0  # no stands
        given = np.isin(raster.classes, (ROAD_CODE, PARKING_CODE)).any()
        lots = (
            filters.closed(raster.classes == PARKING_CODE, 3 / CELL) if given else _wide(paved, standing.vehicles > 0)
        )
        lawns, fields = (_patches(grass & ~lots & kind) for kind in (green, ~green))
        return Cover(water, void, lawns, fields, lots, filters.opened(paved & ~lots, NARROWEST_ROAD / 2 / CELL))


def _water(raster: Raster, bare: Array, color: Array | None) -> Array:
    """Water returns few of a LiDAR's pulses, or is level, sunken and blue. Photogrammetry has gaps at trees too."""
    water = filters.larger_than(~raster.seen, cells(40)) & (raster.intensity is not None)
    if color is not None:
        red, green, blue = np.moveaxis(color, 2, 0)
        level = cv2.morphologyEx(raster.ground, cv2.MORPH_GRADIENT, np.ones((21, 21), np.uint8)) < 0.3
        dull = bare & level & (blue > red - 10) & (green - blue < 20) & (green < 125)
        labels, sizes = filters.components(filters.opened(dull, 3 / CELL))
        is_blue = filters.share(labels, (blue > green - 5) & (blue > red + 8)) > 0.4
        banks = cv2.dilate(raster.ground, np.ones((61, 61), np.uint8)) - raster.ground > 0.6
        water |= ((sizes > cells(500)) & is_blue & (filters.share(labels, banks) > 0.1))[labels] & (labels > 0)
    water |= raster.classes == WATER_CODE
    return filters.closed(water, 3 / CELL) & (raster.height < 1)


def _surfaces(raster: Raster, land: Array, color: Array | None) -> tuple[Array, Array]:
    """Where it is paved, and where it is green.

    Grass, green or dry, lacks blue, and reflects more of a near-infrared pulse than asphalt does.
    """
    grassy, green = np.zeros(land.shape, np.float32), np.ones_like(land)
    if color is not None:
        red, lime, blue = np.moveaxis(color, 2, 0)
        greenness = (lime - red) / (lime + 1)
        grassy += np.maximum(np.minimum((lime - blue) / (lime + 1) - 0.125, 0.06), greenness - 0.08) / 0.06
        grassy += 2 * ((greenness > 0.02) & (lime - blue > 0.16 * lime))  # artificial turf is dark to a LiDAR
        green = filters.mean(greenness, land, 21) > -0.02
    if raster.intensity is not None:
        grassy += np.clip(filters.mean(raster.intensity, land, 3) - 1, -0.5, 0.3) / 0.4
    if np.isin(raster.classes, (ROAD_CODE, PARKING_CODE)).any():
        return np.isin(raster.classes, (ROAD_CODE, PARKING_CODE)), green
    return np.asarray(land & (filters.mean(grassy, land, 3) < 0)), green


def _wide(paved: Array, vehicles: Array) -> Array:
    """Paving that is wider than a road, with the islands in it."""
    gaps, sizes = filters.components(~paved)
    parked = filters.mean(vehicles, np.ones_like(paved), 51) > 0.02
    paved = paved | (sizes < cells(150))[gaps] | (filters.closed(paved, 3 / CELL) & parked)
    return filters.opened(paved, WIDEST_ROAD / 2 / CELL)


def _patches(grass: Array) -> Array:
    """Parted at paths, hedges and narrows, but not by a bush."""
    gaps, sizes = filters.components(~grass)
    return filters.opened(grass | (sizes < cells(40))[gaps], NARROWEST_LAWN / 2 / CELL)
