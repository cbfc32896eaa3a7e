"""How far a slip of the pose can be found again: by the grid search alone, and with Open3D's ICP. No network runs.

Every fourth frame is shifted in a random direction and turned, and compared with the nearest even frames.
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.spatial.transform import Rotation

from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.origin_comparison import CAMERA_TOLERANCE, VIEWS
from cityvg_ros.mapping.rgbd import alignment, icp
from cityvg_ros.mapping.rgbd.visibility import DepthView

SLIPS = (0, 0.3, 0.6, 1, 1.5, 2)  # metres
MOST_TURN = 0.15  # radians


def trial(views, count, metres):
    known, random, errors = views[::2], np.random.default_rng(0), []
    poses, started = np.array([view.pose for view in known]), time.process_time()
    for view in (tried := views[1::4]):
        angle, turn, pose = random.uniform(0, 2 * np.pi), random.uniform(-MOST_TURN, MOST_TURN), view.pose.copy()
        if metres:
            pose[:2, 3] += metres * np.array([np.cos(angle), np.sin(angle)])
            pose[:3, :3] = Rotation.from_euler("z", turn).as_matrix() @ pose[:3, :3]
        others = [known[row] for row in np.argsort(displacement(poses, view.pose))[:count]]
        if (found := alignment.realigned_pose(others, view.at(pose))) is not None:
            errors.append(float(displacement(found, view.pose)))
    right, each = [x for x in errors if x < CAMERA_TOLERANCE], (time.process_time() - started) / len(tried)
    error = f"{100 * np.median(right):.0f} cm" if right else "-"
    return f"{len(right)} right ({error}), {len(errors) - len(right)} wrong of {len(tried)}, {1000 * each:.0f} ms"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capture", type=Path)
every = [DepthView.of(frame) for frame in open_source(parser.parse_args().capture)]
if problem := icp.open3d_problem():
    raise SystemExit(problem)
for keyframes in (1, VIEWS):
    for slip in SLIPS:
        with patch.object(icp, "open3d_problem", lambda: "left out"):
            grid = trial(every, keyframes, slip)
        print(f"{keyframes} keyframes, {slip} m: grid {grid}; with ICP {trial(every, keyframes, slip)}", flush=True)
