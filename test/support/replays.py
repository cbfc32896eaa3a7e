"""Frames as a feed or a bag gives them back."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from recording import (
    image,
    info,
    millimetres,
    pose,
)
from room import orbit
from scipy.spatial.transform import Rotation

from cityvg_ros.config import Config, MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.pose_buffer import PoseBuffer
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.io.ros.bag import Bag
from cityvg_ros.io.ros.feeds import CameraFeed, CameraTopics, CloudFeed
from cityvg_ros.io.ros.replay import Replay
from cityvg_ros.io.ros.tf_lookup import TfLookup
from cityvg_ros.io.sources import open_source

LOUNGE = Path(__file__).parents[2] / "../shared/data/lounge"
TOPICS = CameraTopics("color", "color_info", "depth", "depth_info")
FRAMES = orbit()
DOWN = rigid((2.5, 0, 2.5), (1, 0, 0, 0))
FRAMES = orbit(3)


def feed_at(frame, kind=CameraFeed, topics=TOPICS, **settings):
    tf_lookup = TfLookup(PoseBuffer(), "map", np.eye(4))
    tf_lookup.tf.add("map", "optical", 0, frame.world_from_camera, static=True)
    if kind is CloudFeed:
        return CloudFeed(MappingConfig(**settings), tf_lookup)
    feed = CameraFeed(MappingConfig(**settings), tf_lookup, topics)
    feed.color_infos.append(info(frame.camera))
    return feed


def verdicts(frames, depth_of=millimetres, turn=None, lift=0, **settings):
    """Why each frame is refused, or ""."""
    feed, causes = feed_at(frames[0], **settings), []
    for stamp, frame in enumerate(frames):
        matrix = frame.world_from_camera @ (np.eye(4) if turn is None else turn)
        matrix[2, 3] += lift
        feed.mount.add(pose(matrix, stamp))
        depth = depth_of(frame.depth)
        try:
            feed.read(image(frame.color, "rgb8", stamp), image(depth, {2: "16UC1", 4: "32FC1"}[depth.itemsize], stamp))
            causes.append("")
        except InputError as error:
            causes.append(str(error))
    return causes


def turn(axes, degrees):
    return rigid((0, 0, 0), Rotation.from_euler(axes, degrees, degrees=True).as_quat())


def rolled(frame, turns):
    """The frame of a camera that is rolled by quarter turns."""
    for _ in range(turns):
        c = frame.camera
        frame = replace(
            frame,
            color=np.rot90(frame.color),
            depth=np.rot90(frame.depth),
            camera=Camera(c.height, c.width, c.fy, c.fx, c.cy, c.width - 1 - c.cx),
            world_from_camera=frame.world_from_camera @ turn("z", 90),
        )
    return frame


def replayed(path, **settings):
    with closing(Bag(open_source(path).path)) as bag:
        replay = Replay(bag, Config.of(settings))
        replay.rehearse()
        playback = replay.play()
        return list(playback.readings()), replay.map_frame, list(playback.warnings())


def assert_same(frames, truths=FRAMES):
    for frame, truth in zip(frames, truths, strict=True):
        assert np.allclose(frame.world_from_camera, truth.world_from_camera, rtol=0, atol=1e-4)
        assert np.allclose(frame.camera.matrix, truth.camera.matrix)
        assert np.abs(frame.color.astype(int) - truth.color).mean() < 3
        step = truth.depth.shape[1] // frame.depth.shape[1]
        assert np.median(np.abs(frame.depth - truth.depth[::step, ::step])[frame.depth > 0]) < 0.015
