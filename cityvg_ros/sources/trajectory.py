"""A `nav_msgs/Path` as poses in time."""

from __future__ import annotations

from typing import Any

import numpy as np

from cityvg_ros.geometry.trail import Trail
from cityvg_ros.sources.messages import pose_matrix, stamp_ns

MAX_POSES = 5000  # that are read of a longer path, evenly


def decode_path(message: Any) -> Trail:
    """Read a path. If all its poses have one stamp, as RTAB-Map's do, they stay in the order of the message."""
    chosen = list(message.poses)[:: -(len(message.poses) // MAX_POSES + 1)][::-1]
    stamps = np.array([stamp_ns(each.header) for each in chosen], np.int64)
    poses = np.reshape([pose_matrix(each.pose.position, each.pose.orientation) for each in chosen], (-1, 4, 4))
    rising, rows = np.unique(stamps, return_index=True)
    return Trail(rising, poses[rows]) if len(rising) > 1 else Trail(stamps, poses)
