"""Posed colour without depth, from nerfstudio captures and COLMAP models."""

import shutil
import struct
from contextlib import closing
from dataclasses import astuple

import numpy as np
import pytest
from room import THINGS, look, write_capture
from scipy.spatial.transform import Rotation
from textured import moved, textured, write_colmap, write_colour_capture

from cityvg_ros import pipeline
from cityvg_ros.config import CaptureConfig, Config
from cityvg_ros.errors import InputError
from cityvg_ros.fields.language.builder import shot_of
from cityvg_ros.fields.language.field import read_field
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.saved_readings import save_readings
from cityvg_ros.mapping.rgbd.depth_estimation import WINDOW, SlidingWindow
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.pipeline import map_color
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.sensor_data import Frame, no_depth
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.scene.storage.learned_store import read_field_info

QUICK = Config.of({"device": "cpu", "fields.effort": 0.02})
FRAMES = textured()
Y_DOWN = Rotation.from_euler("x", 90, degrees=True).as_matrix()


@pytest.fixture
def build(perception, monkeypatch):
    """With one set of networks, and no close-ups unless objects are asked for."""
    monkeypatch.setattr(Perception, "of", lambda _: perception)

    def build(source, path, objects=False):
        if not objects:
            monkeypatch.setattr("cityvg_ros.mapping.rgbd.track_store.wanted_close_up", lambda *_: None)
        return pipeline.map([source], path, QUICK)

    return build


def keyframes(path):
    with snapshot(path) as connection:
        return [keyframe_store.read_frame(connection, id_) for id_ in range(keyframe_store.count_keyframes(connection))]


def depth_error(frame):
    (truth,) = [f for f in FRAMES if np.allclose(f.world_from_camera, frame.world_from_camera)]
    return np.median(np.abs(frame.depth / truth.depth - 1))


def picture_of(frame, pose=None):
    return Frame(frame.color, no_depth(frame.color), frame.camera, frame.world_from_camera if pose is None else pose)


def test_colour_alone_gives_depth_objects_and_a_field(tmp_path, build):
    write_colmap(tmp_path, FRAMES)
    assert build(tmp_path, tmp_path / "map", objects=True).keyframes == len(FRAMES)
    assert max(map(depth_error, stored := keyframes(tmp_path / "map"))) < 0.03
    assert 0 < max(shot_of(frame, "cpu").trust.max() for frame in stored) < 1, "it must not pass as a sensor's"
    scene = load_scene(tmp_path / "map")
    assert all(bounds_iou(scene.bounds, box.bounds).max() > 0.3 for box, _ in THINGS.values())
    with snapshot(tmp_path / "map") as connection:
        field, before = read_field(connection, "cpu"), read_field_info(connection)
    assert len(field.solid) > 1000

    assert build(tmp_path, tmp_path / "map").keyframes == 0
    with snapshot(tmp_path / "map") as connection:
        assert read_field_info(connection) == before


def test_measured_depth_is_used_where_a_frame_has_it_and_a_field_is_kept(tmp_path, build, caplog):
    build(write_colour_capture(tmp_path / "first", FRAMES[:3], with_depth=[1]), tmp_path / "map")
    with snapshot(tmp_path / "map") as connection:
        before = read_field_info(connection)
    build(write_colour_capture(tmp_path / "second", FRAMES[1:4]), tmp_path / "map")
    stored = keyframes(tmp_path / "map")
    assert [frame.is_estimated for frame in stored] == [False, True, True, True]
    assert (depth_error(stored[0]) < 0.001, shot_of(stored[0], "cpu").trust.min()) == (True, 1)
    with snapshot(tmp_path / "map") as connection:
        assert (before.backend, read_field_info(connection)) == ("gaussians", before)
    assert "keeps its field" in caplog.text


def test_a_long_capture_is_fitted_in_stretches(tmp_path, build, monkeypatch):
    fit, sizes = map_color.Reconstruction._fit, []
    monkeypatch.setattr(map_color, "LEAST_VIEWS", 0)
    monkeypatch.setattr(map_color, "MOST_VIEWS", 3)
    monkeypatch.setattr(map_color.Reconstruction, "_fit", lambda *a: sizes.append(len(a[2])) or fit(*a))
    build(write_colour_capture(tmp_path, FRAMES + FRAMES), tmp_path / "map")
    assert (sizes, max(map(depth_error, keyframes(tmp_path / "map"))) < 0.05) == ([3, 3], True)
    with snapshot(tmp_path / "map") as connection:
        assert len((read_field(connection, "cpu").table.key >> 8).unique()) == len(FRAMES)


def test_one_picture_gives_no_guess(tmp_path, build):
    with pytest.raises(InputError, match=r"transforms\.json: .*stereo found none"):
        build(write_colour_capture(tmp_path, FRAMES[:1]), tmp_path / "map")
    assert keyframes(tmp_path / "map") == []


def test_pictures_that_a_stopped_mapper_kept_get_their_depth_at_the_next_start(tmp_path, perception):
    with closing(MapFile(tmp_path / "map")) as file:
        save_readings(file, [], [picture_of(frame) for frame in FRAMES[:3]], [], lambda _: True)
        config = QUICK.model_copy(update={"mapping": QUICK.mapping.model_copy(update={"close_ups": 0})})
        builder = MapBuilder(file, config, Networks(config, perception), is_live=True)
        builder.step()
    stored = keyframes(tmp_path / "map")
    assert (len(builder.pending), len(stored), max(map(depth_error, stored)) < 0.1) == (0, 3, True)


