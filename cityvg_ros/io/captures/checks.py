"""Checking a capture before it is mapped: its camera axes, that its world is level, and that most frames are usable."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from cityvg_ros.config import Config, MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import displacement, invert, levelling
from cityvg_ros.io.captures.capture import ROLL, Capture
from cityvg_ros.io.sensors.camera_checks import APART, AXES_NAMES, AxesVote, CoarseDepth, is_blind
from cityvg_ros.io.sensors.level_checks import CameraLevelCheck
from cityvg_ros.scene.model.sensor_data import Frame


def check_skipped(path: Path, skipped: int, total: int, noun: str, cause: str, config: MappingConfig) -> None:
    """Raise `InputError` if more than `mapping.skip_limit` of a recording's frames or clouds cannot be used."""
    if skipped > config.skip_limit * total:
        rest = " (mapping.skip_limit=1 maps the rest)" if skipped < total else ""
        raise InputError(f"{path}: {skipped} of its {total} {noun} cannot be used: {cause}{rest}")


SAMPLES = 16  # frames that are read at most, each with a neighbour
UPRIGHT = 0.3  # the least mean of up.z - forward.z, which is 1 for cameras that look level or straight down
FEATURES = 500  # ORB features of a picture
LEAST_MATCHES = 20  # matches between two pictures that are evidence
MATCH_WIDTH = 480  # pixels, at which pictures are matched
EPIPOLAR = 0.01  # radians by which a match may miss its epipolar plane
BASELINE = 0.05  # of the cameras' span, between two pictures that are matched
MATCH_RATIO = 0.75  # of the distances to the best match and the second best, in Lowe's ratio test
SIDEWAYS_RATIO = 4  # by which the cameras' x axes scatter more than their y axes if they lie on their sides


def checked(capture: Capture, config: Config) -> Capture:
    """Raise `InputError` unless a placed capture can be mapped. `capture.up=cameras` is refined by the depth."""
    depths = _CoarseDepths(capture)
    _check_losses(capture, depths, config)
    level, up = CameraLevelCheck(), config.capture.up
    if config.mapping.check_cameras:
        axes = _find_axes(capture, depths)
        if axes not in (None, capture.camera_axes):
            raise InputError(
                f"{capture.path}: its poses have {AXES_NAMES[axes]}, since only then do its views agree; "
                f"set capture.camera_axes={axes}"
            )
        for row in depths.rows if up != "z" else ():
            if not level.is_settled:
                level.add(depths[row])
    else:
        axes = capture.camera_axes
    if up == "cameras" and _lay_on_their_sides(capture.poses):
        raise InputError(
            f"{capture.path}: its cameras seem to lie on their sides, so they cannot level it; set capture.up to the "
            "axis that is up"
        )
    if level.up is not None and up == "cameras":
        poses = capture.poses
        poses[:, :3] = levelling(level.up) @ poses[:, :3]
        return capture.posed(poses)
    others = "" if axes else "; or, if its poses have other camera axes than its format's, set capture.camera_axes"
    if level.doubt:
        turned = "" if up == "auto" else f" once {up} is turned up"
        raise InputError(
            f"{capture.path}: {level.doubt}{turned}; set capture.up=cameras to level it (capture.up=z keeps it){others}"
        )
    if up == "auto" and -capture.poses[:, 2, 1:3].sum(1).mean() < UPRIGHT and not (axes and level.shows_floor):
        raise InputError(
            f"{capture.path}: its cameras show that z is not up; set capture.up=cameras to level it, or name the axis "
            f"that is up (z, if the cameras lay on their sides), and capture.scale to the metres in its unit (the "
            f"cameras span {capture.span:.3g} units){others}"
        )
    return capture


class _CoarseDepths:
    """Reads the frames that have depth as they are asked for, each once."""

    def __init__(self, capture: Capture) -> None:
        self.measured = np.flatnonzero([entry.depth_file is not None for entry in capture.entries])
        self.rows = _sampled(self.measured)
        self._read = cache(lambda row: CoarseDepth(capture.read(capture.entries[row])))

    def __getitem__(self, row: int) -> CoarseDepth:
        return self._read(row)


