"""Turns a SLAM's corrected path, or a jump of its pose, into a correction for each moment that was mapped.

A jump says only that the localiser has changed its mind. Drift may have built up along the way or come at once, or
the new pose may be the wrong one. Views of the same place tell these apart. They form a pose graph with one unknown
for each view: its share of the jump.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, Literal, TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import cKDTree

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trajectory import Correction, Trajectory, screw_fractions
from cityvg_ros.geometry.transforms import displacement, invert
from cityvg_ros.mapping.loop_closure.jumps import LEAST_JUMP, Jump
from cityvg_ros.mapping.loop_closure.matching import Scan, match_path
from cityvg_ros.mapping.rgbd.alignment import CHANCE_ERROR
from cityvg_ros.mapping.rgbd.visibility import DepthView

# The shares of the jump by which the later of two views is tried out against the earlier.
TRIALS = np.linspace(-0.25, 1.25, 61)
NO_FIT = 0.37  # the mean error from which two views do not show the same
CONTRADICTION = 0.6  # the mean error from which they cannot both be right
SHARPNESS = 0.02  # so much more error makes a trial e times less likely
MOST_VARIANCE = 0.05  # of a measured share; a bare wall fits all along itself, and has more
POSE_NOISE = 0.015  # metres
NEAREST = 16  # views that are searched for the same place
RECENT = 6  # views before one, that belong to its own visit
CONFLICT = 0.35  # the share by which two views of one place must differ, to show that the map is wrong
SNAP = 0.05  # a share this near to 0 or 1 is rounded to it
PATIENCE = 3.0  # times the distance that was mapped before a jump, for which the localiser must keep to it
MOST_PATIENCE = 40.0  # metres for which it must keep to it at most
NEW_GROUND_METRES = 8.0  # from the place of a jump, beyond which the localiser is followed if all in view is new
LEAST_SHIFT = 0.25  # metres; a localiser that is off by less does not shift the whole map
MIN_STEP = 0.01  # metres that are added to each step between views, so that none is rigid
LOOK_AHEAD = 2  # metres in front of a view at which its place is taken to be
SAME_PLACE = 3  # metres between the places of two views that are compared
ITERATIONS = 20  # of reweighting
RESIDUAL_WEIGHT = 0.25  # the share of its squared residual that is added to a link's variance


@dataclass(frozen=True, eq=False)
class Evidence:
    """The views that a jump is judged by, in the order of time and posed without it. The last is the latest."""

    poses: Array  # (N, 4, 4)
    # For an earlier and a later view, and (T, 4, 4) poses of the later: (T,) errors from 0 to 1, NaN without overlap.
    misfit: Callable[[int, int, Array], Array]
    fixed: int  # so many are from an earlier run, and stay
    before: int  # so many were taken before the jump
    is_anchored: bool = False  # they agree with an earlier run that is not among them


def distribute_jump(jump: Jump, evidence: Evidence) -> Array | None:
    """Return the (N,) share of the jump that each view needs, or None while nothing bears the jump out."""
    poses, fixed, last = evidence.poses, evidence.fixed, len(evidence.poses) - 1
    only_last = np.append(np.zeros(last), 1)
    if not last:
        return only_last
    size = float(displacement(jump.motion @ poses[-1], poses[-1]))
    links, is_contradicted = _measure_links(jump.motion, evidence, POSE_NOISE / size)
    way = displacement(poses[fixed + 1 :], poses[fixed:-1]) + MIN_STEP
    known = dict.fromkeys(range(fixed or 1), 0.0)

    def solve(drift: float, given: dict[int, float]) -> Array:
        steps = [(fixed + i, fixed + i + 1, drift * share, share) for i, share in enumerate(way / way.sum())]
        return _solve_pose_graph(np.concatenate([links, np.reshape(steps, (-1, 4))]), len(poses), given)

    measured, is_last = solve(0, known), links[:, 1] == last
    if measured[-2] > 0.5 and (links[:, 2] > CONFLICT).any():
        shares = solve(1, known | {last: 1})
        return np.where(np.abs(shares - shares.round()) < SNAP, shares.round(), shares)
    if measured[-1] > 0.5 or (not is_last.any() and (is_contradicted or jump.is_extrapolated)):
        return only_last
    return _yield_to_localiser(jump, evidence, links, size)


def _yield_to_localiser(jump: Jump, evidence: Evidence, links: Array, size: float) -> Array | None:
    """Follow a localiser that keeps to its jump for long, although the views agree without it."""
    fixed, before, count = evidence.fixed, evidence.before, len(evidence.poses)
    mapped = evidence.poses[fixed:before]
    patience = PATIENCE * float(displacement(mapped[1:], mapped[:-1]).sum())
    is_anchored = evidence.is_anchored or bool((links[:, 0] < fixed).any())
    is_on_known_ground = bool(((links[:, 1] == count - 1) & (links[:, 0] < before)).any())
    has_lasted = jump.travelled >= (min(patience, MOST_PATIENCE) if is_on_known_ground else patience)
    if has_lasted and not is_anchored and size > LEAST_SHIFT:
        return np.where(np.arange(count) >= fixed, 1.0, 0.0)
    away = np.linalg.norm(evidence.poses[-1, :3, 3] - evidence.poses[max(before - 1, 0), :3, 3])
    if (away < NEW_GROUND_METRES and jump.travelled < MOST_PATIENCE) or (is_on_known_ground and size > LEAST_SHIFT):
        return None
    return np.where(np.arange(count) >= (count - 1 if is_on_known_ground else before), 1.0, 0.0)


def _measure_links(motion: Array, evidence: Evidence, noise: float) -> tuple[Array, bool]:
    """Return the pose graph's (L, 4) links, and whether the latest view contradicts another as it is posed."""
    parts, links, is_contradicted = screw_fractions(motion, TRIALS), [], False
    for earlier, later in _pairs(motion, evidence.poses, evidence.fixed):
        error = evidence.misfit(earlier, later, parts @ evidence.poses[later])
        is_contradicted |= later == len(evidence.poses) - 1 and error[np.abs(TRIALS).argmin()] >= CONTRADICTION
        error = np.nan_to_num(error, nan=CHANCE_ERROR)
        chance = np.exp((error.min() - error) / SHARPNESS)
        mean = float(np.average(TRIALS, weights=chance))
        variance = float(np.average((TRIALS - mean) ** 2, weights=chance))
        if error.min() < NO_FIT and variance < MOST_VARIANCE:
            links.append((earlier, later, mean, variance + noise**2))
    return np.reshape(links, (-1, 4)), is_contradicted


