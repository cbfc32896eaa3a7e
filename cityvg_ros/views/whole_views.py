"""Finds the keyframes that show an object's whole box best, and crops them with its surroundings."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import Connection

VIEWS = 2  # of one object
MAX_KEYFRAMES = 64  # latest ones that saw the object, which are ranked by their poses
MAX_DECODED = 5  # best of those, which are then ranked by what their depth shows
NEAREST = 0.1  # metres in front of the camera from which a point is in view
HALF_SHARE = 0.03  # share of the picture at which an object's size halves a view's worth
TOLERANCE = 0.02  # metres outside the box at which a point still belongs to it
MAX_HIDDEN = 0.35  # share of its outline that nearer things may cover, or a crop shows those instead
REACH = 0.9  # from a crop's middle to its edge, as a share of the object's side
MIN_ASPECT = 0.6  # a crop's shorter side over its longer one
RING = (255, 0, 0)  # RGB
RING_REACH = 0.6  # the ring's radius, as a share of the object's side
_GRID = np.array([*product((-0.5, 0, 0.5), repeat=3)])


class _View(NamedTuple):
    worth: float
    keyframe: int
    extent: Array  # (2, 2) the box's least and greatest x and y, as shares of the picture's sides
    mask: Array  # (h, w) the pixels that lie in the box


def read_whole_views(connection: Connection, thing: SceneObject) -> list[tuple[Array, Array]]:
    """Return crops of an object, each with its mask. A red ring marks it, which image-text models attend to."""
    box = thing.box
    points = box.center + np.column_stack([(_GRID * box.size)[:, :2] @ box.axes, _GRID[:, 2] * box.size[2]])
    framings = {
        id_: _framing(camera, apply(invert(pose), points))
        for id_, camera, pose in keyframe_store.list_sightings(connection, thing.id, MAX_KEYFRAMES)
    }
    best = sorted(framings, key=lambda id_: -framings[id_][0] * _by_size(np.ptp(framings[id_][1], axis=0).prod()))
    views = [_view(connection, id_, box, *framings[id_]) for id_ in best[:MAX_DECODED]]
    views = sorted((view for view in views if view.worth > 0), key=lambda view: -view.worth)
    return [_crop(keyframe_store.read_color(connection, view.keyframe), view) for view in views[:VIEWS]]


def _by_size(share: float) -> float:
    return share / (share + HALF_SHARE)


def _framing(camera: Camera, points: Array) -> tuple[float, Array, float]:
    """Return how well a picture holds a box's points, their extent in it, and the depth of the nearest."""
    inside, _ = camera.locate(points, NEAREST)
    points = np.column_stack([points[:, :2], points[:, 2].clip(NEAREST)])
    places = (camera.project(points) / (camera.width, camera.height)).clip(0, 1)
    return (len(inside) / len(points)) ** 2, np.array([places.min(0), places.max(0)]), float(points[:, 2].min())


def _view(connection: Connection, id_: int, box: Boxes, framing: float, extent: Array, nearest: float) -> _View:
    keyframe = keyframe_store.read_keyframe(connection, id_)
    depth, offsets = keyframe.depth, apply(keyframe.world_from_camera, keyframe.camera.unproject(keyframe.depth))
    offsets -= box.center
    local = np.dstack([offsets[..., :2] @ box.axes.T, offsets[..., 2]])
    mask = (np.abs(local) < box.size / 2 + TOLERANCE).all(-1) & (depth > 0)
    (left, top), (right, bottom) = (extent * depth.shape[::-1]).astype(int)
    framed = depth[top : bottom + 1, left : right + 1]
    hidden = ((framed > 0) & (framed < nearest - TOLERANCE)).sum() / max(framed.size, 1)
    return _View(framing * _by_size(float(mask.mean())) * (1 - hidden) * (hidden < MAX_HIDDEN), id_, extent, mask)


def _crop(color: Array, view: _View) -> tuple[Array, Array]:
    size = np.array(color.shape[1::-1])
    middle, sides = view.extent.mean(0) * size, np.ptp(view.extent, axis=0) * size
    half = np.maximum(sides, MIN_ASPECT * sides.max()) * REACH + 0.01 * size[0]
    axes = (sides * RING_REACH + 3).astype(int).tolist()
    cv2.ellipse(color, middle.astype(int).tolist(), axes, 0, 0, 360, RING, max(int(half.max() / 45), 1))
    mask = cv2.resize(view.mask.astype(np.uint8), size.tolist(), interpolation=cv2.INTER_NEAREST)
    (left, top), (right, bottom) = np.maximum(middle - half, 0).astype(int), np.ceil(middle + half).astype(int)
    return color[top:bottom, left:right], mask[top:bottom, left:right]