def test_live_pictures_wait_in_the_window_for_partners():
    window = SlidingWindow(QUICK)
    assert window.add([picture_of(FRAMES[0])]) == []
    frames = window.add([picture_of(frame) for frame in FRAMES[1:4]])
    frames += window.add([picture_of(FRAMES[4])])
    assert (len(frames), max(map(depth_error, frames)) < 0.05, window.lost) == (5, True, 0)

    turning = SlidingWindow(QUICK)
    poses = [look((0, 0, 1), (np.cos(a), np.sin(a), 1)) for a in np.linspace(0, 6, WINDOW + 2)]
    assert (turning.add([picture_of(FRAMES[0], pose) for pose in poses]), turning.lost) == ([], 2)


@pytest.mark.parametrize(("suffix", "shrunk"), [(".txt", 1), (".bin", 4)])
def test_a_colmap_model_gives_back_its_frames(tmp_path, suffix, shrunk):
    model = write_colmap(tmp_path, FRAMES, suffix, shrunk)
    for path in (tmp_path, model.parent, model, model / f"cameras{suffix}"):
        for read, frame in zip(open_source(path), FRAMES, strict=True):
            assert ((read.color == frame.color).all(), read.depth.any()) == (True, False)
            assert np.allclose(astuple(read.camera), astuple(frame.camera))
            assert np.allclose(read.world_from_camera, frame.world_from_camera)


def test_a_model_without_keypoint_lines_loses_no_image(tmp_path):
    path = write_colmap(tmp_path, FRAMES) / "images.txt"
    path.write_text("\r\n".join(line for line in path.read_text().splitlines() if "frame" in line), "utf-8-sig")
    assert len(open_source(path)) == len(FRAMES)


@pytest.mark.parametrize(
    ("line", "focal", "distortion"),
    [
        ("SIMPLE_PINHOLE 160 120 130 80 60", (130, 130), (0, 0, 0, 0)),
        ("SIMPLE_RADIAL 160 120 130 80 60 0.1", (130, 130), (0.1, 0, 0, 0)),
        ("RADIAL 160 120 130 80 60 0.1 0.2", (130, 130), (0.1, 0.2, 0, 0)),
        ("OPENCV 160 120 130 131 80 60 1 2 3 4", (130, 131), (1, 2, 3, 4)),
        ("FULL_OPENCV 160 120 130 131 80 60 1 2 3 4 5 6 7 8", (130, 131), (1, 2, 3, 4, 5, 6, 7, 8)),
    ],
)
def test_camera_models(tmp_path, line, focal, distortion):
    (write_colmap(tmp_path, FRAMES[:1]) / "cameras.txt").write_text(f"7 {line}")
    image = open_source(tmp_path).entries[0].image
    assert (astuple(image.camera), image.distortion) == ((160, 120, *focal, 79.5, 59.5), distortion)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cameras.txt", b"7 OPENCV_FISHEYE 160 120 1 1 1 1 0 0 0 0", "cameras.txt: line 1: .*OPENCV_FISHEYE is not"),
        ("cameras.bin", struct.pack("<QIiQQ5d", 1, 7, 7, 160, 120, *[1] * 5), "cameras.bin: .*model FOV is not"),
        ("cameras.txt", b"7 PINHOLE 160 120 130 80 60", "has 4 parameters, not 3"),
        ("cameras.txt", b"8 PINHOLE 160 120 130 130 80 60", "has camera 7, which cameras.txt lacks"),
        ("cameras.txt", b"7 PINHOLE 120 160 130 130 80 60", "frame 00.png: is 160x120, but .* for 120x160"),
        ("images.txt", b"# none", "lists no images"),
        ("images.txt", b"1 1 0 0 0 0 0 0 7", "images.txt: line 1: expected IMAGE_ID"),
        ("images.txt", b"1 0 0 0 0 0 0 0 7 a.png", "line 1: .*quaternion"),
        ("images.txt", b"1 1 0 0 0 0 0 0 7 gone.png", "'gone.png', which is in no folder"),
        ("images.bin", struct.pack("<QI7dI", 2**60, 1, 1, *[0] * 6, 7) + b"unended", "images.bin: truncated"),
    ],
)
def test_a_bad_colmap_model_names_the_cause(tmp_path, name, content, cause):
    (write_colmap(tmp_path, FRAMES[:1], name[-4:]) / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path)


def test_smaller_images_are_found_when_the_originals_are_gone(tmp_path):
    write_colmap(tmp_path, FRAMES[:2], shrunk=4)
    shutil.move(tmp_path / "images", tmp_path / "images_4")
    assert [frame.camera for frame in open_source(tmp_path)] == [FRAMES[0].camera] * 2


def test_a_model_that_is_not_upright_is_refused_until_it_is_levelled_and_scaled(tmp_path):
    write_colmap(tmp_path, moved(FRAMES, Y_DOWN, 0.25))
    with pytest.raises(InputError, match=r"images\.txt: .*z is not up.*capture\.up=cameras.*capture\.scale"):
        pipeline.map([tmp_path], tmp_path / "map")
    assert not (tmp_path / "map").exists()
    capture, truth = open_source(tmp_path), np.array([frame.world_from_camera for frame in FRAMES])
    assert np.allclose(capture.placed(CaptureConfig(up="-y", scale=4)).poses, truth)
    levelled = capture.placed(CaptureConfig(up="cameras", scale=4))
    assert np.allclose(levelled.poses[:, 2], truth[:, 2], atol=0.1), "though all cameras look 25 degrees down"
    assert np.array_equal(capture.placed(CaptureConfig(up="z")).poses, capture.poses)


def test_a_drone_that_looks_straight_down_is_upright(tmp_path):
    frame = FRAMES[0]
    down = Frame(frame.color, frame.depth, frame.camera, np.diag([1.0, -1, -1, 1]))
    capture = open_source(write_capture(tmp_path, [down]))
    assert np.array_equal(capture.placed(CaptureConfig()).poses, [down.world_from_camera])
