"""A small synthetic suburb: a terrace, a tall block that the survey's edge cuts, a row of trees and a wood."""

import json
from collections import Counter

import laspy
import numpy as np
import pyproj
import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.io.datasets.demo_scenes import CRS
from cityvg_ros.pipeline.read_map import load_scene

GEOMETRY = Config.of({"survey.looks": False})
CORNER = np.array([500_020.0, 5_400_020.0])
SEAM = 43.0  # metres from the west edge; it runs through a house, a tree and the wood


def suburb():
    """Return its points from the corner, and whether a pulse went on from each."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, (140, 150), (12 * 140 * 150, 2)).T
    z, is_leaf = rng.normal(0, 0.02, len(x)), np.zeros(len(x), bool)
    z += ((abs(x - 42) < 20) & (abs(y - 20) < 5)) * (8 + 0.8 * ((x - 22) // 8 % 2) - 0.6 * abs(y - 20))
    is_block = (x > 105) & (y < 40)
    z += is_block * (20 + (x < 113) * rng.uniform(-0.6, 0.6, len(x)))  # one side is cluttered with dormers
    row = [(16 + 10 * step, 55) for step in range(8)]
    for east, north in [*row, *((20 + 8 * i, 95 + 8 * j) for i in range(8) for j in range(6))]:
        radius = np.hypot(x - east, y - north) / 4.5
        on = (radius < 1) & (rng.random(len(x)) < 0.8)
        z[on], is_leaf[on] = 12 - 4 * radius[on] ** 2 - rng.exponential(0.8, on.sum()), True
    return np.column_stack([x, y, z]), is_leaf


def write(path, xyz, is_leaf):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets, header.scales = np.append(CORNER, 0), np.full(3, 0.01)
    header.add_crs(pyproj.CRS(CRS))
    cloud = laspy.LasData(header)
    cloud.xyz = xyz + header.offsets
    cloud.return_number, cloud.number_of_returns = np.ones(len(xyz), np.uint8), 1 + is_leaf.astype(np.uint8)
    cloud.write(path)
    return path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suburb")
    pipeline.map([write(folder / "all.las", *suburb())], folder / "map", GEOMETRY)
    return folder / "map"


def standing(path):
    return [thing for thing in load_scene(path).objects if thing.category != "ground"]


def test_a_terrace_is_parted_and_a_cluttered_block_at_the_edge_is_whole(whole):
    houses = [thing for thing in standing(whole) if thing.label == "house"]
    assert sorted(house.box.center[0] - CORNER[0] for house in houses) == pytest.approx([26, 34, 42, 50, 58], abs=1)
    (block,) = (thing for thing in standing(whole) if thing.label == "building")
    assert block.bounds[:, :2] - CORNER == pytest.approx(np.array([[105, 0], [140, 40]]), abs=2.5)


def test_houses_and_trees_are_parts_of_their_rows_and_woods(whole, tmp_path):
    pipeline.export(whole, tmp_path / "objects.json")
    entries = {entry["id"]: entry for entry in json.loads((tmp_path / "objects.json").read_text())["objects"]}
    parts = Counter(
        (e["label"], e["relation"], entries[e["parent"]]["label"]) for e in entries.values() if "parent" in e
    )
    assert parts.pop(("tree", "part_of", "woodland")) > 40
    assert parts == {("house", "part_of", "house row"): 5, ("tree", "part_of", "tree row"): 8}


def test_woods_and_rows_can_be_asked_for_and_their_members_counted(whole):
    grounder = pipeline.open_scene(whole)
    for text, label in {
        "the row of houses": "house row",
        "the line of trees north of the terrace": "tree row",
        "go to the wooded area at the top of the map": "woodland",
        "the forest beside the row of trees": "woodland",
        "the second house from the left": "house",
    }.items():
        answer = grounder.ground(text)
        assert (answer.status.value, answer.matches[0].object.label, bool(answer.approach)) == ("found", label, True), (
            text
        )
    assert grounder.ground("how many houses are there").count == 5
    assert grounder.ground("the house").status.value == "ambiguous"
    assert grounder.ground("the woods south of the row of houses").status.value == "not_found"


def test_files_of_separate_commands_are_joined_and_keep_their_ids(whole, tmp_path):
    xyz, is_leaf = suburb()
    west, east = (
        write(tmp_path / f"{at}.las", xyz[half], is_leaf[half])
        for at, half in enumerate([xyz[:, 0] < SEAM, xyz[:, 0] >= SEAM])
    )
    pipeline.map([west], tmp_path / "map", GEOMETRY)
    before = {thing.id for thing in standing(tmp_path / "map") if thing.label in ("house", "woodland")}
    pipeline.map([east], tmp_path / "map", GEOMETRY)
    joined, expected = (Counter(thing.label for thing in standing(path)) for path in (tmp_path / "map", whole))
    assert joined.pop("tree") == pytest.approx(expected.pop("tree"), abs=2)
    assert joined == expected
    assert before <= {thing.id for thing in standing(tmp_path / "map")}
