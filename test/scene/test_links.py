"""What a thing is on, in or a part of, and the outline that shows it."""

from dataclasses import replace

import numpy as np
import pytest
from box_scenes import thing

from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.scene.model.links import links_of
from cityvg_ros.scene.model.objects import Links
from cityvg_ros.scene.model.outline import MAX_LISTED, outline
from cityvg_ros.scene.model.scene import Scene

ROOM = [
    thing(0, "table", (0, 0, 0.375), (1.6, 0.8, 0.75)),
    thing(1, "printer", (0, 0, 0.85), (0.4, 0.3, 0.2)),
    thing(2, "cup", (0, 0, 1), (0.08, 0.08, 0.1)),
    thing(3, "chair", (0.5, 0.2, 0.45), (0.5, 0.5, 0.9)),
    thing(4, "cabinet", (3, 0, 0.5), (1.2, 0.6, 1)),
    thing(5, "bottle", (3, 0, 0.4), (0.08, 0.08, 0.3)),
    thing(6, "drawer", (3.3, 0.1, 0.85), (0.5, 0.4, 0.15)),
    thing(7, "lamp", (0, 0, 2), (0.4, 0.4, 0.3)),
]


@pytest.mark.parametrize("seed", range(5))
def test_parents_follow_from_contact_and_containment_wherever_the_room_lies(seed):
    rng = np.random.default_rng(seed)
    transform = rigid(rng.uniform(-1e5, 1e5, 3), (0, 0, np.sin(seed), np.cos(seed)))
    things = [ROOM[row].moved(transform) for row in rng.permutation(len(ROOM))]
    links = zip(things, links_of(Scene(things)), strict=True)
    held = {each.id: (link.relation, link.parent) for each, link in links if link.parent is not None}
    assert held == {1: ("on", 0), 2: ("on", 1), 5: ("in", 4), 6: ("part_of", 4)}


@pytest.mark.parametrize("seed", range(10))
def test_no_thing_is_its_own_ancestor_and_the_outline_lists_each_once(seed):
    rng = np.random.default_rng(seed)
    things = [thing(id_, "box", rng.uniform(0, 2, 3), rng.uniform(0.05, 1.5, 3)) for id_ in range(40)]
    things[:20] = [replace(each, links=Links(None, int(rng.integers(25)), "on")) for each in things[:20]]
    parents = [link.parent for link in links_of(Scene(things))]
    ancestors = parents
    for _ in things:
        ancestors = [parents[id_] for id_ in ancestors if id_ is not None]
    assert not ancestors
    assert all(outline(Scene(things)).count(f"#{each.id} box") == 1 for each in things)


def test_a_name_cannot_add_a_line_to_the_outline():
    assert len(outline(Scene([replace(ROOM[0], name="x\nStorey 9\u2028", label="a\nb")])).splitlines()) == 3


def test_a_large_map_is_counted_and_only_its_landmarks_are_listed():
    cars = [thing(id_, "car", (5 * id_, 0, 1), (4, 2, 1.5), name="Ours" * (id_ == 7)) for id_ in range(MAX_LISTED + 1)]
    assert outline(Scene(cars)).splitlines()[-2:] == ['  #7 car "Ours" (35.0, 0.0, 1.0)', f"  {MAX_LISTED} x car"]


def test_nothing_is_in_the_open_corner_of_cabinets_and_a_poster_is_not_on_the_sofa():
    things = [
        replace(thing(0, "kitchen cabinet", (0, 0, 0.5), (3, 3, 1)), source="camera"),
        thing(1, "chair", (0.5, 0.5, 0.45), (0.5, 0.5, 0.9)),
        thing(2, "sofa", (8, 0, 0.4), (2, 0.9, 0.8)),
        thing(3, "poster", (8, 0.4, 1.4), (0.8, 0.05, 1.1)),
    ]
    assert [link.parent for link in links_of(Scene(things))] == [None] * 4
