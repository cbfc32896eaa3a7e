"""Storeys and rooms of a synthetic building, from points and from boxes, and the queries that use them."""

import json
from contextlib import closing

import building
import numpy as np
import pytest
import shapely
from building import Camera, box_of

from cityvg_ros import pipeline
from cityvg_ros.geometry.transforms import Pose, rigid
from cityvg_ros.mapping.builder.edits import name_object
from cityvg_ros.mapping.graph.room_segmentation import Marks, split_open_plan
from cityvg_ros.mapping.graph.scene_graph import SceneGraph
from cityvg_ros.pipeline.read_map import load_scene, read_scene
from cityvg_ros.scene.model.links import links_of
from cityvg_ros.scene.model.room_kinds import room_kinds
from cityvg_ros.scene.storage.database import MapFile


def toured(path, model, yaw=0.0):
    with closing(MapFile(path)) as file:
        Camera(file, model).tour(yaw)
        SceneGraph(file.connection, model).update(file)
    return path


@pytest.fixture(scope="module", params=["camera", "boxes", "mapped boxes"])
def path(request, tmp_path_factory, perception):
    folder = tmp_path_factory.mktemp("building")
    if request.param == "camera":
        return toured(folder / "map", perception.model)
    boxes = building.write_boxes(folder / "boxes.json")
    if request.param == "mapped boxes":
        pipeline.map([boxes], folder / "map")
    return boxes if request.param == "boxes" else folder / "map"


@pytest.fixture(scope="module")
def grounder(path):
    return pipeline.open_scene(path)


def exported(path, output):
    pipeline.export(path, output)
    return {entry["id"]: entry for entry in json.loads(output.read_text())["objects"]}


def true_rooms(scene, yaw=0.0):
    """Return the scene's room for each true one, after checking its storey, label and outline."""
    assert len(scene.rooms) == len([*building.rooms()])
    found = []
    for storey, label, plot in building.rooms():
        true = shapely.affinity.rotate(shapely.box(*plot), yaw, (0, 0), use_radians=True)
        outlines = [(shapely.Polygon(room.outline[0]), room) for room in scene.rooms if room.links.storey == storey]
        iou, room = max(((o.intersection(true).area / o.union(true).area, r) for o, r in outlines), key=lambda p: p[0])
        assert (room.label, iou > 0.8) == (label, True)
        found.append(room)
    return found


def test_each_room_has_its_outline_label_and_neighbours(path):
    scene = read_scene(path)
    links = {entry.id: link for entry, link in zip(scene.entries, links_of(scene), strict=True)}
    for corridor, *others in np.reshape([room.id for room in true_rooms(scene)], (2, -1)).tolist():
        assert links[corridor].adjacent == tuple(sorted(others))
        assert {links[other].adjacent for other in others} == {(corridor,)}


@pytest.mark.parametrize("yaw", [0.3, 0.8])
def test_walls_need_not_run_along_the_axes(tmp_path, perception, yaw):
    assert true_rooms(load_scene(toured(tmp_path / "map", perception.model, yaw)), yaw)


def test_rooms_that_grow_keep_their_ids_and_names(tmp_path, perception):
    with closing(MapFile(tmp_path / "map")) as file:
        camera, graph, points = (
            Camera(file, perception.model),
            SceneGraph(file.connection, perception.model),
            building.points(),
        )
        for east in range(3, 16, 3):
            things = [thing for thing in building.furniture() if east - 3 <= thing[1].center[0] < east]
            is_new = (np.maximum(points[:, 0], 0) >= east - 3) & (points[:, 0] < east)
            camera.see([guess for thing in things for guess in camera.guesses(*thing)], points[is_new])
            (graph if east != 9 else (graph := SceneGraph(file.connection, perception.model))).update(file)
            if east == 3:
                first = {
                    room.id: room.label
                    for room in load_scene(file.path).rooms
                    if room.label in ("kitchen", "living room")
                }
                name_object(file, min(first), "Galley")
    rooms = {room.id: room for room in true_rooms(load_scene(file.path))}
    assert len(first) == 2
    assert {id_: rooms[id_].label for id_ in first} == first
    assert pipeline.ground(file.path, "go to the Galley").matches[0].object.id == min(first)


