"""What covers the ground: water, grass, or paving, and of that the wide areas and the strips between them."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.survey.raster import CELL, Raster, cells
from cityvg_ros.survey.standing import Standing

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
