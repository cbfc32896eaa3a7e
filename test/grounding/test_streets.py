import json
import random
from dataclasses import replace

import numpy as np
import pytest
import streets
from box_scenes import outcome, random_text

from cityvg_ros import pipeline
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import Boxes, Outlines, horizontal_gap
from cityvg_ros.geometry.neighbours import nearest
from cityvg_ros.grounding.spatial.layout import find_rows

CAR = (1.8, 4.4, 1.5)
# Seven vehicles from west to east, in a car park between a road and a clinic.
ROW = ["white", "blue", "red", "blue", "red", "black", "red"]
SITE = [
    *(("car", (2.7 * i, 0), CAR, {"color": streets.PAINT[paint]}) for i, paint in enumerate(ROW)),
    *(("car", (60 + 2.7 * i, 0), CAR, {"color": streets.PAINT["red"]}) for i in range(3)),  # 7 to 9
    ("parking lot", (8, 0), (24, 12, 0.1), {}),  # 10
    ("parking lot", (63, 0), (24, 12, 0.1), {}),
    ("parking lot", (110, 0), (24, 12, 0.1), {}),
    ("building", (8, 20), (20, 12, 9), {"name": "Alder Clinic"}),  # 13
    ("building", (60, 20), (20, 12, 21), {"name": "St Anne's Hall"}),
    ("road", (50, 40), (200, 8, 0.1), {"name": "Mill Road"}),  # 15
    ("house", (8, 56), (10, 8, 6), {}),
    ("house", (40, 56), (10, 8, 7), {}),
    ("tree", (8, 31), (4, 4, 8), {}),  # 18
    ("tree", (8, 9), (4, 4, 12), {}),
]


def objects(rows):
    return [
        {"id": i, "label": label, "center": [5e5 + x, 5e6 + y, size[2] / 2], "size": size} | fields
        for i, (label, (x, y), size, fields) in enumerate(rows)
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "site.json"
    path.write_text(json.dumps({"objects": objects(SITE)}))
    return pipeline.open_scene(path)


@pytest.mark.parametrize(
    ("text", "id_"),
    [
        ("the red car fifth from the left, south of the clinic", 4),
        ("the third red car from the left", 6),
        ("the third car from the right in the row of seven", 4),
        ("facing south, the third car from the right in the row of seven", 2),
        ("the middle car of the shortest row", 8),
        ("the car between two blue cars", 2),
        ("the car two spaces to the left of the black car", 3),
        ("the car with a blue car on one side and a black car on the other", 4),
        ("the red car more than 30 m from alder clinic that is furthest east", 9),
        ("the car park with no cars in it", 12),
        ("the car park with the most cars", 10),
        ("the car park with three cars", 11),
        ("the tallest building", 14),
        ("the tree that is about 12 m tall", 19),
        ("the tree in front of the clinic", 18),
        ("the tree behind the clinic", 19),
        ("the house across Mill Rd from Adler Clinic", 16),
        ("saint annes hall", 14),
    ],
)
def test_found(site, text, id_):
    assert outcome(site.ground(text)) == ("found", [id_])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("the red car near Birch Clinic", "nothing named Birch Clinic"),
        ("the white car on maple street", "nothing named Maple Street"),
        ("the blue car third from the left in the row of seven", "No blue car is third from the left in its row"),
        ("the first car from the left in the row of twelve", "the row of 12"),
        ("the black car north of the clinic", "No black car is north of the clinic"),
        ("the white car within 10 m of St Anne's Hall", "within 10 m"),
        ("the car between two black cars", "between 2 black cars"),
        ("the green car in the car park", "No car is green"),
    ],
)
def test_not_found(site, text, reason):
    answer = site.ground(text)
    assert outcome(answer) == ("not_found", [])
    assert reason in answer.reasoning


def test_two_anchors_are_two_objects(site):
    """Car 5 has one blue car within reach, but not two."""
    assert site.ground("the car next to a blue car and next to another blue car").matches[0].object.id == 2