def test_rooms_follow_a_correction_and_a_kill_leaves_none_out(tmp_path, perception):
    with closing(MapFile(tmp_path / "map")) as file:
        seen = (camera := Camera(file, perception.model)).tour()
        SceneGraph(file.connection, perception.model).update(file, is_settling=False)
        SceneGraph(file.connection, perception.model).update(file)
        before = {room.id: (room.label, room.box.center[0] + 4) for room in true_rooms(load_scene(file.path))}
        with file.transaction():
            file.connection.execute("DELETE FROM cloud")
        camera.see([], building.points() + np.array([4, 0, 0]))
        camera.revise([each.moved(rigid((4, 0, 0), (0, 0, 0, 1))) for each in seen])
        SceneGraph(file.connection, perception.model).update(file)
    after = {room.id: (room.label, pytest.approx(room.box.center[0], abs=0.2)) for room in load_scene(file.path).rooms}
    assert after == before


def test_a_car_that_is_seen_first_or_often_does_not_make_a_building_outdoors(tmp_path, perception):
    with closing(MapFile(tmp_path / "map")) as file:
        camera, graph = Camera(file, perception.model), SceneGraph(file.connection, perception.model)
        car = camera.see(camera.guesses("car", box_of("car", -9, 0, 0)), building.points())
        for _ in range(30):
            camera.revise(car)
            graph.update(file)
        camera.see([guess for thing in building.furniture() for guess in camera.guesses(*thing)])
        graph.update(file)
    assert true_rooms(load_scene(file.path))


def test_a_users_next_ids_are_not_taken_by_inferred_rooms(tmp_path):
    for id_, label in enumerate(["bed", "nightstand", "wardrobe"]):
        entry = {"id": id_, "label": label, "center": [1.5 * id_, 0, 0.4], "size": [1, 1, 0.8]}
        (tmp_path / "one.json").write_text(json.dumps({"objects": [entry]}))
        pipeline.map([tmp_path / "one.json"], tmp_path / "map")
    entries = exported(tmp_path / "map", tmp_path / "out.json")
    assert [entries[entries[id_]["room"]]["label"] for id_ in range(3)] == ["bedroom"] * 3


def test_an_open_plan_is_divided_by_what_stands_in_it(tmp_path):
    things = [
        ("stove", 0.5, 0.5),
        ("refrigerator", 2, 3.5),
        ("sofa", 7, 0.5),
        ("coffee table", 7, 2),
        ("tv stand", 8, 3.6),
    ]
    boxes = [(label, box_of(label, x, y, 0)) for label, x, y in things]
    objects = [{"label": label, "center": box.center.tolist(), "size": box.size.tolist()} for label, box in boxes]
    (path := tmp_path / "flat.json").write_text(json.dumps({"objects": objects}))
    kitchen, lounge = sorted(read_scene(path).rooms, key=lambda room: room.label)
    assert (kitchen.label, lounge.label, kitchen.links.adjacent) == ("kitchen", "living room", (lounge.id,))
    assert pipeline.ground(path, "the sofa in the kitchen").status == "not_found"


def test_an_open_plan_is_cut_at_its_corner_and_not_where_furniture_narrows_it():
    is_floor = np.ones((80, 120), bool)
    is_floor[40:, :45] = is_floor[:8, 20:26] = False
    odds = room_kinds().marks(["stove", "refrigerator", "sink", "bed", "wardrobe"])
    marks = Marks(np.array([[5, 12], [5, 20], [5, 28], [115, 20], [115, 60]]), np.arange(5), odds)
    parts = split_open_plan(np.argwhere(is_floor)[:, ::-1], marks, 0)
    assert sorted(part[:, 0].max() for part in parts) == pytest.approx([45, 119], abs=3)


