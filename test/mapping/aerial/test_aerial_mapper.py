import json
from contextlib import closing

import laspy
import numpy as np
import pytest
from PIL import Image

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import tile_corner, tile_keys, tile_ranges
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.geometry.crs import WGS84, reproject
from cityvg_ros.io.datasets.demo_scenes import CRS, ORIGIN, Town
from cityvg_ros.mapping.aerial.resume import Progress
from cityvg_ros.mapping.builder.edits import name_object
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.scene.storage.edge_store import read_edges, update_edges

GEOMETRY = Config.of({"survey.looks": False})


@pytest.fixture(scope="module")
def town():
    return Town(seed=1, blocks=2)


@pytest.fixture(scope="module")
def files(town, tmp_path_factory):
    return town.write(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def town_map(files):
    pipeline.map([files[0]], files[0].with_name("map"), GEOMETRY, landmarks=[files[1]])
    return files[0].with_name("map")


def objects_of(path):
    return [thing.to_json() for thing in load_scene(path).objects]


def recall(town, path, label, iou=0.5):
    truth, found = (
        [o.bounds[:, :2] for o in objects if o.label == label] for objects in (town.objects, load_scene(path).objects)
    )
    return (bounds_iou(np.array(truth)[:, None], np.reshape(found, (-1, 2, 2))).max(1, initial=0) > iou).mean(), len(
        found
    ) / len(truth)


def rewrite(source, target, change):
    cloud = laspy.read(source)
    (change(cloud) or cloud).write(target)
    return target


@pytest.mark.parametrize("label", ["building", "house", "car", "tree", "parking lot", "lake"])
def test_things_are_found_once_and_whole_across_tiles(town, town_map, label):
    found, share = recall(town, town_map, label)
    assert (found, share) == pytest.approx((1, 1), abs=0.1)


def test_the_town_straddles_tiles(town):
    assert any((np.ptp(o.bounds[:, :2] // 250, axis=0) > 0).any() for o in town.objects if o.label == "building")


def test_the_town_can_be_asked(town, town_map):
    grounder, truth = pipeline.open_scene(town_map), town.objects
    buildings = [thing for thing in truth if thing.label == "building"]
    for text, thing in {
        "tern depot": buildings[1],
        "the tallest building": max(buildings, key=lambda thing: thing.box.size[2]),
        "the pond closest to Alder Clinic": truth[1],
        "the third car from the left in the row of nine closest to Alder Clinic": truth[5],
    }.items():
        assert bounds_iou(grounder.ground(text).matches[0].object.bounds[:, :2], thing.bounds[:, :2]) > 0.5, text
    assert grounder.ground("the bridge").status.value == "not_found"


def test_geometry_needs_no_colour(town, files, tmp_path):
    plain = rewrite(files[0], tmp_path / "plain.las", lambda cloud: laspy.convert(cloud, point_format_id=6))
    pipeline.map([plain], tmp_path / "map")
    assert min(recall(town, tmp_path / "map", label)[0] for label in ("building", "house", "car", "tree")) > 0.9
    assert {thing.color for thing in load_scene(tmp_path / "map").objects} == {None}


def test_ray_gives_the_same_objects(files, town_map, tmp_path, cityvg):
    """In a process of its own, since Ray's threads outlive its shutdown and may crash later."""
    options = "--landmarks", files[1], "--ray", "local", "--set", "survey.looks=false"
    assert "objects" in cityvg("map", files[0], "-o", tmp_path / "map", *options).stdout
    assert objects_of(tmp_path / "map") == objects_of(town_map)


def test_an_interrupted_build_resumes_and_a_finished_one_is_not_repeated(files, town_map, tmp_path, monkeypatch):
    add, done = Progress.add, []

    def add_until_interrupted(self, findings):
        if len(done) == 2:
            done.append(None)
            raise KeyboardInterrupt
        add(self, findings)
        done.append(findings.key)

    monkeypatch.setattr(Progress, "add", add_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        pipeline.map([files[0]], tmp_path / "map", GEOMETRY)
    for _ in range(2):
        pipeline.map([files[0]], tmp_path / "map", GEOMETRY, landmarks=[files[1]])
    assert len(done) == len(set(done)) > 3
    assert objects_of(tmp_path / "map") == objects_of(town_map)


def test_two_files_and_a_stray_point_make_the_same_scene(files, town_map, tmp_path):
    def half(side):
        def change(cloud):
            cloud.points = cloud.points[(np.array(cloud.x) > ORIGIN[0] + 45) == side]
            cloud.X[0] += 90_000_000 * side

        return change

    halves = [rewrite(files[0], tmp_path / f"{side}.las", half(side)) for side in (False, True)]
    pipeline.map(halves, tmp_path / "map", GEOMETRY)
    assert sorted(o["label"] for o in objects_of(tmp_path / "map")) == sorted(o["label"] for o in objects_of(town_map))


def test_a_truncated_file_leaves_the_map_as_it_was(files, town_map, tmp_path):
    (tmp_path / "cut.laz").write_bytes(files[0].read_bytes()[:-100_000])
    (tmp_path / "map").write_bytes(town_map.read_bytes())
    for output in ("map", "new"):
        with pytest.raises(InputError, match=r"cut\.laz"):
            pipeline.map([tmp_path / "cut.laz"], tmp_path / output, GEOMETRY)
    assert (tmp_path / "map").read_bytes() == town_map.read_bytes()
    assert not (tmp_path / "new").exists()


def test_a_files_own_classes_and_instances_overrule_geometry(town, files, tmp_path):
    cloud, houses = laspy.read(files[0]), [thing for thing in town.objects if thing.label == "house"]
    xy = np.c_[cloud.x, cloud.y]
    cloud.classification = np.where(houses[0].box.distance_to(xy) == 0, 5, 1)
    cloud.write(tmp_path / "town.las")
    pair = np.minimum(houses[-1].box.distance_to(xy), houses[-2].box.distance_to(xy)) == 0
    np.save(tmp_path / "town.instances.npy", np.where(pair, 7, -1))

    def label_at(place):
        scene = load_scene(tmp_path / "map")
        return [scene.objects[row].label for row in np.flatnonzero(scene.boxes.distance_to(place[None, :2])[:, 0] == 0)]

    pipeline.map([tmp_path / "town.las"], tmp_path / "map", GEOMETRY)
    assert "house" not in label_at(houses[0].box.center)
    assert "house" in label_at(houses[1].box.center)
    assert "building" in label_at((houses[-1].box.center + houses[-2].box.center) / 2)


def test_landmarks_far_outside_a_survey_are_left_out(town_map, tmp_path):
    def line(name, east):
        ends = (ORIGIN + np.array([[east, -20], [east + 5000, -20]])).tolist()
        geometry = {"type": "LineString", "coordinates": ends}
        return {"type": "Feature", "properties": {"name": name, "highway": "primary"}, "geometry": geometry}

    roads = {"type": "FeatureCollection", "crs": "local", "features": [line("Near Road", 0), line("Far Road", 3000)]}
    (tmp_path / "roads.geojson").write_text(json.dumps(roads))
    (tmp_path / "map").write_bytes(town_map.read_bytes())
    pipeline.map([], tmp_path / "map", landmarks=[tmp_path / "roads.geojson"])
    assert pipeline.ground(tmp_path / "map", "near road").matches[0].object.box.size[0] < 500
    assert pipeline.ground(tmp_path / "map", "Far Road").status.value == "not_found"


def test_a_datum_puts_answers_in_the_robots_frame_and_keeps_the_compass(town, town_map):
    clinic = town.objects[2]
    lon, lat = reproject(clinic.box.center[None, :2] - (30, 0), CRS, WGS84)[0]
    robot = pipeline.open_scene(town_map, Config.of({"datum": f"{lat},{lon},200,{np.pi / 2}"}))
    center = robot.ground("Alder Clinic").matches[0].object.box.center
    assert np.allclose(center, (0, -30, clinic.box.center[2] - 200), atol=1)
    for text in ("the northernmost house", "the tree closest to Alder Clinic that is east of it"):
        assert robot.ground(text).matches[0].object.id == pipeline.ground(town_map, text).matches[0].object.id


def test_the_graph_is_updated_only_where_the_map_changed(town_map, tmp_path):
    (tmp_path / "map").write_bytes(town_map.read_bytes())
    objects = load_scene(town_map).objects
    house = min((thing for thing in objects if thing.label == "house"), key=lambda thing: thing.box.center[0])
    with closing(MapFile(tmp_path / "map")) as file:
        assert {edge.target for edge in read_edges(file.connection)} == {thing.id for thing in objects if thing.name}
        assert update_edges(file) == 0
        name_object(file, house.id, "Rose Cottage")
        assert 0 < update_edges(file) < len(objects)
        updated = read_edges(file.connection)
        file.connection.executescript("DELETE FROM graph; DELETE FROM edges")
        assert update_edges(file) == len(objects)
        assert read_edges(file.connection) == updated
    assert house.id in {edge.target for edge in updated}


def test_indoors_objects_are_linked_to_their_neighbours(office, tmp_path):
    pipeline.map([office], tmp_path / "map")
    with snapshot(tmp_path / "map") as connection:
        edge = next(edge for edge in read_edges(connection, 1) if edge.target == 0)
    assert (edge.gap, edge.bearing) == pytest.approx((0.15, np.pi))


def test_looks_pictures_and_the_cloud_through_the_command_line(cityvg, tmp_path):
    town = Town(seed=2)
    survey, landmarks = town.write(tmp_path)
    assert cityvg("map", survey, "--landmarks", landmarks, "-o", tmp_path / "map").returncode == 0
    looked_at = {thing.label for thing in load_scene(tmp_path / "map").objects if thing.look is not None}
    assert {"building", "lake"} <= looked_at
    assert cityvg("ground", tmp_path / "map", "the pond", "--picture", tmp_path / "pond.png").returncode == 0
    panels = np.array(Image.open(tmp_path / "pond.png")).reshape(6, 448, 448, 3)
    assert [(panel == (255, 40, 40)).all(-1).any() for panel in panels] == [False] + [True] * 5
    assert (panels[1] == (255, 220, 0)).all(-1).any()
    pipeline.export(tmp_path / "map", tmp_path / "cloud.ply")
    header, _, data = (tmp_path / "cloud.ply").read_bytes().partition(b"end_header\n")
    assert f"vertex {len(data) // 27}\n".encode() in header
    assert len(data) // 27 > 4 * 100**2


def test_a_cameras_objects_are_pictured_with_its_photos(garage_map, tmp_path):
    pipeline.picture(
        garage_map, [pipeline.ground(garage_map, "the motorcycle").matches[0].object.id], tmp_path / "a.png"
    )
    raw = np.array(Image.open(tmp_path / "a.png"))[:448].astype(int)
    assert ((raw[..., 0] > 230) & (raw[..., 1] < 70)).sum() > 500  # the frame of a photo


@pytest.mark.parametrize("seed", range(5))
def test_tile_ranges_hold_exactly_the_tiles_in_bounds(seed):
    rng = np.random.default_rng(seed)
    bounds, places = np.sort(rng.uniform(-300, 300, (2, 2)), axis=0), rng.uniform(-400, 400, (500, 2))
    for place, key in zip(places, tile_keys(places).tolist(), strict=True):
        corner = np.array(tile_corner(key))
        assert ((corner <= place) & (place < corner + 50)).all()
        touches = ((corner + 50 > bounds[0]) & (corner <= bounds[1])).all()
        assert any(first <= key <= last for first, last in tile_ranges(bounds)) == touches
