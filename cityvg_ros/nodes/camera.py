"""The camera's topics, joined into posed frames."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, Image

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.poses import PoseBuffer, TransformError
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.subscriptions import listen_to_tf, subscribe
from cityvg_ros.scene.frames import Frame
from cityvg_ros.sources.messages import decode_camera, decode_color, decode_depth, pose_matrix, stamp_ns
from cityvg_ros.sources.pairing import Pairer

WAITING_FRAMES = 64
UNPAIRED_SECONDS = 5.0  # Fast DDS may take 3 s to resend a lost image
_POSED = "camera_pose"


class CameraInput:
    """Calls `on_frame` with each frame and its distortion coefficients, on the executor's thread."""

    def __init__(
        self, node: CityVGNode, counts: Counter[str], on_frame: Callable[[Frame, tuple[float, ...]], None]
    ) -> None:
        self._node, self._counts, self._on_frame = node, counts, on_frame
        self._pairer: Pairer[Any] = Pairer(round(node.config.mapping.sync_tolerance * 1e9))
        self._unpaired_since: float | None = None
        self._waiting: deque[tuple[float, Any, Any]] = deque()  # for a pose or a calibration, with the time of arrival
        self._infos: deque[Any] = deque(maxlen=WAITING_FRAMES)
        self._depth_infos: deque[Any] = deque(maxlen=1)
        self._tf, self._poses = listen_to_tf(node), PoseBuffer()
        self._pose_frame: str | None = None  # that `camera_pose` is given in, once one has come
        subscribe(node, Image, "color/image", partial(self._on_image, 0), 10)
        subscribe(node, Image, "depth/image", partial(self._on_image, 1), 10)
        subscribe(node, CameraInfo, "color/camera_info", lambda info: self._infos.append(info), 10)
        subscribe(node, CameraInfo, "depth/camera_info", lambda info: self._depth_infos.append(info), 1)
        subscribe(node, PoseStamped, "camera_pose", self._on_pose, 100)
        node.every(0.05, self._drain)

    def _on_image(self, stream: int, image: Any) -> None:
        now = time.monotonic()
        pair = self._pairer.add(stream, stamp_ns(image.header), image)
        self._counts["images_unmatched"] = self._pairer.unmatched
        if pair is None:
            self._unpaired_since = self._unpaired_since or now
            if now - self._unpaired_since > UNPAIRED_SECONDS and self._pairer.waiting(stream) > 2:
                ours, theirs = ("depth", "color") if stream else ("color", "depth")
                self._node.report(
                    "pairing", f"{ours}/image has no {theirs}/image with a stamp within mapping.sync_tolerance"
                )
            return
        self._unpaired_since = None
        self._counts["frames_received"] += 1
        self._waiting.append((now, *pair))
        self._drain()

    def _on_pose(self, message: Any) -> None:
        try:
            matrix = pose_matrix(message.pose.position, message.pose.orientation)
        except InputError as error:
            self._node.report("pose", f"camera_pose: {error}")
            return
        self._pose_frame = message.header.frame_id or self._node.config.map_frame
        self._poses.add(self._pose_frame, _POSED, stamp_ns(message.header), matrix)

    def _drain(self) -> None:
        while self._waiting:
            arrived, color, depth = self._waiting[0]
            patient = (
                time.monotonic() - arrived < self._node.config.mapping.transform_wait
                and len(self._waiting) <= WAITING_FRAMES
            )
            try:
                if patient and not self._infos:
                    return
                self._on_frame(*self._frame(color, depth))
            except InputError as error:
                if patient and isinstance(error, TransformError):
                    return
                self._counts["frames_rejected"] += 1
                self._node.report(str(error)[:12], f"frame not mapped: {error}")
            self._waiting.popleft()

    def _frame(self, color: Any, depth: Any) -> tuple[Frame, tuple[float, ...]]:
        if not self._infos:
            raise InputError("nothing has come on color/camera_info")
        stamp = stamp_ns(color.header)
        info = min(reversed(self._infos), key=lambda info: abs(stamp_ns(info.header) - stamp))
        camera, distortion = decode_camera(info)
        self._check_registered(camera)
        optical = color.header.frame_id or info.header.frame_id
        pixels = decode_color(color), decode_depth(depth)
        return Frame(*pixels, camera, self._pose(optical, stamp), max(stamp, 0), optical), distortion

    def _pose(self, optical: str, stamp: int) -> Array:
        map_frame = self._node.config.map_frame
        if self._pose_frame is None:
            return self._tf.lookup(map_frame, optical, stamp)
        return self._tf.lookup(map_frame, self._pose_frame, stamp) @ self._poses.lookup(self._pose_frame, _POSED, stamp)

    def _check_registered(self, camera: Camera) -> None:
        for info in self._depth_infos:
            scaled = decode_camera(info)[0].resized(camera.width, camera.height)
            if np.abs(scaled.matrix - camera.matrix).max() > 0.01 * camera.width:
                raise InputError(
                    "depth/camera_info differs from color/camera_info: use depth that is registered to colour"
                )
