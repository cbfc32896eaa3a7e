"""Classifies a tile's cells by height and smoothness: what stands on the ground."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.aerial.raster import CELL, Raster, cells, rectangle_around
from cityvg_ros.mapping.aerial.roofs import find_roofs

RAISED = 0.7  # metres above the ground from which a cell holds a thing
TREE_HEIGHT = 2.5  # metres from which a plant is a tree
# ASPRS codes, and from 64 this project's own.
GROUND_CODES = (2, 9, 10, 11, 65, 66)
VEGETATION_CODES = (3, 4, 5)
BUILDING = 6
BRIDGE = 17
VEHICLE = 64
FENCE = 67
FOLIAGE_ROUGHNESS = 0.17  # metres from which a cell looks like foliage
FOLIAGE_SHARE = 0.45  # of a plant's cells that must look so


@dataclass(frozen=True, eq=False)
class Standing:
    """What stands on the ground, as masks; or as labels from 1 for the kinds that may touch each other."""

    roofs: Array
    vehicles: Array
    poles: Array
    fences: Array
    plants: Array

    @staticmethod
    def of(raster: Raster) -> Standing:
        raised = (raster.height > RAISED) & ~np.isin(raster.classes, GROUND_CODES)
        green = np.isin(raster.classes, VEGETATION_CODES)
        given = np.isin(raster.classes, (BUILDING, BRIDGE)) & (raster.classes == BUILDING).any()
        roofs = find_roofs(raster, raised & ~green, given)
        free = raised & ~filters.grow(roofs, 1)
        vehicles = _vehicles(raster, free & ~green)
        free &= ~filters.grow(vehicles > 0, 1)
        bulky = filters.opened(filters.closed(free, 1), 1)
        thin = free & ~filters.grow(bulky, 2) & ~green
        fences = _fences(raster, thin)
        plants = _plants(raster, bulky & ~fences)
        plants *= (
            filters.share(plants, (raster.roughness > FOLIAGE_ROUGHNESS) | raster.leafy | green) > FOLIAGE_SHARE
        )[plants]
        return Standing(roofs, vehicles, _poles(raster, free, thin & ~fences), fences, plants)


MAX_VEHICLE_HEIGHT = 3.2  # metres
OVERHEAD = 4  # metres from which a cell keeps those beside it from being a vehicle
BODY_ROUGHNESS = 0.4  # metres, that of bodywork at most
BODY_SHARE = 0.7  # of a vehicle's cells that must be that smooth
FIRM_SHARE = 0.75  # of the ground around it that must be firm
FIRM_ROUGHNESS = 0.06  # metres, that of firm ground at most
BARE_HEIGHT = 0.4  # metres up to which a cell is bare ground
FIRM_WINDOW = 13  # cells across the ground that is judged
MIN_BLOB_AREA = 4  # square metres of a vehicle
MAX_BLOB_AREA = 250  # square metres of a row of them
BLOB_PERCENTILE = 80  # of its cells' heights, that is a blob's height
MIN_FILL = 0.62  # the share of its rectangle that a blob must fill
MIN_VEHICLE_HEIGHT = 1.0  # metres
MAX_LOW_LENGTH = 6.6  # metres of a low vehicle
LOW_VEHICLE = 2.3  # metres of height below which a vehicle is low
MAX_TALL_LENGTH = 13  # metres of a taller one
MIN_WIDTH = 1.3  # metres of one vehicle
MAX_WIDTH = 3.1  # metres
MIN_LENGTH = 3.0  # metres
MIN_ASPECT = 1.45  # its length over its width
MIN_ROW_DEPTH = 3.6  # metres of a row of cars that stand side by side
MAX_ROW_DEPTH = 6.2  # metres
BAY_WIDTH = 2.55  # metres


def _vehicles(raster: Raster, free: Array) -> Array:
    """Label solid blobs of a car's height and length. One that is several cars wide is cut into bays."""
    low = free & (raster.height < MAX_VEHICLE_HEIGHT) & ~filters.grow(free & (raster.height > OVERHEAD), 1)
    blobs, sizes = filters.components(filters.opened(low, 1) | (raster.classes == VEHICLE))
    solid = filters.share(blobs, ~raster.leafy & (raster.roughness < BODY_ROUGHNESS))
    whole = np.where(low & (blobs == 0), ndimage.grey_dilation(blobs, 3), blobs)
    firm = filters.mean(
        raster.roughness < FIRM_ROUGHNESS, ~filters.grow(raster.height > BARE_HEIGHT, 1) & raster.seen, FIRM_WINDOW
    )
    open_ground = filters.share(blobs, firm)
    given = filters.share(blobs, raster.classes == VEHICLE) > 0.5
    likely = (
        (sizes >= cells(MIN_BLOB_AREA))
        & (sizes < cells(MAX_BLOB_AREA))
        & (((solid > BODY_SHARE) & (open_ground > FIRM_SHARE)) | given)
    )
    vehicles, count = np.zeros_like(blobs), 0
    for label, window in enumerate(ndimage.find_objects(whole), 1):
        # The opening that parts a car from a hedge also takes the ends off one that stands at a slant to the cells.
        for cells_of in (blobs, whole) if likely[label] else ():
            where = np.argwhere(cells_of[window] == label)
            bays = _bays(
                where, float(np.percentile(raster.height[window][tuple(where.T)], BLOB_PERCENTILE)), given[label]
            )
            vehicles[window][tuple(where.T)] = bays + count * (bays > 0)
            count += int(bays.max())
            if bays.any():
                break
    return vehicles


