import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from box_scenes import CHAIR, ids, put

from cityvg_ros import pipeline
from cityvg_ros.errors import MapError
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import MapFile, is_database, snapshot


def test_a_reader_follows_the_writer_by_its_changes(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        put(file, CHAIR, replace(CHAIR, id=1))
        first = load_scene(file.path)
        assert first.objects[0].to_json() == CHAIR.to_json()
        assert load_scene(file.path, first) is first
        with file.transaction() as revision:
            object_store.remove_objects(file.connection, revision, {1: 0})
            object_store.put_objects(file.connection, revision, [replace(CHAIR, id=2)])
            assert ids(load_scene(file.path)) == [0, 1], "not committed yet"
        second = load_scene(file.path, first)
    assert ids(second) == [0, 2]
    assert second.objects[0] is first.objects[0], "unchanged objects are not read again"


def test_a_map_that_takes_the_path_of_another_is_read_afresh(tmp_path):
    scene = None
    for id_ in (7, 8):
        (tmp_path / "map").unlink(missing_ok=True)
        with closing(MapFile(tmp_path / "map")) as file:
            put(file, replace(CHAIR, id=id_))
        scene = load_scene(tmp_path / "map", scene)
    assert ids(scene) == [8]


def test_a_killed_writer_leaves_what_it_committed_and_no_lock(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        put(file, CHAIR)
    script = """
import os, sys, pathlib
from cityvg_ros.scene.storage.database import MapFile
file = MapFile(pathlib.Path(sys.argv[1]))
with file.transaction():
    file.connection.execute("UPDATE objects SET label = 'committed'")
with file.transaction():
    file.connection.execute("DELETE FROM objects")
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "map"], check=False).returncode == -9
    assert [o.label for o in load_scene(tmp_path / "map").objects] == ["committed"]
    MapFile(tmp_path / "map").close()
    assert [path.name for path in tmp_path.iterdir()] == ["map"]


def test_refusals(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        with pytest.raises(MapError, match="another process is writing"):
            MapFile(tmp_path / "map")
        file.claim_frame("odom")
        with pytest.raises(MapError, match="in frame 'odom'"):
            file.claim_frame("map")
        file.connection.execute("PRAGMA user_version = 99")
    with pytest.raises(MapError, match="format 99 is newer"):
        load_scene(tmp_path / "map")


def test_other_files_are_never_overwritten(tmp_path):
    (tmp_path / "notes").write_text("precious " * 50)
    with closing(sqlite3.connect(tmp_path / "other")) as connection:
        connection.execute("CREATE TABLE precious (x)")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(MapError, match=path.name):
            MapFile(path)
        assert path.read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 2


def test_a_copy_of_a_closed_map_keeps_its_keyframes_and_observations(garage_map, tmp_path):
    copy, frame = tmp_path / "a copy #1?.cityvg", garage_frame()
    shutil.copy(garage_map, copy)
    scene = load_scene(copy)
    with snapshot(copy) as connection:
        keyframe, color = keyframe_store.read_keyframe(connection, 0), keyframe_store.read_color(connection, 0)
        hypotheses = {h.id: h for h in keyframe_store.read_hypotheses(connection)}
    assert np.abs(color.astype(int) - frame.color).mean() < 3
    assert np.allclose(keyframe.world_from_camera, frame.world_from_camera)
    assert scene.info.image_text_model == "google/siglip2-base-patch16-224"
    assert len(scene.cloud) > 1000
    assert all(keyframe.masks[hypotheses[o.id].best_views[0].mask].any() for o in scene.hypotheses)


def test_looking_at_a_map_in_its_writers_process_keeps_the_writers_locks(office, tmp_path, cityvg):
    """Else the next reader to leave would delete the journal that the writer still commits to."""
    pipeline.map([office], tmp_path / "map")
    with closing(MapFile(tmp_path / "map")) as file:
        for name in ("First", "Second"):
            with file.transaction() as revision:
                object_store.rename_object(file.connection, revision, 0, name)
            assert is_database(tmp_path / "map")
            assert f"#0 {name}:" in cityvg("ground", tmp_path / "map", "the table").stdout
