"""What `map`, `export` and `eval` make of repeated, sparse, misplaced and oddly given inputs."""

import json
import os
import subprocess
import sys
from contextlib import closing

import laspy
import numpy as np
import pyproj
import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.aerial.resume import Progress
from cityvg_ros.pipeline import build_map
from cityvg_ros.pipeline.read_map import load_scene, read_scene
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage import learned_store, object_store, thing_store
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.scene.storage.point_store import count_points

GEOMETRY = Config.of({"survey.looks": False})


def write_ply(path, xyz, color=(128, 128, 128)):
    vertices = np.empty(len(xyz), [("xyz", "<f8", 3), ("color", "u1", 3)])
    vertices["xyz"], vertices["color"] = xyz, color
    fields = [f"property double {a}" for a in "xyz"] + [f"property uchar {c}" for c in ("red", "green", "blue")]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(xyz)}", *fields, "end_header", ""]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())
    return path


def yard(corner=(100, 100)):
    """40 m of level ground, with a house in its middle."""
    xy = np.mgrid[0:40:0.4, 0:40:0.4].reshape(2, -1).T
    return np.c_[xy + corner, 6.0 * (np.abs(xy - 20) < 5).all(1)]


def labels(path):
    return sorted(thing.label for thing in load_scene(path).objects)


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_file_that_the_map_has_adds_nothing_in_any_company(tmp_path, monkeypatch):
    a, b, c = (write_ply(tmp_path / f"{x}.ply", yard((x, 100))) for x in (40, 110, 180))
    pipeline.map([a], tmp_path / "map", GEOMETRY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "finish", interrupt)
        pipeline.map([a, b, c], tmp_path / "map", GEOMETRY)
    with pytest.raises(InputError, match=r"110\.ply: is part of an unfinished survey"):
        pipeline.map([b], tmp_path / "map", GEOMETRY)
    for files in ([c, b, a], [b], [a, c]):
        pipeline.map(files, tmp_path / "map", GEOMETRY)
        assert labels(tmp_path / "map").count("house") == 3
    np.save(tmp_path / "40.instances.npy", np.where(yard()[:, 2] > 0, 1, -1))
    with pytest.raises(InputError, match=r"40\.instances\.npy: .*build a new map"):
        pipeline.map([a], tmp_path / "map", GEOMETRY)


@pytest.mark.parametrize(
    ("count", "side", "why"), [(1, 1, "small"), (300, 0.4, "small"), (40, 900, "sparse"), (400, 400, "sparse")]
)
def test_a_sparse_or_small_cloud_keeps_its_points_and_gives_no_objects(tmp_path, caplog, count, side, why):
    xyz = np.random.default_rng(0).uniform(-0.5, 0.5, (count, 3)) * (side, side, min(side, 30))
    pipeline.map([write_ply(tmp_path / "few.ply", xyz)], tmp_path / "map", GEOMETRY)
    assert [f"few.ply: too {why}" in message for message in caplog.messages] == [True]
    assert not labels(tmp_path / "map")
    with snapshot(tmp_path / "map") as connection:
        assert count_points(connection) >= 0.99 * count


def test_a_stray_point_is_not_kept(tmp_path, caplog):
    pipeline.map([write_ply(tmp_path / "a.ply", np.r_[yard(), [(9000, 0, 0)]])], tmp_path / "map", GEOMETRY)
    with snapshot(tmp_path / "map") as connection:
        assert connection.execute("SELECT count(*) FROM survey_tiles").fetchone() == (1,)
    assert not caplog.messages


def test_an_instance_is_measured_by_its_own_points_across_tiles(tmp_path):
    red, green = (200, 20, 20), (20, 160, 20)
    boxes = {
        "car": ([(248, 119, 0.2), (252.4, 120.8, 1.5)], red),
        "tree": ([(245, 115, 7), (255, 125, 9.5)], green),
        "lamp": ([(240, 110, 0.75), (240.2, 110.2, 0.95)], red),
    }
    rng, ground = np.random.default_rng(0), yard((230, 100)) * (1, 1, 0)
    xyz = np.concatenate([*(rng.uniform(*bounds, (3000, 3)) for bounds, _ in boxes.values()), ground])
    counts = [3000] * 3 + [len(ground)]
    write_ply(tmp_path / "a.ply", xyz, np.repeat([red, green, red, (90, 90, 90)], counts, 0))
    for id_ in range(3):
        np.save(tmp_path / f"{id_}.npy", np.repeat(np.arange(4), counts) == id_)
    (tmp_path / "a.instances.txt").write_text("".join(f"{i}.npy {label} 0.9\n" for i, label in enumerate(boxes)))
    pipeline.map([tmp_path / "a.ply"], tmp_path / "map", GEOMETRY)
    found = {thing.label: thing for thing in load_scene(tmp_path / "map").objects}
    for label, (bounds, color) in boxes.items():
        assert np.allclose(found[label].bounds, bounds, atol=0.03), label
        assert found[label].color == color
    assert found["lamp"].floor == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("sensor", ["survey", "lidar", "camera"])
def test_an_export_tells_a_surveys_objects_from_a_lidars_and_a_cameras(tmp_path, sensor):
    box, place = Boxes.of((5, 5, 1), (4, 2, 1.5), 0), None if sensor == "survey" else np.zeros(3)
    car = SceneObject(0, "car", box, box.bounds, 0.9, "vehicle", seen_from=place, floor=0.0, source=sensor)
    with closing(MapFile(tmp_path / "map")) as file, file.transaction() as revision:
        if sensor == "camera":
            thing_store.put_things(file.connection, revision, [thing_store.Thing(car)])
        else:
            object_store.add_objects(file.connection, revision, [car])
    pipeline.export(tmp_path / "map", tmp_path / "out.json")
    scene = read_scene(tmp_path / "out.json")
    assert scene.objects[0].source == ("given" if sensor == "camera" else sensor)