def _pairs(jump: Array, poses: Array, fixed: int) -> list[tuple[int, int]]:
    """Pair each view with the two before it, and with earlier visits to its place, before or after the jump."""
    ahead = poses[:, :, 3] + LOOK_AHEAD * poses[:, :, 2]
    pairs, tree = set(), cKDTree(ahead[:, :3])
    for places in (ahead, ahead @ jump.T):
        nearest = tree.query(places[fixed:, :3], NEAREST, distance_upper_bound=SAME_PLACE)[1]
        for later, near in enumerate(nearest.tolist(), fixed):
            visits = [earlier for earlier in near if earlier < later - RECENT or earlier < fixed]  # the nearest first
            chosen = (*visits[:1], min(visits, default=-1), later - 2, later - 1)
            pairs |= {(earlier, later) for earlier in chosen if earlier >= 0}
    return sorted(pairs, key=lambda pair: pair[::-1])


def _solve_pose_graph(links: Array, count: int, known: dict[int, float]) -> Array:
    """Solve for each view's share by iteratively reweighted least squares, so that outliers count less.

    Each link is a row of two views, the difference between their shares, and its variance.
    """
    ends, wanted, variance = links[:, :2].astype(int), links[:, 2], links[:, 3]
    differences = sparse.csr_array(
        (np.tile([-1.0, 1.0], len(links)), (np.repeat(np.arange(len(links)), 2), ends.ravel())), (len(links), count)
    )
    stiffness, pull = np.full(count, 1e-9), np.zeros(count)
    stiffness[list(known)], pull[list(known)] = 1e9, 1e9 * np.array(list(known.values()))
    weights = 1 / variance
    for _ in range(ITERATIONS):
        normal = differences.T @ sparse.diags(weights) @ differences + sparse.diags(stiffness)
        shares = spsolve(sparse.csc_matrix(normal), differences.T @ (weights * wanted) + pull)
        weights = 1 / (variance + RESIDUAL_WEIGHT * (differences @ shares - wanted) ** 2)
    return np.asarray(np.clip(shares, 0, 1))


SAMPLE_NS = 40_000_000  # between two recorded poses of a frame, at least
MAX_SAMPLES = 100_000  # poses that are kept of each frame
MAX_TILT = 0.5  # radians between a path and the recorded trajectory that it corrects
MAX_RISE = 0.3  # metres of height between the two where they are closest
LEAST_MOVE = 0.08  # metres by which a correction must move some pose to be applied
MAX_VIEWS = 400  # views over which a jump is distributed
CACHED_VIEWS = 16  # views that are kept decoded meanwhile
FOR_EVER_NS = 2**63 - 1  # the end of a correction that covers all that has been posed
V = TypeVar("V", bound=DepthView | Scan)
MOUNT_METRES = 0.03  # within which the offset between two frames on the robot is constant
_Sample = tuple[int, Array, Array]  # a stamp, the pose as corrected, and the pose as it came
PATH_SLACK_NS = 1_000_000_000  # by which a path may start after the first frame
STILL = 0.002  # metres or radians within which a pose repeats the two before it
MAX_JUMPS = 256  # accepted jumps that are remembered
COMPARED_POSES = 5000  # of a recorded trajectory, that are compared with a path


