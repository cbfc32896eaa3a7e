"""Serialised ROS 2 messages, Livox's CustomMsg among them, read with no ROS."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace as Message
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.io.clouds.columns import Columns, Table
from cityvg_ros.io.ros.messages import cloud_columns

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


CLOUD = "sensor_msgs/msg/PointCloud2"
CLOUDS = (CLOUD, *LIVOX)  # the types that are read as one
PATH = "nav_msgs/msg/Path"
MAX_BYTES = 1 << 28  # of one message


def deserialize(data: bytes, message_type: str) -> Any:
    """Decode a CDR message by Jazzy's definitions. Those that are read here are the same in every distribution."""
    _check_length(len(data))
    if message_type in LIVOX:
        return livox_cloud(data)
    try:
        return _types().deserialize_cdr(data, message_type)
    except (SerdeError, AssertionError) as error:
        raise InputError(f"not a whole {message_type}: {one_line(error)[:200]}") from error


class CloudMessage(Table):
    """A file that holds one PointCloud2."""

    def __init__(self, path: Path) -> None:
        _check_length(path.stat().st_size)
        self._cloud = deserialize(path.read_bytes(), CLOUD)
        self.count = self._cloud.width * self._cloud.height

    def blocks(self, size: int) -> Iterator[Columns]:
        columns = cloud_columns(self._cloud)
        for start in range(0, self.count, size):
            yield {role: column[start : start + size] for role, column in columns.items()}


def _check_length(length: int) -> None:
    if length > MAX_BYTES:
        raise InputError(f"a message of {length:,} bytes is over the limit of {MAX_BYTES:,}")


@cache
def _types() -> Any:
    return get_typestore(Stores.ROS2_JAZZY)


def header_stamp_ns(data: bytes) -> int:
    """Return the stamp of a serialised message that begins with a header, or 0 if it is too short for one."""
    if len(data) < 12:
        return 0
    seconds, nanoseconds = struct.unpack_from("<iI" if data[1] & 1 else ">iI", data, 4)  # after CDR's own header
    return int(seconds * 10**9 + nanoseconds)
