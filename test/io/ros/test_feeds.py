"""Messages to frames and sweeps, as both the nodes and bags do it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from recording import (
    BODY_FROM_OPTICAL,
    COLOR_FROM_DEPTH,
    cloud,
    compressed_depth,
    image,
    info,
    jpeg,
    millimetres,
    own_depth,
    packed,
)
from replays import DOWN, FRAMES, LOUNGE, TOPICS, feed_at, verdicts
from room import CAMERA, look, render

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.pose_buffer import PoseBuffer, TransformError
from cityvg_ros.geometry.transforms import apply, invert, rigid
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.io.ros.feeds import CloudFeed, StampSynchroniser
from cityvg_ros.io.ros.messages import decode_color, decode_depth
from cityvg_ros.io.ros.tf_lookup import WAITING_MESSAGES, Backlog, NotYetError
from cityvg_ros.io.sensors.images import undistorted
from cityvg_ros.io.sources import open_source

ON_ITS_SIDE = rigid((0, 0, 0), (0, 0, 0.5**0.5, 0.5**0.5))


def test_compressed_images():
    frame = FRAMES[0]
    assert np.abs(decode_color(packed(*jpeg(frame.color))).astype(int) - frame.color).mean() < 3
    png = cv2.imencode(".png", frame.color)[1].tobytes()
    assert (decode_color(packed(png, "rgb8; png compressed rgb8")) == frame.color).all()
    assert (decode_color(packed(png, "png")) == frame.color[..., ::-1]).all()
    holed = np.where(frame.depth < 2, np.float32("nan"), frame.depth)
    assert np.allclose(decode_depth(packed(*compressed_depth(holed))), np.nan_to_num(holed), atol=0.005)
    data, form = compressed_depth(millimetres(frame.depth))
    for message in (packed(data, form), packed(data[12:], "16UC1; png compressed ")):
        assert np.allclose(decode_depth(message), frame.depth, atol=0.001)
    for message, cause in (
        (packed(data, "16UC1; compressedDepth rvl"), "RVL"),
        (packed(data[:999], form), "cannot be read"),
        (packed(b"", form), "not a JPEG or PNG"),
        (packed(jpeg(frame.color)[0], "16UC1; jpeg compressed "), "8-bit"),
    ):
        with pytest.raises(InputError, match=cause):
            decode_depth(message)


def test_depth_from_its_own_camera_is_registered_without_bleeding():
    truth = FRAMES[1]
    feed, (depth, camera) = feed_at(truth), own_depth(truth)
    images = image(truth.color, "rgb8"), image(depth, "32FC1", frame="ir")
    feed.depth_infos.append(info(camera, frame="ir"))
    with pytest.raises(TransformError, match="'ir' to 'optical'"):
        feed.read(*images)
    feed.mount.tf_lookup.tf.add("optical", "ir", 0, COLOR_FROM_DEPTH, static=True)
    found = cv2.resize(feed.read(*images)[0].depth, (320, 240), interpolation=cv2.INTER_NEAREST_EXACT)
    assert (found[30:-30, 45:-30] > 0).mean() > 0.97
    assert np.median(np.abs(found - truth.depth)[found > 0]) < 0.01
    # Each depth is that of something within one depth pixel, so none lies between an edge's two sides.
    around = np.lib.stride_tricks.sliding_window_view(np.pad(truth.depth, 2, "edge"), (5, 5))
    assert (np.abs(around - found[..., None, None]).min((2, 3))[found > 0] > 0.08).sum() == 0

    feed.depth_infos.clear()
    with pytest.raises(NotYetError, match=r"depth is in 'ir'.*depth_info"):
        feed.read(*images)
    feed.depth_infos.append(info(camera, frame="ir"))
    assert (feed.read(images[0], image(truth.depth, "32FC1"))[0].depth == truth.depth).all(), "it is registered already"


@pytest.mark.parametrize(
    ("model", "d"), [("equidistant", (0, 0, 0, 0)), ("equidistant", (0.2, 0, 0, 0)), ("plumb_bob", (-0.3, 0, 0, 0, 0))]
)
def test_lenses_are_undone_unless_the_topic_is_rectified(model, d):
    frame, x = FRAMES[0], 130 / CAMERA.fx
    bent = np.arctan(x) if model == "equidistant" else x
    depth = frame.depth.copy()
    depth[:, seen_at := round(CAMERA.cx + CAMERA.fx * bent * (1 + d[0] * bent**2))] = 7
    for topic, column in (("/direct/image_raw", CAMERA.cx + 130), ("/camera/image_rect_color", seen_at)):
        feed = feed_at(frame, topics=replace(TOPICS, color=topic))
        feed.color_infos.append(info(CAMERA, model=model, d=d))
        straight = undistorted(*feed.read(image(frame.color, "rgb8"), image(depth, "32FC1")))
        assert np.flatnonzero(straight.depth[120] == 7).mean() == pytest.approx(column, abs=1)


@pytest.mark.parametrize("target", [(3, 0, 1.4), (2.6, 0, 0.3), (1.4, 0.3, 0)])
def test_a_body_frame_is_refused(target):
    frames = [render(look((0, y, 1.4), target)) for y in (0, 0.3)]
    assert all("body frame" in cause for cause in verdicts(frames, turn=invert(BODY_FROM_OPTICAL)))
    assert verdicts(frames, turn=invert(BODY_FROM_OPTICAL), check_cameras=False) == ["", ""]


def test_the_optical_frame_is_named_where_tf_has_it():
    frame = render(DOWN)  # no geometry could tell
    feed = feed_at(frame)
    feed.mount.tf_lookup.tf.add("optical", "camera_link", 0, invert(BODY_FROM_OPTICAL), static=True)
    with pytest.raises(InputError, match=r"'camera_link' is the camera's body frame; .* stamped 'optical'"):
        feed.read(image(frame.color, "rgb8", frame="camera_link"))


@pytest.mark.parametrize(
    ("depth_of", "unit"),
    [
        (lambda depth: depth * 1000, "0.001"),
        (lambda depth: np.round(depth).astype("<u2"), "1"),
        (lambda depth: millimetres(depth * 5), "0.0002"),
        (lambda depth: millimetres(np.minimum(depth, 6.5) * 10), "0.0001"),
    ],
)
def test_depth_in_another_unit_is_refused_until_the_unit_is_set(depth_of, unit):
    assert all(f"mapping.depth_unit={unit} " in cause for cause in verdicts(FRAMES, depth_of))
    assert not any(verdicts(FRAMES, depth_of, depth_unit=unit))


def test_motion_shows_the_unit_where_the_floor_does_not():
    frames = [render(look((x, 0, 1.4), (3, 0, 0.8))) for x in (0, 0.02, 0.2, 0.2)]
    causes = verdicts(frames, lambda depth: millimetres(depth * 5), lift=-1.4)
    assert ["=0.0002" in cause and "motion" in cause for cause in causes] == [False, False, True, True]


def test_cameras_that_are_set_up_right_raise_no_alarm():
    views = [look((0, 0, 1.4), target) for target in ((3, 0, 1.4), (2.6, 0, 0.3), (3, 2, 1.9), (0.5, 0.1, 0))]
    runs = [[render(view @ turn)] for view in views for turn in (ON_ITS_SIDE, invert(ON_ITS_SIDE))]
    runs += [FRAMES, [garage_frame()], [render(DOWN)], [FRAMES[0], render(rigid((1, 0, 1), (0, 0, 0, 1)))]]
    for frames in runs:
        assert not any(verdicts(frames))
    from_a_mast = render(DOWN)
    assert not any(verdicts([from_a_mast], lambda depth: millimetres(depth + 4), lift=4))


@pytest.mark.skipif(not LOUNGE.is_dir(), reason="../shared/data/lounge is absent")
def test_the_checks_on_a_real_camera():
    capture = open_source(LOUNGE)
    frames = [capture.read(entry) for entry in capture.entries[:12]]
    assert not any(verdicts(frames))
    assert all("body frame" in cause for cause in verdicts(frames, turn=invert(BODY_FROM_OPTICAL)))
    assert "=0.0002" in verdicts(frames, lambda depth: millimetres(depth * 5))[-1]


def test_a_depth_cameras_cloud_becomes_a_frame_and_a_lidars_a_sweep():
    truth = FRAMES[0]
    xyz, feed = CAMERA.unproject(truth.depth), feed_at(truth, CloudFeed)
    xyz[::7, ::3] = np.nan
    frame = feed.read(cloud(xyz, frame="optical", color=truth.color))
    assert np.allclose(frame.camera.matrix, CAMERA.matrix, atol=0.01)
    assert np.array_equal(frame.color, truth.color) and np.array_equal(frame.depth, xyz[..., 2], equal_nan=True)
    for message, cause in ((cloud(xyz, frame="optical"), "colour"), (cloud(xyz[0], frame="optical"), "a grid")):
        with pytest.raises(InputError, match=f"depth camera's, not a LiDAR's, and lacks {cause}"):
            feed.read(message)
    points, *_ = feed.read(cloud(apply(truth.world_from_camera, xyz), frame="map"))
    assert (len(points), points.color) == (np.isfinite(xyz[..., 0]).sum(), None)


def test_clocks_that_differ_are_named():
    wall, tf, pairer = 1_800_000_000 * 10**9, PoseBuffer(), StampSynchroniser(5)
    tf.add("map", "optical", 10**9, np.eye(4))
    pairer.add(0, wall, "colour"), pairer.add(1, 10**9, "depth")
    assert "use_sim_time" in pairer.mismatch
    for stamp, cause in ((wall, "clock mismatch.*use_sim_time"), (0, "never set"), (2 * 10**9, r"1\.000 s$")):
        with pytest.raises(TransformError, match=cause):
            tf.lookup("map", "optical", stamp)


def test_messages_wait_in_order_for_a_time_and_in_bounded_numbers():
    taken, given_up, known = [], [], set()

    def take(message):
        if message not in known:
            raise NotYetError(str(message))
        taken.append(message)

    backlog = Backlog(MappingConfig(), take, lambda error: given_up.append(int(str(error))))
    for message in range(WAITING_MESSAGES + 2):
        backlog.add(message, now=0)
    known.update((2, 3, 5))
    backlog.drain(now=1)
    assert (taken, given_up) == ([2, 3], [0, 1])
    backlog.drain(now=5)
    assert (taken, len(given_up)) == ([2, 3, 5], WAITING_MESSAGES - 1)