def _lay_on_their_sides(poses: Array) -> bool:
    """Say whether the pictures' y axes keep to one plane much better than their x axes, as horizons do."""
    across, down = (np.linalg.eigvalsh(poses[:, :3, axis].T @ poses[:, :3, axis] / len(poses))[0] for axis in (0, 1))
    return bool(across > max(ROLL**2, SIDEWAYS_RATIO * down))


def _sampled(rows: Array) -> list[int]:
    return [int(part[0]) for part in np.array_split(rows, SAMPLES) if len(part)]


def _check_losses(capture: Capture, depths: _CoarseDepths, config: Config) -> None:
    total, lost, reach = len(capture) + len(capture.lost), list(capture.lost), config.mapping.max_depth
    # Every frame is read only if a sample gives cause.
    if sum(is_blind(depths[row].depth, reach) for row in depths.rows) > len(depths.rows) / 4:
        blind = sum(is_blind(depths[row].depth, reach) for row in depths.measured.tolist())
        lost = [f"almost no depth lies within mapping.max_depth ({reach:g} m)"] * blind + lost
    if lost:
        check_skipped(capture.path, len(lost), total, "frames", lost[0], config.mapping)


def _find_axes(capture: Capture, depths: _CoarseDepths) -> str | None:
    """Return the camera axes under which its views agree: in depth, or else in their features."""
    vote, poses = AxesVote(capture.camera_axes), capture.poses
    for first, second in _pairs(poses, depths.measured, APART):
        vote.add(depths[first], depths[second])
        if vote.winner:
            return vote.winner
    scaled = poses.copy()
    scaled[:, :3, 3] /= capture.span or 1  # it may have no unit
    for first, second in _pairs(scaled, np.arange(len(poses)), BASELINE, by_place=True):
        frames = capture.read(capture.entries[first]), capture.read(capture.entries[second])
        rays, motion = _matched_rays(*frames), invert(scaled[second]) @ scaled[first]
        if len(rays[0]) >= LEAST_MATCHES:
            vote.count({name: _epipolar_fit(*rays, axes.T @ motion @ axes) for name, axes in vote.changes.items()})
        if vote.winner:
            break
    return vote.winner


def _pairs(poses: Array, rows: Array, apart: float, by_place: bool = False) -> Iterator[tuple[int, int]]:
    """Pair a sample of the rows with their nearest views that are at least `apart`, in pose or in place alone."""
    for row in _sampled(rows):
        gaps = displacement(poses[rows], poses[row])
        is_apart = (np.linalg.norm(poses[rows, :3, 3] - poses[row, :3, 3], axis=1) if by_place else gaps) > apart
        if is_apart.any():
            yield row, int(rows[is_apart][gaps[is_apart].argmin()])


def _matched_rays(first: Frame, second: Frame) -> tuple[Array, Array]:
    """Return the (N, 3) unit rays of each picture's ORB features that match the other's."""
    found = []
    for frame in (first, second):
        size = MATCH_WIDTH, round(MATCH_WIDTH * frame.camera.height / frame.camera.width)
        grey = cv2.resize(cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        corners, descriptors = cv2.ORB.create(FEATURES).detectAndCompute(grey, None)
        if len(corners) < LEAST_MATCHES:
            return np.empty((0, 3)), np.empty((0, 3))
        rays = np.array([(*corner.pt, 1) for corner in corners]) @ np.linalg.inv(frame.camera.resized(*size).matrix).T
        found.append((rays / np.linalg.norm(rays, axis=1, keepdims=True), descriptors))
    (rays, descriptors), (other_rays, others) = found
    nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptors, others, 2)
    matches = [best for best, rival in nearest if best.distance < MATCH_RATIO * rival.distance]
    return rays[[match.queryIdx for match in matches]], other_rays[[match.trainIdx for match in matches]]


def _epipolar_fit(first: Array, second: Array, second_from_first: Array) -> float:
    """Return the share of matched rays that meet, and do so in front of the cameras. It is never 0."""
    rays, baseline = first @ second_from_first[:3, :3].T, second_from_first[:3, 3]
    planes = np.cross(baseline, rays)
    planes /= np.maximum(np.linalg.norm(planes, axis=1, keepdims=True), 1e-12)
    is_in_plane = np.abs((planes * second).sum(1)) < EPIPOLAR
    is_in_front = (np.cross(second, rays) * planes).sum(1) > -EPIPOLAR
    return max(float((is_in_plane & is_in_front).mean()), 0.01)
