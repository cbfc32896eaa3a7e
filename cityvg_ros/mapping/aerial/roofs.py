"""Finds roofs in a tile's raster, and parts those of terraced houses."""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage
from skimage.segmentation import find_boundaries, watershed

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.aerial.raster import ALOFT, CELL, Raster, cells

ROOF_HEIGHT = 2.0  # metres from which a cell may be a roof
SMOOTH = 0.09  # metres of roughness, that of a roof at most
LEAST_ROOF = 14.0  # square metres
OPAQUE_DEPTH = 0.5  # metres between a cell's highest and lowest points, up to which it is opaque
MIN_CORE_AREA = 3  # square metres of smooth cells that seed a roof
SOLID_SHARE = 0.7  # of the high cells around a cell that are opaque, where a roof may grow far
SOLID_REACH = 12  # cells by which a roof grows over those
EDGE_REACH = 3  # cells by which it then grows over any high ones
ROOF_STEP = 1.0  # metres by which a cell may differ from the nearest one of the roof
ROOF_SLOPE = 0.4  # more metres for each cell between them, up to `EDGE_REACH`
MAX_PASSED = 0.2  # share of the pulses that go on from a roof with chimneys and dormers, at most
MIN_PASSED = 0.01  # share of a tile's high points that pulses go on from, if the survey records later returns
BODY_REACH = 16  # cells by which a roof grows over what stops pulses, whatever its shape
MAX_ROOF_HOLE = 60  # square metres of a hole that is filled
HIGH_HOLE_SHARE = 0.7  # of its cells that must be high
MIN_CORE_SHARE = 0.2  # of a roof's cells that are seeds
EDGE_BLUR = 0.8  # cells, the standard deviation over which points vote on the edge
EDGE_VOTE = 0.42  # share of them that are on the building, inside the edge


def find_roofs(raster: Raster, raised: Array, given: Array) -> Array:
    """Find roofs by region growing, from smooth patches that no pulse gets under, or from the `given` cells."""
    high = raised & (raster.height > ROOF_HEIGHT)
    blocked = high & (raster.height - raster.depth > ALOFT)
    opaque = high & (raster.depth < OPAQUE_DEPTH) & ~raster.leafy
    smooth = (opaque & (raster.roughness < SMOOTH)) | (blocked & (raster.returns.roughness < SMOOTH))
    cores = filters.larger_than(smooth & (filters.mean(smooth, np.ones_like(high), 3) > 0.5), cells(MIN_CORE_AREA))
    if given.any():
        cores, high = given, high & (raster.classes > 1)
    if not cores.any():
        return cores
    roofs = _grown_level(raster, cores, (filters.mean(opaque, high, 5) > SOLID_SHARE) & opaque, SOLID_REACH)
    roofs = _grown_through(roofs, _stops_pulses(raster, blocked & high))
    roofs = _to_edges(raster, roofs, high)
    roofs = filters.opened(filters.closed(roofs, 2) & (high | cores), 1)
    holes, sizes = filters.components(~roofs)
    roofs |= ((sizes < cells(MAX_ROOF_HOLE)) & (filters.share(holes, high) > HIGH_HOLE_SHARE))[holes]
    labels, sizes = filters.components(roofs)
    return np.asarray(((sizes >= cells(LEAST_ROOF)) & (filters.share(labels, cores) > MIN_CORE_SHARE))[labels] & roofs)


def _grown_level(raster: Raster, roofs: Array, allowed: Array, reach: int) -> Array:
    """Add the allowed cells within reach whose lowest or highest point continues the nearest roof."""
    source, far = filters.nearest_cell(roofs)
    top = raster.height + raster.ground
    level, step = (top - raster.depth).ravel()[source], ROOF_STEP + ROOF_SLOPE * np.minimum(far, EDGE_REACH)
    continues = (np.abs(top - level) < step) | (np.abs(top - raster.depth - level) < step)
    return np.asarray(roofs | (allowed & (far <= reach) & continues))


