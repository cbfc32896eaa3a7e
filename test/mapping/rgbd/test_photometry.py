"""Flat things and things of the same shape leave by their look, and light or an occluder removes nothing."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rgbd_maps import extend
from room import THINGS, look, render
from rooms import SECOND, load_hypotheses, matches

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.transforms import apply, rigid
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.scene.storage.database import MapFile

POSTER = Boxes.of((5, 0.6, 1.2), (0.01, 0.9, 0.8))
RUG = Boxes.of((3.6, 0.5, 0), (1, 0.8, 0.01))
CRATE = Boxes.of((4, -0.7, 0.3), (0.6, 0.6, 0.6))
ROOM = {"poster": (POSTER, (40, 90, 160)), "rug": (RUG, (40, 120, 50)), "crate": (CRATE, THINGS["red"][1])}
POSES = [look((1.2, y, 1.4), (4.6, 0, 0.6)) for y in (-0.3, 0, 0.3)]


def frames(things=ROOM, seconds=100, motif=1, light=lambda color: color):
    """The poster and the rug have motifs, and `motif` chooses the rug's."""
    for i, pose in enumerate(POSES):
        frame = render(pose, things, (seconds + i) * SECOND)
        points, color = apply(pose, frame.camera.unproject(frame.depth)), frame.color.astype(float)
        for box in (things[name][0] for name in ("poster", "rug") if name in things):
            is_flat = (np.abs(points - box.center) < box.size / 2 + 0.015).all(-1)
            seed = motif if box is RUG else 1
            waves = np.sin(points[is_flat] @ np.random.default_rng(seed).normal(0, 12, (3, 9))).reshape(-1, 3, 3)
            color[is_flat] *= np.exp(0.25 * waves.sum(-1))
        yield replace(frame, color=light(color).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def known(tmp_path_factory, perception):
    path = tmp_path_factory.mktemp("looks") / "map"
    extend(path, frames(seconds=1), perception)
    assert all(found(load_hypotheses(path), name) for name in ROOM)
    return path


@pytest.fixture
def after(known, tmp_path, perception):
    def update_presence(later):
        with closing(MapFile(path := shutil.copy(known, tmp_path / "map") and tmp_path / "map")) as file:
            mapper = RgbdMapper(file, Config().mapping, perception)
            for frame in later:
                mapper.update_presence(frame)
        return load_hypotheses(path)

    return update_presence


def found(scene, name):
    box = ROOM[name][0]
    ids = matches(scene, replace(box, size=np.maximum(box.size, 0.06)), 0.2)
    return [thing for thing in scene.objects if thing.id in ids]


def without(name):
    return {other: thing for other, thing in ROOM.items() if other != name}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("poster", {"things": without("poster")}),
        ("poster", {"things": without("poster"), "light": lambda color: 0.5 * color}),
        ("rug", {"motif": 2}),
        ("rug", {"things": without("rug")}),
        ("crate", {"things": ROOM | {"crate": (CRATE, THINGS["blue"][1])}}),
    ],
    ids=["taken down", "taken down at dusk", "another rug", "rolled up", "another crate"],
)
def test_what_looks_like_something_else_leaves(after, name, change):
    scene = after(frames(**change))
    assert not found(scene, name)
    assert all(max(o.last_seen_ns for o in found(scene, other)) >= 100 * SECOND for other in without(name))


def test_one_frame_removes_nothing_and_is_no_sighting(after):
    poster = found(after([next(frames(without("poster")))]), "poster")
    assert poster
    assert all(thing.last_seen_ns < 100 * SECOND for thing in poster)


@pytest.mark.parametrize(
    "light",
    [
        lambda color: 90 * (color / 255) ** 1.3 * (1, 0.8, 0.5),
        lambda color: 3 * color,
        lambda color: 0.01 * color,
        lambda color: color * np.linspace(0.3, 1.2, 320)[:, None],
        lambda color: color * np.where(np.arange(320) % 60 < 30, 0.5, 1)[:, None],
    ],
    ids=["dim and warm", "overexposed", "dark", "lit from one side", "shadows"],
)
def test_other_light_removes_nothing(after, known, light):
    assert [o.id for o in after(frames(light=light)).objects] == [o.id for o in load_hypotheses(known).objects]


def test_what_is_hidden_or_in_the_dark_stays_unseen(after):
    screen = {"screen": (Boxes.of((4.7, 0.6, 1.2), (0.05, 1.4, 1.2)), (215, 215, 210))}
    for later in (frames(without("poster") | screen), frames(light=np.zeros_like)):
        poster = found(after(later), "poster")
        assert poster
        assert all(thing.last_seen_ns < 100 * SECOND for thing in poster)


def test_a_pose_that_has_slid_along_the_wall_removes_no_poster(after):
    slide = rigid((0, 0.6, 0), (0, 0, 0, 1))
    assert found(after(replace(f, world_from_camera=slide @ f.world_from_camera) for f in frames()), "poster")


def test_the_new_rug_is_mapped_in_the_old_ones_place(known, tmp_path, perception):
    other = ROOM | {"rug": (RUG, (170, 60, 30))}
    later = [*frames(other, 100, 2), *frames(other, 110, 2)]
    extend(path := shutil.copy(known, tmp_path / "map"), later, perception)
    rug = found(load_hypotheses(path), "rug")
    assert rug
    assert all(thing.color[0] > thing.color[1] for thing in rug)
    assert not {o.id for o in rug} & {o.id for o in found(load_hypotheses(known), "rug")}
