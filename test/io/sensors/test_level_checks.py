"""Worlds that are not level, wrong camera axes and lost frames are refused by name. What is right is not."""

from dataclasses import replace

import numpy as np
import pytest
from recording import BODY_FROM_OPTICAL, SECOND, camera_records, tf_records, write_bag
from replays import LOUNGE, assert_same, replayed, rolled, turn, verdicts
from room import CAMERA, look, orbit, render, write_capture
from textured import textured, write_colour_capture

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.io.captures.checks import checked
from cityvg_ros.io.sources import open_source

FRAMES = orbit(8)
FLIP = turn("x", 180)  # between OpenCV's camera axes and OpenGL's
SAME = np.eye(4)


def reposed(frames, world=SAME, axes=SAME):
    return [replace(frame, world_from_camera=world @ frame.world_from_camera @ axes) for frame in frames]


def bag_of(folder, frames):
    return write_bag(folder / "bag", [*camera_records(frames), *tf_records(frames)])


def refusal(source, folder, **settings):
    with pytest.raises(InputError) as error:
        pipeline.map(source, folder / "map", Config.of(settings))
    assert not (folder / "map").exists()
    return str(error.value)


def accepted(path, **settings):
    config = Config.of(settings)
    return checked(open_source(path).placed(config.capture), config).upright()


@pytest.mark.parametrize("write", [bag_of, write_capture])
@pytest.mark.parametrize(("axis", "degrees"), [("x", 10), ("y", 20), ("x", 90), ("y", 120), ("x", 180)])
def test_a_world_that_is_not_level_is_refused_with_its_tilt(tmp_path, write, axis, degrees):
    cause = refusal(write(tmp_path, reposed(FRAMES, turn(axis, degrees))), tmp_path)
    assert "the world is not level" in cause and f" {degrees} degrees from z" in cause
    assert "body frame" not in cause and "axes" not in cause.removeprefix(str(tmp_path))


def test_one_view_names_both_causes_that_fit():
    level = render(look((0, 0, 1.4), (3, 0, 1.4)))
    (cause,) = verdicts(reposed([level], invert(level.world_from_camera)))
    assert "body frame" in cause and "z axis is not up" in cause


def test_a_camera_is_mapped_again_once_its_world_is_put_right():
    causes = verdicts([*reposed(FRAMES, turn("y", 15)), *FRAMES[:2]])
    assert ["not level" in cause for cause in causes[-4:]] == [True, True, False, False]


def over_a_ramp(frame, degrees=15):
    """The floor rises along x from x = 0, between the room's plumb walls."""
    pose, normal = frame.world_from_camera, turn("y", -degrees)[:3, 2]
    rays = CAMERA.unproject(np.ones(frame.depth.shape)) @ pose[:3, :3].T
    reach = -(pose[:3, 3] @ normal) / np.minimum(rays @ normal, -1e-6)
    return replace(frame, depth=np.minimum(frame.depth, reach).astype(np.float32))


def test_a_ramp_a_slight_tilt_and_a_rolled_mount_are_not_refused():
    ramp = [over_a_ramp(render(look((0.5, y, 1.4), (3, 2 * y, 0.9)), {})) for y in (-1.5, -0.5, 0, 0.5, 1.5)]
    runs = [ramp, *([frame] for frame in ramp), reposed(FRAMES, turn("x", 3))]
    runs += [[rolled(frame, turns) for frame in FRAMES] for turns in (1, 2)]
    runs += [[render(frame.world_from_camera @ turn("z", 30)) for frame in FRAMES[::2]]]
    for frames in runs:
        assert not any(verdicts(frames))


@pytest.mark.skipif(not LOUNGE.is_dir(), reason="../shared/data/lounge is absent")
def test_a_real_room_is_level_until_it_is_tilted():
    capture = accepted(LOUNGE)
    frames = [capture.read(entry) for entry in capture.entries[:16]]
    assert not any(verdicts([rolled(frame, 1) for frame in frames]))
    assert "not level" in verdicts(reposed(frames, turn("x", 12)))[-1]


@pytest.mark.parametrize(("axes", "name"), [(FLIP, "OpenGL's camera axes"), (invert(BODY_FROM_OPTICAL), "body frame")])
def test_motion_names_a_bags_camera_axes(tmp_path, axes, name):
    cause = refusal(bag_of(tmp_path, reposed(FRAMES, axes=axes)), tmp_path)
    assert name in cause and "agree in depth" in cause


@pytest.mark.parametrize("has_depth", [True, False])
def test_opencvs_axes_in_a_transforms_json_are_named_whichever_way_is_up(tmp_path, has_depth):
    frames = FRAMES if has_depth else textured(width=320)
    path = (write_capture if has_depth else write_colour_capture)(tmp_path, reposed(frames, axes=FLIP))
    for up in ("auto", "cameras", "-z", "z"):
        assert refusal(path, tmp_path, **{"capture.up": up}).endswith("set capture.camera_axes=opencv")
    poses = accepted(path, **{"capture.camera_axes": "opencv"}).poses
    assert np.allclose(poses, [frame.world_from_camera for frame in frames])


def test_depth_levels_what_the_cameras_leave_tilted(tmp_path):
    frames = [render(look((0, y, 1.4), (3, y, 0.3))) for y in (-0.5, 0, 0.5)]
    capture = accepted(write_capture(tmp_path, reposed(frames, turn("x", 90))), **{"capture.up": "cameras"})
    assert np.allclose(capture.poses[:, 2], [frame.world_from_camera[2] for frame in frames], atol=0.03)


@pytest.mark.parametrize("turns", [1, 2])
def test_a_rolled_capture_is_read_upright_and_keeps_its_images_for_labels(tmp_path, turns):
    taken = [rolled(frame, turns) for frame in FRAMES]
    assert_same(capture := accepted(write_capture(tmp_path, taken)), FRAMES)
    assert capture.entries[0].image.camera == taken[0].camera
    assert np.allclose(capture.poses[0], taken[0].world_from_camera)


def test_cameras_on_their_sides_cannot_level_a_capture(tmp_path):
    path = write_capture(tmp_path, [rolled(frame, 1) for frame in FRAMES])
    assert "lie on their sides" in refusal(path, tmp_path, **{"capture.up": "cameras"})


def test_a_bag_whose_poses_end_early_is_refused_before_the_map_is_made(tmp_path):
    frames = [replace(FRAMES[i % 8], stamp_ns=(i + 1) * SECOND) for i in range(20)]
    bag = write_bag(tmp_path / "bag", [*camera_records(frames), *tf_records(frames[:8])])
    assert "12 of its 20 frames cannot be used: no transform" in refusal(bag, tmp_path)
    assert len(replayed(bag, **{"mapping.skip_limit": 1})[0]) == 8


@pytest.mark.parametrize("write", [bag_of, write_capture])
def test_a_recording_that_mostly_lacks_depth_is_refused(tmp_path, write):
    frames = [frame if i in (1, 2, 3) else replace(frame, depth=0 * frame.depth) for i, frame in enumerate(FRAMES)]
    assert "5 of its 8 frames cannot be used: almost no depth" in refusal(write(tmp_path, frames), tmp_path)