def _stops_pulses(raster: Raster, blocked: Array) -> Array:
    """Find what returns one echo, as a mansard or an annex does and foliage does not. Some surveys record only one."""
    returns = raster.returns
    if returns.passed.sum() < MIN_PASSED * returns.aloft.sum():
        return np.zeros_like(blocked)
    passed = filters.mean(returns.passed / np.maximum(returns.aloft, 1), returns.aloft * blocked, 3)
    return filters.opened(blocked & (passed < MAX_PASSED), 1)


def _grown_through(roofs: Array, body: Array) -> Array:
    """Dilate roofs geodesically."""
    return np.asarray(ndimage.binary_dilation(roofs, iterations=BODY_REACH, mask=body)) if body.any() else roofs


def _to_edges(raster: Raster, roofs: Array, high: Array) -> Array:
    """Add the cells at a roof's edge in which most points are on its eaves or walls, not on the ground or a tree."""
    returns, rim = raster.returns, _grown_level(raster, roofs, high, EDGE_REACH)
    source, far = filters.nearest_cell(rim)
    rim |= high & (far <= EDGE_REACH) & (raster.height < raster.height.ravel()[source]) & ~raster.leafy
    on, every = (cv2.GaussianBlur(count, (0, 0), EDGE_BLUR) for count in (returns.aloft * rim, returns.count))
    return np.asarray(roofs | (on > EDGE_VOTE * every))


CHIMNEY = 3  # cells across what stands on a roof without parting it
PARTY_BEND = 0.1  # metres by which a roof's rise grows from one cell to the next, at a step or a valley
MIN_HOUSE_CORE = 12  # square metres of roof between such lines that make a house
MIN_HOUSE_AREA = 30  # square metres; a smaller part is an annex
MAX_TERRACE_DEPTH = 22  # metres across a roof; a deeper one is a hall
MIN_DEPTH_SHARE = 0.7  # of the way from the eaves to the middle of a terrace, that each house reaches


def party_walls(raster: Raster, roofs: Array) -> Array:
    """Mark the lines between the houses under each roof that is narrow enough for a terrace."""
    blocks, inside, walls = filters.components(roofs)[0], filters.distance(~roofs), np.zeros_like(roofs)
    underside = raster.height + raster.ground - raster.depth
    for block, window in enumerate(ndimage.find_objects(blocks), 1):
        mask = blocks[window] == block
        if mask.sum() >= cells(2 * MIN_HOUSE_AREA) and 2 * CELL * inside[window][mask].max() <= MAX_TERRACE_DEPTH:
            walls[window] |= find_boundaries(_houses(underside[window], mask, inside[window])) & filters.grow(mask, 2)
    return filters.grow(walls, 1) & ~roofs | walls


def _houses(z: Array, mask: Array, inside: Array) -> Array:
    """Label every cell by its nearest house, with a watershed. A ridge bends down, but a step or a valley bends up."""
    z = z.ravel()[filters.nearest_cell(mask & (inside > min(EDGE_REACH, inside[mask].max() - 1)))[0]]
    z = cv2.GaussianBlur(cv2.medianBlur(z.astype(np.float32), CHIMNEY), (0, 0), 0.7)
    xx, yy, xy = (cv2.Sobel(z, -1, *order, scale=0.25) for order in ((2, 0), (0, 2), (1, 1)))
    bend = (xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)  # the Hessian's greater eigenvalue
    seeds, sizes = filters.components(mask & (bend < PARTY_BEND))
    spans = ndimage.maximum(inside, seeds, np.arange(len(sizes))) > MIN_DEPTH_SHARE * np.percentile(inside[mask], 95)
    seeds *= ((sizes >= cells(MIN_HOUSE_CORE)) & spans)[seeds]
    areas = np.bincount(watershed(bend, seeds, mask=mask).ravel(), minlength=len(sizes))
    houses = watershed(bend, seeds * (areas >= cells(MIN_HOUSE_AREA))[seeds], mask=mask)
    return np.asarray(houses.ravel()[filters.nearest_cell(mask)[0]])
