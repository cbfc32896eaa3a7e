"""Labels on images: the LERF-OVS layout and labelme files."""

import json
import shutil

import numpy as np
import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.io.datasets.lerf import LabelledImage, Mark, read_labels
from cityvg_ros.pipeline.evaluate_labels import Score, _find, _straightened, score
from cityvg_ros.scene.model.sensor_data import PosedImage

QUICK = Config.of({"device": "cpu", "fields.effort": 0.005})
# Model-labelled, on the garage at twice its size.
MOTORCYCLE = (
    2 * np.array([(115, 330), (120, 130), (420, 150), (520, 70), (690, 330), (600, 450), (200, 410)])
).tolist()
CORNER = [[0, 900], [150, 900], [150, 990]]


def ovs(things, name="0.jpg", size=(1482, 1000)):
    objects = [
        {
            "category": text,
            "group": 1,
            "segmentation": points,
            "bbox": [*np.min(points, 0).tolist(), *np.max(points, 0).tolist()],
        }
        for text, points in things
    ]
    return {"info": {"name": name, "width": size[0], "height": size[1], "depth": 3}, "objects": objects}


def labelme(*shapes):
    return {"shapes": shapes, "imagePath": "..\\images\\0.png", "imageWidth": 1482, "imageHeight": 1000}


def write(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def square(low, high, outlined=True):
    corners = np.array([(low, low), (high, low), (high, high), (low, high)], float)
    return Mark(corners, corners if outlined else None)


def test_scores():
    heat = np.zeros((40, 60))
    assert score(heat, [square(0, 9)]) == Score(False, 0), "no relevance is no peak at the first pixel"
    heat[10:20, 10:20], heat[30:, 30:], heat[12, 18] = 0.5, 0.2, 0.6
    assert score(heat, [square(10, 19), square(12, 19)]) == Score(True, 1)
    assert score(heat, [square(0, 9), square(10, 19)]) == Score(True, 0.5)
    assert score(heat, [square(15, 24)]) == Score(False, 25 / 175)
    assert score(heat, [Mark(np.array([(19, 13), (17, 11)]), None)]) == Score(True, None)


def test_labels_follow_the_lens():
    camera = Camera(200, 200, 100, 100, 100, 100)
    drawn = Mark(np.array([[100 + 50 * (1 - 0.2 * 0.5**2), 100]]), None)
    assert np.allclose(_straightened(drawn, camera, (-0.2, 0, 0, 0)).corners, (150, 100), atol=0.01)


def test_folders_tell_apart_images_of_one_name(tmp_path):
    known = [PosedImage(name, Camera(4, 3, 1, 1, 1, 1), (), np.eye(4)) for name in ("left/1.png", "right/1.png")]
    assert _find(LabelledImage(tmp_path, "../right/1.jpg", (8, 6), {}), known, tmp_path) is known[1]
    with pytest.raises(InputError, match="has 2 posed images"):
        _find(LabelledImage(tmp_path, "1.jpg", (8, 6), {}), known, tmp_path)


def test_a_map_is_scored_in_its_images(garage_map, tmp_path, cityvg):
    scene = shutil.copy(garage_map, tmp_path / "map")
    labels = write(tmp_path / "label" / "frame_0.json", ovs([("motorcycle", MOTORCYCLE), ("red motorcycle", CORNER)]))
    with pytest.raises(InputError, match="has no field; run `cityvg fields`"):
        pipeline.evaluate(labels, scene, QUICK)
    pipeline.fields(scene, QUICK)
    write(labels.with_name("keyframes.json"), {"camera_path": []})
    printed = cityvg("eval", labels.parent, "--scene", scene, "--set", "device=cpu").stdout
    assert printed.startswith("0.jpg: 'red motorcycle'")
    report = dict(line.split() for line in printed.splitlines()[-5:])
    assert (report["queries"], report["localisation"], 0.15 < float(report["miou"]) < 0.5) == ("2", "0.5", True)


def test_a_capture_is_mapped_first_and_boxes_have_no_miou(garage_capture, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "cityvg_ros.mapping.rgbd.track_store.wanted_close_up", lambda *_: None
    )  # they take most of the time
    box = {"label": "motorcycle", "points": [[1380, 900], [230, 140]], "shape_type": "rectangle"}
    report = pipeline.evaluate(write(tmp_path / "0_rgb.json", labelme(box)), garage_capture, QUICK)
    assert (report["localisation"], report["miou"]) == (1, None)


def test_both_layouts_give_the_same_marks(tmp_path):
    write(tmp_path / "a.json", ovs([("red cup", CORNER), (" red\xa0cup", MOTORCYCLE)]))
    write(tmp_path / "b.json", labelme(*({"label": "red cup", "points": points} for points in (CORNER, MOTORCYCLE))))
    for image in read_labels(tmp_path):
        assert [mark.outline.tolist() for mark in image.marks["red cup"]] == [CORNER, MOTORCYCLE]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (ovs([("cup", CORNER)], name="9.jpg"), "has no posed images named '9.jpg'"),
        (ovs([("cup", CORNER)], size=(500, 741)), "is for 500x741, but its image is 741x500"),
        (ovs([("cup", CORNER[:2])]), r"objects\.0\.segmentation"),
        (ovs([]), "has no labels"),
        (labelme({"label": "cup", "points": CORNER, "shape_type": "circle"}), r"shapes\.0\.shape_type"),
        (labelme({"label": "cup", "points": CORNER[:2]}), "a polygon needs 3 points"),
    ],
)
def test_bad_labels_are_named_before_anything_is_mapped(garage_capture, tmp_path, document, cause):
    with pytest.raises(InputError, match=rf"labels\.json: .*{cause}"):
        pipeline.evaluate(
            write(tmp_path / "labels.json", document), garage_capture, Config.of({"models.image_text": "no/model"})
        )


def test_labels_need_a_scene_and_a_folder_needs_labels(tmp_path):
    with pytest.raises(InputError, match="has no LERF or labelme files"):
        pipeline.evaluate(tmp_path)
    with pytest.raises(InputError, match="need --scene"):
        pipeline.evaluate(write(tmp_path / "a.json", ovs([("cup", CORNER)])))
