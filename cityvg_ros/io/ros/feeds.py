"""A sensor's messages as posed frames and sweeps, the same for live topics and for bags."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.pose_buffer import TransformError, clock_hint
from cityvg_ros.io.clouds.columns import Peaks, colors_of
from cityvg_ros.io.ros.messages import (
    check_cloud,
    check_image,
    cloud_columns,
    decode_camera,
    decode_color,
    decode_depth,
    stamp_ns,
)
from cityvg_ros.io.ros.tf_lookup import WAITING_MESSAGES, NotYetError, SensorPoses, TfLookup
from cityvg_ros.io.sensors.camera_checks import AxesCheck, CoarseDepth, UnitCheck, optical_twin
from cityvg_ros.io.sensors.depth_registration import registered
from cityvg_ros.io.sensors.images import (
    Distortion,
    mounted_pose,
    quarter_turns,
    straightened,
    turned,
    turned_distortion,
)
from cityvg_ros.io.sensors.level_checks import CameraLevelCheck
from cityvg_ros.io.sensors.sweeps import SweepReader
from cityvg_ros.scene.model.sensor_data import MIN_SIDE, Frame, Points, no_depth

SAMPLES = 2000  # points of an organised cloud that a camera is fitted to
MAX_MISS = 1.0  # pixels by which a point may lie off the ray of its row and column
MIN_SAMPLES = 50  # without which none is
MISS_PERCENTILE = 95  # of the points, that must lie within `MAX_MISS`


def as_images(cloud: Any) -> tuple[Array, Array, Camera] | None:
    """Return the colour, depth and camera of a depth camera's cloud, or None for a LiDAR's."""
    shape = cloud.height, cloud.width
    columns = cloud_columns(cloud) if min(shape) >= MIN_SIDE else {}
    camera = _fit_camera(columns["x"], columns["y"], columns["z"], *shape) if columns else None
    if camera is None and "optical" not in cloud.header.frame_id.lower():
        return None
    color = colors_of(columns, Peaks.of(columns)) if camera else None
    if camera is None or color is None:
        lacks = "colour" if camera else "a grid of pixels with depth"
        raise InputError(
            f"the cloud in {cloud.header.frame_id!r} is a depth camera's, not a LiDAR's, and lacks {lacks}; "
            "use the camera's colour and depth images"
        )
    return color.reshape(*shape, 3), columns["z"].reshape(shape).astype(np.float32), camera


def _fit_camera(x: Array, y: Array, z: Array, height: int, width: int) -> Camera | None:
    """Fit the pinhole camera along z whose pixels the points lie on, if there is one."""
    known = np.flatnonzero(np.isfinite(z) & (z != 0))
    known = known[np.linspace(0, len(known) - 1, min(len(known), SAMPLES)).astype(int)]
    known = known[np.isfinite(x[known]) & np.isfinite(y[known])]
    if len(known) < MIN_SAMPLES or (z[known] < 0).any():
        return None
    fits = []
    for along, pixel in ((x, known % width), (y, known // width)):
        rays = np.column_stack([along[known] / z[known].astype(np.float64), np.ones(len(known))])
        fit = np.linalg.lstsq(rays, pixel, rcond=None)[0]
        if fit[0] < 1 or np.percentile(np.abs(rays @ fit - pixel), MISS_PERCENTILE) > MAX_MISS:
            return None
        fits.append(fit.tolist())
    (fx, cx), (fy, cy) = fits
    return Camera(width, height, fx, fy, cx, cy)


T = TypeVar("T")
WAITING_IMAGES = 30  # of each stream, that may wait for a partner


class StampSynchroniser(Generic[T]):
    """Pairs the images of two streams by their stamps, like an approximate time synchroniser."""

    def __init__(self, tolerance_ns: int) -> None:
        self._tolerance_ns = tolerance_ns
        self._waiting: tuple[deque[tuple[int, T]], ...] = (deque(), deque())
        self.unmatched = 0  # images that were given up on

    def waiting(self, stream: int) -> int:
        return len(self._waiting[stream])

    @property
    def mismatch(self) -> str:
        """Why the images that wait make no pair."""
        gaps = ((abs(a - b), a, b) for a, _ in self._waiting[0] for b, _ in self._waiting[1])
        if (nearest := min(gaps, default=None)) is None:
            return "no stamps of the two are within mapping.sync_tolerance"
        apart, *stamps = nearest
        return f"the nearest stamps are {apart / 1e9:.3f} s apart, over mapping.sync_tolerance{clock_hint(*stamps)}"

    def add(self, stream: int, stamp_ns: int, image: T) -> tuple[T, T] | None:
        """Take an image of stream 0 or 1, and return a pair, in that order, once both have come."""
        ours, theirs = self._waiting[stream], self._waiting[1 - stream]
        nearest = min(range(len(theirs)), key=lambda i: abs(theirs[i][0] - stamp_ns), default=None)
        if nearest is None or abs(theirs[nearest][0] - stamp_ns) > self._tolerance_ns:
            ours.append((stamp_ns, image))
            if len(ours) > WAITING_IMAGES:
                ours.popleft()
                self.unmatched += 1
            return None
        # Each stream comes in order, so whatever came before this pair has lost its partner.
        self.unmatched += nearest + len(ours)
        ours.clear()
        partner = [theirs.popleft() for _ in range(nearest + 1)][-1][1]
        return (partner, image) if stream else (image, partner)


PosedSweep = tuple[Points, Array, int]  # with `world_from_sensor` and its stamp
LEVEL_ADVICE = (
    "give the poses in a frame whose z is up, as a SLAM with an IMU does, or publish such a frame above theirs and set "
    "map_frame to it; if theirs is level, correct the camera's mount in TF"
)
PICTURE_NS = 400_000_000  # between the pictures that a LiDAR's objects get from one camera
SAME_MOUNT = 0.002  # metres or radians within which a depth camera is where the colour camera is


@dataclass(frozen=True)
class CameraTopics:
    color: str
    color_info: str
    depth: str
    depth_info: str


@dataclass(frozen=True)
class Picture:
    """A posed colour image, which gives a LiDAR's objects their looks."""

    frame: Frame
    has_depth: bool = False  # its camera also gives frames with depth


