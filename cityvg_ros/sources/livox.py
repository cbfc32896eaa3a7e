"""Livox's own message, CustomMsg, read as the PointCloud2 that has the same points."""

from __future__ import annotations

import struct
from types import SimpleNamespace as Message
from typing import Any

from cityvg_ros.errors import InputError

LIVOX = ("livox_ros_driver2/msg/CustomMsg", "livox_ros_driver/msg/CustomMsg", "livox_interfaces/msg/CustomMsg")
LIVOX_FIX = "set the driver's xfer_format to 0, which publishes PointCloud2"
_PREAMBLE = 4  # bytes before a serialised message, from whose end its fields are aligned
_POINT_STEP = 20  # bytes of a CustomPoint, with the one of padding that the last point lacks
# The name, offset and PointField datatype of each field of a CustomPoint that is used.
_FIELDS = (("offset_time", 0, 6), ("x", 4, 7), ("y", 8, 7), ("z", 12, 7), ("reflectivity", 16, 2))


def livox_cloud(data: bytes) -> Any:
    """Read a serialised CustomMsg. Its points stay one array, where a deserialiser would make an object of each."""
    is_bigendian, body = data[1:2] == b"\0", memoryview(data)[_PREAMBLE:]
    order = ">" if is_bigendian else "<"
    try:
        sec, nanosec, length = struct.unpack_from(f"{order}iII", body)
        frame = bytes(body[12 : 12 + length]).rstrip(b"\0").decode()
        timebase_at = (12 + length + 7) // 8 * 8
        (count,) = struct.unpack_from(f"{order}I", body, timebase_at + 16)  # after point_num, lidar_id and rsvd
    except (struct.error, UnicodeDecodeError) as error:
        raise InputError("not a whole Livox CustomMsg: its header is damaged") from error
    points = bytes(body[timebase_at + 20 :]) + b"\0"
    if len(points) < count * _POINT_STEP:
        raise InputError(f"not a whole Livox CustomMsg: {count:,} points cannot be in {len(data):,} bytes")
    return Message(
        header=Message(stamp=Message(sec=sec, nanosec=nanosec), frame_id=frame),
        height=1,
        width=count,
        fields=[Message(name=name, offset=offset, datatype=datatype) for name, offset, datatype in _FIELDS],
        is_bigendian=is_bigendian,
        point_step=_POINT_STEP,
        row_step=count * _POINT_STEP,
        data=points,
    )