def test_answers_say_that_a_survey_is_unfinished(tmp_path, monkeypatch):
    cloud = write_ply(tmp_path / "a.ply", yard())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "finish", interrupt)
        pipeline.map([cloud], tmp_path / "map", GEOMETRY)
    assert "survey is unfinished" in pipeline.ground(tmp_path / "map", "the house").reasoning
    pipeline.map([cloud], tmp_path / "map", GEOMETRY)
    assert "unfinished" not in pipeline.ground(tmp_path / "map", "the house").reasoning


@pytest.mark.parametrize("covered", [2, 3])
def test_a_field_that_lacks_keyframes_is_a_caveat_where_it_was_used(tmp_path, monkeypatch, covered):
    monkeypatch.setattr(learned_store, "list_ids", lambda _: [0, 1, 2])
    with closing(MapFile(tmp_path / "map")) as file:
        learned_store.write_field(file, "gaussians", {"field": {"keyframes": np.array(covered)}})
    scene = load_scene(tmp_path / "map")
    assert scene.caveats(used_field=True) == ["The field covers 2 of the map's 3 keyframes."] * (covered == 2)
    assert not scene.caveats(used_field=False)


def write_places(path, easts, crs="local"):
    features = [
        {"properties": {"name": f"Stop {x}"}, "geometry": {"type": "Point", "coordinates": [x, 105]}} for x in easts
    ]
    path.write_text(json.dumps({"crs": crs, "features": features}))
    return path


def write_query(path):
    path.write_text(json.dumps({"query": "the house", "target": None}))
    return path


def test_landmarks_that_cannot_be_used_are_reported(tmp_path, caplog, office):
    some, none = write_places(tmp_path / "some.json", [105, 5000]), write_places(tmp_path / "none.json", [5000])
    pipeline.map([write_ply(tmp_path / "a.ply", yard())], tmp_path / "map", GEOMETRY, landmarks=[some])
    assert "some.json: 1 of its 2 landmarks lie outside" in caplog.text
    with pytest.raises(InputError, match=r"none\.json: .*gained none"):
        pipeline.map([], tmp_path / "map", landmarks=[none])
    with pytest.raises(InputError, match=r"office\.json: --landmarks is for raw scenes"):
        pipeline.evaluate(write_query(tmp_path / "q.jsonl"), office, landmarks=[some])
    with pytest.raises(InputError, match=r"grid\.json: is in EPSG:27700, but"):
        pipeline.map([], tmp_path / "new", landmarks=[write_places(tmp_path / "grid.json", [5000], "EPSG:27700")])


def test_what_has_no_place_in_a_georeferenced_map_is_refused(tmp_path, garage_capture, monkeypatch):
    def cloud(epsg, corner):
        las = laspy.create(point_format=6)
        las.header.add_crs(pyproj.CRS(epsg))
        las.header.offsets = [*corner, 0]
        las.xyz = yard(corner)
        las.write(path := tmp_path / f"{epsg}.las")
        return path

    near = [cloud(32631, (700_100, 5_400_100)), cloud(32632, (300_000, 5_400_000))]
    pipeline.map(near, tmp_path / "map", GEOMETRY)
    with pytest.raises(InputError, match=r"32634\.las: lies far outside"):
        pipeline.map([cloud(32634, (500_000, 5_400_000))], tmp_path / "map", GEOMETRY)
    with pytest.raises(InputError, match=r"transforms\.json: .*set datum"):
        pipeline.map([garage_capture], tmp_path / "map")
    mapped = []
    monkeypatch.setattr(build_map, "map_captures", lambda _, captures, *__: mapped.extend(captures) or 0)
    pipeline.map([garage_capture], tmp_path / "map", Config.of({"datum": "45,3,100,0"}))
    assert np.allclose(mapped[0].poses[0, :3, 3], (500_000, 4_982_950, 101), atol=2)


def test_eval_refuses_the_fields_method_where_there_can_be_no_field(tmp_path, office):
    for scene in (office, write_ply(tmp_path / "a.ply", yard())):
        with pytest.raises(InputError, match=rf"{scene.name}: .*spatial_reasoner"):
            pipeline.evaluate(write_query(tmp_path / "q.jsonl"), scene, Config(method="spatial_reasoner"))


def test_sigterm_leaves_no_temporary_folder(tmp_path):
    script = """
import signal
from cityvg_ros.cli.main import main
from cityvg_ros.mapping.aerial.mapper import AerialMapper
AerialMapper.add_to = lambda *_: signal.raise_signal(signal.SIGTERM)
main()
"""
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-c", script, "map", write_ply(tmp_path / "a.ply", yard()), "-o", tmp_path / "map"]
    ended = subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, timeout=120, check=False)
    assert (ended.returncode, list(scratch.glob("cityvg-*"))) == (130, [])


def test_the_api_takes_single_paths_a_home_and_a_backend(tmp_path, office, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_places(tmp_path / "places.json", [105])
    write_query(tmp_path / "q.jsonl")
    with pytest.raises(InputError, match="nothing to map"):
        pipeline.map([], "~/map")
    assert not (tmp_path / "map").exists()
    pipeline.map(office, "~/map", landmarks="~/places.json")
    pipeline.export("~/map", "~/out.json")
    assert pipeline.ground("~/out.json", "Stop 105").matches
    assert pipeline.evaluate("~/q.jsonl", "~/map")["queries"] == 1
    for backend, problem in {"ngp": "no camera keyframes", "clay": r"fields\.backend"}.items():
        with pytest.raises(InputError, match=problem):
            pipeline.fields("~/map", backend=backend)
