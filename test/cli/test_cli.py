import json

import numpy as np
import pytest
from PIL import Image

from cityvg_ros import demo, pipeline
from cityvg_ros.errors import InputError


def write_lines(path, lines):
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


def test_ground_prints_the_contracts_answer(cityvg, office):
    done = cityvg("ground", office, "the chair closest to the door", "--json", "--set", "max_results=2")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["status"], len(answer["objects"])) == (0, "found", 2)
    assert set(answer) == {
        "query",
        "status",
        "intent",
        "ignored",
        "reasoning",
        "seconds",
        "objects",
        "approach",
        "count",
        "question",
        "steps",
    }
    assert [score["text"] for score in answer["objects"][0]["scores"]] == ["kind", "closest to the door"]
    assert answer["objects"][0]["bounds"] == {"min": [0.95, -0.25, 0], "max": [1.45, 0.25, 0.9]}
    missing = cityvg("ground", office, "the piano")
    assert (missing.returncode, missing.stdout.split()[0]) == (1, "not_found")


def test_ground_takes_a_viewpoint_and_exclusions(cityvg, office):
    done = cityvg("ground", office, "any chair", "--json", "--viewpoint", "-2", "0.5", "-1", "--exclude", "1")
    assert [each["id"] for each in json.loads(done.stdout)["objects"]] == [2]


def test_bad_input_exits_2_with_one_line(cityvg, office, garage_capture, tmp_path):
    cases = {
        "query is empty": ("ground", office, ""),
        "100,000 characters": ("ground", office, "x" * 100_000),
        "nowhere.json: No such file": ("ground", tmp_path / "nowhere.json", "a cup"),
        "run `cityvg map`": ("ground", garage_capture, "a cup"),
        "colour: no such setting": ("ground", office, "a cup", "--set", "colour=red"),
        "extension": ("export", office, tmp_path / "out.obj"),
        "model 'no/model'": ("map", garage_capture, "-o", tmp_path / "map", "--set", "models.image_text=no/model"),
    }
    for cause, arguments in cases.items():
        done = cityvg(*arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
        assert cause in done.stderr


def test_a_batch_answers_every_line_in_order(cityvg, office):
    lines = [
        {"scene": office.name, "query": "the sofa"},
        "{oops",
        {"scene": "gone\0" * 99, "query": "the cup"},
        {"query": "the cup"},
    ]
    batch = write_lines(office.with_name("batch.jsonl"), lines)
    for extra, expected in (((), "found error error error"), (("--scene", office), "found error ambiguous ambiguous")):
        done = cityvg("ground", "--batch", batch, *extra)
        assert done.returncode == 0
        assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == expected.split()
    trees = cityvg("parse", "--batch", batch).stdout.splitlines()
    assert [json.loads(tree).get("target") for tree in trees] == ["sofa", None, "cup", "cup"]


def test_eval_scores_each_kind_of_target(cityvg, office, tmp_path):
    cup = {"center": [0.3, 0, 0.87], "size": [0.1, 0.1, 0.1]}  # IoU 0.18; 0.48 when grown; 1 from above
    lines = [
        {"query": "the sofa", "target": {"id": 6}},
        {"query": "the sofa", "target": {"id": 0, "center": [0, 2.5, 0.4], "size": [2, 0.9, 0.8]}},
        {"query": "the cup on the table", "target": cup},
        {"query": "the cup on the table", "target": cup, "match": "loose"},
        {"query": "the cup on the table", "target": cup, "match": "footprint"},
        {"query": "a piano", "target": None},
        {"query": "a cup", "target": None},
    ]
    report = json.loads(cityvg("eval", write_lines(tmp_path / "q.jsonl", lines), "--scene", office, "--json").stdout)
    assert (report["acc@0.25"], report["acc@0.5"], report["absent_refused"]) == (0.6, 0.4, 0.5)
    assert (report["success"], report["wrong_of_found"]) == (0.6, 0.5)


def test_eval_maps_a_capture_first(garage_capture):
    motorcycle = {"center": [2.3, -0.15, 0.4], "size": [0.55, 1.35, 0.8]}
    line = {"scene": "transforms.json", "query": "the motorcycle", "target": motorcycle}
    assert pipeline.evaluate(write_lines(garage_capture.with_name("q.jsonl"), [line]))["acc@0.5"] == 1


def test_objects_pass_through_a_map_unchanged(cityvg, office, tmp_path):
    for _ in range(2):  # adding the same objects again changes nothing
        assert "14 objects" in cityvg("map", office, "-o", tmp_path / "map").stdout
    assert cityvg("export", tmp_path / "map", tmp_path / "out.json").returncode == 0
    *exported, room = json.loads((tmp_path / "out.json").read_text())["objects"]
    assert (room["id"], room["category"]) == (14, "room")
    for given, written in zip(json.loads(office.read_text())["objects"], exported, strict=True):
        assert given.items() <= written.items()
        assert (len(written["footprint"]), written["holes"], written["category"]) == (4, [], "object")


def test_extending_a_map_never_replaces_an_object(office, tmp_path):
    box = {"label": "bin", "center": [9, 9, 0], "size": [1, 1, 1]}
    pipeline.map([office], tmp_path / "map")
    with pytest.raises(InputError, match="id 4 is taken"):
        pipeline.map([write_lines(tmp_path / "more.json", [{"objects": [box, box | {"id": 4}]}])], tmp_path / "map")
    for _ in range(2):
        assert pipeline.map([write_lines(tmp_path / "more.json", [{"objects": [box]}])], tmp_path / "map").objects == 15
    assert pipeline.ground(tmp_path / "map", "the bin").matches[0].object.id == 15  # the room has 14


def test_a_mapped_scene_exports_in_every_format(garage_map, tmp_path):
    for name in ("out.json", "out.geojson", "out.ply"):
        pipeline.export(garage_map, tmp_path / name)
    scene = pipeline.open_scene(garage_map).scene
    header, _, data = (tmp_path / "out.ply").read_bytes().partition(b"end_header\n")
    assert f"element vertex {len(scene.cloud)}".encode() in header
    assert np.array_equal(np.frombuffer(data, [("xyz", "<f8", 3), ("rgb", "u1", 3)])["xyz"], scene.cloud)
    rings = [f["geometry"]["coordinates"][0] for f in json.loads((tmp_path / "out.geojson").read_text())["features"]]
    assert [ring[0] == ring[-1] for ring in rings] == [True] * (len(scene.objects) + len(scene.rooms))
    assert pipeline.ground(tmp_path / "out.json", "the motorcycle").status.value == "found"


def test_the_demo_runs_without_ros(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    assert demo.main(tmp_path / "demo.png") == 0
    garage, town = capsys.readouterr().out.split("synthetic town")
    assert (garage.count("  found in"), garage.count("  not_found in")) == (len(demo.QUERIES) - 1, 1)
    assert (town.count("  found in"), town.count("  not_found in")) == (3, 1)
    assert Image.open(tmp_path / "demo-town.png").size == (3 * 448, 6 * 448)
    assert (np.asarray(Image.open(tmp_path / "demo.png"))[:1000] == (0, 229, 255)).all(-1).sum() > 1000, "the first box"
    assert pipeline.info(tmp_path / "garage.cityvg")["keyframes"] == 1
    assert "Alder Clinic" in pipeline.info(tmp_path / "town.cityvg")["landmarks"]
