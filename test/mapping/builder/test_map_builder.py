"""A builder's queues, and what it does after an error."""

from contextlib import closing
from dataclasses import replace

import pytest
from roadside import STREET, lidar_pose, sweep
from room import orbit

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.origin_check import OriginGate
from cityvg_ros.mapping.lidar.tracking import Tracker
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile


@pytest.fixture
def file(tmp_path):
    with closing(MapFile(tmp_path / "map")) as opened:
        yield opened


def seen(step):
    return sweep(STREET, lidar_pose(step), step), lidar_pose(step), (step + 1) * 10**8


def fail(*_):
    raise ValueError("a bug")


@pytest.mark.parametrize("is_live", [True, False])
def test_only_a_live_builder_skips_what_finds_its_queue_full(file, is_live):
    builder = MapBuilder(file, Config.of({"lidar.queue": 2}), is_live=is_live)
    for step in range(3):
        builder.offer(seen(step))
    builder.drain()
    assert (builder.counts["sweeps"], builder.counts["sweeps_skipped"]) == ((2, 1) if is_live else (3, 0))


def test_a_sweep_that_meets_a_full_disk_stays_queued_and_is_mapped_as_if_nothing_had_happened(file, tmp_path):
    builder = MapBuilder(file, Config())
    file.connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(MapError, match="full"):
        builder.add(seen(0))
    assert (len(builder.queue), len(load_scene(file.path).objects)) == (1, 0)
    file.connection.execute("PRAGMA max_page_count = 1000000")
    builder.drain()
    with closing(MapFile(tmp_path / "other")) as other:
        MapBuilder(other, Config()).add(seen(0))
    ours, expected = ([o.to_json() for o in load_scene(each.path).objects] for each in (file, other))
    assert ours == expected != []


@pytest.mark.parametrize(("owner", "method"), [(Tracker, "update"), (OriginGate, "check")])
def test_a_sweep_that_trips_a_bug_is_dropped_and_the_next_is_mapped(file, monkeypatch, owner, method):
    builder = MapBuilder(file, Config())
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="a bug"):
        patch.setattr(owner, method, fail)
        builder.add(seen(0))
    builder.add(seen(1))
    assert (len(builder.queue), builder.counts["sweeps"]) == (0, 1)


def test_the_view_of_a_dropped_keyframe_is_taken_again(file, perception, monkeypatch):
    builder, frame = MapBuilder(file, Config(), Networks(Config(), perception)), orbit()[0]
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="a bug"):
        patch.setattr(RgbdMapper, "add_keyframe", fail)
        builder.add(frame)
    builder.drain()
    builder.add(replace(frame, stamp_ns=9 * 10**9), replace(frame, stamp_ns=19 * 10**9))
    assert (builder.keyframes, builder.counts["frames_redundant"]) == (1, 1)
