"""The compiled geometry against shapely and plain loops."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from cityvg_ros.geometry.box_kernels import overlapping
from cityvg_ros.geometry.boxes import Boxes, Outlines, bounds_overlap, gap, horizontal_gap
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene, distinct_objects

ORIGIN = np.array([5e5, 5e6, 0])


def jumble(rng, count):
    """Boxes of which some are points, some are square to the axes, and a third have a jagged outline with a hole."""
    size = rng.lognormal(1, 1, (count, 3)) * (rng.random((count, 1)) > 0.05)
    yaw = rng.uniform(-4, 4, count) * (rng.random(count) > 0.3)
    boxes, polygons = Boxes.of(ORIGIN + rng.uniform(0, 80, (count, 3)), size, yaw), []
    for center in boxes.center[::3, :2]:
        angles = np.linspace(0, 2 * np.pi, rng.integers(5, 60), endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.5, 25)
        polygons.append(shapely.Polygon(center + circle * rng.uniform(0.5, 1, (len(angles), 1)), [center + circle / 3]))
    outline = np.where(np.arange(count) % 3, -1, np.arange(count) // 3)
    return replace(boxes, outline=outline, outlines=Outlines(np.array(polygons)))


@pytest.mark.parametrize("seed", range(3))
def test_distances_are_those_of_shapely(seed):
    rng = np.random.default_rng(seed)
    a, b, points = jumble(rng, 200), jumble(rng, 210), ORIGIN[:2] + rng.uniform(0, 80, (300, 2))
    plain = shapely.distance(a.polygons[:, None], b.polygons)
    assert 0.02 < (plain == 0).mean() < 0.5
    assert np.allclose(horizontal_gap(a[:, None], b), plain, atol=1e-6)
    assert np.allclose(a.distance_to(points), shapely.distance(a.polygons[:, None], shapely.points(points)), atol=1e-6)
    assert np.allclose(a.distance_to(points + a.step_from(points)), 0, atol=1e-6)
    assert np.allclose([a.area, a.perimeter], [shapely.area(a.polygons), shapely.length(a.polygons)])
    index = rng.integers(210, size=(200, 4))
    assert np.array_equal(gap(a[:, None], b.pick(index)), gap(a[:, None], b[index]))


@pytest.mark.parametrize("seed", range(3))
def test_the_sweep_finds_every_overlap_once(seed):
    bounds = jumble(np.random.default_rng(seed), 600).bounds + np.array([[-1], [1]])
    plain = np.argwhere(np.triu(bounds_overlap(bounds[:, None], bounds) > 0, 1))
    assert sorted(np.sort(overlapping(bounds), 0).T.tolist()) == plain.tolist()


def test_a_rival_that_has_gone_ousts_no_other():
    boxes = [Boxes.of((0.3 * place, 0, 0), (1, 1, 1)) for place in range(4)]
    scene = Scene([SceneObject(id_, "box", box, box.bounds, 0.5) for id_, box in enumerate(boxes)])
    assert distinct_objects(scene, np.arange(4), np.zeros(4), np.zeros(4)).tolist() == [0, 2]
    assert distinct_objects(scene, np.arange(4), np.arange(4.0), np.zeros(4)).tolist() == [3, 1]
