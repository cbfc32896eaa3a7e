"""A `nav_msgs/Path` as poses in time."""

from __future__ import annotations

from typing import Any

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.trail import Trail
from cityvg_ros.sources.messages import pose_matrix, stamp_ns

MAX_POSES = 5000  # that are read of a longer path, evenly


def decode_path(message: Any) -> Trail:
    chosen = list(message.poses)[:: -(len(message.poses) // MAX_POSES + 1)]
    poses = {stamp_ns(each.header): pose_matrix(each.pose.position, each.pose.orientation) for each in chosen}
    if len(poses) == 1 < len(chosen):
        raise InputError("its poses all have one stamp; each needs the time at which the robot was there")
    stamps = sorted(poses)
    return Trail(np.array(stamps, np.int64), np.reshape([poses[stamp] for stamp in stamps], (-1, 4, 4)))
