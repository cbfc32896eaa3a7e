"""What the viewer is made of, without a browser."""

from contextlib import closing

import numpy as np
import pytest

from cityvg_ros import pipeline
from cityvg_ros.errors import InputError, MapError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.pipeline.edit_map import give_name
from cityvg_ros.pipeline.read_map import read_scene
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import point_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.viewer import stage
from cityvg_ros.viewer.level_of_detail import CloseUp, Levels
from cityvg_ros.viewer.session import pick
from cityvg_ros.views.thinning import MapCloud
from cityvg_ros.views.view_stack import SIDE, ViewStack

UTM = np.array([500_000.0, 5_300_000.0, 400.0])


def test_detail_is_bounded_and_finest_where_the_camera_looks(tmp_path):
    ground = np.random.default_rng(0).uniform((0, 0, 0), (400, 400, 0), (400_000, 3)) + UTM
    with closing(MapFile(path := tmp_path / "city.cityvg")) as file, file.transaction():
        point_store.add_pages(file.connection, point_store.pages(Points(ground)))
    levels = Levels.of(MapCloud.of(path, read_scene(path)), 10_000)
    (near, fine), (_, middling), (_, coarse) = shown = list(levels.around((*(UTM[:2] + 100), 20), 10_000))
    assert fine < middling < coarse
    assert len(near) == pytest.approx((np.abs(ground - UTM - 100)[:, :2] < 15).all(1).sum(), abs=5)
    assert max(len(points) for points, _ in shown) < 11_000
    every = np.concatenate([points.xyz for points, _ in shown])
    assert len(np.unique(every, axis=0)) > len(every) - 5, "no level repeats another's points"
    assert len(list(levels.around((*UTM[:2], 2000), 10_000))) == 1


def test_outlines_keep_their_millimetres_in_float32():
    box = Boxes.of(UTM + 0.123, (1, 1, 1))
    segments = stage.outlines([SceneObject(0, "crate", box, box.bounds)], UTM)
    assert segments.dtype == np.float32
    assert np.abs(segments.mean((0, 1)) - 0.123).max() < 1e-4


def test_a_click_means_the_smallest_thing_under_it(office):
    things, nothing, down = read_scene(office).objects, np.empty((0, 3)), np.array([0, 0, -1.0])
    places = [(0.3, 0), (0.6, 0.2), (-0.3, 0), (-2, 1)]
    picked = [pick(things, nothing, np.array([x, y, 5]), down) for x, y in places]
    assert [thing and thing.id for thing in picked] == [4, 0, 12, None]
    assert pick(things, np.array([[-0.3, 0, 0.75]]), np.array([-0.3, 0, 5]), down).id == 0, "the table's top hides it"


def test_a_close_up_takes_the_place_of_the_voxels_that_it_shows(garage_map):
    scene = read_scene(garage_map)
    motorcycle = pipeline.ground(garage_map, "the motorcycle").matches[0].object
    close_up = CloseUp.of(garage_map, motorcycle)
    xyz = np.concatenate([points.xyz for points, _ in close_up.levels()])
    assert ((xyz > motorcycle.bounds[0]) & (xyz < motorcycle.bounds[1])).all(1).sum() > 10 * len(scene.cloud)
    assert close_up.covers(scene.cloud).mean() > 0.95
    assert not close_up.covers(scene.cloud * (-1, 1, 1)).any(), "behind the camera"


def test_a_name_is_stored_or_refused_with_the_cause(office, tmp_path):
    pipeline.map([office], path := tmp_path / "office.cityvg")
    identity = read_scene(path).info.uuid
    give_name(path, identity, 6, "Old Betty")
    with pytest.raises(MapError, match="another map"):
        give_name(path, "of a map that was cleared", 6, "Other")
    with pytest.raises(InputError, match="objects file"):
        give_name(office, "", 6, "Other")
    with closing(MapFile(path)), pytest.raises(MapError, match="did not take the edit"):
        give_name(path, identity, 6, "Other", seconds=0.1)
    assert pipeline.ground(path, "Old Betty").matches[0].object.id == 6
    assert list(tmp_path.iterdir()) == [path]


def test_an_oblique_view_leaves_out_only_what_hides_its_object():
    box, ahead = Boxes.of((0, 0, 1), (4, 4, 2)), np.array([np.sin(0.7), np.cos(0.7)])
    right, patch = np.array([ahead[1], -ahead[0]]), np.mgrid[-1:1:0.1, -1:1:0.1, 0:1].reshape(3, -1).T
    roofs = [(-8 * ahead, 7.7, (0, 255, 0)), (-8 * ahead + 7 * right, 7.7, (0, 0, 255))]
    parts = [
        (Points(patch + np.array([*xy, z]), np.tile(np.uint8(rgb), (len(patch), 1))), True) for xy, z, rgb in roofs
    ]
    stack = ViewStack(lambda *_: parts, 0.1).draw(SceneObject(0, "shed", box, box.bounds), [])
    red, green, blue = np.asarray(stack, int)[4 * SIDE : 5 * SIDE].T
    assert (blue - red > 150).sum() > 100
    assert not (green - red > 150).any()
