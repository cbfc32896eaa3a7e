"""ROS messages as arrays. Only their fields are read, so no ROS is needed."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.trajectory import Trajectory
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.io.clouds.columns import Columns, Peaks, roles_of, to_points, xyz_of
from cityvg_ros.io.ros import image_encodings
from cityvg_ros.io.ros.image_encodings import color_size, samples, to_rgb
from cityvg_ros.io.sensors.images import Distortion, Fisheye
from cityvg_ros.scene.model.sensor_data import Points

MAX_POINTS = 2048 * 2048  # in one message
_DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], 1))  # of a PointField


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 1_000_000_000 + int(header.stamp.nanosec)


def pose_matrix(position: Any, orientation: Any) -> Array:
    return rigid([position.x, position.y, position.z], [orientation.x, orientation.y, orientation.z, orientation.w])


def is_depth(image: Any) -> bool:
    """Say by its encoding whether an Image or a CompressedImage is depth."""
    return image_encodings.is_depth(image) if _is_compressed(image) else image.encoding in _DEPTH_ENCODINGS


def is_grey(image: Any) -> bool:
    return bool((image.format if _is_compressed(image) else image.encoding).startswith(("mono", "8UC1")))


def check_image(image: Any, kind: Literal["colour", "depth"]) -> tuple[int, int]:
    """Return its width and height. Raises what decoding would, as far as can be told without reading a pixel."""
    if _is_compressed(image):
        return image_encodings.check(image)
    if kind == "colour":
        return color_size(image)
    height, width = _depth_pixels(image).shape
    return width, height


def decode_color(image: Any) -> Array:
    """Return (H, W, 3) uint8 RGB, which may be a view of the message."""
    return image_encodings.decode_color(image) if _is_compressed(image) else to_rgb(image)


def decode_depth(image: Any, unit_m: float = 0) -> Array:
    """Return (H, W) float32 metres. Without `unit_m`, integers are millimetres and floats are metres (REP 118)."""
    pixels = image_encodings.decode_depth(image) if _is_compressed(image) else _depth_pixels(image)
    return pixels.astype(np.float32) * np.float32(unit_m or (1 if pixels.dtype.kind == "f" else 0.001))


def decode_camera(
    info: Any, is_rectified: bool = False, size: tuple[int, int] | None = None
) -> tuple[Camera, Distortion]:
    """Return the pinhole camera and distortion of the raw image, or of the one that image_proc has rectified.

    An image whose `size` is that of the calibration is the whole of it, whatever its binning and ROI say.
    """
    fx, _, cx, _, fy, cy = map(float, [*info.p[:3], *info.p[4:7]] if is_rectified and info.p[0] else info.k[:6])
    camera = Camera(int(info.width), int(info.height), fx, fy, cx, cy)
    if size != (camera.width, camera.height):
        camera = _read_out(camera, info)
    model, distortion = info.distortion_model, () if is_rectified else tuple(map(float, info.d))
    if not np.isfinite(distortion).all():
        raise InputError("the camera's distortion is not finite")
    if model in ("equidistant", "fisheye") and len(distortion) >= 4 and not any(distortion[4:]):
        return camera, Fisheye(*distortion[:4])
    if any(distortion) and (model not in ("plumb_bob", "rational_polynomial", "") or len(distortion) not in (4, 5, 8)):
        raise InputError(f"unknown distortion model {model[:40]!r} with {len(distortion)} coefficients")
    return camera, distortion


def decode_cloud(cloud: Any) -> Points:
    """Return the finite points of a PointCloud2, in its own frame. They share no memory with the message."""
    if not cloud.height * cloud.width:
        return Points(np.empty((0, 3)))
    columns = cloud_columns(cloud)
    return to_points(columns, xyz_of(columns), Peaks.of(columns))


def check_cloud(cloud: Any) -> None:
    if (count := cloud.height * cloud.width) > MAX_POINTS:
        raise InputError(f"a cloud of {count:,} points is over the limit of {MAX_POINTS:,}")


def cloud_columns(cloud: Any) -> Columns:
    """Return the columns of every point of a cloud that is not empty, row by row."""
    check_cloud(cloud)
    height, width, step = cloud.height, cloud.width, cloud.point_step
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
    return columns


def _is_compressed(image: Any) -> bool:
    return hasattr(image, "format")


def _read_out(sensor: Camera, info: Any) -> Camera:
    """Return the camera of the region of interest, after binning (REP 104)."""
    roi, across, down = info.roi, max(int(info.binning_x), 1), max(int(info.binning_y), 1)
    left, top = int(roi.x_offset), int(roi.y_offset)
    width, height = int(roi.width) or sensor.width - left, int(roi.height) or sensor.height - top
    if not (across <= width <= sensor.width - left and down <= height <= sensor.height - top):
        raise InputError(
            f"the camera's roi of {width}x{height} at {left},{top} with binning {across}x{down} does not fit its "
            f"calibration for {sensor.width}x{sensor.height}"
        )
    if (width, height, across, down) == (sensor.width, sensor.height, 1, 1):
        return sensor
    columns, rows = width // across, height // down
    window = Camera(columns * across, rows * down, sensor.fx, sensor.fy, sensor.cx - left, sensor.cy - top)
    return window.resized(columns, rows)


def _depth_pixels(image: Any) -> Array:
    if image.encoding not in _DEPTH_ENCODINGS:
        raise InputError(f"unknown depth encoding {image.encoding[:40]!r}; known: {', '.join(_DEPTH_ENCODINGS)}")
    return samples(image, _DEPTH_ENCODINGS[image.encoding], 1)[..., 0]


MAX_POSES = 5000  # that are read of a longer path, evenly


def decode_path(message: Any) -> Trajectory:
    """Read a path. If all its poses have one stamp, as RTAB-Map's do, they stay in the order of the message."""
    chosen = list(message.poses)[:: -(len(message.poses) // MAX_POSES + 1)][::-1]
    stamps = np.array([stamp_ns(each.header) for each in chosen], np.int64)
    poses = np.reshape([pose_matrix(each.pose.position, each.pose.orientation) for each in chosen], (-1, 4, 4))
    rising, rows = np.unique(stamps, return_index=True)
    return Trajectory(rising, poses[rows]) if len(rising) > 1 else Trajectory(stamps, poses)
