"""Classifies a tile's open ground by colour, intensity and relief: water, grass and paving."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.aerial.classification import BARE_HEIGHT, Standing
from cityvg_ros.mapping.aerial.raster import CELL, Raster, cells

# ASPRS codes, and from 64 this project's own.
PAVED_CODES = (11, 65)
WATER = 9
PARKING = 65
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
    grass: Array  # green or dry, and bare earth
    lots: Array
    roads: Array

    @staticmethod
    def of(raster: Raster, standing: Standing) -> GroundCover:
        bare = raster.seen & (raster.height < BARE_HEIGHT)
        color = None if raster.color is None else filters.mean(raster.color, bare, 5)
        void = filters.opened(~raster.seen, WIDEST_GAP / 2 / CELL) & ~raster.seen
        water = _water(raster, bare, color) & ~filters.grow(void, VOID_MARGIN)
        land = bare & ~water
        paved = _paving(raster, land, color)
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
        roads = filters.opened(paved & ~lots, NARROWEST_ROAD / 2 / CELL)
        return GroundCover(water, void, _grass_patches(grass & ~lots, color) & ~standing.roofs, lots, roads)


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
GLINT = 0.4  # the mean log ratio of neighbouring intensities, from which a surface mirrors some pulses and not others
GLINT_SHARE = 0.2  # of a lake's cells that must do so
GLINT_WINDOW = 11  # cells across which that is measured


def _speckle(raster: Raster, bare: Array) -> Array:
    """Return the mean log ratio of each cell's intensity to the median around it; 0 without intensities."""
    if raster.intensity is None:
        return np.zeros(bare.shape, np.float32)
    level = np.log(np.maximum(raster.intensity, 0).astype(np.float32) + 0.05)
    return filters.mean(np.abs(level - cv2.medianBlur(level, 3)), bare & raster.hit, GLINT_WINDOW)


def _water(raster: Raster, bare: Array, color: Array | None) -> Array:
    """Find water, which returns few of a LiDAR's pulses, or is level and either glints or is sunken and blue.

    Gaps count only in a LiDAR's survey, since photogrammetry has them at trees too.
    """
    water = filters.larger_than(~raster.seen, cells(MIN_WATER_GAP)) & (raster.intensity is not None)
    glinting = bare & (_relief(raster, GLINT_WINDOW) < MAX_WATER_RELIEF) & (_speckle(raster, bare) > GLINT)
    if color is not None:
        red, green, blue = np.moveaxis(color, 2, 0)
        level = _relief(raster, WATER_WINDOW) < MAX_WATER_RELIEF
        dull = bare & level & (blue > red - DULL_RED) & (green - blue < DULL_GREEN) & (green < DULL_BRIGHTNESS)
        labels, sizes = filters.components(filters.opened(dull, CLOSING / CELL))
        is_blue = filters.share(labels, (blue > green - BLUE_GREEN) & (blue > red + BLUE_RED)) > BLUE_SHARE
        banks = cv2.dilate(raster.ground, np.ones((BANK_WINDOW, BANK_WINDOW), np.uint8)) - raster.ground > BANK_HEIGHT
        is_lake = (sizes > cells(MIN_LAKE_AREA)) & is_blue & (filters.share(labels, banks) > BANK_SHARE)
        if raster.intensity is not None:  # a shadow is blue too
            is_lake &= filters.share(labels, glinting) > GLINT_SHARE
        water |= is_lake[labels] & (labels > 0)
    labels, _ = filters.components(filters.opened(filters.closed(glinting | water, 2), CLOSING / CELL))
    water |= (filters.share(labels, water) > 0)[labels] & (labels > 0)  # wet asphalt glints too
    water |= raster.classes == WATER
    return filters.closed(water, CLOSING / CELL) & (raster.height < MAX_WATER_HEIGHT)


