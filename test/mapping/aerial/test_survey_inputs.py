"""Clouds as surveyors deliver them: noisy, in other units, projections and axes, indoors, or in other formats."""

import json
from collections import Counter

import laspy
import numpy as np
import pyproj
import pytest
from roadside import STREET, lidar_pose, sweep
from scipy.spatial.transform import Rotation

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.io.clouds.cloud import open_cloud
from cityvg_ros.io.datasets.demo_scenes import CRS, Town
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.sensor_data import Points


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """Its points."""
    return laspy.read(Town(seed=1, blocks=1).write(tmp_path_factory.mktemp("town"))[0]).xyz


def write_las(path, xyz, crs=None):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets, header.scales = xyz.min(0).round(), np.maximum(np.ptp(xyz, axis=0), 1) / 1e8
    if crs:
        header.add_crs(pyproj.CRS(crs))
    cloud = laspy.LasData(header)
    cloud.xyz = xyz
    cloud.write(path)
    return path


def mapped(path, landmarks=(), **settings):
    config = Config.of({"survey.looks": False} | {f"cloud.{key}": value for key, value in settings.items()})
    pipeline.map([path], path.with_suffix(".map"), config, landmarks=landmarks)
    return load_scene(path.with_suffix(".map"))


def summary(scene):
    """How many cars and trees there are, the length of the longest building, and the height of the tallest thing."""
    counts, sizes = Counter(thing.label for thing in scene.objects), scene.boxes.size
    return counts["car"], counts["tree"], sizes[scene.categories == "building"].max(), sizes[:, 2].max()


@pytest.fixture(scope="module")
def clean(town, tmp_path_factory):
    figures = summary(mapped(write_las(tmp_path_factory.mktemp("clean") / "clean.las", town, CRS)))
    assert min(figures) >= 3
    return pytest.approx(figures, rel=0.1)


