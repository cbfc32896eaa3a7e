"""`sensor_msgs/CompressedImage`, as image_transport's `compressed` and `compressedDepth` plugins write it."""

from __future__ import annotations

import io
import struct
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from PIL import Image

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.sources.encodings import demosaiced, is_bayer
from cityvg_ros.sources.pictures import color_of, depth_of, open_picture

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
    """Whole numbers or floats, as the image had before it was compressed."""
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
    data = memoryview(message.data)[_DEPTH_HEADER.size * _has_header(message) :]
    return open_picture(io.BytesIO(data), ("JPEG", "PNG", "TIFF"))
