"""The pixel layouts of `sensor_msgs/Image`, and the formats of image_transport's `CompressedImage`."""

from __future__ import annotations

import io
import struct
from contextlib import AbstractContextManager
from typing import Any

import cv2
import numpy as np
from PIL import Image

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import check_size
from cityvg_ros.io.sensors.images import color_of, depth_of, open_picture

# The number of channels, and which of them are red, green and blue.
_INTERLEAVED = {
    "rgb8": (3, slice(0, 3)),
    "rgba8": (4, slice(0, 3)),
    "bgr8": (3, slice(2, None, -1)),
    "bgra8": (4, slice(2, None, -1)),
    "mono8": (1, slice(0, 1)),
}
_PACKED_YUV = {
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "yuv422": cv2.COLOR_YUV2RGB_UYVY,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
    "yuv422_yuy2": cv2.COLOR_YUV2RGB_YUY2,
}
# The rows of `step` bytes that each row of the picture takes, with its share of the chroma plane.
_PLANAR_YUV = {"nv12": 1.5, "nv21": 1.5, "nv24": 3.0}
# ROS names a mosaic by its first two rows and columns, and OpenCV by the second and third pixels of its second row.
_MOSAICS = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_BAYER = {f"bayer_{name}{8 * size}": (f"u{size}", code) for name, code in _MOSAICS.items() for size in (1, 2)}
# BT.601 with video levels, as OpenCV reads the other YUV layouts: RGB from Y, U, V and 1.
_RGB_FROM_YUV = np.array([[1.164, 0, 1.596, -222.912], [1.164, -0.391, -0.813, 135.488], [1.164, 2.018, 0, -276.928]])


def color_size(image: Any) -> tuple[int, int]:
    """Return a colour image's width and height, or raise if its data do not fit its encoding."""
    return int(image.width), round(len(_color_samples(image)) / _PLANAR_YUV.get(image.encoding, 1))


def to_rgb(image: Any) -> Array:
    """Return (H, W, 3) uint8 RGB, which is a view of the message where no conversion is needed."""
    encoding, pixels = image.encoding, _color_samples(image)
    if encoding in _INTERLEAVED:
        return np.broadcast_to(pixels[..., _INTERLEAVED[encoding][1]], (image.height, image.width, 3))
    if encoding in _BAYER:
        return demosaiced(pixels, encoding)
    if encoding in _PACKED_YUV:
        return np.asarray(cv2.cvtColor(pixels, _PACKED_YUV[encoding]))
    if encoding == "nv24":  # OpenCV has no code for it
        height, width = len(pixels) // 3, image.width
        chroma = pixels[height:].reshape(height, -1)[:, : 2 * width].reshape(height, width, 2)
        return np.asarray(cv2.transform(np.dstack([pixels[:height, :width], chroma]), _RGB_FROM_YUV))
    code = cv2.COLOR_YUV2RGB_NV12 if encoding == "nv12" else cv2.COLOR_YUV2RGB_NV21
    return np.asarray(cv2.cvtColor(pixels[:, : image.width], code))


def is_bayer(encoding: str) -> bool:
    return encoding in _BAYER


def demosaiced(mosaic: Array, encoding: str) -> Array:
    """Return the (H, W, 3) uint8 RGB of a Bayer mosaic of 8 or 16 bits."""
    if mosaic.itemsize > 1:
        mosaic = (mosaic >> 8).astype(np.uint8)
    return np.asarray(cv2.cvtColor(mosaic, _BAYER[encoding][1]))


def samples(image: Any, kind: str, channels: int) -> Array:
    """Return an (H, W, channels) view of a message whose samples have the NumPy type `kind`."""
    dtype = np.dtype((">" if image.is_bigendian else "<") + kind)
    width, height, pixel = image.width, image.height, channels * dtype.itemsize
    check_size(width, height)
    if image.step < width * pixel or len(image.data) < image.step * height:
        raise _misfit(image)
    return np.ndarray((height, width, channels), dtype, image.data, strides=(image.step, pixel, dtype.itemsize))


