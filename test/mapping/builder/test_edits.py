"""A user takes a LiDAR's object or a given box out of a map. `test_change_detection` has a camera's."""

from contextlib import closing

import pytest
from lidar_maps import found, stored_points
from roadside import STREET, lidar_pose, sweep
from rooms import SECOND

from cityvg_ros import pipeline
from cityvg_ros.config import LidarConfig
from cityvg_ros.errors import InputError
from cityvg_ros.mapping.builder.edits import remove_object
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.object_store import read_object


def test_a_lidars_object_goes_with_its_points_while_its_mapper_runs(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        mapper, car = LidarMapper(file, LidarConfig()), STREET[0]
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