@pytest.mark.parametrize(
    ("text", "label", "storey", "plot"),
    [
        ("go to the kitchen", "kitchen", 0, 0),
        ("the bathroom upstairs", "bathroom", 1, 1),
        ("the sofa upstairs", "sofa", 1, 4),
        ("the downstairs toilet", "toilet", 0, 1),
        ("the bin in the kitchen", "trash can", 0, 0),
        ("the kitchen's bin", "trash can", 0, 0),
        ("the bin in the upstairs bedroom", "trash can", 1, 0),
        ("the room with the plant", "room", 1, 2),
    ],
)
def test_a_query_uses_rooms_and_storeys(grounder, text, label, storey, plot):
    answer = grounder.ground(text)
    thing, outline = answer.matches[0].object, shapely.box(*building.PLOTS[plot])
    assert (answer.status, thing.label, thing.box.center[2] // building.STOREY) == ("found", label, storey)
    assert outline.contains(shapely.Point(thing.box.center[:2]))
    assert outline.contains(shapely.Point(answer.approach.position[:2]))
    assert answer.approach.position[2] == pytest.approx(storey * building.STOREY, abs=0.2)


def test_a_thing_that_is_not_in_the_stated_room_is_not_found_but_placed(grounder):
    answer = grounder.ground("the stove in the bedroom")
    assert (answer.status, "There is one in the kitchen" in answer.reasoning) == ("not_found", True)
    assert grounder.ground("the stove upstairs").status == "not_found"
    assert grounder.ground("the bed in the kitchen").status == "not_found"
    assert grounder.ground("the bathroom").status == "ambiguous"


def test_downstairs_is_seen_from_the_speaker(grounder):
    answer = grounder.ground("the sofa downstairs", Pose(np.array([6, 5, building.STOREY]), 0))
    assert (answer.status, answer.matches[0].object.box.top < building.STOREY) == ("found", True)


def test_an_export_reads_back_with_its_rooms_and_parents(path, tmp_path):
    entries = exported(path, tmp_path / "first.json")
    held = {(e["label"], e["relation"], entries[e["parent"]]["label"]) for e in entries.values() if "parent" in e}
    assert held == {("cup", "on", "coffee table"), ("monitor", "on", "desk")}
    assert {entries[e["room"]]["label"] for e in entries.values() if e["label"] == "toilet"} == {"bathroom"}
    pipeline.map([tmp_path / "first.json"], tmp_path / "again")
    keys = ("label", "category", "room", "parent", "relation", "storey", "adjacent", "footprint")
    again = exported(tmp_path / "again", tmp_path / "second.json")
    for id_, entry in entries.items():
        assert [again[id_].get(key) for key in keys[:-1]] == [entry.get(key) for key in keys[:-1]]
        assert shapely.Polygon(again[id_]["footprint"]).equals_exact(
            shapely.Polygon(entry["footprint"]), 1e-3, normalize=True
        )
    assert len(again) == len(entries)


def test_the_outline_nests_things_in_rooms_and_storeys(path, tmp_path):
    pipeline.export(path, tmp_path / "outline.txt")
    lines = (tmp_path / "outline.txt").read_text().splitlines()
    assert [line for line in lines[1:] if not line.startswith(" ")][:2] == ["Storey 0", "Storey 1"]
    cup = next(at for at, line in enumerate(lines) if " cup " in line)
    assert lines[cup].startswith("      on it: #")
    assert " coffee table " in lines[cup - 1]
    assert " living room " in next(line for line in reversed(lines[:cup]) if line.startswith("  #"))


def test_roads_enclose_blocks(tmp_path):
    roads = [{"label": "road", "center": [x, 30, 0], "size": [8, 68, 0.1]} for x in (0, 60, 120)]
    roads += [{"label": "road", "center": [60, y, 0], "size": [128, 8, 0.1]} for y in (0, 60)]
    others = [("building", 30, 30, 15), ("parking lot", 90, 30, 20), ("car", 90, 30, 3)]
    others = [{"label": label, "center": [x, y, 1], "size": [side, side / 2, 2]} for label, x, y, side in others]
    (path := tmp_path / "town.json").write_text(json.dumps({"objects": roads + others}))
    entries = exported(path, tmp_path / "out.json")
    west, east = sorted((e for e in entries.values() if e["label"] == "city block"), key=lambda e: e["center"][0])
    by_label = {entry["label"]: entry for entry in entries.values()}
    assert (west["adjacent"], by_label["building"]["room"]) == ([east["id"]], west["id"])
    assert by_label["car"]["room"] == by_label["parking lot"]["id"]