GRASS_YELLOW = 0.125  # the share of green that blue lacks, from which a colour speaks for grass
COLOR_UNIT = 0.06  # the excess of such a share that makes one vote for grass
GRASS_GREEN = 0.08  # the share of green that red lacks, from which a colour speaks for grass
TURF_VOTES = 2  # for the colour of artificial turf, which is dark to a LiDAR
TURF_GREEN = 0.02  # the share of green that red lacks in it
TURF_YELLOW = 0.16  # the share that blue lacks
SHADOW_BRIGHTNESS = 100  # the level of green up to which a bluish cell is in shadow
DARKEST = -0.5  # the relative intensity, less 1, below which darker counts no more
BRIGHTEST = 0.3  # the same above which brighter counts no more
INTENSITY_UNIT = 0.4  # the relative intensity that makes one vote


def _paving(raster: Raster, land: Array, color: Array | None) -> Array:
    """Find where the land is paved.

    Grass, green or dry, lacks blue, and reflects more of a near-infrared pulse than asphalt does.
    """
    if np.isin(raster.classes, PAVED_CODES).any():
        return np.isin(raster.classes, PAVED_CODES)
    grassy = np.zeros(land.shape, np.float32)
    if color is not None:
        red, lime, blue = np.moveaxis(color, 2, 0)
        greenness = (lime - red) / (lime + 1)
        grassy += (
            np.maximum(np.minimum((lime - blue) / (lime + 1) - GRASS_YELLOW, COLOR_UNIT), greenness - GRASS_GREEN)
            / COLOR_UNIT
        )
        grassy += TURF_VOTES * ((greenness > TURF_GREEN) & (lime - blue > TURF_YELLOW * lime))
        if raster.intensity is not None:  # a shadow has no colour of its own
            grassy *= (lime > SHADOW_BRIGHTNESS) | (blue < red)
    if raster.intensity is not None:
        grassy += np.clip(filters.mean(raster.intensity, land, 3) - 1, DARKEST, BRIGHTEST) / INTENSITY_UNIT
    return np.asarray(land & (filters.mean(grassy, land, 3) < 0))


PARKED_WINDOW = 51  # cells across which parked vehicles are counted
PARKED_SHARE = 0.02  # of those cells that vehicles cover in a car park
MAX_ISLAND = 150  # square metres of an island that belongs to a car park
MAX_BUSH_AREA = 150  # square metres of a gap that belongs to a lawn
LAWN_GREEN = -0.02  # the share of green that red lacks in a lawn; dry grass is redder
VERGE_WINDOW = 7  # cells across which a change of that share is measured
VERGE_CONTRAST = 0.09  # the change that ends a lawn


def _car_parks(paved: Array, vehicles: Array) -> Array:
    """Find paving that is wider than a road, with the islands in it."""
    gaps, sizes = filters.components(~paved)
    parked = filters.mean(vehicles, np.ones_like(paved), PARKED_WINDOW) > PARKED_SHARE
    paved = paved | (sizes < cells(MAX_ISLAND))[gaps] | (filters.closed(paved, CLOSING / CELL) & parked)
    return filters.opened(paved, WIDEST_ROAD / 2 / CELL)


def _grass_patches(grass: Array, color: Array | None) -> Array:
    """Split grass at paths, hedges, narrows and where green meets dry along a sharp line, but not at a bush."""
    if color is not None:
        red, lime, blue = np.moveaxis(color, 2, 0)
        sunlit = grass & ((lime > SHADOW_BRIGHTNESS) | (blue < red))
        greenness = filters.mean((lime - red) / (lime + 1), sunlit, VERGE_WINDOW)
        contrast = cv2.morphologyEx(greenness, cv2.MORPH_GRADIENT, np.ones((VERGE_WINDOW,) * 2, np.uint8))
        grass = grass & ~((contrast > VERGE_CONTRAST) & (np.abs(greenness - LAWN_GREEN) < VERGE_CONTRAST / 4))
    gaps, sizes = filters.components(~grass)
    return filters.opened(grass | (sizes < cells(MAX_BUSH_AREA))[gaps], NARROWEST_LAWN / 2 / CELL)
