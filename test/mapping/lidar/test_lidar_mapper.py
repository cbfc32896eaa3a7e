"""The street mapper, on a simulated LiDAR with known truth and on real sweeps."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import street
from lidar_maps import TENTH, found, objects, stored_points, write_pcd
from roadside import BLUE, LIDAR_FROM_CAMERA, RED, STREET, Thing, ground, lidar_pose, moved, picture, sweep
from room import orbit

from cityvg_ros import pipeline
from cityvg_ros.config import Config, LidarConfig
from cityvg_ros.errors import InputError
from cityvg_ros.grounding.evidence.embeddings import CropEvidence
from cityvg_ros.mapping.builder.edits import name_object, object_in_front
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.pipeline.map_lidar import CROWDING, crowding
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.model.vocabulary import FROM_ABOVE
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.views.photos import read_photos

REAL = Path(__file__).parents[4] / "shared" / "data" / "street"
needs_real = pytest.mark.skipif(not REAL.is_dir(), reason=f"needs the real sweeps in {REAL}")


@pytest.fixture
def file(tmp_path):
    with closing(MapFile(tmp_path / "map")) as opened:
        yield opened


def drive(mapper, places, things=STREET, start=1, period=TENTH):
    for step, x in enumerate(places, start):
        pose = lidar_pose(x, yaw=0.01 * step)
        mapper.integrate(sweep(things(step) if callable(things) else things, pose, step), pose, step * period)


def test_a_drive_finds_each_thing_once_and_keeps_its_id(file):
    mapper = LidarMapper(file, LidarConfig())
    drive(mapper, [0])
    first = {thing: found(file, thing).id for thing in STREET if thing.label != "truck"}
    for car in STREET[:3]:
        assert street.iou(found(file, car).box, car.box) > 0.6, "completed from the sides that show"
    drive(mapper, np.arange(1, 26), start=2)
    assert {thing: found(file, thing).id for thing in first} == first
    assert sorted(o.label for o in objects(file)) == sorted(thing.label for thing in STREET)
    for truth in STREET:
        thing = found(file, truth)
        assert (thing.embedding, thing.score < 1, thing.last_seen_ns > 0) == (None, True, True)
        assert thing.floor == pytest.approx(ground(truth.x), abs=0.3)
        assert thing.seen_from is not None
    assert street.iou(found(file, STREET[4]).box, STREET[4].box) > 0.6
    assert found(file, STREET[9]).box.size[0] > 22


@pytest.mark.parametrize("beams", [16, 64])
def test_the_ground_is_followed_over_a_change_of_slope_with_a_tilted_sensor(beams):
    pose = lidar_pose(4)
    pose[1:3, 1:3] = [[np.cos(0.1), -np.sin(0.1)], [np.sin(0.1), np.cos(0.1)]]
    seen = Sweep.of(sweep(STREET, pose, beams=beams), pose, LidarConfig())
    world = seen.xyz + seen.origin
    assert np.percentile(np.abs(seen.height - (world[:, 2] - ground(world[:, 0]))), 95) < 0.25


def test_the_robots_body_stray_points_and_empty_sweeps_are_ignored(file):
    mapper, pose = LidarMapper(file, LidarConfig()), lidar_pose(0)
    body = np.random.default_rng(0).uniform((0.5, -0.8, -1.5), (2, 0.8, -0.3), (3000, 3))
    strays = np.array([[9e3, 0, 0], [5, 5, 4e3], [1e300, 1e300, 0], [12, 0, -20]])
    assert not mapper.integrate(Points(body), pose, 1)
    assert not mapper.integrate(Points(np.empty((0, 3))), pose, 1)
    assert mapper.integrate(Points(np.concatenate([sweep([], pose).xyz, body, strays])), pose, 1)
    assert objects(file) == []
    assert np.abs(stored_points(file)).max() < 62


@pytest.mark.parametrize("metres_a_sweep", [-1.5, -0.25, 1.0])
def test_a_moving_car_is_one_object_and_leaves_no_trail(file, metres_a_sweep):
    mapper, start = LidarMapper(file, LidarConfig()), -16 * np.sign(metres_a_sweep)
    ids = set()
    for step in range(1, 21):
        things = moved(STREET[:2], 0, start + metres_a_sweep * step)
        drive(mapper, [0], things, step)
        ids |= {o.id for o in objects(file, "car") if o.box.center[1] > 0}
    assert len(ids) == 1
    assert street.iou(found(file, things[0]).box, things[0].box) > 0.5
    x, y, z = stored_points(file).T
    assert ((y > 0) & (z > ground(x) + 0.4)).sum() == 0
    assert ((y < 0) & (z > ground(x) + 0.4)).sum() > 20, "the parked car has its points"


def test_a_car_that_has_left_is_removed_unless_it_has_a_name(file):
    mapper = LidarMapper(file, LidarConfig())
    drive(mapper, [0] * 4, STREET[:3])
    name_object(file, found(file, STREET[2]).id, "Old Betty")
    drive(mapper, [0] * 4, STREET[1:2], 100)
    assert sorted(o.name for o in objects(file)) == ["", "Old Betty"]


def test_memory_follows_the_robot_and_a_reopened_map_carries_on(tmp_path):
    road = [Thing("car", -30.0 * i, 4, (4.4, 1.8, 1.5)) for i in range(1, 10)] + [
        Thing("fence", -150, -6, (290, 0.1, 2))
    ]
    with closing(MapFile(tmp_path / "map")) as file:
        mapper = LidarMapper(file, LidarConfig())
        drive(mapper, np.arange(0, -300, -6), road, period=5 * TENTH)
        assert all(track.outline.bounds[0] < -200 for track in mapper.tracker.tracks.values())
        before, points = [found(file, car).id for car in road[:-1]], point_store.count_points(file.connection)
        lengths = [fence.box.size[0] for fence in objects(file, "fence")]
        assert (max(lengths) < 82, 270 < sum(lengths) < 320, len(lengths) < 8) == (True, True, True), lengths
    with closing(MapFile(tmp_path / "map")) as file:
        drive(LidarMapper(file, LidarConfig()), [0, -6, -12, -18], road, period=5 * TENTH)
        assert [found(file, car).id for car in road[:-1]] == before
        assert len(objects(file, "fence")) == len(lengths)
        assert point_store.count_points(file.connection) < 1.002 * points


def test_objects_of_surveys_and_cameras_are_left_alone(file, perception):
    surveyed = [
        SceneObject(0, t.label, t.box, t.box.bounds, 0.9, "vehicle") for t in (STREET[0], replace(STREET[0], y=-2))
    ]
    with file.transaction() as revision:
        object_store.add_objects(file.connection, revision, surveyed)
    cameras, lidar = RgbdMapper(file, Config().mapping, perception), LidarMapper(file, LidarConfig())
    for step, frame in enumerate(orbit(2)):
        cameras.add_keyframe(frame)
        cameras.embed_close_ups(2)
        others = {o.id: object_store.shape_of(o) for o in objects(file) if o.id not in lidar.tracker.tracks}
        drive(lidar, [0] * 4, STREET[: 3 + 3 * step], 10 * step)
        assert others.items() <= {o.id: object_store.shape_of(o) for o in objects(file)}.items()
    hypotheses = {id_ for (id_,) in file.connection.execute("SELECT id FROM hypotheses")}
    assert len(lidar.tracker.tracks) >= 4
    assert not hypotheses & {0, 1, *lidar.tracker.tracks}
    assert found(file, STREET[0]).id == 0, "the surveyed car is not added again"


def test_a_camera_colours_what_it_can_see(file, perception):
    # The LiDAR looks over the wall at the blue car. The camera, which is mounted low, does not.
    things = [STREET[0], replace(STREET[1], x=16), Thing("fence", 6, -1.9, (2.8, 0.1, 1.2), np.pi / 2, (250, 250, 0))]
    mapper, low = LidarMapper(file, LidarConfig()), lidar_pose(0) @ LIDAR_FROM_CAMERA
    low[2, 3] = 0.4
    assert not mapper.add_picture(picture(things, low, TENTH))
    drive(mapper, [0], things)
    assert not mapper.add_picture(picture(things, low, 50 * TENTH))
    assert mapper.add_picture(picture(things, low, TENTH))
    assert [found(file, car).color for car in things[:2]] == [RED, None]
    assert file.info.image_text_model == ""

    drive(mapper, [8], things, 2)
    mapper.add_picture(picture(things, lidar_pose(8) @ LIDAR_FROM_CAMERA, 2 * TENTH))
    blue = found(file, things[1])
    assert (blue.color, len(read_photos(file.connection, blue.id))) == (BLUE, 1)
    mapper.embed_crops(perception.model, 8)
    assert (mapper.backlog, file.info.image_text_model) == (0, perception.model.name)
    assert np.linalg.norm(object_store.read_object(file.connection, blue.id).look) == pytest.approx(1, abs=0.01)


def test_looks_are_read_from_the_angle_that_they_were_taken_from(perception):
    model, box = perception.model, STREET[0].box
    phrases = ["gazebo", FROM_ABOVE.format("gazebo"), "fence", FROM_ABOVE.format("lawn")]
    things = [
        SceneObject(id_, "building", box, box.bounds, look=look, source="survey" if id_ % 2 else "lidar")
        for id_, look in enumerate(model.embed_phrases(phrases))
    ]
    assert (CropEvidence(Scene(things), model).presence("gazebo", np.arange(4)) > 0.5).tolist() == [
        True,
        True,
        False,
        False,
    ]


def test_this_is_the_nearest_thing_ahead(file):
    drive(LidarMapper(file, LidarConfig()), [0])
    poses = lidar_pose(2, 4), lidar_pose(5, 0, -np.pi / 2), lidar_pose(-5, 10, np.pi / 2)
    assert [object_in_front(file.connection, pose).label for pose in poses] == ["car", "person", "building"]
    with pytest.raises(InputError, match="no object within 20 m"):
        object_in_front(file.connection, lidar_pose(0, -20, -np.pi / 2))


def test_a_sweep_file_is_told_from_a_survey(tmp_path):
    xyz, random = sweep(STREET, lidar_pose(0)).xyz, np.random.default_rng(0)
    survey = random.uniform((-40, -40, -2), (40, 40, -1.9), (20_000, 3))
    assert [crowding(points) > CROWDING for points in (xyz, xyz[xyz[:, 0] > abs(xyz[:, 1])])] == [True, True]
    assert [crowding(points) > CROWDING for points in (survey, survey + 40, xyz + 500, xyz / 50)] == [False] * 4

    source, nowhere = write_pcd(tmp_path / "sweep.pcd", xyz), Config.of({"models.image_text": "no/model"})
    counts = [pipeline.map([source], tmp_path / "map", nowhere).objects for _ in range(2)]
    assert counts[0] == counts[1]
    answer = pipeline.ground(tmp_path / "map", "the car nearest to the pole", nowhere)
    assert np.allclose(answer.matches[0].object.box.center[:2], STREET[1].box.center[:2], atol=0.3)

    pipeline.map([source], tmp_path / "aerial", Config.of({"lidar.files": "survey", "survey.looks": False}))
    assert all(thing.seen_from is None for thing in load_scene(tmp_path / "aerial").objects)
    with pytest.raises(InputError, match=r"far\.pcd: has no points within"):
        pipeline.map(
            [write_pcd(tmp_path / "far.pcd", survey + 500)], tmp_path / "no", Config.of({"lidar.files": "sweep"})
        )
    assert not (tmp_path / "no").exists()


@needs_real
def test_most_cars_of_real_sweeps_are_found(tmp_path):
    ious = []
    for path in sorted((REAL / "lidar").glob("*.pcd")):
        pipeline.map([path], tmp_path / path.stem)
        own, false = street.score(load_scene(tmp_path / path.stem).objects, list(street.read_labels(REAL, path.stem)))
        ious += own
        assert len(false) <= 1
    assert np.mean(np.array(ious) >= street.IOU) >= 0.9
