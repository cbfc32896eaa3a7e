"""Serialised ROS 2 messages, read with no ROS."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.sources.livox import LIVOX, livox_cloud
from cityvg_ros.sources.messages import cloud_columns
from cityvg_ros.sources.records import Columns
from cityvg_ros.sources.tables import Table

CLOUD = "sensor_msgs/msg/PointCloud2"
CLOUDS = (CLOUD, *LIVOX)  # the types that are read as one
MAX_BYTES = 1 << 28  # of one message


def deserialize(data: bytes, message_type: str) -> Any:
    """The messages that are read here are the same in every distribution."""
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
