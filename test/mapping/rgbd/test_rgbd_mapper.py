"""The real networks run here, on a synthetic room whose boxes are known and on the real garage."""

from dataclasses import replace

import numpy as np
import pytest
from rgbd_maps import best_match, extend
from room import LONG, THINGS, look, orbit, render
from rooms import load_hypotheses

from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.mapping.rgbd.association import overlap
from cityvg_ros.mapping.rgbd.visibility import View
from cityvg_ros.mapping.segmentation.geometric_segmenter import GeometricSegmenter
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.mapping.segmentation.superpixels import Borders, group
from cityvg_ros.mapping.segmentation.surface import PatchEmbeddings, Surface
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.sensor_data import Keyframe
from cityvg_ros.scene.storage.database import snapshot
from cityvg_ros.scene.storage.keyframe_store import read_hypotheses


def segment(frame, perception):
    surface, model = Surface.of(frame, 8), perception.model
    return surface, perception.segmenter.segment(
        frame, surface, PatchEmbeddings(model.embed_patches(frame.color), model.kinds)
    )


@pytest.mark.parametrize("offset", [(0, 0, 0), (500_000, 5_000_000, 300)])
def test_boxes_colours_and_times_are_recovered(tmp_path, perception, offset):
    scene, keyframes = extend(tmp_path / "map", orbit(offset=offset), perception)
    assert keyframes == 5
    with snapshot(tmp_path / "map") as connection:
        hypotheses = {h.id: h for h in read_hypotheses(connection)}
    for box, color in THINGS.values():
        found, iou = best_match(scene, box.bounds + offset)
        assert iou > 0.75
        assert np.allclose(sorted(found.box.size), sorted(box.size), atol=0.08)
        assert abs(np.sin(2 * (found.box.yaw - box.yaw))) < 0.15
        assert np.allclose(found.color, color, atol=20)
        assert found.last_seen_ns == 5 * 10**9
        assert found.floor == pytest.approx(offset[2], abs=0.03)
        assert {o.keyframe for o in hypotheses[found.id].observations} == {0, 1, 2, 3, 4}, "five views, one object"


def test_an_object_keeps_its_id_as_it_grows_across_runs(tmp_path, perception):
    frames = [render(look((0.3, y, 1.3), (2, y, 0.2)), LONG) for y in np.linspace(-1.6, 1.6, 6)]
    truth = LONG["green"][0].bounds
    extend(tmp_path / "map", frames[:2], perception)
    first, iou = best_match(load_hypotheses(tmp_path / "map"), truth)
    assert 0.2 < iou < 0.65
    scene, keyframes = extend(tmp_path / "map", frames, perception)
    assert best_match(scene, truth)[1] > 0.7
    whole, iou = best_match(load_hypotheses(tmp_path / "map"), truth)
    assert (whole.id, keyframes) == (first.id, 4)
    assert iou > 0.8


def test_a_repeated_route_finds_what_is_new(tmp_path, perception):
    red = THINGS["red"][0].bounds
    extend(tmp_path / "map", orbit(2, things={"blue": THINGS["blue"]}), perception)
    assert best_match(load_hypotheses(tmp_path / "map"), red)[1] < 0.1
    extend(tmp_path / "map", orbit(2), perception)
    assert best_match(load_hypotheses(tmp_path / "map"), red)[1] > 0.6


def test_parts_and_wholes_are_both_kept(garage_map):
    scene = load_hypotheses(garage_map)
    whole = max((o for o in scene.objects if o.label == "motorcycle"), key=lambda o: o.box.volume)
    wheels = [o for o in scene.objects if o.label == "wheel" and whole.box.distance_to(o.box.center[None, :2]) < 0.05]
    assert len(wheels) >= 2
    assert whole.box.size[0] > 2 * min(wheel.box.size[0] for wheel in wheels)


def test_a_dark_panel_without_depth_takes_the_depth_of_its_wall(perception):
    frame = render(look((3, 0, 1.2), (5, 0, 1.2)), {})
    frame.color[60:200, 120:200], frame.depth[60:200, 120:200] = 15, 0
    surface, found = segment(frame, perception)
    v, u = surface.camera.height // 2, surface.camera.width // 2
    assert surface.depth[v, u] == 0
    assert found.depth[v, u] == pytest.approx(2, abs=0.03)


