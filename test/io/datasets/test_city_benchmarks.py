import json
from dataclasses import replace

import pytest

from cityvg_ros import pipeline
from cityvg_ros.errors import InputError
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.io.sources import open_source

BOXES = [
    {"object_id": 0, "object_name": "Building", "landmark": "Tern Depot", "bbox": [0, 0, 5, 20, 20, 10, 2, 0]},
    {"object_id": 1, "object_name": "Car", "landmark": "", "bbox": [14, 0, 1, 4, 2, 2, 9, 1]},
    {"object_id": "2", "object_name": "Car", "landmark": None, "bbox": [90, 0, 1, 4, 2, 2]},
    {"object_id": 3, "object_name": "HighVegetation", "landmark": "", "bbox": [95, 4, 4, 5, 5, 8, 4, 3]},
    {"object_id": -100, "object_name": "", "landmark": "", "bbox": [0, 0, 0, 1, 1, 1]},
]
DESCRIPTIONS = [
    {"scene_id": "town_1", "object_id": id_, "object_name": "Car", "ann_id": 0, "description": text}
    for id_, text in [("1", "The car next to Tern Depot."), ("2", "The car near the tree.")]
]


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))
    return path


@pytest.fixture
def descriptions(tmp_path):
    write(tmp_path / "box3d/town_1_bbox.json", {"scene_id": "town_1", "bboxes": BOXES})
    return write(tmp_path / "meta_data/val.json", DESCRIPTIONS)


@pytest.mark.parametrize("folder", ["box3d", "meta_data/box3d", "data_cityanchor/bbox"])
@pytest.mark.parametrize("one_a_line", [False, True])
def test_the_annotated_boxes_are_the_scene(tmp_path, folder, one_a_line):
    write(tmp_path / folder / "town_1_bbox.json", {"scene_id": "town_1", "bboxes": BOXES})
    path = write(tmp_path / "meta_data/val.json", DESCRIPTIONS)
    if one_a_line:
        path.write_text("\n".join(map(json.dumps, DESCRIPTIONS)))
    report = pipeline.evaluate(path)
    assert (report["acc@0.5"], report["kinds"]) == (1, {"Car": {"queries": 2, "accuracy": 1}})


def test_a_folder_of_scenes_is_scored_by_overlap(tmp_path, descriptions):
    found = [
        {"id": 7, "label": "building", "name": "Tern Depot", "center": [0, 0, 5], "size": [20, 20, 10]},
        {"id": 2, "label": "car", "center": [14, 0, 1], "size": [4, 2, 2]},
        {"id": 1, "label": "car", "center": [92, 0, 1], "size": [4, 2, 2]},
        {"id": 9, "label": "tree", "center": [95, 4, 4], "size": [5, 5, 8]},
    ]
    objects = write(tmp_path / "scans/objects.json", {"objects": found})
    with pytest.raises(InputError, match="scans: has no cloud named town_1"):
        pipeline.evaluate(descriptions, objects.parent)
    pipeline.map([objects], tmp_path / "scans/town_1.cityvg")
    report = pipeline.evaluate(descriptions, objects.parent)
    assert (report["acc@0.25"], report["acc@0.5"]) == (1, 0.5)


@pytest.mark.parametrize("name", ["town_1.laz", "town_1/town_1.ply"])
def test_a_cloud_is_found_by_its_scene_id(tmp_path, descriptions, name):
    cloud = write(tmp_path / "scans" / name, "")
    assert replace(read_queries(descriptions)[0], clouds=tmp_path / "scans").question()[1] == cloud


def test_boxes_whose_object_name_is_the_landmark(tmp_path):
    boxes = [
        {"object_id": 0, "object_name": "Tern Depot", "bbox": [0, 0, 5, 20, 20, 10, 2, 0]},
        {"object_id": 1, "object_name": "", "bbox": [14, 0, 1, 4, 2, 2, 9, 1]},
        {"object_id": 2, "object_name": "LightPole", "bbox": [9, 0, 3, 1, 1, 6, 11, 2]},
    ]
    objects = open_source(write(tmp_path / "a_bbox.json", {"bboxes": boxes})).objects()
    assert [(thing.label, thing.name) for thing in objects] == [("building", "Tern Depot"), ("car", ""), ("pole", "")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"object_id": "77"}, r"town_1_bbox\.json: has no object 77"),
        ({"object_id": "car"}, r"val\.json: description 2: object_id"),
        ({"scene_id": "town_2"}, r"box3d/town_2_bbox\.json: No such file"),
        ({"scene_id": "../town_1"}, "description 2: scene_id"),
    ],
)
def test_a_bad_description_is_named(descriptions, change, cause):
    write(descriptions, [DESCRIPTIONS[0], DESCRIPTIONS[1] | change])
    with pytest.raises(InputError, match=cause):
        pipeline.evaluate(descriptions)


def test_bad_files_are_named(tmp_path, descriptions):
    write(tmp_path / "box3d/town_1_bbox.json", {"bboxes": [BOXES[0] | {"bbox": [1, 2, 3]}]})
    with pytest.raises(InputError, match=r"town_1_bbox\.json: box 0: bbox"):
        pipeline.evaluate(descriptions)
    descriptions.write_text(descriptions.read_text()[:-9])
    with pytest.raises(InputError, match=r"val\.json: not valid JSON"):
        pipeline.evaluate(descriptions)
