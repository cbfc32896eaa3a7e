"""An open map that is replaced, moved or removed, and one that is read where nothing can be written."""

import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from box_scenes import CHAIR, ids, put

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline.follow_map import MapFollower
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage import database, journal
from cityvg_ros.scene.storage.database import MapDisplacedError, MapFile, snapshot

DISPLACEMENTS = {
    "cp": lambda other, path: shutil.copyfile(other, path),
    "cp -p": lambda other, path: shutil.copy2(other, path),
    "mv": lambda other, path: Path(shutil.copy(other, f"{other}.new")).replace(path),
    "rm": lambda _, path: path.unlink(),
    "rm -r": lambda _, path: shutil.rmtree(path.parent),
}


def add(path, *numbers):
    with closing(MapFile(path)) as file:
        for number in numbers:
            put(file, replace(CHAIR, id=number))
    return path


def is_sound(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def kill_writer(path):
    """Leave a committed change of every label in the log."""
    script = """
import os, sys, pathlib
from cityvg_ros.scene.storage.database import MapFile
file = MapFile(pathlib.Path(sys.argv[1]))
with file.transaction():
    file.connection.execute("UPDATE objects SET label = 'committed'")
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -9


@pytest.mark.parametrize("is_writing", [False, True])
@pytest.mark.parametrize("how", DISPLACEMENTS)
def test_a_newcomer_is_left_alone_and_what_was_mapped_is_saved(how, is_writing, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "CHECKPOINT_BYTES", 200_000)  # so that some commits are in the file, some in the log
    other, path = add(tmp_path / "other", 900), add(tmp_path / "site" / "map.cityvg", 0)
    file = MapFile(path)
    for number in range(1, 30):
        put(file, replace(CHAIR, id=number))
    if is_writing:
        with pytest.raises(MapDisplacedError), file.transaction():
            file.connection.execute("DELETE FROM objects")
            DISPLACEMENTS[how](other, path)
    else:
        DISPLACEMENTS[how](other, path)
    with pytest.raises(MapDisplacedError, match=r"map\.cityvg: was replaced.*saved as .*map-rescued-") as raised:
        file.close()

    rescued = raised.value.rescued
    assert (ids(load_scene(rescued)), is_sound(rescued)) == (list(range(30)), True)
    assert set(path.parent.iterdir()) == ({rescued} if how.startswith("rm") else {rescued, path})
    assert how.startswith("rm") or path.read_bytes() == other.read_bytes()


@pytest.mark.parametrize("how", ["cp", "mv"])
def test_a_reader_sees_the_newcomer_before_the_writer_has_noticed(how, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WATCH_SECONDS", 3600)
    file = MapFile(add(tmp_path / "map", 0))
    put(file, replace(CHAIR, id=1))
    DISPLACEMENTS[how](other := add(tmp_path / "other", 900), file.path)
    assert (ids(load_scene(file.path)), file.path.read_bytes()) == ([900], other.read_bytes())
    with pytest.raises(MapDisplacedError):
        file.close()


def test_a_copy_that_lands_while_a_checkpoint_waits_for_the_disk_is_noticed(tmp_path, monkeypatch):
    file, other = MapFile(add(tmp_path / "map", 0)), add(tmp_path / "other", 900)
    put(file, replace(CHAIR, id=1))
    seal = file._seal
    monkeypatch.setattr(file, "_seal", lambda *expected: (shutil.copyfile(other, file.path), seal(*expected)))
    with pytest.raises(MapDisplacedError) as raised:
        file.close()
    assert (ids(load_scene(raised.value.rescued)), file.path.read_bytes()) == ([0, 1], other.read_bytes())


def test_a_busy_writer_takes_its_log_from_a_newcomer(tmp_path):
    file = MapFile(add(tmp_path / "map", 0))
    put(file, replace(CHAIR, id=1))
    DISPLACEMENTS["mv"](add(tmp_path / "other", 900), file.path)
    deadline = time.monotonic() + 60
    while (tmp_path / "map-wal").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    with closing(sqlite3.connect(file.path)) as connection:
        assert connection.execute("SELECT id FROM objects").fetchall() == [(900,)]
    with pytest.raises(MapDisplacedError):
        file.close()


def test_a_renamed_map_is_whole_also_without_room_for_a_mirror(tmp_path, monkeypatch):
    def full_disk(**_):
        raise OSError("No space left on device")

    monkeypatch.setattr(journal, "TemporaryFile", full_disk)
    file = MapFile(add(tmp_path / "map", 0))
    put(file, replace(CHAIR, id=1))
    file.path.rename(tmp_path / "renamed")
    with pytest.raises(MapDisplacedError) as raised:
        file.close()
    assert ids(load_scene(tmp_path / "renamed")) == ids(load_scene(raised.value.rescued)) == [0, 1]


def test_touching_linking_and_copying_an_open_map_displace_nothing(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        put(file, CHAIR)
        subprocess.run("touch map; chmod 600 map; ln map link; cp map copy", shell=True, cwd=tmp_path, check=True)
        put(file, replace(CHAIR, id=1))
        assert ids(load_scene(file.path)) == [0, 1]
    assert ids(load_scene(file.path)) == [0, 1]


def test_a_command_that_loses_its_map_fails(office, tmp_path, monkeypatch):
    monkeypatch.setattr("cityvg_ros.pipeline.build_map.update_edges", lambda file: file.path.unlink())
    with pytest.raises(MapDisplacedError) as raised:
        pipeline.map([office], tmp_path / "map")
    assert len(load_scene(raised.value.rescued).objects) == 14


def test_a_dead_writers_log_goes_with_its_own_file_only(tmp_path):
    backup = Path(shutil.copy(path := add(tmp_path / "site" / "map", 0), tmp_path / "backup"))
    kill_writer(path)
    copies = [shutil.copytree(path.parent, tmp_path / name) / "map" for name in ("moved", "written", "unsealed")]
    assert [thing.label for thing in load_scene(copies[0]).objects] == ["committed"]
    assert list(copies[0].parent.iterdir()) == [copies[0]]

    Path(f"{copies[2]}.lock").unlink()
    for restored in (path, *copies[1:]):
        shutil.copyfile(backup, restored)
    MapFile(copies[1]).close()
    for restored in (path, *copies[1:]):
        assert [thing.label for thing in load_scene(restored).objects] == [CHAIR.label]
        assert list(restored.parent.iterdir()) == [restored]


def test_a_torn_commit_stays_out_of_the_rescued_map(tmp_path):
    kill_writer(path := add(tmp_path / "map", 0))
    log = Path(f"{path}-wal")
    log.write_bytes(log.read_bytes()[:-4096] + bytes(4096))  # the last frame has its header, but not its page
    file = MapFile(path)
    path.write_bytes(b"notes")
    with pytest.raises(MapDisplacedError) as raised:
        file.close()
    assert ([thing.label for thing in load_scene(raised.value.rescued).objects], path.read_bytes()) == (
        [CHAIR.label],
        b"notes",
    )


def test_a_follower_reads_a_diverged_copy_afresh(tmp_path):
    path, config = add(tmp_path / "map", 0), Config(map=str(tmp_path / "map"))
    copy = add(Path(shutil.copy(path, tmp_path / "copy")), 7)  # the same identity and revision as the map gets
    follower = MapFollower(config, ImageTextModel(config.models.image_text, "cpu"))
    add(path, 1)
    assert ids(follower.refresh().scene) == [0, 1]
    shutil.copyfile(copy, path)
    assert ids(follower.refresh().scene) == [0, 7]


def test_the_last_reader_finishes_closing_a_map(tmp_path):
    file = MapFile(add(tmp_path / "map", 0))
    with snapshot(file.path) as connection:
        connection.execute("SELECT * FROM info").fetchall()
        connection.execute("COMMIT")
        put(file, replace(CHAIR, id=1))
        file.close()
    assert (list(tmp_path.iterdir()), file.path.read_bytes()[18]) == ([file.path], 1)


def test_a_killed_writers_map_opens_on_a_read_only_mount(tmp_path):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], check=False).returncode:
        pytest.skip("this user cannot make a read-only mount")
    kill_writer(add(tmp_path / "killed" / "map", 0))
    for name in ("inspected", "without index", "without log"):
        shutil.copytree(tmp_path / "killed", tmp_path / name)
    pipeline.info(tmp_path / "inspected" / "map")
    (tmp_path / "without index" / "map-shm").unlink()
    assert is_sound(tmp_path / "without log" / "map")  # as another program leaves it, still marked as having a log
    script = """
import sys, pathlib
from cityvg_ros.pipeline.read_map import load_scene
print(*(load_scene(path).objects[0].label for path in pathlib.Path(sys.argv[1]).glob("*/map")))
"""
    labels = subprocess.check_output([*mount, sys.executable, "-c", script, tmp_path], text=True)
    assert labels.split() == ["committed"] * 4
