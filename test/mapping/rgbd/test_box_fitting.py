"""From overlapping hypotheses and their views to the box of a thing."""

from dataclasses import replace

import numpy as np
from room import THINGS, orbit

from cityvg_ros.geometry.boxes import Boxes, bounds_iou
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.mapping.rgbd.box_fitting import measure
from cityvg_ros.mapping.rgbd.visibility import UNSEEN, DepthView, View
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene, distinct_objects
from cityvg_ros.scene.model.sensor_data import Keyframe, Masks
from cityvg_ros.scene.model.vocabulary import deepened, vocabulary


def view_of(frame, names):
    """With one mask over these things, and no depth for the others, so that it has no say on them."""
    points = apply(frame.world_from_camera, frame.camera.unproject(frame.depth))
    on = {
        name: ((points > box.bounds[0] + (-0.02, -0.02, 0.02)) & (points < box.bounds[1] + 0.02)).all(-1)
        for name, (box, _) in THINGS.items()
    }
    inside, others = (np.any([on[n] & ((n in names) == wanted) for n in on], 0) for wanted in (True, False))
    masks = Masks(inside.astype(np.uint16), np.array([[False, True]]))
    return View(Keyframe(frame.camera, frame.world_from_camera, 0, frame.depth * ~others, masks, None)), 0


def test_a_neighbour_that_one_mask_of_many_includes_stays_out_of_the_box():
    frames = orbit(7)
    leaky = [view_of(frame, ["red", "blue"] if i == 3 else ["red"]) for i, frame in enumerate(frames)]
    extents = measure([leaky, leaky[3:4], [view_of(frames[3], ["blue"])]])
    red, blue = (THINGS[name][0].bounds for name in ("red", "blue"))
    assert bounds_iou(extents.bounds[0], red) > 0.7
    assert bounds_iou(extents.bounds[1], red) < 0.4, "alone, that view is believed"
    assert bounds_iou(extents.bounds[2], blue) > 0.7, "things measured together do not mix"


def test_a_box_that_others_second_beats_a_slightly_likelier_one_that_spans_more():
    sizes = [(3, 0.7, 1), (0.7, 0.7, 1), (0.75, 0.65, 1), (0.65, 0.7, 0.95)]
    boxes = [Boxes.of((0, 0, 0.5), size) for size in sizes]
    seen = {"source": "camera", "embedding": np.ones(4, np.float32), "seen_from": np.array([0, -2, 1.0])}
    scene = Scene([replace(SceneObject(i, "plant", box, box.bounds, 0.5), **seen) for i, box in enumerate(boxes)])
    merit = np.array([0.1, 0, 0, 0])
    assert distinct_objects(scene, np.arange(2), merit[:2], np.zeros(2)).tolist() == [0]
    assert distinct_objects(scene, np.arange(4), merit, np.zeros(4)).tolist() in ([1], [2], [3])


def test_the_near_side_of_furniture_grows_away_from_the_camera_and_nothing_else_does():
    kinds = np.array([vocabulary().kind_of(name) for name in ("chair", "chair", "door", "backpack")])
    boxes = Boxes.of(
        [(0, 2, 0.4)] * 4, [(0.5, 0.2, 0.8), (0.5, 0.6, 0.8), (0.9, 0.06, 2), (0.3, 0.06, 0.4)], np.zeros(4)
    )
    grown, bounds = deepened(boxes, boxes.bounds, kinds, np.zeros((4, 3)))
    assert np.allclose(bounds[1:], boxes.bounds[1:]) and np.allclose(bounds, grown.bounds)
    assert np.allclose(bounds[0, 0], boxes.bounds[0, 0], atol=0.001) and 0.38 < grown.size[0, 1] < 0.55


def test_spheres_that_a_camera_cannot_show_hold_no_point_that_it_can():
    sight, random = DepthView.of(orbit()[2]), np.random.default_rng(0)
    centres, radii = random.uniform(-4, 4, (2000, 3)), random.uniform(0, 1, 2000)
    points = centres[:, None] + radii[:, None, None] * random.uniform(-0.57, 0.57, (2000, 30, 3))
    is_shown, may = (sight.judge(apply(sight.pose, points)) != UNSEEN).any(1), sight.may_show(centres, radii)
    assert may[is_shown].all() and is_shown.sum() > 50 and may.mean() < 0.3
