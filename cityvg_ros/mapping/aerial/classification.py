"""Classifies a tile's cells by height, smoothness and colour: what stands on the ground, and what covers it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.aerial.raster import CELL, Raster, cells, rectangle_around

RAISED = 0.7  # metres above the ground from which a cell holds a thing
ROOF_HEIGHT = 2.0  # metres from which it may be a roof
TREE_HEIGHT = 2.5  # metres from which a plant is a tree
SMOOTH = 0.09  # metres of roughness, that of a roof at most
LEAST_ROOF = 14.0  # square metres
# ASPRS codes, and from 64 this project's own.
GROUND_CODES = (2, 9, 10, 11, 65, 66)
VEGETATION_CODES = (3, 4, 5)
PAVED_CODES = (11, 65)
BUILDING = 6
WATER = 9
BRIDGE = 17
VEHICLE = 64
PARKING = 65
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
        roofs = _roofs(raster, raised & ~green)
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


OPAQUE_DEPTH = 0.5  # metres between a cell's highest and lowest points, up to which it is opaque
MIN_CORE_AREA = 3  # square metres of smooth cells that seed a roof
SOLID_SHARE = 0.7  # of the high cells around a cell that are opaque, where a roof may grow far
SOLID_REACH = 12  # cells by which a roof grows over those
EDGE_REACH = 3  # cells by which it then grows over any high ones
ROOF_STEP = 1.0  # metres by which a cell may differ from the nearest one of the roof
ROOF_SLOPE = 0.4  # more metres for each cell between them, up to `EDGE_REACH`
MAX_ROOF_HOLE = 60  # square metres of a hole that is filled
HIGH_HOLE_SHARE = 0.7  # of its cells that must be high
MIN_CORE_SHARE = 0.2  # of a roof's cells that are seeds


def _roofs(raster: Raster, raised: Array) -> Array:
    """Find roofs by region growing: from smooth, opaque patches over their ridges, chimneys and edges."""
    high = raised & (raster.height > ROOF_HEIGHT)
    opaque = high & (raster.depth < OPAQUE_DEPTH) & ~raster.leafy
    smooth = opaque & (raster.roughness < SMOOTH)
    cores = filters.larger_than(smooth & (filters.mean(smooth, np.ones_like(high), 3) > 0.5), cells(MIN_CORE_AREA))
    if (raster.classes == BUILDING).any():  # the file knows
        cores, high = np.isin(raster.classes, (BUILDING, BRIDGE)), high & (raster.classes > 1)
    if not cores.any():
        return cores
    z, solid, roofs = raster.height + raster.ground, filters.mean(opaque, high, 5) > SOLID_SHARE, cores
    for reach, allowed in ((SOLID_REACH, solid & opaque), (EDGE_REACH, high)):
        source, far = filters.nearest_cell(roofs)
        roofs = roofs | (
            allowed
            & (far <= reach)
            & (np.abs(z - z.ravel()[source]) < ROOF_STEP + ROOF_SLOPE * np.minimum(far, EDGE_REACH))
        )
    roofs = filters.opened(filters.closed(roofs, 2) & (high | cores), 1)
    holes, sizes = filters.components(~roofs)
    roofs |= ((sizes < cells(MAX_ROOF_HOLE)) & (filters.share(holes, high) > HIGH_HOLE_SHARE))[holes]
    labels, sizes = filters.components(roofs)
    return np.asarray(((sizes >= cells(LEAST_ROOF)) & (filters.share(labels, cores) > MIN_CORE_SHARE))[labels] & roofs)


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


WIDEST_ROAD = 24.0  # metres; wider paving is a car park
NARROWEST_ROAD = 3.5  # metres
NARROWEST_LAWN = 12.0  # metres
WIDEST_GAP = 45.0  # metres; a wider gap in the points is a void
VOID_MARGIN = 8  # cells around a void that are never water
LONE_TREE = 7  # metres of radius up to which a canopy does not interrupt paving
HIDDEN_WINDOW = 25  # cells across the ground that tells whether a hidden cell is paved
PAVING_WINDOW = 9  # cells across which the relief of paving is measured
MAX_PAVING_RELIEF = 1.0  # metres there; a stadium's stands have more
CLOSING = 3  # metres of radius up to which gaps in water or a car park are closed


@dataclass(frozen=True, eq=False)
class GroundCover:
    """Masks of what covers the open ground."""

    water: Array
    void: Array  # a wide gap in the points: open water, or beyond the survey
    lawns: Array
    fields: Array  # dry grass and bare earth
    lots: Array
    roads: Array

    @staticmethod
    def of(raster: Raster, standing: Standing) -> GroundCover:
        bare = raster.seen & (raster.height < BARE_HEIGHT)
        color = None if raster.color is None else filters.mean(raster.color, bare, 5)
        void = filters.opened(~raster.seen, WIDEST_GAP / 2 / CELL) & ~raster.seen
        water = _water(raster, bare, color) & ~filters.grow(void, VOID_MARGIN)
        land = bare & ~water
        paved, green = _surfaces(raster, land, color)
        grass = land & ~paved & (color is not None or raster.intensity is not None)
        # Cars and single trees hide paving, but do not interrupt it.
        hidden = ~land & ~water & raster.seen & ~standing.roofs & ~filters.opened(standing.plants > 0, LONE_TREE / CELL)
        paved = paved | (hidden & (filters.mean(paved, land, HIDDEN_WINDOW) > 0.5)) | (standing.vehicles > 0)
        paved &= _relief(raster, PAVING_WINDOW) < MAX_PAVING_RELIEF
        given = np.isin(raster.classes, PAVED_CODES).any()
        lots = (
            filters.closed(raster.classes == PARKING, CLOSING / CELL)
            if given
            else _car_parks(paved, standing.vehicles > 0)
        )
        lawns, fields = (_grass_patches(grass & ~lots & kind) for kind in (green, ~green))
        return GroundCover(water, void, lawns, fields, lots, filters.opened(paved & ~lots, NARROWEST_ROAD / 2 / CELL))


def _relief(raster: Raster, window: int) -> Array:
    """Return the range of the ground's height in a square window around each cell."""
    return np.asarray(cv2.morphologyEx(raster.ground, cv2.MORPH_GRADIENT, np.ones((window, window), np.uint8)))


