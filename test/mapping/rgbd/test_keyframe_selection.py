"""Which frames become keyframes."""

from dataclasses import replace

import numpy as np
import pytest
from room import LONG, THINGS, look, orbit, render
from rooms import SECOND

from cityvg_ros.config import MappingConfig
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, NoDepthError


def test_keyframes_are_new_views_or_changed_ones():
    pose, selector = look((0, 0, 1.4), (2.6, 0, 0.3)), KeyframeSelector(MappingConfig())
    selector.add(render(pose))
    assert not selector.wants(render(look((0.05, 0, 1.4), (2.6, 0, 0.3)), stamp_ns=10**10))
    assert not selector.wants(render(pose, stamp_ns=10**10))
    assert selector.wants(render(look((0.5, 0, 1.4), (2.6, 0, 0.3))))
    assert selector.wants(render(look((0, 0, 1.4), (2.6, 1.5, 0.3))))
    assert selector.wants(render(look((0.05, 0, 1.4), (2.6, 0, 0.3)), THINGS | LONG, stamp_ns=10**10))
    with pytest.raises(NoDepthError, match="max_depth"):
        selector.wants(replace(render(pose), depth=render(pose).depth * 1000))


def test_a_new_pose_is_no_keyframe_if_others_cover_its_surface_unless_something_has_come():
    selector, between = KeyframeSelector(MappingConfig()), look((0.6, 0, 1.4), (2.6, 0, 0.3))
    for y in (-0.3, 0.3):
        selector.remember(render(look((0.2, y, 1.4), (2.6, 0, 0.3))))
    parcel = {"parcel": (Boxes.of((2.0, 0, 0.1), (0.2, 0.2, 0.2)), (0, 0, 0))}
    assert selector.is_new(between) and not selector.wants(render(between))
    assert selector.wants(render(between, THINGS | parcel))
    assert selector.wants(render(look((4.8, 0, 1.4), (2.6, 0, 0.3)))), "the other side of the same things"


def test_a_busy_view_adds_keyframes_ever_more_slowly():
    pose, selector, taken = orbit(3)[1].world_from_camera, KeyframeSelector(MappingConfig()), []
    views = [render(pose, {"walker": (Boxes.of((1.5, y, 0.85), (0.3, 0.5, 1.7)), (0, 0, 0))}) for y in (0.5, -0.5)]
    for second in range(2, 1200, 2):
        if selector.wants(frame := replace(views[len(taken) % 2], stamp_ns=second * SECOND)):
            for earlier in taken[-1:]:
                selector.outdate(earlier, pose)
            selector.add(frame)
            taken.append(frame)
    assert set(np.diff([frame.stamp_ns for frame in taken[:30]])) == {2 * SECOND}
    assert set(np.diff([frame.stamp_ns for frame in taken[-20:]])) == {30 * SECOND}