def _bays(where: Array, height: float, given: bool) -> Array:
    """Return the number, from 1, of the vehicle that each cell of a blob belongs to; all 0 if it is none."""
    _, (length, width), axis = rectangle_around(where)
    along, count = where @ (np.cos(axis), np.sin(axis)), int(given)
    if len(where) * CELL**2 > MIN_FILL * width * length and height > MIN_VEHICLE_HEIGHT:
        longest = MAX_LOW_LENGTH if height < LOW_VEHICLE else MAX_TALL_LENGTH
        if MIN_WIDTH < width < MAX_WIDTH and MIN_LENGTH < length < longest and length > MIN_ASPECT * width:
            count = 1
        elif MIN_ROW_DEPTH < width < MAX_ROW_DEPTH and height < LOW_VEHICLE:
            count = round(length / BAY_WIDTH)
    return np.asarray(np.ceil((along - along.min() + 0.5) / (np.ptp(along) + 1) * count), int)


MAX_FENCE_HEIGHT = 3.5  # metres; something thin must be higher to make a pole
MIN_FENCE_LENGTH = 10  # metres
MAX_FENCE_WIDTH = 5  # metres of area for each metre of that length
MIN_POLE_HEIGHT = 3  # metres
MAX_POLE_AREA = 14  # square metres, with a margin of two cells
MIN_PLANT_AREA = 3  # square metres
CROWN_BLUR = 2.5  # cells, the standard deviation by which the canopy is smoothed
PEAK_WINDOWS = (9, 13, 19)  # cells across which a low, a middling and a tall tree's top is the highest
LOW_TREE = 8  # metres
TALL_TREE = 18  # metres
MAX_CROWN_RADIUS = 12  # metres


def _fences(raster: Raster, thin: Array) -> Array:
    """Find strips that are low, thin and long."""
    strips, sizes = filters.components(filters.grow(thin & (raster.height < MAX_FENCE_HEIGHT), 1))
    extents = np.array([0, *(max(w.stop - w.start for w in window) * CELL for window in ndimage.find_objects(strips))])
    is_long = (extents > MIN_FENCE_LENGTH) & (sizes * CELL**2 < MAX_FENCE_WIDTH * extents)
    return np.asarray(is_long[strips] | filters.grow(raster.classes == FENCE, 1))


def _poles(raster: Raster, free: Array, thin: Array) -> Array:
    """Label what is tall, slim, and clear of all else that is tall."""
    tall, sizes = filters.components(filters.grow(free & (raster.height > MIN_POLE_HEIGHT), 2) & raster.seen)
    is_pole = (sizes < cells(MAX_POLE_AREA)) & (filters.share(tall, thin & (raster.height > MAX_FENCE_HEIGHT)) > 0)
    is_pole[0] = False
    return np.asarray(tall * is_pole[tall] * (raster.height > MIN_POLE_HEIGHT))


def _plants(raster: Raster, canopy: Array) -> Array:
    """Label crowns: each cell goes to the nearest local maximum of the canopy, whose window grows with height."""
    canopy = filters.larger_than(canopy, cells(MIN_PLANT_AREA))
    crowns = cv2.GaussianBlur(cv2.dilate(raster.height * canopy, np.ones((3, 3), np.uint8)), (0, 0), CROWN_BLUR)
    tops = [cv2.dilate(crowns, np.ones((side, side), np.uint8)) for side in PEAK_WINDOWS]
    peaks = canopy & (crowns >= np.where(crowns < LOW_TREE, tops[0], np.where(crowns < TALL_TREE, tops[1], tops[2])))
    if not peaks.any():
        return np.zeros(canopy.shape, np.int32)
    far, labels = cv2.distanceTransformWithLabels((~peaks).view(np.uint8), cv2.DIST_L2, 3)
    patches = filters.components(canopy)[0]
    own_patch = np.zeros(labels.max() + 1, np.int32)
    own_patch[labels[peaks]] = patches[peaks]
    return np.asarray(labels * (canopy & (patches == own_patch[labels]) & (far * CELL < MAX_CROWN_RADIUS)))