MIN_WATER_GAP = 40  # square metres without returns that are water to a LiDAR
WATER_WINDOW = 21  # cells across which the relief of water is measured
MAX_WATER_RELIEF = 0.3  # metres there
DULL_RED = 10  # 8-bit levels by which red may exceed blue in water
DULL_GREEN = 20  # levels by which green may
DULL_BRIGHTNESS = 125  # the level of green that water stays under
BLUE_GREEN = 5  # levels by which green may exceed blue in a blue cell
BLUE_RED = 8  # levels by which blue must exceed red there
BLUE_SHARE = 0.4  # of a lake's cells that must be blue
BANK_WINDOW = 61  # cells across which a bank is sought
BANK_HEIGHT = 0.6  # metres by which it rises
MIN_LAKE_AREA = 500  # square metres of water that is found by its colour
BANK_SHARE = 0.1  # of its cells that must lie near a bank
MAX_WATER_HEIGHT = 1  # metres above the ground


def _water(raster: Raster, bare: Array, color: Array | None) -> Array:
    """Find water, which returns few of a LiDAR's pulses, or is level, sunken and blue.

    Gaps count only in a LiDAR's survey, since photogrammetry has them at trees too.
    """
    water = filters.larger_than(~raster.seen, cells(MIN_WATER_GAP)) & (raster.intensity is not None)
    if color is not None:
        red, green, blue = np.moveaxis(color, 2, 0)
        level = _relief(raster, WATER_WINDOW) < MAX_WATER_RELIEF
        dull = bare & level & (blue > red - DULL_RED) & (green - blue < DULL_GREEN) & (green < DULL_BRIGHTNESS)
        labels, sizes = filters.components(filters.opened(dull, CLOSING / CELL))
        is_blue = filters.share(labels, (blue > green - BLUE_GREEN) & (blue > red + BLUE_RED)) > BLUE_SHARE
        banks = cv2.dilate(raster.ground, np.ones((BANK_WINDOW, BANK_WINDOW), np.uint8)) - raster.ground > BANK_HEIGHT
        water |= ((sizes > cells(MIN_LAKE_AREA)) & is_blue & (filters.share(labels, banks) > BANK_SHARE))[labels] & (
            labels > 0
        )
    water |= raster.classes == WATER
    return filters.closed(water, CLOSING / CELL) & (raster.height < MAX_WATER_HEIGHT)


