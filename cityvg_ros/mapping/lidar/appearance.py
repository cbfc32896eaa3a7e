"""What a camera without depth adds to the things that a LiDAR found: colour, a crop, and a finer label."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.lidar.detection import Detection
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.lidar.tracking import Track
from cityvg_ros.models.encoders.image_text import relabel
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.model.vocabulary import vocabulary
from cityvg_ros.views.photos import framed

CELL = 0.012  # radians to a cell of the depth buffer: about the gap between two beams
IN_FRONT = 1.0  # metres by which something must be nearer to hide a point
MIN_VISIBLE = 0.4  # the share of a thing's points that a picture must show
MIN_PIXELS = 20  # pixels across that it must have there
ENOUGH_PIXELS = 300  # pixels across from which a larger view is no better
BETTER = 1.25  # the factor by which a view must beat the last
CROP_PIXELS = 320  # the longer side of a stored crop, at most
MIN_WORTH = 50.0  # of a view that may give a finer label
LABEL_MARGIN = 2.5  # the log-likelihood by which a finer label must beat the geometric one
# What a picture may make of each label.
FINER = {
    "car": ("van", "truck", "bush", "fence"),
    "van": ("car", "truck", "bus"),
    "truck": ("bus", "van", "shed"),
    "bus": ("truck", "shed"),
    "person": ("motorcycle", "bicycle", "trash can", "sign", "pole", "bush"),
    "motorcycle": ("bicycle", "person", "bush"),
    "pole": ("sign", "traffic light", "tree"),
    "bush": ("motorcycle", "bicycle", "fence"),
    "tree": ("building",),
    "building": ("tree",),
}
MIN_POINTS = 6  # of a thing, that a picture must show
IN_FRONT_GROWTH = 0.05  # more metres than `IN_FRONT` for each metre of depth
NEAR_PLANE = 0.1  # metres; nearer points are not projected
WHEEL_HEIGHT = 0.45  # metres above which a vehicle's paint begins
WINDOW_SHARE = 0.7  # the share of its height at which its windows begin
LIT = (0.6, 0.9)  # the quantiles of brightness between which paint is neither in shadow nor glaring
MIN_PAINT_POINTS = 4  # points between wheels and windows, for the colour to be taken from there
CROP_REACH = 0.6  # from a crop's middle to its edge, as a share of the thing's longer side
CROP_MARGIN = 6  # pixels that are added to that


@dataclass(frozen=True, eq=False)
class View:
    worth: float  # the pixels across it, less for what is hidden or out of the image
    color: tuple[int, int, int]
    photo: Array  # with the thing in a frame
    crop: Array
    mask: Array  # of the crop


def better_views(frame: Frame, sweep: Sweep, seen: list[tuple[Track, Detection]]) -> Iterator[tuple[Track, View]]:
    """Yield a view of each thing in a sweep that this picture shows better than any before."""
    pixels, _, visible = _projected(sweep, frame.camera, frame.world_from_camera)
    for track, detection in seen:
        rows = detection.rows[visible[detection.rows]]
        share = len(rows) / len(detection.rows)
        if share < MIN_VISIBLE or len(rows) < MIN_POINTS:
            continue
        across = float(np.sqrt((np.ptp(pixels[rows], axis=0) + 1).prod()))
        worth = share**2 * min(across, ENOUGH_PIXELS)
        if across >= MIN_PIXELS and worth > BETTER * track.worth:
            x, y = pixels[rows].round().astype(int).T
            yield track, _view(frame.color, worth, color_of(frame.color[y, x], sweep.height[rows], track), pixels[rows])


def finer_label(track: Track, kinds: Array) -> str:
    """Return the finer label that a track's look clearly calls for, or "". `kinds` embeds the vocabulary."""
    labels = (track.kind, *FINER.get(track.kind, ()))
    if track.look is None or track.worth < MIN_WORTH or len(labels) == 1:
        return ""
    rows = [vocabulary().names.index(label) for label in labels]
    size = track.to_object().box.size[None]
    return relabel(labels, kinds[rows], track.look, vocabulary().size_fit(size, rows)[0], LABEL_MARGIN)


def _projected(sweep: Sweep, camera: Camera, world_from_camera: Array) -> tuple[Array, Array, Array]:
    """Return the (N, 2) pixels and (N,) depths of a sweep's points, and whether the camera sees each."""
    xyz = apply(invert(world_from_camera), sweep.xyz + sweep.origin)
    depth = xyz[:, 2].astype(np.float32)
    pixels = camera.project(np.column_stack([xyz[:, :2], np.maximum(depth, NEAR_PLANE)]))
    in_view = (depth > NEAR_PLANE) & (pixels >= 0).all(1) & (pixels <= (camera.width - 1, camera.height - 1)).all(1)
    visible = in_view.copy()
    visible[in_view] = _unoccluded(pixels[in_view] / max(CELL * camera.fx, 1), depth[in_view])
    return pixels, depth, visible


def _unoccluded(places: Array, depth: Array) -> Array:
    """Test points against a coarse z-buffer. The camera is not where the LiDAR is, so some hide others."""
    columns, rows = places.astype(int).T
    nearest = np.full((rows.max(initial=0) + 1, columns.max(initial=0) + 1), np.finfo(np.float32).max)
    np.minimum.at(nearest, (rows, columns), depth)
    below = cv2.erode(nearest, np.ones((2, 1), np.uint8))  # the ground in front of a point never lies above it
    return np.asarray(depth < below[rows, columns] + IN_FRONT + IN_FRONT_GROWTH * depth)


def color_of(samples: Array, height: Array, track: Track) -> tuple[int, int, int]:
    """Return a thing's median colour. For a vehicle it is that of the lit paint, since glass and shadows are dark."""
    band = (height > WHEEL_HEIGHT) & (height < WINDOW_SHARE * (track.top - track.floor))
    if track.family == "vehicle" and band.sum() >= MIN_PAINT_POINTS:
        ranked = samples[band][np.argsort(samples[band].max(1))]
        samples = ranked[int(LIT[0] * len(ranked)) : int(LIT[1] * len(ranked)) + 1]
    red, green, blue = np.median(samples, 0).astype(int).tolist()
    return red, green, blue


def _view(image: Array, worth: float, color: tuple[int, int, int], pixels: Array) -> View:
    bounds = np.array([pixels.min(0), pixels.max(0)])
    half = CROP_REACH * np.ptp(bounds, axis=0).max() + CROP_MARGIN
    (left, top), (right, bottom) = np.maximum(np.add(bounds.mean(0), [[-half], [half]]), 0).astype(int)
    crop = image[top:bottom, left:right]
    mask = np.zeros(crop.shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, cv2.convexHull((pixels - (left, top)).astype(np.int32)), 1)
    return View(worth, color, _small(framed(image, bounds)), _small(crop), _small(mask) > 0)


def _small(image: Array) -> Array:
    height, width = np.maximum(np.array(image.shape[:2]) * min(CROP_PIXELS / max(image.shape[:2]), 1), 1).astype(int)
    return np.asarray(cv2.resize(np.ascontiguousarray(image), (width, height), interpolation=cv2.INTER_AREA))
