"""A changing world and loop closures, in synthetic rooms with known truth. The real networks run."""

import argparse
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import builder_of
from room import render
from rooms import MIDDLE, furnished, heading, lap, load_hypotheses, matches, strays
from scipy.spatial.transform import Rotation

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.trajectory import Trajectory, screw_fractions
from cityvg_ros.geometry.transforms import displacement, invert, rigid
from cityvg_ros.mapping.loop_closure.drift import PoseHistory, judge_jump
from cityvg_ros.mapping.loop_closure.jumps import Jump
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.scene.storage.change_store import read_departed
from cityvg_ros.scene.storage.database import MapFile

SEEN_PIXELS = 150  # of 320 x 240, from which a frame counts as seeing a spot
DRIFT = rigid((0.4, 0.3, 0), Rotation.from_euler("z", 0.04).as_quat())  # 0.5 m, and 2.3 degrees


def described(builder, path):
    while builder.backlog:
        builder.embed_close_ups(8)
    return load_hypotheses(path)


def changed(builder, path, seed):
    """Every frame that sees a spot counts, keyframe or not."""
    before = furnished(seed)
    for frame in lap(before):
        builder.add(frame)
    first, counts = described(builder, path), Counter()
    known = {name: ids[0] for name, (box, _) in before.items() if (ids := matches(first, box))}
    removed = {"box1", "box5", "box8", "box9", "small9", "small0", "small6"}
    after = {name: thing for name, thing in before.items() if name not in removed}
    for name, shift in (("box2", 0.3), ("box7", 1.0)):
        box, paint = after[name]
        after[name] = (
            replace(box, center=box.center - shift * heading(np.arctan2(*(box.center - MIDDLE)[1::-1]))),
            paint,
        )
    after["screen"] = (
        Boxes.of(MIDDLE + 1.7 * heading(-np.pi / 3) + (0, 0, 0.6), (0.05, 0.9, 1.2), -np.pi / 3),
        (90,) * 3,
    )
    sightings, is_gone = Counter(), {}
    for frame in lap(after, number=1, phase=0.3):
        builder.add(frame)
        bare, scene = render(frame.world_from_camera, after).depth, load_hypotheses(path)
        for name in removed & known.keys():
            if (render(frame.world_from_camera, {name: before[name]}).depth < bare - 0.02).sum() > SEEN_PIXELS:
                sightings[name] += 1
                is_gone[name] = not matches(scene, before[name][0], 0.25) if sightings[name] <= 3 else is_gone[name]
    last = described(builder, path)
    stayed = known.keys() - removed - {"box2", "box7"}
    counts["removed"], counts["gone within three"] = len(is_gone), sum(is_gone.values())
    departed = {each.id for each in read_departed(builder.file.connection)}
    lost = [name for name in stayed if known[name] in departed or not matches(last, after[name][0], 0.25)]
    counts["stayed"], counts["lost"] = len(stayed), len(lost)
    for name in known.keys() & {"box2", "box7"}:
        ids = matches(last, after[name][0])
        counts.update({"moved": 1, "updated": bool(ids), "same id": known[name] in ids})
    counts["strays"] = len(strays(last, after))
    return counts


def closed(builder, latest):
    """The correction for a jump that takes all of the drift out of the latest frame."""
    jump = Jump(invert(DRIFT), latest.stamp_ns, latest.stamp_ns, travelled=0, is_extrapolated=False)
    return judge_jump(jump, builder.rgbd.views(0), DepthView.of(latest))


def drifted(builder, path, seed, shares, by_path):
    """Two laps whose poses have so much of the drift each, and then the correction."""
    things, drift = furnished(seed), PoseHistory()
    frames = [*lap(things), *lap(things, number=1, phase=0.3)]
    truth = Trajectory(np.array([f.stamp_ns for f in frames]), np.array([f.world_from_camera for f in frames]))
    for frame, slip in zip(frames, screw_fractions(DRIFT, shares(np.linspace(0, 1, len(frames)))), strict=True):
        frame = replace(frame, world_from_camera=slip @ frame.world_from_camera)
        drift.note("camera", frame.stamp_ns, frame.world_from_camera)
        builder.add(frame)
        builder.embed_close_ups(3)
    counts = Counter({"strays before": len(strays(described(builder, path), things))})
    started = time.perf_counter()
    correction = drift.of_path(truth, frames[-1].stamp_ns) if by_path else closed(builder, frame)
    builder.rgbd.correct(correction, 0)
    seconds, scene, views = time.perf_counter() - started, described(builder, path), builder.rgbd.views(0)
    print(
        f"  {len(views.poses)} keyframes in {seconds:.2f} s, "
        f"then at most {displacement(np.array(views.poses), truth.at(views.stamps)).max():.3f} m off"
    )
    found = [matches(scene, box) for box, _ in things.values()]
    counts.update(things=len(things), found=sum(map(bool, found)), strays=len(strays(scene, things)))
    counts["doubled"] = sum(is_doubled(builder, ids) for ids in found)
    return counts


def is_doubled(builder, ids):
    """Two objects for one thing that no keyframe saw together, as it would a whole and its part."""
    query = "SELECT keyframe FROM observations WHERE hypothesis = ?"
    seen = [set(builder.file.connection.execute(query, (id_,))) for id_ in ids]
    return any(not seen[0] & other for other in seen[1:])


TRIALS = {
    "changes": changed,
    "steady drift, path": lambda *room: drifted(*room, lambda t: t, True),
    "steady drift, jump": lambda *room: drifted(*room, lambda t: t, False),
    "sudden slip, jump": lambda *room: drifted(*room, lambda t: 1.0 * (t > 0.5), False),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 104))
    parser.add_argument("--only", choices=TRIALS, nargs="+", default=TRIALS)
    options, perception = parser.parse_args(), Perception.of(Config())
    for trial in options.only:
        total = Counter()
        for seed in options.seeds:
            with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
                total.update(TRIALS[trial](builder_of(file, Config(), perception), file.path, seed))
        print(f"{trial}: {dict(total)}", flush=True)
