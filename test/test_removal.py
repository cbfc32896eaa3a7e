"""A user takes an object out of a map, and it stays out."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from roadside import STREET, lidar_pose, sweep
from room import THINGS
from rooms import SECOND, matches
from test_change import known, named, points_in  # noqa: F401  # `known` is a fixture
from test_lidar import found, stored_points

from cityvg_ros import pipeline
from cityvg_ros.config import Config, LidarConfig
from cityvg_ros.errors import InputError
from cityvg_ros.fields.supervision import read_keys
from cityvg_ros.geometry.trail import Correction, Trail
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.mapping.mapper import Mapper
from cityvg_ros.pipeline.removing import remove_object
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.field_store import read_field_info, write_field
from cityvg_ros.scene.store import load_scene, read_object
from cityvg_ros.street.mapper import StreetMapper

RED, BLUE = THINGS["red"][0], THINGS["blue"][0]


@pytest.fixture
def path(known, tmp_path):  # noqa: F811
    return shutil.copy(known, tmp_path / "map") and tmp_path / "map"


def test_it_goes_with_its_parts_and_points_and_no_loop_closure_brings_it_back(path, perception):
    before = load_scene(path)
    with closing(MapFile(path)) as file:
        write_field(file, "gaussians", {})
        mapper, field, masks = (
            Mapper(file, Config(), perception),
            read_field_info(file.connection),
            read_keys(file.connection),
        )
        remove_object(file, named(before).id)
        assert named(before).id not in mapper.fusion._ledger.tracker.hypotheses, "a running mapper forgets it"
        assert read_field_info(file.connection) != field
        assert set(read_keys(file.connection)) < set(masks), "the field loses its masks"
        scene = load_scene(path, before)
        assert points_in(before, RED) > 300 > 30 * points_in(scene, RED)
        assert set(matches(before, BLUE)) == set(matches(scene, BLUE))
        assert points_in(scene, BLUE) == points_in(before, BLUE)
    with closing(MapFile(path)) as file:
        mapper, nudge = Mapper(file, Config(), perception), rigid((0.05, 0, 0), (0, 0, 0, 1))
        assert mapper.correct(Correction(Trail(np.array([0]), nudge[None]), 0, 9 * SECOND), 0)
        while mapper.look_closer(8):
            pass
    assert not matches(load_scene(path), RED, 0.05)


def test_a_lidars_object_goes_with_its_points_while_its_mapper_runs(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        mapper, car = StreetMapper(file, LidarConfig()), STREET[0]
        mapper.integrate(sweep(STREET, lidar_pose(0)), lidar_pose(0), SECOND, still=True)
        id_, before = found(file, car).id, stored_points(file)
        remove_object(file, id_)
        left = stored_points(file)
        on_car = [(car.box.distance_to(each[:, :2]) < 0.1) & (each[:, 2] > 0.4) for each in (before, left)]
        assert on_car[0].sum() > 50 * max(on_car[1].sum(), 1)
        assert len(before) - len(left) < 2 * on_car[0].sum()
        mapper.integrate(sweep(STREET, lidar_pose(0)), lidar_pose(0), 3 * SECOND)
        assert read_object(file.connection, id_) is None


def test_the_command_and_the_function_remove_one_box_and_refuse_what_is_not_there(office, tmp_path, cityvg):
    pipeline.map(office, path := tmp_path / "map")
    assert cityvg("remove", path, 4).returncode == 0
    pipeline.remove(str(path), 0)
    assert {o.id for o in load_scene(path).objects} == set(range(14)) - {0, 4}
    for scene, id_, cause in ((path, 4, "no object 4"), (path, -(2**70), "no object"), (office, 1, "never changed")):
        with pytest.raises(InputError, match=cause):
            pipeline.remove(scene, id_)
