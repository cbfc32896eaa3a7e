"""A camera's topics, joined into posed frames. Without depth, its colour serves a LiDAR or gets a depth of its own."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, Image

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.poses import PoseBuffer
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.posing import WAITING_MESSAGES, Locator, NotYetError, Waiting
from cityvg_ros.nodes.subscriptions import subscribe
from cityvg_ros.scene.frames import Frame, no_depth
from cityvg_ros.sources.messages import decode_camera, decode_color, decode_depth, pose_matrix, stamp_ns
from cityvg_ros.sources.pairing import Pairer

if TYPE_CHECKING:
    from cityvg_ros.nodes.color_only import ColorOnly

UNPAIRED_SECONDS = 5.0  # Fast DDS may take 3 s to resend a lost image
PICTURE_NS = 400_000_000  # between the pictures that a LiDAR's objects get from one camera
_POSED = "camera_pose"
Receiver = Callable[[Frame, tuple[float, ...]], None]  # of a frame and its distortion coefficients


@dataclass(frozen=True)
class Rig:
    """What all cameras share. The receivers are called on the executor's thread."""

    counts: Counter[str]
    locator: Locator
    has_lidar: Callable[[], bool]
    on_frame: Receiver
    on_picture: Callable[[Frame, tuple[float, ...], bool], None]  # without depth, and whether its camera has any
    color_only: ColorOnly


class CameraInput:
    def __init__(self, node: CityVGNode, rig: Rig, prefix: str = "") -> None:
        """`prefix` is empty or ends in a slash."""
        self._node, self._rig, self._prefix = node, rig, prefix
        self._pairer: Pairer[Any] = Pairer(round(node.config.mapping.sync_tolerance * 1e9))
        self._unpaired_since: float | None = None
        self._depth_has_come, self._has_lidar, self._pictured_ns = False, False, -PICTURE_NS
        self._frames = Waiting(node, "frame", self._take_frame, lambda: rig.counts.update(["frames_rejected"]))
        self._pictures = Waiting(node, "picture", self._take_picture, lambda: rig.counts.update(["pictures_rejected"]))
        self._colors = Waiting(node, "frame", self._take_color, lambda: rig.counts.update(["color_rejected"]))
        self._infos: deque[Any] = deque(maxlen=WAITING_MESSAGES)
        self._depth_infos: deque[Any] = deque(maxlen=1)
        self._poses = PoseBuffer()
        self._pose_frame: str | None = None  # that `camera_pose` is given in, once one has come
        for folder in (f"{prefix}color/", prefix) if prefix else ("color/",):
            subscribe(node, Image, f"{folder}image", self._on_color, 10)
            subscribe(node, CameraInfo, f"{folder}camera_info", lambda info: self._infos.append(info), 10)
        self._depth_is_published = subscribe(node, Image, f"{prefix}depth/image", partial(self._pair, 1), 10)
        subscribe(node, CameraInfo, f"{prefix}depth/camera_info", lambda info: self._depth_infos.append(info), 1)
        subscribe(node, PoseStamped, f"{prefix}camera_pose", self._on_pose, 100)

    def has_depth(self) -> bool:
        return self._depth_has_come or self._depth_is_published()

    def _on_color(self, image: Any) -> None:
        has_lidar, stamp = self._rig.has_lidar(), stamp_ns(image.header)
        self._has_lidar = has_lidar
        if self.has_depth() or not has_lidar:
            self._pair(0, image)
        if has_lidar and abs(stamp - self._pictured_ns) >= PICTURE_NS:
            self._pictured_ns = stamp
            self._rig.counts["pictures_received"] += 1
            self._pictures.add(image)
        if self._is_estimated():
            self._rig.counts["color_received"] += 1
            self._colors.add(image)

    def _is_alone(self) -> bool:
        """Any thread may ask."""
        return not (self._depth_has_come or self._has_lidar)

    def _is_estimated(self) -> bool:
        return not self._rig.color_only.refusal and self._is_alone()

    def _pair(self, stream: int, image: Any) -> None:
        now, unmatched = time.monotonic(), self._pairer.unmatched
        self._depth_has_come |= stream == 1
        pair = self._pairer.add(stream, stamp_ns(image.header), image)
        if self._is_estimated():
            return
        self._rig.counts["images_unmatched"] += self._pairer.unmatched - unmatched
        if pair is None:
            self._unpaired_since = self._unpaired_since or now
            if now - self._unpaired_since > UNPAIRED_SECONDS and self._pairer.waiting(stream) > 2:
                ours, theirs = (f"{self._prefix}{name}/image" for name in ("color", "depth")[:: 1 - 2 * stream])
                problem = f"{ours} has no {theirs} with a stamp within mapping.sync_tolerance"
                if self._is_alone():
                    problem = f"{ours} has no {theirs}, and colour alone is not mapped: {self._rig.color_only.refusal}"
                self._node.report("pairing", problem)
            return
        self._unpaired_since = None
        self._rig.counts["frames_received"] += 1
        self._frames.add(pair)

    def _on_pose(self, message: Any) -> None:
        try:
            matrix = pose_matrix(message.pose.position, message.pose.orientation)
        except InputError as error:
            self._node.report("pose", f"{self._prefix}camera_pose: {error}")
            return
        self._pose_frame = message.header.frame_id or self._node.config.map_frame
        self._poses.add(self._pose_frame, _POSED, stamp_ns(message.header), matrix)

    def _take_frame(self, pair: tuple[Any, Any]) -> None:
        self._rig.on_frame(*self._frame(*pair))

    def _take_picture(self, color: Any) -> None:
        self._rig.on_picture(*self._frame(color, None), self.has_depth())

    def _take_color(self, color: Any) -> None:
        if self._is_alone():
            self._rig.color_only.offer(*self._frame(color, None), self._is_alone)

    def _frame(self, color: Any, depth: Any) -> tuple[Frame, tuple[float, ...]]:
        if not self._infos:
            raise NotYetError(f"nothing has come on {self._prefix}color/camera_info")
        stamp = stamp_ns(color.header)
        info = min(reversed(self._infos), key=lambda info: abs(stamp_ns(info.header) - stamp))
        camera, distortion = decode_camera(info)
        optical, pixels = color.header.frame_id or info.header.frame_id, decode_color(color)
        if depth is None:
            metres = no_depth(pixels)
        else:
            self._check_registered(camera)
            metres = decode_depth(depth)
        return Frame(pixels, metres, camera, self._pose(optical, stamp), max(stamp, 0), optical), distortion

    def _pose(self, optical: str, stamp: int) -> Array:
        world_from = self._rig.locator.world_from
        if self._pose_frame is None:
            return world_from(optical, stamp)
        return world_from(self._pose_frame, stamp) @ self._poses.lookup(self._pose_frame, _POSED, stamp)

    def _check_registered(self, camera: Camera) -> None:
        for info in self._depth_infos:
            scaled = decode_camera(info)[0].resized(camera.width, camera.height)
            if np.abs(scaled.matrix - camera.matrix).max() > 0.01 * camera.width:
                raise InputError(
                    "depth/camera_info differs from color/camera_info: use depth that is registered to colour"
                )
