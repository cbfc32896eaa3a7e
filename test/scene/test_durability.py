"""A map outlives kills, a full disk and a new release."""

import json
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from rgbd_maps import best_match, extend
from room import THINGS, orbit

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.objects import Record, SceneObject
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import FORMAT_VERSION, MapFile, snapshot

# The synthetic room, as the release of each format wrote and exported it.
MAPS = Path(__file__).with_name("maps")


@pytest.fixture
def old_map(tmp_path):
    return Path(shutil.copy(MAPS / "format_1.map", tmp_path / "map"))


def test_a_hundred_kills_lose_nothing_that_was_committed(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "kills.py"
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["kills"], report["whole"]) == (100, 100)
    assert report["acknowledged commits"] > 0


@pytest.mark.parametrize("name", ["format_1", "format_4"])
def test_a_released_map_opens_unchanged_and_can_be_extended(name, perception, tmp_path):
    old_map = Path(shutil.copy(MAPS / f"{name}.map", tmp_path / "map"))
    before, exported = old_map.read_bytes(), json.loads((MAPS / f"{name}.json").read_text())["objects"]
    pipeline.export(old_map, old_map.with_suffix(".json"))
    again = json.loads(old_map.with_suffix(".json").read_text())["objects"]
    given, guessed = [old for old in exported if old["id"] <= 900], [old for old in exported if old["id"] > 900]
    listed, kept = (
        {new["id"]: new for new in again},
        {each.id: each.to_json() for each in load_scene(old_map).hypotheses},
    )
    assert [{key: listed[old["id"]][key] for key in old} for old in given] == given
    assert [(kept[old["id"]]["label"], kept[old["id"]]["bounds"]) for old in guessed] == [
        (o["label"], o["bounds"]) for o in guessed
    ]
    assert 0 < len(kept.keys() & listed.keys()) < len(guessed), "things have the ids of their hypotheses"
    assert {old.get("name") for old in exported} == {new.get("name") for new in again}
    assert pipeline.ground(old_map, "the Fire Exit", Config(device="cpu")).matches[0].object.id == 900
    assert old_map.read_bytes() == before

    red = best_match(load_scene(old_map), THINGS["red"][0].bounds)[0]
    scene, keyframes = extend(old_map, orbit()[1:4], perception)
    assert (keyframes, best_match(scene, THINGS["red"][0].bounds)[0].id) == (1, red.id)
    with closing(sqlite3.connect(old_map)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)
    pipeline.remove(old_map, 900)
    pipeline.export(old_map, old_map.with_suffix(".json"))
    written = json.loads(old_map.with_suffix(".json").read_text())
    ends = {edge[end] for edge in written["edges"] for end in ("source", "target")}
    assert ends <= {entry["id"] for entry in written["objects"]}


@pytest.mark.parametrize("name", ["format_1", "format_4"])
def test_an_older_map_knows_what_saw_each_object_before_and_after_it_is_written(name, tmp_path):
    path, box = Path(shutil.copy(MAPS / f"{name}.map", tmp_path / "map")), Boxes.of((9, 9, 1), (4, 2, 2))
    with closing(sqlite3.connect(path)) as connection, connection:
        for id_, seen_from in ((1000, None), (1001, np.zeros(3))):
            geometry = Record.of(SceneObject(id_, "car", box, box.bounds, seen_from=seen_from)).geometry
            row = "?, 1, 0, 'car', '', 'vehicle', 0.9, 0, ?, NULL, NULL, 0.0"
            connection.execute(f"INSERT INTO objects VALUES ({row})", (id_, geometry))
    read = {thing.id: thing.source for thing in load_scene(path).objects}
    MapFile(path).close()
    assert {thing.id: thing.source for thing in load_scene(path).objects} == read
    assert [read.pop(id_) for id_ in (900, 1000, 1001)] == ["given", "survey", "lidar"]
    assert "camera" in read.values()


def test_another_embedding_model_is_refused(old_map):
    other = Config.of({"device": "cpu", "models.image_text": "google/siglip-base-patch16-224"})
    with pytest.raises(ModelError, match="the map's embeddings are from"):
        pipeline.ground(old_map, "a box", other)
    with closing(MapFile(old_map)) as file, pytest.raises(ModelError, match="the map's embeddings are from"):
        RgbdMapper(file, other.mapping, Perception.of(other))


@pytest.mark.parametrize("limit", ["pages", "file size"])
def test_a_full_disk_is_named_and_mapping_goes_on_after_it(old_map, perception, limit):
    """SQLite takes its limit on pages for a full disk. The system's limit makes the writes themselves fail."""
    before, usual = load_scene(old_map), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with closing(MapFile(old_map)) as file:
        mapper = RgbdMapper(file, Config().mapping, perception)
        if limit == "pages":
            file.connection.execute("PRAGMA max_page_count = 1")
        try:
            if limit == "file size":
                resource.setrlimit(resource.RLIMIT_FSIZE, (Path(f"{old_map}-wal").stat().st_size + 9000, usual[1]))
            with pytest.raises(MapError, match=r"map: (database or disk is full|disk I/O error)"):
                mapper.add_keyframe(orbit()[3])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    after = load_scene(old_map)
    assert [o.to_json() for o in after.hypotheses] == [o.to_json() for o in before.hypotheses]
    assert np.array_equal(after.cloud, before.cloud)
    assert extend(old_map, orbit()[3:4], perception)[1] == 1
    with snapshot(old_map) as connection:
        assert keyframe_store.count_keyframes(connection) == 3