@dataclass(frozen=True, eq=False)
class Views(Generic[V]):
    """A map's keyframes, or a LiDAR's scans."""

    stamps: Array  # (K,)
    poses: list[Array]
    view: Callable[[int], V]
    misfit: Callable[[V, V, Array], Array]  # of an earlier view and a later one, for (T, 4, 4) poses of the later
    first: int = 0  # those before it are from another run, and stay
    is_anchored: bool = False  # they agree with an earlier run that is not among them


def judge_jump(jump: Jump, views: Views[V], latest: V) -> Correction | None:
    """Return the correction that the views bear out, or None if they do not. `latest` is posed without the jump."""
    fixed, own = _thinned(list(range(views.first))), _thinned(list(range(views.first, len(views.stamps))))
    ids, stamps = [*fixed, *own], views.stamps[own]

    @lru_cache(CACHED_VIEWS)
    def view(row: int) -> V:
        return views.view(ids[row]) if row < len(ids) else latest

    evidence = Evidence(
        np.array([*(views.poses[id_] for id_ in ids), latest.pose]),
        lambda earlier, later, poses: views.misfit(view(earlier), view(later), poses),
        len(fixed),
        len(fixed) + int((stamps <= jump.at_ns).sum()),
        views.is_anchored,
    )
    if (shares := distribute_jump(jump, evidence)) is None:
        return None
    motions = screw_fractions(jump.motion, np.append(0, shares[len(fixed) : -1]))
    knots = dict(zip(stamps.tolist(), motions[1:], strict=True))
    if evidence.before > len(fixed):  # what lies between two views, on either side of the jump
        knots.setdefault(jump.at_ns, motions[evidence.before - len(fixed)])
    mapped_ns = max([jump.held_ns, *knots])
    return _correction(knots | {mapped_ns: motions[-1], mapped_ns + 1: jump.motion}, 0, FOR_EVER_NS)


def of_poses_after(stamp_ns: int, jump: Jump) -> Correction:
    """Give a jump to all that was posed after a stamp, and to nothing else."""
    return _correction({stamp_ns: jump.motion}, stamp_ns + 1, FOR_EVER_NS)


class PoseHistory:
    """Records the trajectories of the robot and its sensors. One thread may `note` while another corrects."""

    def __init__(self) -> None:
        self._samples: dict[str, deque[_Sample]] = {}  # by frame
        self._mounts: dict[str, Array] = {}  # where the frame of the paths lies in each, once that has shown
        self._lock = threading.Lock()
        self._jumps: deque[int] = deque(maxlen=MAX_JUMPS)

    def note(self, frame: str, stamp_ns: int, world_from_frame: Array) -> None:
        with self._lock:
            samples = self._samples.setdefault(frame, deque(maxlen=MAX_SAMPLES))
            if samples and stamp_ns < samples[-1][0] + SAMPLE_NS:
                return
            if len(samples) > 1 and all(np.abs(samples[i][1] - world_from_frame).max() < STILL for i in (-1, -2)):
                samples.pop()
            samples.append((stamp_ns, world_from_frame, world_from_frame))

    def note_jump(self, at_ns: int) -> None:
        self._jumps.append(at_ns)

    def stamped(self, poses: Array, likely_ns: Array) -> Trajectory:
        """Find the stamps of a path that has only (N, 4, 4) poses in order. `likely_ns` are stamps that it may have."""
        matches = [match_path(poses, trajectory, likely_ns) for trajectory in self._trajectories().values()]
        if not matches or not len((path := min(matches, key=lambda match: match[0])[1]).stamps):
            raise InputError("its poses all have one stamp, and it is not shaped like the robot's way in this run")
        return path

    def of_path(self, path: Trajectory, until_ns: int) -> Correction:
        """Return the correction that takes the recorded trajectory most like a SLAM's path onto that path."""
        fits = {frame: fit for frame, trajectory in self._trajectories().items() if (fit := _compare(path, trajectory))}
        if not fits:
            raise InputError("none of its stamps is that of a pose of this run")
        frame = min(fits, key=lambda frame: (frame not in self._mounts, fits[frame][0]))
        _, stamps, was, now = fits[frame]
        if (
            frame not in self._mounts
            and (mount := _estimate_mount(self._trajectories(2)[frame].at(stamps), now)) is not None
        ):
            self._mounts[frame] = mount
        now = now @ invert(self._mounts.get(frame, np.eye(4)))
        motions = now @ invert(was)
        if np.median(motions[:, 2, 2]) < np.cos(MAX_TILT) or np.abs(now[:, 2, 3] - was[:, 2, 3]).min() > MAX_RISE:
            raise InputError("it is the path of neither base_frame nor a sensor's frame")
        knots = dict(zip(stamps.tolist(), motions, strict=True))
        for at in (
            *self._jumps,
            *_jump_stamps(self._trajectories()[frame], stamps, motions),
        ):  # later poses have it already
            if (after := int(np.searchsorted(stamps, at, "right"))) > 0:
                knots |= {at: motions[after - 1], at + 1: motions[after] if after < len(stamps) else np.eye(4)}
        return _correction(knots, int(path.stamps[0]) - PATH_SLACK_NS, until_ns)

    def apply(self, correction: Correction, least: float = LEAST_MOVE) -> bool:
        """Correct the trajectories, unless none would move by `least` metres. The map must then follow."""
        trajectories = self._trajectories()
        moved = {
            frame: correction.at(trajectory.stamps) @ trajectory.poses for frame, trajectory in trajectories.items()
        }
        if all(
            displacement(moved[frame], trajectory.poses).max() < least for frame, trajectory in trajectories.items()
        ):
            return False
        for frame, trajectory in trajectories.items():
            poses = dict(zip(trajectory.stamps.tolist(), moved[frame], strict=True))
            with self._lock:
                samples = ((stamp, poses.get(stamp, pose), came) for stamp, pose, came in self._samples[frame])
                self._samples[frame] = deque(samples, MAX_SAMPLES)
        return True

    def _trajectories(self, column: Literal[1, 2] = 1) -> dict[str, Trajectory]:
        with self._lock:
            copies = {frame: samples.copy() for frame, samples in self._samples.items()}
        return {
            frame: Trajectory(np.array([s[0] for s in each]), np.array([s[column] for s in each]))
            for frame, each in copies.items()
        }