def test_sam_adds_parts_and_things_that_geometry_misses(perception):
    """Which masks there are varies with the precision, so the bounds are far from what any gives."""
    sam = replace(
        perception, segmenter=Perception.of(Config.of({"device": "cpu", "mapping.segmenter": "sam"})).segmenter
    )
    (surface, both), (_, rough) = (segment(garage_frame(), each) for each in (sam, perception))
    both, rough = (np.array([found.masks[i].ravel() for i in range(len(found.masks))]) for found in (both, rough))
    height = apply(garage_frame().world_from_camera, surface.camera.unproject(surface.depth))[..., 2]
    motorcycle = ((surface.depth > 0) & (surface.depth < 2.9) & (height > 0.04)).ravel()

    def best_iou(mask, others):
        return ((others & mask).sum(1) / (others | mask).sum(1)).max()

    new = both[[best_iou(mask, rough) < 0.9 for mask in both]]
    share = (new & motorcycle).sum(1) / new.sum(1)
    assert min((share > 0.8).sum(), (share < 0.2).sum()) >= 4, "parts of the motorcycle, and things behind it"
    assert np.minimum(share, 1 - share).mean() < 0.05, "they keep to one side of its outline"
    assert best_iou(motorcycle, both) > 0.5, "the whole, which geometry finds, is kept"
    assert isinstance(perception.segmenter, GeometricSegmenter)


def test_overlap_equals_a_plain_reprojection(perception):
    views = []
    for frame in orbit()[1:3]:
        surface, found = segment(frame, perception)
        views.append(View(Keyframe(surface.camera, frame.world_from_camera, 0, found.depth, found.masks, None)))
    now, then = views[0].keyframe, views[1].keyframe
    points = apply(invert(then.world_from_camera) @ now.world_from_camera, now.camera.unproject(now.depth)[::2, ::2])
    u, v = np.floor(then.camera.project(points) + 0.5).astype(int).transpose(2, 0, 1)
    inside = (u >= 0) & (v >= 0) & (u < then.camera.width) & (v < then.camera.height)
    u, v = u * inside, v * inside
    both = inside & (np.abs(then.depth[v, u] - points[..., 2]) <= 0.05 + 0.02 * points[..., 2])
    ours = np.array([now.masks[i][::2, ::2][both] for i in range(len(now.masks))])[:, None]
    theirs = np.array([then.masks[i][v, u][both] for i in range(len(then.masks))])
    expected = (ours & theirs).sum(-1) / np.maximum((ours | theirs).sum(-1), 6)
    assert expected.max() > 0.8
    assert np.allclose(overlap(views[0], [(views[1], np.arange(len(then.masks)))]).iou, expected, atol=0.01)


@pytest.mark.parametrize("seed", range(10))
def test_grouping_equals_greedy_average_linkage(seed):
    rng = np.random.default_rng(seed)
    a, b = np.nonzero(np.triu(rng.random((30, 30)) < 0.15, 1))
    length, cost, expected = rng.uniform(1, 9, len(a)), rng.random(len(a)), np.arange(30)
    while True:
        pairs = np.sort([expected[a], expected[b]], 0)
        links = {(i, j): ((i, j) == pairs.T).all(1) for i, j in pairs.T if i != j}
        means = {pair: np.average(cost[edges], weights=length[edges]) for pair, edges in links.items()}
        if not means or min(means.values()) >= 0.45:
            break
        i, j = min(means, key=means.get)
        expected[expected == j] = i
    groups = group(np.arange(30), Borders(a, b, length, *[None] * 7), np.ones(len(a), bool), cost, 0.45)
    assert ((groups == groups[:, None]) == (expected == expected[:, None])).all()


def test_a_model_of_another_kind_is_not_filled_with_random_weights():
    with pytest.raises(ModelError, match="facebook/sam-vit-base"):
        ImageTextModel("facebook/sam-vit-base", "cpu").embed_patches(np.zeros((32, 32, 3), np.uint8))
