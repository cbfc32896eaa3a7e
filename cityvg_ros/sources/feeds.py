"""A sensor's messages to posed frames and sweeps, the same for live topics and for bags."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.poses import TransformError
from cityvg_ros.scene.frames import Frame, no_depth
from cityvg_ros.scene.points import Points
from cityvg_ros.sources.axes_check import AxesCheck, optical_twin
from cityvg_ros.sources.glimpses import Glimpse
from cityvg_ros.sources.lens import Distortion, straightened
from cityvg_ros.sources.level_check import LevelCheck
from cityvg_ros.sources.messages import (
    check_cloud,
    check_image,
    decode_camera,
    decode_color,
    decode_depth,
    stamp_ns,
)
from cityvg_ros.sources.organised import as_images
from cityvg_ros.sources.posing import WAITING_MESSAGES, Mount, NotYetError, Poser
from cityvg_ros.sources.registration import registered
from cityvg_ros.sources.sweeps import SweepReader
from cityvg_ros.sources.unit_check import UnitCheck
from cityvg_ros.sources.upright import mounted_pose, quarter_turns, turned, turned_distortion

PosedSweep = tuple[Points, Array, int]  # with `world_from_sensor` and its stamp
LEVEL_ADVICE = (
    "give the poses in a frame whose z is up, as a SLAM with an IMU does, or publish such a frame above theirs and set "
    "map_frame to it; if theirs is level, correct the camera's mount in TF"
)
PICTURE_NS = 400_000_000  # between the pictures that a LiDAR's objects get from one camera


@dataclass(frozen=True)
class CameraTopics:
    color: str
    color_info: str
    depth: str
    depth_info: str


class Feed:
    """A sensor that is posed, and checked until it has shown that it is set up right."""

    def __init__(self, config: MappingConfig, poser: Poser) -> None:
        self._config, self.mount = config, Mount(poser)
        self._axes, self._unit = AxesCheck(), UnitCheck(poser.world_from_map[2, 3])
        self._level, self._turns = LevelCheck(), 0

    @property
    def is_settled(self) -> bool:
        checks = self._axes, self._unit, self._level
        return not self._config.check_cameras or all(check.is_settled for check in checks)

    @property
    def is_suspect(self) -> bool:
        """Whether the next views may well show that the world is not level."""
        return self._level.is_suspect

    @property
    def doubt(self) -> str:
        """Why its frames are refused, if they are."""
        cause = self._axes.doubt or self._unit.doubt
        if self._level.doubt and not cause:
            axes = "" if self._axes.is_settled else ", and see that its pose is that of the optical frame"
            cause = f"{self._level.doubt}; {LEVEL_ADVICE}{axes}"
        return cause and f"{cause} (mapping.check_cameras=false skips this check)"

    def _checked(self, frame: Frame) -> Frame:
        """Return the frame upright, unless its camera is in doubt."""
        if not self.is_settled:
            self._check(Glimpse(frame), frame.sensor)
        self._turns = quarter_turns(frame.world_from_camera, self._turns)
        return turned(frame, self._turns)

    def _check(self, glimpse: Glimpse, sensor: str) -> None:
        if not self._axes.is_settled:
            twin = optical_twin(self.mount.poser.tf, sensor) if self.mount.uses_tf and self._axes.needs_twin else None
            self._axes.add(glimpse, sensor, twin)
        if not (self._unit.is_settled or self._axes.doubt):
            self._unit.add(glimpse)
        if not (self._level.is_settled or self._unit.doubt):
            self._level.add(glimpse)
        if self.doubt and (self._axes.doubt or glimpse.depth.any()):
            raise InputError(self.doubt)


class CloudFeed(Feed):
    def __init__(self, config: MappingConfig, poser: Poser) -> None:
        super().__init__(config, poser)
        self._sweeps = SweepReader(self.mount, config.check_cameras)

    def read(self, cloud: Any) -> PosedSweep | Frame:
        """A LiDAR's sweep, or the frame that a depth camera's cloud was made from."""
        check_cloud(cloud)
        stamp, sensor = stamp_ns(cloud.header), cloud.header.frame_id
        pose = self.mount.world_from(sensor, stamp)
        if images := as_images(cloud):
            return self._checked(Frame(*images, pose, max(stamp, 0), sensor))
        return *self._sweeps.read(cloud, pose), max(stamp, 0)


class CameraFeed(Feed):
    def __init__(self, config: MappingConfig, poser: Poser, topics: CameraTopics) -> None:
        super().__init__(config, poser)
        self._topics = topics
        self.color_infos: deque[Any] = deque(maxlen=WAITING_MESSAGES)
        self.depth_infos: deque[Any] = deque(maxlen=WAITING_MESSAGES)
        self._pictured_ns = -PICTURE_NS

    def wants_picture(self, color: Any) -> bool:
        """For a LiDAR's objects. Asking counts as taking it."""
        if is_due := abs((stamp := stamp_ns(color.header)) - self._pictured_ns) >= PICTURE_NS:
            self._pictured_ns = stamp
        return is_due

    def read(self, color: Any, depth: Any = None) -> tuple[Frame, Distortion]:
        """With the distortion that is still in it. Pixels are read last, since it may have to be tried again."""
        size = check_image(color, "colour")
        if depth is not None:
            check_image(depth, "depth")
        stamp = stamp_ns(color.header)
        if (info := _nearest(self.color_infos, stamp)) is None:
            raise NotYetError(f"nothing has come on {self._topics.color_info}")
        camera, distortion = decode_camera(info, _is_rectified(self._topics.color), size)
        optical = color.header.frame_id or info.header.frame_id
        pose = self.mount.world_from(optical, stamp)
        own = None if depth is None else self._depth_camera(depth, optical, camera)
        pixels = decode_color(color)
        metres = no_depth(pixels) if depth is None else decode_depth(depth, self._config.depth_unit)
        if own:
            depth_camera, depth_distortion, color_from_depth = own
            metres = registered(
                straightened(metres, depth_camera, depth_distortion), depth_camera, camera, color_from_depth
            )
            pixels, distortion = straightened(pixels, camera, distortion), ()
        frame = self._checked(Frame(pixels, metres, camera, pose, max(stamp, 0), optical))
        return frame, turned_distortion(distortion, frame.quarter_turns)

    def pose_of(self, color: Any) -> Array:
        """Return the pose that `read` would give an image's camera."""
        stamp = stamp_ns(color.header)
        return self.mount.world_from(color.header.frame_id or _nearest(self.color_infos, stamp).header.frame_id, stamp)

    def _depth_camera(self, depth: Any, optical: str, camera: Camera) -> tuple[Camera, Distortion, Array] | None:
        """With `color_from_depth`. None for depth that is registered to colour."""
        info = _nearest(self.depth_infos, stamp := stamp_ns(depth.header))
        frame = depth.header.frame_id or (info and info.header.frame_id) or optical
        if info and frame == optical and info.header.frame_id not in ("", frame):
            return None  # the driver has registered it, and the calibration is of the depth before that
        try:
            color_from_depth = self.mount.poser.tf.lookup(optical, frame, stamp)
        except TransformError:
            if info:
                raise
            return None
        is_in_place = np.abs(color_from_depth - np.eye(4)).max() < 0.002
        if info is None:
            if is_in_place:
                return None
            raise NotYetError(
                f"depth is in {frame!r}, not {optical!r}, and nothing has come on {self._topics.depth_info}"
            )
        own, distortion = decode_camera(info, _is_rectified(self._topics.depth), check_image(depth, "depth"))
        return None if is_in_place and own.sees_as(camera) else (own, distortion, color_from_depth)


def stamp_and_pose(reading: PosedSweep | Frame) -> tuple[int, Array]:
    return (reading.stamp_ns, mounted_pose(reading)) if isinstance(reading, Frame) else (reading[2], reading[1])


def _nearest(infos: deque[Any], stamp: int) -> Any:
    return min(reversed(infos), key=lambda info: abs(stamp_ns(info.header) - stamp), default=None)


def _is_rectified(topic: str) -> bool:
    """image_proc and the drivers name such images `image_rect` and the like."""
    return bool(re.search(r"(?<![a-z])rect(ified)?(?![a-z])", topic))