def _compare(path: Trajectory, trajectory: Trajectory) -> tuple[float, Array, Array, Array] | None:
    """Return how much two trajectories differ, the stamps that both know, and the old and new poses at those."""
    stamps = np.union1d(path.stamps, trajectory.stamps[:: len(trajectory.stamps) // COMPARED_POSES + 1])
    if not len(stamps := stamps[path.knows(stamps) & trajectory.knows(stamps)]):
        return None
    was, now = trajectory.at(stamps), path.at(stamps)
    return float(np.abs(now - was).sum((1, 2)).mean()), stamps, was, now


def _jump_stamps(trajectory: Trajectory, stamps: Array, motions: Array) -> Iterator[int]:
    """Yield the stamps at which a trajectory jumps by as much as two successive corrections differ."""
    poses = trajectory.at(stamps[1:])
    sizes = displacement(motions[:-1] @ poses, motions[1:] @ poses)
    for i in np.flatnonzero(sizes > LEAST_JUMP):
        rows = np.flatnonzero((trajectory.stamps[1:] > stamps[i]) & (trajectory.stamps[:-1] < stamps[i + 1]))
        start, end = trajectory.poses[rows], trajectory.poses[rows + 1]
        expected = start @ invert(trajectory.poses[np.maximum(rows - 1, 0)]) @ start  # at constant velocity
        gain = displacement(expected, end) - displacement(motions[i] @ expected, motions[i + 1] @ end)
        if len(rows) and gain.max() > sizes[i] / 2:
            yield max(int(trajectory.stamps[rows[gain.argmax()]]), int(stamps[i]))


def _estimate_mount(came: Array, path: Array) -> Array | None:
    """Return the fixed offset of the frame that a path belongs to, if it is another frame on the robot.

    Until the robot has turned, a level offset could be drift too.
    """
    mounts, shifts = invert(came) @ path, path @ invert(came)
    if displacement(mounts, mounts[-1]).max() > MOUNT_METRES:
        return None
    has_turned = displacement(shifts[-1] @ came, path).max() > 2 * MOUNT_METRES
    return np.asarray(mounts[-1]) if has_turned or abs(path[-1, 2, 3] - came[-1, 2, 3]) > MOUNT_METRES else None


def _correction(knots: dict[int, Array], start_ns: int, until_ns: int) -> Correction:
    stamps = sorted(knots)
    return Correction(Trajectory(np.array(stamps), np.array([knots[stamp] for stamp in stamps])), start_ns, until_ns)


def _thinned(ids: list[int]) -> list[int]:
    return ids[:: -(len(ids) // MAX_VIEWS + 1)][::-1]