def test_a_given_footprint_decides_distances_and_survives_a_map(tmp_path):
    corner = np.array([(-20, -20), (20, -20), (20, -10), (-10, -10), (-10, 20), (-20, 20)]) + np.array([5e5, 5e6])
    rows = [
        ("building", (0, 0), (40, 40, 9), {"name": "Elm Hall", "footprint": corner.tolist()}),
        ("car", (12, 12), CAR, {}),  # inside the box, but far from the L
        ("car", (-24, 0), CAR, {}),
    ]
    (tmp_path / "in.json").write_text(json.dumps({"objects": objects(rows)}))
    pipeline.map([tmp_path / "in.json"], tmp_path / "map")
    pipeline.export(tmp_path / "map", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["objects"][0]["footprint"] == corner.tolist()
    assert outcome(pipeline.ground(tmp_path / "map", "the car within 5 m of Elm Hall")) == ("found", [2])


def test_generated_sites_at_any_angle(tmp_path):
    report = pipeline.evaluate(streets.write(tmp_path, range(30)))
    assert {kind: row["accuracy"] > 0.85 for kind, row in report["kinds"].items()} == dict.fromkeys(
        ("ordinal", "row", "neighbour", "landmark", "absent"), True
    )


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_found_whole_and_in_order(seed):
    made = streets.Site(seed)
    boxes = Boxes.stack([Boxes.of(o["center"], o["size"], o["yaw"]) for o in made.objects])
    truth = [[car["id"] for car in row] for row in made.rows]
    found = find_rows(boxes, np.random.default_rng(seed).permutation(np.concatenate(truth)))
    rows = [row.tolist() for row in np.split(found.members, found.starts[1:])]
    assert sorted(min(row, row[::-1]) for row in rows) == sorted(min(row, row[::-1]) for row in truth)


@pytest.mark.parametrize("seed", range(5))
def test_the_index_finds_a_long_road_among_many_small_things(seed):
    rng = np.random.default_rng(seed)
    small = [Boxes.of((*rng.uniform(-300, 300, 2), 0), (4, 2, 2), rng.uniform(0, 3)) for _ in range(500)]
    others = Boxes.stack([*small, Boxes.of((0, 0, 0), (600, 8, 0.1), rng.uniform(0, 3))])
    things = Boxes.of(np.c_[rng.uniform(-300, 300, (200, 2)), np.zeros(200)], np.ones((200, 3)), np.zeros(200))
    gaps = horizontal_gap(things[:, None], others)
    assert (nearest(things, others, 6) == gaps.argmin(1)[:, None]).any(1).all()
    assert np.allclose(
        horizontal_gap(things[:, None], replace(others, outline=np.arange(501), outlines=Outlines(others.polygons))),
        gaps,
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_text_gives_a_consistent_answer(site, seed):
    rng, statuses = random.Random(seed), set()
    for _ in range(300):
        try:
            answer = site.ground("the car " + random_text(rng))
        except InputError:
            continue
        statuses.add(answer.status.value)
        assert sum(match.confidence for match in answer.matches) <= 1
    assert statuses == {"found", "ambiguous", "not_found", "no_goal"}


def test_a_landmark_can_be_excluded_and_a_count_bounded(tmp_path):
    halls = [
        {"label": "building", "name": name, "center": [40 * i, 30, 5], "size": [20, 15, 10]}
        for i, name in enumerate(("Tern Depot", "Oak Hall"))
    ]
    lots = [{"label": "parking lot", "center": [40 * i, 0, 0], "size": [30, 10, 0.1]} for i in range(2)]
    cars = [{"label": "car", "center": [x, 0, 0.7], "size": [1.8, 4.4, 1.5]} for x in (-3, 0, 3, 40)]
    (tmp_path / "street.json").write_text(json.dumps({"objects": halls + lots + cars}))
    ground = pipeline.open_scene(tmp_path / "street.json").ground
    for text, ids in {
        "the building that is not Tern Depot": [1],
        "the building other than Oak Hall": [0],
        "the car park with at least two cars": [2],
        "the car park with fewer than three cars": [3],
        "the car park with more than five cars": [],
    }.items():
        assert [match.object.id for match in ground(text).matches] == ids, text


def test_houses_are_found_by_their_row_their_neighbours_and_their_lawns(tmp_path):
    kinds = pipeline.evaluate(streets.write(tmp_path, range(200, 230), streets.Houses))["kinds"]
    assert len(kinds) == 4
    assert min(kind["accuracy"] for kind in kinds.values()) > 0.85, kinds