def _color_samples(image: Any) -> Array:
    """Return a colour image's samples as a view of the message, or raise if they do not fit its encoding."""
    encoding = image.encoding
    if encoding in _INTERLEAVED:
        return samples(image, "u1", _INTERLEAVED[encoding][0])
    if encoding in _BAYER:
        return samples(image, _BAYER[encoding][0], 1)
    if encoding in _PACKED_YUV:
        _check_even(image, image.width)
        return samples(image, "u1", 2)
    if encoding in _PLANAR_YUV:
        return _planes(image)
    known = ", ".join([*_INTERLEAVED, *_PACKED_YUV, *_PLANAR_YUV, "bayer_*8", "bayer_*16"])
    raise InputError(f"unknown colour encoding {encoding[:40]!r}; known: {known}")


def _planes(image: Any) -> Array:
    """Return the rows of the luma plane and then those of the chroma plane, with their padding.

    Some drivers count the chroma's rows in `height`, and some its bytes in `step`, so that their product is the size.
    """
    check_size(image.width, image.height)
    scale, height, step = _PLANAR_YUV[image.encoding], image.height, image.step
    if len(image.data) < scale * height * step:
        if step >= scale * image.width:
            step = int(step / scale)
        elif height % scale == 0:
            height = int(height / scale)
    if image.encoding != "nv24":
        _check_even(image, image.width, height)
    if step < image.width or len(image.data) < scale * height * step:
        raise _misfit(image)
    return np.ndarray((int(scale * height), step), np.uint8, image.data)


def _check_even(image: Any, *sides: int) -> None:
    if any(side % 2 for side in sides):
        raise InputError(f"a {image.encoding} image cannot be {image.width}x{image.height}: its pixels come in pairs")


def _misfit(image: Any) -> InputError:
    return InputError(
        f"a {image.width}x{image.height} {image.encoding} image cannot have step {image.step} "
        f"and {len(image.data)} bytes"
    )


TRANSPORTS = ("/compressed", "/compressedDepth")  # what they add to a topic's name
_DEPTH_HEADER = struct.Struct("<4xff")  # before the PNG: an enum, and the two parameters of inverse depth


def is_depth(message: Any) -> bool:
    return "compressedDepth" in message.format or message.format.startswith(("16UC1", "mono16", "32FC1"))


def check(message: Any) -> tuple[int, int]:
    """Return the width and height that its header gives."""
    with _open(message) as picture:
        return picture.size


def decode_color(message: Any) -> Array:
    with _open(message) as picture:
        if is_bayer(encoding := message.format.split(";")[0]) and len(picture.getbands()) == 1:
            return demosaiced(np.asarray(picture), encoding)
        color = color_of(picture)
    # OpenCV's encoder takes whatever it is given for BGR.
    return color[..., ::-1] if "compressed rgb" in message.format else color


def decode_depth(message: Any) -> Array:
    """Return whole numbers or floats, as the image had before it was compressed."""
    with _open(message) as picture:
        pixels = depth_of(picture)
    if not (_has_header(message) and message.format.startswith("32FC1")):
        return pixels
    scale, offset = _DEPTH_HEADER.unpack_from(message.data)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(pixels, np.float32(scale) / (pixels.astype(np.float32) - np.float32(offset)), np.float32(0))


def _has_header(message: Any) -> bool:
    return "compressedDepth" in message.format and bytes(message.data[:4]) != b"\x89PNG"


def _open(message: Any) -> AbstractContextManager[Image.Image]:
    if "rvl" in message.format:
        raise InputError("depth is compressed as RVL, which is not read; set the publisher's format to png")
    data = memoryview(message.data)[_DEPTH_HEADER.size if _has_header(message) else 0 :]
    return open_picture(io.BytesIO(data), ("JPEG", "PNG", "TIFF"))
