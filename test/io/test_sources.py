import json
from types import SimpleNamespace

import numpy as np
import pytest
from room import orbit, write_capture

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.io.geo.landmarks import read_landmarks
from cityvg_ros.io.ros.feeds import StampSynchroniser
from cityvg_ros.io.ros.messages import decode_color, decode_depth
from cityvg_ros.io.sensors.images import undistorted
from cityvg_ros.io.sources import open_source

BOX = {"label": "car", "center": [1, 2, 0.7], "size": [4.4, 1.8, 1.5]}


def image(pixels, encoding, padding=0, big_endian=False):
    rows = [row.tobytes() + b"\xff" * padding for row in pixels]
    size = {"height": len(rows), "width": pixels.shape[1], "step": len(rows[0])}
    return SimpleNamespace(encoding=encoding, is_bigendian=big_endian, data=b"".join(rows), **size)


def test_colour_encodings():
    rgba = np.random.default_rng(0).integers(0, 256, (4, 5, 4), np.uint8)
    for encoding, order in {"rgb8": [0, 1, 2], "bgr8": [2, 1, 0], "rgba8": [0, 1, 2, 3], "bgra8": [2, 1, 0, 3]}.items():
        assert (decode_color(image(rgba[..., order], encoding, padding=3)) == rgba[..., :3]).all()
    assert (decode_color(image(rgba[..., 0], "mono8")) == rgba[..., :1]).all()


def test_depth_encodings():
    metres = np.array([[0, 1.5], [2.25, 60]])
    assert np.allclose(decode_depth(image((metres * 1000).astype("<u2"), "16UC1", padding=1)), metres)
    assert np.allclose(decode_depth(image((metres * 1000).astype(">u2"), "16UC1", big_endian=True)), metres)
    assert np.allclose(decode_depth(image(metres.astype("<f4"), "32FC1")), metres)
    with pytest.raises(InputError, match="encoding '8UC1'"):
        decode_depth(image(metres.astype("u1"), "8UC1"))
    with pytest.raises(InputError, match="cannot have step"):
        decode_depth(image(metres.astype("<u2"), "32FC1"))


def test_images_pair_by_stamp_whatever_their_delay():
    pairer = StampSynchroniser(tolerance_ns=5)
    assert [pairer.add(0, stamp, f"c{stamp}") for stamp in (0, 33, 66, 99)] == [None] * 4
    assert pairer.add(1, 35, "d35") == ("c33", "d35")
    assert pairer.add(1, 80, "d80") is None
    assert pairer.add(1, 99, "d99") == ("c99", "d99")
    assert pairer.unmatched == 3


def test_a_capture_gives_back_its_frames(tmp_path):
    frames = orbit(2)
    write_capture(tmp_path, frames)
    for read, frame in zip(open_source(tmp_path), frames, strict=True):
        assert (read.color == frame.color).all()
        assert np.allclose(read.depth, frame.depth, atol=0.001)
        assert np.allclose(read.world_from_camera, frame.world_from_camera)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"file_path": "gone.png"}, r"'gone.png', which does not exist"),
        ({"depth_file_path": 3}, "frame 0: depth_file_path"),
        ({"depth_file_path": "0.png"}, "8-bit"),
        ({"transform_matrix": np.zeros((4, 4)).tolist()}, "not a finite rigid"),
        ({"w": 640}, "calibration is for 640x240"),
        ({"fl_x": 0}, "not calibrated"),
        ({"camera_model": "EQUIRECTANGULAR"}, "camera_model"),
    ],
)
def test_a_bad_capture_names_the_cause(tmp_path, change, cause):
    path = write_capture(tmp_path, orbit(1))
    document = json.loads(path.read_text())
    document["frames"][0] |= change
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match=f"transforms.json.*{cause}"):
        list(open_source(path))


def test_undistortion_moves_a_pixel_to_where_a_pinhole_would_see_it():
    frame = orbit(1)[0]
    camera, x = frame.camera, 130 / frame.camera.fx
    seen_at = round(camera.cx + camera.fx * x * (1 - 0.3 * x * x))
    frame.depth[:, seen_at] = 99
    assert np.flatnonzero(undistorted(frame, (-0.3, 0, 0, 0)).depth[120] == 99) == pytest.approx(
        camera.cx + 130, abs=1.5
    )


def test_objects_keep_their_ids_and_the_rest_get_free_ones(tmp_path):
    path = tmp_path / "objects.json"
    path.write_text(json.dumps({"objects": [BOX, BOX | {"id": 0, "yaw": np.pi / 2}]}), encoding="utf-8-sig")
    first, second = open_source(path).objects()
    assert (first.id, second.id, first.category) == (1, 0, "vehicle")
    assert np.allclose(np.ptp(second.bounds, axis=0), (1.8, 4.4, 1.5))


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([BOX | {"size": [1, -1, 1]}], r"object 0: size\.1"),
        ([BOX, {"label": "car"}], "object 1: center"),
        ([BOX | {"center": [1, float("nan"), 0]}], r"object 0: center\.1"),
        ([BOX | {"id": 3}] * 2, "two objects have the id 3"),
        ({}, "must be a list"),
    ],
)
def test_a_bad_objects_file_names_the_cause(tmp_path, objects, cause):
    (tmp_path / "objects.json").write_text(json.dumps({"objects": objects}))
    with pytest.raises(InputError, match=f"objects.json: .*{cause}"):
        open_source(tmp_path / "objects.json")


def test_settings_come_from_plain_and_ros_files_then_overrides(tmp_path):
    (tmp_path / "plain.yaml").write_text("robot_radius: 1\nmapping:\n  max_depth: 4\n")
    ros = "/**:\n  ros__parameters: {robot_radius: 1, use_sim_time: true}\n"
    ros += "mapper:\n  ros__parameters: {mapping.max_depth: 4}\n"
    (tmp_path / "ros.yaml").write_text(ros + "amcl:\n  ros__parameters: {alpha1: 0.2}\n")
    for name in ("plain.yaml", "ros.yaml"):
        config = Config.load(tmp_path / name, {"robot_radius": "0.5"})
        assert (config.robot_radius, config.mapping.max_depth) == (0.5, 4)
    with pytest.raises(InputError, match=r"mapping\.depth: no such setting"):
        Config.of({"mapping.depth": 3})


def test_files_as_windows_editors_and_gis_tools_save_them(tmp_path):
    def saved(name, text):
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
        return tmp_path / name

    assert Config.load(saved("settings.yaml", "# Größe\nmapping:\n  max_depth: 4\n")).mapping.max_depth == 4
    objects = json.dumps({"objects": [BOX | {"name": "Café"}]}, indent="\t", ensure_ascii=False)
    assert open_source(saved("OBJECTS.JSON", objects)).objects()[0].name == "Café"
    for crs, place in (("OGC:1.3:CRS84", [3, 0, 12]), ("EPSG::32631", [500_000, 0, 12])):
        point = {"type": "MultiPoint", "coordinates": [place]}
        feature = {"type": "Feature", "properties": {"fid": 1, "NAME": "Café", "height": None}, "geometry": point}
        stated = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:{crs}"}}
        layer = json.dumps({"type": "FeatureCollection", "crs": stated, "features": [feature]}, indent=1)
        (cafe,) = read_landmarks(saved("layer.geojson", layer), "EPSG:32631")
        assert (cafe.name, *cafe.shape.centroid.coords[0]) == pytest.approx(("Café", 500_000, 0), abs=0.01)