GRASS_YELLOW = 0.125  # the share of green that blue lacks, from which a colour speaks for grass
COLOR_UNIT = 0.06  # the excess of such a share that makes one vote for grass
GRASS_GREEN = 0.08  # the share of green that red lacks, from which a colour speaks for grass
TURF_VOTES = 2  # for the colour of artificial turf, which is dark to a LiDAR
TURF_GREEN = 0.02  # the share of green that red lacks in it
TURF_YELLOW = 0.16  # the share that blue lacks
GREEN_WINDOW = 21  # cells across which lawn is told from dry grass
LAWN_GREEN = -0.02  # the share of green that red lacks in a lawn
DARKEST = -0.5  # the relative intensity, less 1, below which darker counts no more
BRIGHTEST = 0.3  # the same above which brighter counts no more
INTENSITY_UNIT = 0.4  # the relative intensity that makes one vote


def _surfaces(raster: Raster, land: Array, color: Array | None) -> tuple[Array, Array]:
    """Return masks of where the land is paved, and where it is green.

    Grass, green or dry, lacks blue, and reflects more of a near-infrared pulse than asphalt does.
    """
    grassy, green = np.zeros(land.shape, np.float32), np.ones_like(land)
    if color is not None:
        red, lime, blue = np.moveaxis(color, 2, 0)
        greenness = (lime - red) / (lime + 1)
        grassy += (
            np.maximum(np.minimum((lime - blue) / (lime + 1) - GRASS_YELLOW, COLOR_UNIT), greenness - GRASS_GREEN)
            / COLOR_UNIT
        )
        grassy += TURF_VOTES * ((greenness > TURF_GREEN) & (lime - blue > TURF_YELLOW * lime))
        green = filters.mean(greenness, land, GREEN_WINDOW) > LAWN_GREEN
    if raster.intensity is not None:
        grassy += np.clip(filters.mean(raster.intensity, land, 3) - 1, DARKEST, BRIGHTEST) / INTENSITY_UNIT
    if np.isin(raster.classes, PAVED_CODES).any():
        return np.isin(raster.classes, PAVED_CODES), green
    return np.asarray(land & (filters.mean(grassy, land, 3) < 0)), green


PARKED_WINDOW = 51  # cells across which parked vehicles are counted
PARKED_SHARE = 0.02  # of those cells that vehicles cover in a car park
MAX_ISLAND = 150  # square metres of an island that belongs to a car park
MAX_BUSH_AREA = 40  # square metres of a gap that belongs to a lawn


def _car_parks(paved: Array, vehicles: Array) -> Array:
    """Find paving that is wider than a road, with the islands in it."""
    gaps, sizes = filters.components(~paved)
    parked = filters.mean(vehicles, np.ones_like(paved), PARKED_WINDOW) > PARKED_SHARE
    paved = paved | (sizes < cells(MAX_ISLAND))[gaps] | (filters.closed(paved, CLOSING / CELL) & parked)
    return filters.opened(paved, WIDEST_ROAD / 2 / CELL)


def _grass_patches(grass: Array) -> Array:
    """Split grass at paths, hedges and narrows, but not at a bush."""
    gaps, sizes = filters.components(~grass)
    return filters.opened(grass | (sizes < cells(MAX_BUSH_AREA))[gaps], NARROWEST_LAWN / 2 / CELL)
