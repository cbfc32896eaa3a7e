"""Finding a pose again after it has slipped, with Open3D's ICP and without it."""

import numpy as np
import pytest
from room import orbit

from cityvg_ros.geometry.transforms import displacement, rigid
from cityvg_ros.mapping.rgbd import icp
from cityvg_ros.mapping.rgbd.alignment import realigned_pose
from cityvg_ros.mapping.rgbd.visibility import DepthView


def error_after(slip, origin=(0, 0, 0)):
    """Return the metres by which a view is still off once it is realigned with those beside it."""
    moved = rigid(origin, (0, 0, 0, 1))
    before, view, after = (DepthView.of(frame).at(moved @ frame.world_from_camera) for frame in orbit(24)[2:5])
    found = realigned_pose([before, after], view.at(rigid(slip, (0, 0, 0, 1)) @ view.pose))
    return np.inf if found is None else displacement(found, view.pose)


@pytest.mark.parametrize("origin", [(0, 0, 0), (5e5, 5.4e6, 100)], ids=["local", "UTM"])
def test_icp_reaches_beyond_the_grid(origin):
    if problem := icp.open3d_problem():
        pytest.skip(f"the `icp` extra cannot be used: {problem}")
    assert error_after((1.15, -0.35, 0), origin) < 0.05


def test_without_open3d_the_grid_finds_a_near_pose_only(monkeypatch):
    monkeypatch.setattr(icp, "open3d_problem", lambda: "it is not installed")
    assert error_after((0.4, -0.3, 0)) < 0.15 < error_after((1.15, -0.35, 0))