Reading = Frame | Picture | PosedSweep


class Feed:
    """A sensor that is posed, and checked until it has shown that it is set up right."""

    def __init__(self, config: MappingConfig, tf_lookup: TfLookup) -> None:
        self._config, self.mount = config, SensorPoses(tf_lookup)
        self._axes, self._unit = AxesCheck(), UnitCheck(tf_lookup.world_from_map[2, 3])
        self._level, self._turns = CameraLevelCheck(), 0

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
            self._check(CoarseDepth(frame), frame.sensor)
        self._turns = quarter_turns(frame.world_from_camera, self._turns)
        return turned(frame, self._turns)

    def _check(self, coarse: CoarseDepth, sensor: str) -> None:
        if not self._axes.is_settled:
            twin = (
                optical_twin(self.mount.tf_lookup.tf, sensor) if self.mount.uses_tf and self._axes.needs_twin else None
            )
            self._axes.add(coarse, sensor, twin)
        if not (self._unit.is_settled or self._axes.doubt):
            self._unit.add(coarse)
        if not (self._level.is_settled or self._unit.doubt):
            self._level.add(coarse)
        if self.doubt and (self._axes.doubt or coarse.depth.any()):
            raise InputError(self.doubt)


class CloudFeed(Feed):
    def __init__(self, config: MappingConfig, tf_lookup: TfLookup) -> None:
        super().__init__(config, tf_lookup)
        self._sweeps = SweepReader(self.mount, config.check_cameras)

    def read(self, cloud: Any) -> PosedSweep | Frame:
        """Return a LiDAR's sweep, or the frame that a depth camera's cloud was made from."""
        check_cloud(cloud)
        stamp, sensor = stamp_ns(cloud.header), cloud.header.frame_id
        pose = self.mount.world_from(sensor, stamp)
        if images := as_images(cloud):
            return self._checked(Frame(*images, pose, max(stamp, 0), sensor))
        return *self._sweeps.read(cloud, pose), max(stamp, 0)


class CameraFeed(Feed):
    def __init__(self, config: MappingConfig, tf_lookup: TfLookup, topics: CameraTopics) -> None:
        super().__init__(config, tf_lookup)
        self._topics = topics
        self.color_infos: deque[Any] = deque(maxlen=WAITING_MESSAGES)
        self.depth_infos: deque[Any] = deque(maxlen=WAITING_MESSAGES)
        self._pictured_ns = -PICTURE_NS

    def wants_picture(self, color: Any) -> bool:
        """Say whether a picture for a LiDAR's objects is due. Asking counts as taking it."""
        if is_due := abs((stamp := stamp_ns(color.header)) - self._pictured_ns) >= PICTURE_NS:
            self._pictured_ns = stamp
        return is_due

    def read(self, color: Any, depth: Any = None) -> tuple[Frame, Distortion]:
        """Return a posed frame and the distortion still in it. Pixels are decoded last, as it may be tried again."""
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
        """Return the depth camera, its distortion and `color_from_depth`, or None if depth is registered."""
        info = _nearest(self.depth_infos, stamp := stamp_ns(depth.header))
        frame = depth.header.frame_id or (info and info.header.frame_id) or optical
        if info and frame == optical and info.header.frame_id not in ("", frame):
            return None  # the driver has registered it, and the calibration is of the depth before that
        try:
            color_from_depth = self.mount.tf_lookup.tf.lookup(optical, frame, stamp)
        except TransformError:
            if info:
                raise
            return None
        is_in_place = np.abs(color_from_depth - np.eye(4)).max() < SAME_MOUNT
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
    """Say whether a topic is named as image_proc and the drivers name rectified images."""
    return bool(re.search(r"(?<![a-z])rect(ified)?(?![a-z])", topic))
