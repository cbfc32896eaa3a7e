"""Coloured indoor scans, as clouds and as meshes."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image
from rgbd_maps import best_match

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.io.clouds.cloud import open_cloud
from cityvg_ros.mapping.scan.tour import EYE_HEIGHT, ScanTour
from cityvg_ros.pipeline.map_scan import read_scans
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.sensor_data import Points

CHEST = np.array([[1.0, 0.9, 0.0], [1.6, 1.4, 0.6]])
Y_UP = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


def painted(bounds, color):
    mesh = trimesh.creation.box(bounds=bounds)
    mesh.visual.vertex_colors = color
    return mesh


def room():
    return trimesh.util.concatenate(
        [painted([[0, 0, 0], [2.6, 2.7, 2.4]], (210, 210, 200)), painted(CHEST, (200, 30, 30))]
    )


def points_of(mesh, count=120_000):
    xyz, faces = trimesh.sample.sample_surface(mesh, count, seed=0)
    return Points(np.array(xyz), np.array(mesh.visual.face_colors[faces, :3]))


def write_ply(path, points):
    trimesh.PointCloud(points.xyz, points.color).export(path)
    return path


def test_a_phones_mesh_gives_its_furniture_with_z_up(tmp_path):
    room().apply_transform(Y_UP).export(tmp_path / "room.glb")
    assert pipeline.map([tmp_path / "room.glb"], tmp_path / "map", Config(device="cpu")).keyframes >= 4
    scene = load_scene(tmp_path / "map")
    chest, iou = best_match(replace(scene, objects=scene.hypotheses), CHEST)
    assert iou > 0.5 and chest.color[0] > 2 * chest.color[1]


@pytest.mark.parametrize("name", ["wall.obj", "wall.glb"])
def test_a_meshs_points_take_their_colours_from_its_texture(tmp_path, name):
    texture = np.zeros((64, 64, 3), np.uint8)
    texture[:32, :, 0], texture[32:, :, 2] = 255, 255
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
    visual = trimesh.visual.TextureVisuals(corners, image=Image.fromarray(texture))
    trimesh.Trimesh(np.c_[corners, np.zeros(4)], [[0, 1, 2], [0, 2, 3]], visual=visual).export(tmp_path / name)
    (points,) = open_cloud(tmp_path / name).placed(Config().cloud).chunks()
    high, low = points.color[points.xyz[:, 2] > 0.55], points.color[points.xyz[:, 2] < 0.45]
    assert len(high) > 1000 and (high == (255, 0, 0)).all() and (low == (0, 0, 255)).all()


def test_the_camera_stands_on_every_storey_and_sees_true_depth():
    storey, far = points_of(room()), np.array([5e5, 4e6, 30])
    tour = ScanTour(Points.join([replace(storey, xyz=storey.xyz + far + (0, 0, z)) for z in (0, 2.7)]), "scan", 8)
    frames = list(tour.frames())
    heights = {round(frame.world_from_camera[2, 3] - 30 - EYE_HEIGHT, 1) for frame in frames}
    assert heights == {0, 2.7}
    frame = frames[0]
    seen = frame.camera.unproject(frame.depth)[frame.depth > 0][::500] - invert(frame.world_from_camera)[:3, 3]
    seen = seen @ frame.world_from_camera[:3, :3].T - far
    assert np.median(np.linalg.norm(seen[:, None] - storey.xyz[::4], axis=2).min(1)) < 0.04


def test_a_scan_that_may_lie_on_its_side_is_refused_until_its_axis_is_named(tmp_path):
    path = write_ply(tmp_path / "room.ply", points_of(room().apply_transform(Y_UP), 40_000))
    with pytest.raises(InputError, match=r"room\.ply.*cloud\.up"):
        pipeline.map([path], tmp_path / "map")
    config = Config.of({"cloud.up": "y"})
    (tour,), others = read_scans([open_cloud(path).placed(config.cloud)], "", config)
    assert len(tour) and not others and not (tmp_path / "map").exists()
