"""What a SLAM says when it closes a loop: the `path` topic, and jumps of the odometry's frame."""

from __future__ import annotations

import struct
import time
from collections import deque

import numpy as np
from nav_msgs.msg import Path
from rclpy.serialization import deserialize_message

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.io.ros.messages import MAX_POSES, decode_path
from cityvg_ros.io.ros.tf_lookup import TfLookup
from cityvg_ros.mapping.loop_closure.loop_closer import LoopCloser
from cityvg_ros.nodes.base import CityVGNode

PATH_SECONDS = 0.5  # between two paths that are read, at least
PATH_SHARE = 0.1  # of the time that reading them may take
POLL_SECONDS = 0.05  # between two looks at the newest TF


class LoopClosure(LoopCloser):
    """The executor's thread listens and poses readings. The writer's takes the corrections."""

    def __init__(self, node: CityVGNode, poser: TfLookup) -> None:
        super().__init__(poser, node.config.base_frame, node.config.mapping.odom_frame)
        self._node, self._path_due = node, 0.0
        self._paths: deque[tuple[bytes, int, int]] = deque(maxlen=1)  # with `stamp_ns` and `restarts` when it came
        self._path_stamps: deque[int] = deque(maxlen=MAX_POSES)  # RTAB-Map's are those of its newest poses
        # Raw, because a long path takes a while to decode, and only the latest matters.
        node.create_subscription(Path, "path", lambda data: self._on_path(data), 1, raw=True)
        node.every(POLL_SECONDS, self.poll)

    def take_path(self) -> Correction | None:
        """Return the latest path's correction, if it matters. A jump that is due has the path read at once."""
        started = time.monotonic()
        if not self._paths or not (self.is_jump_due or (started >= self._path_due and not self.holds(2**63))):
            return None
        data, until_ns, restarts = self._paths.pop()
        try:
            message, likely_ns = deserialize_message(data, Path), np.array(self._path_stamps.copy(), np.int64)
            if restarts != self.restarts:
                return None
            return self.of_path(decode_path(message), message.header.frame_id, until_ns, likely_ns)
        except InputError as error:
            self._node.report("path", f"the path corrects nothing: {error}")
            return None
        finally:
            self._path_due = started + max(PATH_SECONDS, (time.monotonic() - started) / PATH_SHARE)

    def _on_path(self, data: bytes) -> None:
        seconds, nanoseconds = struct.unpack_from("<iI" if data[1] & 1 else ">iI", data, 4)  # after CDR's own header
        self._path_stamps.append(seconds * 10**9 + nanoseconds)
        self._paths.append((data, self.stamp_ns, self.restarts))
