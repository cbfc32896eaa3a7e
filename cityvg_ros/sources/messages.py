"""ROS messages to arrays, by their fields alone, so that no ROS is needed."""

from __future__ import annotations

from typing import Any

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import MAX_PIXELS, Camera
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.scene.points import Points
from cityvg_ros.sources.records import Peaks, roles_of, to_points, xyz_of

# The number of channels, and which of them are red, green and blue.
_COLOR_ENCODINGS = {
    "rgb8": (3, slice(0, 3)),
    "rgba8": (4, slice(0, 3)),
    "bgr8": (3, slice(2, None, -1)),
    "bgra8": (4, slice(2, None, -1)),
    "mono8": (1, slice(0, 1)),
}
# The type of a pixel, and its unit in metres (REP 118).
_DEPTH_ENCODINGS = {"16UC1": ("u2", 0.001), "mono16": ("u2", 0.001), "32FC1": ("f4", 1.0)}
_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], 1))  # of a PointField


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 1_000_000_000 + int(header.stamp.nanosec)


def pose_matrix(position: Any, orientation: Any) -> Array:
    return rigid([position.x, position.y, position.z], [orientation.x, orientation.y, orientation.z, orientation.w])


def decode_color(image: Any) -> Array:
    """(H, W, 3) uint8 RGB, as a view of the message."""
    if image.encoding not in _COLOR_ENCODINGS:
        raise InputError(f"unknown colour encoding {image.encoding[:40]!r}; known: {', '.join(_COLOR_ENCODINGS)}")
    channels, order = _COLOR_ENCODINGS[image.encoding]
    return np.broadcast_to(_pixels(image, "u1", channels)[..., order], (image.height, image.width, 3))


def decode_depth(image: Any) -> Array:
    """(H, W) float32 metres."""
    if image.encoding not in _DEPTH_ENCODINGS:
        raise InputError(f"unknown depth encoding {image.encoding[:40]!r}; known: {', '.join(_DEPTH_ENCODINGS)}")
    kind, metres = _DEPTH_ENCODINGS[image.encoding]
    return _pixels(image, kind, 1)[..., 0].astype(np.float32) * np.float32(metres)


def decode_camera(info: Any) -> tuple[Camera, tuple[float, ...]]:
    """The pinhole camera, and its distortion coefficients."""
    fx, _, cx, _, fy, cy = map(float, info.k[:6])
    distortion = tuple(map(float, info.d))
    if any(distortion) and (
        info.distortion_model not in ("plumb_bob", "rational_polynomial", "") or len(distortion) not in (4, 5, 8)
    ):
        raise InputError(f"unknown distortion model {info.distortion_model[:40]!r} with {len(distortion)} coefficients")
    return Camera(int(info.width), int(info.height), fx, fy, cx, cy), distortion


def decode_cloud(cloud: Any) -> Points:
    """The finite points of a PointCloud2, in its own frame. They share no memory with the message."""
    height, width, step = cloud.height, cloud.width, cloud.point_step
    if not height * width:
        return Points(np.empty((0, 3)))
    row_step = max(cloud.row_step, width * step)  # some drivers leave it 0
    if len(cloud.data) < (height - 1) * row_step + width * step:
        raise InputError(
            f"a {width}x{height} cloud cannot have point_step {step}, row_step {row_step} and {len(cloud.data)} bytes"
        )
    fields = {field.name: field for field in cloud.fields}
    try:
        roles = roles_of(list(fields))
    except InputError as error:
        raise InputError(f"the cloud {error}") from error
    columns = {}
    for role, name in roles.items():
        field = fields[name]
        if field.datatype not in _FIELD_TYPES:
            raise InputError(f"the cloud's field {name!r} has the unknown datatype {field.datatype}")
        kind = np.dtype((">" if cloud.is_bigendian else "<") + _FIELD_TYPES[field.datatype])
        if field.offset + kind.itemsize > step:
            raise InputError(f"the cloud's field {name!r} at offset {field.offset} does not fit point_step {step}")
        columns[role] = np.ndarray((height, width), kind, cloud.data, field.offset, (row_step, step)).reshape(-1)
    return to_points(columns, xyz_of(columns), Peaks.of(columns))


def _pixels(image: Any, kind: str, channels: int) -> Array:
    dtype = np.dtype((">" if image.is_bigendian else "<") + kind)
    width, height, pixel = image.width, image.height, channels * dtype.itemsize
    if width * height > MAX_PIXELS:
        raise InputError(f"an image of {width}x{height} is over the limit of {MAX_PIXELS} pixels")
    if image.step < width * pixel or len(image.data) < image.step * height:
        raise InputError(
            f"a {width}x{height} {image.encoding} image cannot have step {image.step} and {len(image.data)} bytes"
        )
    return np.ndarray((height, width, channels), dtype, image.data, strides=(image.step, pixel, dtype.itemsize))