@pytest.mark.parametrize("offsets", [(-40, -3), (20, 300)])
def test_outliers_under_the_ground_or_in_the_air_change_nothing(town, clean, tmp_path, offsets):
    rng = np.random.default_rng(0)
    noise = town[rng.choice(len(town), len(town) // 1000)]
    noise[:, 2] = town[:, 2].min() + rng.uniform(*offsets, len(noise))
    assert summary(mapped(write_las(tmp_path / "noisy.las", np.vstack([town, noise]), CRS))) == clean


def test_web_mercator_is_reprojected_to_true_metres(town, clean, tmp_path):
    xy = pyproj.Transformer.from_crs(CRS, 3857, always_xy=True).transform(*town[:, :2].T)
    scene = mapped(write_las(tmp_path / "mercator.las", np.column_stack([*xy, town[:, 2]]), 3857))
    assert (scene.info.crs, summary(scene)) == (CRS, clean)


@pytest.mark.parametrize(
    ("matrix", "cause", "settings"),
    [
        (np.eye(3) / 0.3048, "cloud.unit", {"unit": 0.3048}),
        (np.eye(3) * 1000, "cloud.unit", {"unit": 0.001}),
        (Rotation.from_euler("x", -90, degrees=True).as_matrix(), "set cloud.up=y", {"up": "y"}),
        (Rotation.from_euler("x", 90, degrees=True).as_matrix(), "set cloud.up=-y", {"up": "-y"}),
    ],
)
def test_another_unit_or_axis_is_refused_with_the_setting_that_mends_it(town, clean, tmp_path, matrix, cause, settings):
    path = write_las(tmp_path / "local.las", (town - town.min(0).round()) @ matrix.T)
    with pytest.raises(InputError, match=cause):
        mapped(path)
    assert not path.with_suffix(".map").exists()
    assert summary(mapped(path, **settings)) == clean


def test_degrees_with_no_system_are_refused_until_it_is_named(town, clean, tmp_path):
    degrees = pyproj.Transformer.from_crs(CRS, 4326, always_xy=True).transform(*town[:, :2].T)
    path = write_las(tmp_path / "degrees.las", np.column_stack([*degrees, town[:, 2]]))
    with pytest.raises(InputError, match=r"look like degrees; set cloud\.crs"):
        mapped(path)
    assert summary(mapped(path, crs="EPSG:4326")) == clean


@pytest.mark.parametrize(("size", "has_ceiling"), [((9, 7, 2.8), False), ((60, 40, 9), True)])
def test_an_indoor_scan_has_no_outdoor_kinds(tmp_path, caplog, size, has_ceiling):
    rng = np.random.default_rng(0)
    faces = [(2, 0), (0, 0), (0, 1), (1, 0), (1, 1), *([(2, 1)] if has_ceiling else [])]
    parts = [rng.random((int(60_000 * size[axis] ** -1 * min(size)), 3)) for axis, _ in faces]
    for part, (axis, side) in zip(parts, faces, strict=True):
        part[:, axis] = side
    clutter = rng.random((8000, 3)) * (3, 3, 2.5) + (2, 2, 0)
    scene = mapped(write_las(tmp_path / "room.las", np.vstack([np.vstack(parts) * size, clutter])))
    assert (len(scene.objects), "an indoor scan" in caplog.text) == (0, True)


def test_a_sweep_in_projected_coordinates_keeps_its_cars(tmp_path):
    xyz, offset = sweep(STREET, lidar_pose(0)).xyz, np.array([500_100, 4_000_100, 50])
    here, there = (
        mapped(write_las(tmp_path / "here.las", xyz)),
        mapped(write_las(tmp_path / "there.las", xyz + offset, CRS)),
    )
    cars = [np.sort([o.box.center for o in scene.objects if o.label == "car"], 0) for scene in (here, there)]
    assert (there.info.crs, len(cars[0]) > 0) == (CRS, True)
    assert np.allclose(cars[0] + offset, cars[1], rtol=0, atol=0.3)


def test_a_landmarks_stated_height_overrules_the_surveys(town, tmp_path):
    path = write_las(tmp_path / "town.las", town, CRS)
    building = next(thing for thing in mapped(path).objects if thing.category == "building")
    corner = town[:, :2].min(0)
    rings = {"Hall": building.outline[0], "Kiosk": corner + np.array([(1, 1), (5, 1), (5, 5), (1, 5)])}
    features = [
        {
            "type": "Feature",
            "properties": {"name": name, "building": "yes", "height": 42.5},
            "geometry": {"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()]]},
        }
        for name, ring in rings.items()
    ]
    (places := tmp_path / "places.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": CRS, "features": features})
    )
    named = [thing for thing in mapped(path, [places]).objects if thing.name]
    assert [(thing.box.size[2], np.ptp(thing.bounds[:, 2])) for thing in named] == [pytest.approx((42.5, 42.5))] * 2


def read(path):
    return Points.join(list(open_cloud(path).chunks(size=700)))


@pytest.mark.parametrize("width", [4, 5])
def test_kitti_and_nuscenes_sweeps_are_told_apart(tmp_path, width):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(0, 15, (2000, 3)), rng.random(2000), np.arange(2000) % 32])
    rows[:, :width].astype("<f4").tofile(path := tmp_path / "000001.bin")
    assert np.allclose(read(path).xyz, rows[:, :3], atol=1e-5)
    path.write_bytes(rng.bytes(40_000))
    with pytest.raises(InputError, match="no whole KITTI sweep"):
        read(path)


def test_the_scans_of_an_e57_file_come_at_their_poses(tmp_path):
    pye57 = pytest.importorskip("pye57", reason="pye57 is not installed")
    rng, path = np.random.default_rng(0), tmp_path / "scans.e57"
    xyz, color, turn = rng.normal(0, 5, (1000, 3)), rng.integers(1, 255, (1000, 3)), Rotation.from_rotvec((0, 0, 1))
    fields = {f"cartesian{axis}": xyz[:, i].copy() for i, axis in enumerate("XYZ")}
    fields |= {f"color{name}": color[:, i].astype(np.uint8) for i, name in enumerate(("Red", "Green", "Blue"))}
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(fields)
        file.write_scan_raw(fields, rotation=np.roll(turn.as_quat(), 1), translation=np.array([10.0, 0, 2]))
    points = read(path)
    assert np.allclose(points.xyz, np.vstack([xyz, turn.apply(xyz) + np.array([10, 0, 2])]), atol=1e-3)
    assert (points.color == np.vstack([color, color])).all()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"scans\.e57: truncated or corrupt"):
        read(path)
    assert path.exists()
