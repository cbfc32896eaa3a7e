"""The standard forms of a camera's messages, and cameras that are mounted on their side."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from recording import COLOR_FROM_DEPTH, image, info, make, own_depth, packed, pose
from replays import DOWN, FRAMES, feed_at, rolled, turn
from room import CAMERA, look, render

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.io.ros.feeds import stamp_and_pose
from cityvg_ros.io.ros.messages import check_image, decode_color
from cityvg_ros.io.sensors.images import undistorted

FRAME = FRAMES[0]
# Patches of 8 by 8 pixels, whose middles keep their colour through subsampling.
PATCHES = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
BT_601 = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255


def assert_patches(message):
    assert check_image(message, "colour") == (32, 24)
    assert np.abs(decode_color(message).astype(int) - PATCHES)[4::8, 4::8].max() <= 3


def yuv(encoding, padding=0):
    y, u, v = np.moveaxis((PATCHES @ BT_601.T + (16, 128, 128)).round().astype(np.uint8), -1, 0)

    def rows(*planes, padding=padding):
        return np.pad(np.dstack(planes).reshape(len(planes[0]), -1), ((0, 0), (0, padding)))

    if encoding == "nv24":
        data = np.r_[rows(y).ravel(), rows(u, v, padding=2 * padding).ravel()]
    elif encoding.startswith("nv"):
        data = np.r_[rows(y), rows(*(plane[::2, ::2] for plane in ((u, v) if encoding == "nv12" else (v, u))))]
    else:
        samples = {"y": y[:, ::2], "Y": y[:, 1::2], "u": u[:, ::2], "v": v[:, ::2]}
        data = rows(*map(samples.get, "uyvY" if encoding in ("uyvy", "yuv422") else "yuYv"))
    step = (32 if encoding.startswith("nv") else 64) + padding
    return replace(image(y, encoding), step=step, data=data.ravel())


@pytest.mark.parametrize("encoding", ["uyvy", "yuv422", "yuyv", "yuv422_yuy2", "nv12", "nv21", "nv24"])
def test_yuv(encoding):
    assert_patches(message := yuv(encoding))
    assert_patches(yuv(encoding, padding=4))
    assert_patches(replace(message, height=len(message.data) // message.step))
    assert_patches(replace(message, step=len(message.data) // message.height))
    with pytest.raises(InputError, match="cannot have step"):
        decode_color(replace(message, data=message.data[:700]))


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern):
    channels = np.tile(np.reshape(["rgb".index(letter) for letter in pattern], (2, 2)), (12, 16))
    mosaic = np.take_along_axis(PATCHES, channels[..., None], 2)[..., 0]
    deep = mosaic.astype("<u2") << 8
    assert_patches(image(mosaic, f"bayer_{pattern}8"))
    assert_patches(image(deep, f"bayer_{pattern}16"))
    assert_patches(replace(image(deep.astype(">u2"), f"bayer_{pattern}16"), is_bigendian=1))
    assert_patches(packed(cv2.imencode(".png", deep)[1].tobytes(), f"bayer_{pattern}16; png compressed "))


def read_out(camera, frame="optical"):
    """The CameraInfo of a larger sensor, whose window gives that camera after binning by 2 and 3."""
    sensor = Camera(1000, 900, 2 * camera.fx, 3 * camera.fy, 2 * camera.cx + 0.5 + 100, 3 * camera.cy + 1 + 60)
    roi = make("sensor_msgs/RegionOfInterest", 100, 60, 3 * camera.height, 2 * camera.width, False)
    return replace(info(sensor, frame=frame), binning_x=2, binning_y=3, roi=roi)


def test_binning_and_roi_of_colour_and_depth():
    depth, depth_camera = own_depth(FRAME)

    def read(color_info, depth_info):
        feed = feed_at(FRAME)
        feed.mount.tf_lookup.tf.add("optical", "ir", 0, COLOR_FROM_DEPTH, static=True)
        feed.color_infos.append(color_info), feed.depth_infos.append(depth_info)
        return feed.read(image(FRAME.color, "rgb8"), image(depth, "32FC1", frame="ir"))[0]

    plain = read(info(CAMERA), own := info(depth_camera, frame="ir"))
    binned = read(window := read_out(CAMERA), read_out(depth_camera, "ir"))
    assert np.allclose(binned.camera.matrix, CAMERA.matrix)
    assert np.isclose(binned.depth, plain.depth, atol=1e-3).mean() > 0.999
    assert read(replace(info(CAMERA), binning_x=2, binning_y=2), own).camera == CAMERA, "calibrated after binning"
    with pytest.raises(InputError, match="roi of 640x720 at 100,60"):
        read(replace(window, width=700), own)


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize("has_depth", [True, False])
def test_a_rolled_cameras_pictures_come_upright(turns, has_depth):
    truth = replace(FRAME, camera=replace(CAMERA, fy=255, cx=150, cy=125))
    taken, d = rolled(truth, turns), (0.1, 0, 0.02, -0.01, 0)
    feed = feed_at(taken)
    feed.color_infos.append(info(taken.camera, d=d))
    frame, distortion = feed.read(image(taken.color, "rgb8"), image(taken.depth, "32FC1") if has_depth else None)
    assert frame.camera == truth.camera and np.allclose(frame.world_from_camera, truth.world_from_camera)
    assert np.array_equal(frame.color, truth.color) and np.array_equal(frame.depth, truth.depth * has_depth)
    assert np.allclose(stamp_and_pose(frame)[1], taken.world_from_camera), "the pose gate sees the camera itself"
    straight = np.rot90(undistorted(taken, d).color, -turns)
    assert np.abs(undistorted(frame, distortion).color.astype(int) - straight).mean() < 0.1


def turns_of(poses):
    feed, turns = feed_at(render(poses[0]), check_cameras=False), []
    for stamp, matrix in enumerate(poses):
        feed.mount.add(pose(matrix, stamp))
        turns.append(feed.read(image(FRAME.color, "rgb8", stamp))[0].quarter_turns)
    return turns


def test_pictures_do_not_flip_back_and_forth():
    ahead = look((0, 0, 1.4), (3, 0, 1.4))
    assert turns_of([ahead @ turn("z", roll) for roll in (0, 40, 50, 40, 80, 40, 50, 10)]) == [0, 0, 0, 0, 3, 3, 3, 0]
    wobbling = [DOWN @ turn("xy", tilt) for tilt in ((9, 0), (0, 9), (-9, 0), (0, -9))]
    assert turns_of(wobbling) == [0] * 4
    assert turns_of([ahead @ turn("z", 90), *wobbling]) == [3] * 5
