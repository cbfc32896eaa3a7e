"""Depth for posed pictures, rendered from Gaussians that were fitted to them."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.fields.language.builder import shot_of
from cityvg_ros.fields.radiance.backends import open_radiance, radiance_device
from cityvg_ros.fields.radiance.base import Radiance, Shot
from cityvg_ros.fields.radiance.stereo import estimate_depth
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.scene.model.sensor_data import Frame

EDGE = 0.05  # the relative step in depth that smoothing keeps
BLUR = 0.011  # the reach of smoothing, in image widths
WINDOW = 20  # pictures that are matched with one another
LEAST_MATCHED = 0.1  # the share of a picture that stereo must have found, or its depth would be a guess
STEPS = 15  # of refinement for each picture, at most
SECONDS = 1.0  # of refinement for each picture, at most


def with_rendered_depth(picture: Frame, radiance: Radiance, shot: Shot) -> Frame:
    """Give a picture the depth that the scene renders for it. `shot` is the picture as the scene was trained on it."""
    depth = radiance.render(shot.camera, shot.world_from_camera).depth.cpu().numpy()
    return replace(picture, depth=smoothed(depth), is_estimated=True)


def smoothed(depth: Array) -> Array:
    """Filter rendered depth bilaterally, since Gaussians make a wall bumpy and the segmenter would miss its plane."""
    depth, reach = cv2.medianBlur(depth, 5), BLUR * depth.shape[1]
    logs = np.log(np.maximum(depth, 1e-3))
    for _ in range(2):
        logs = cv2.bilateralFilter(logs, 2 * round(2 * reach) + 1, EDGE, reach)
    return np.asarray(np.exp(logs) * (depth > 0))


@dataclass(eq=False)
class _View:
    shot: Shot  # with what stereo has found
    picture: Frame | None  # until it has got its depth


class SlidingWindow:
    """The latest pictures of moving cameras. Each batch gets Gaussians of its own, so no cost grows with the map."""

    def __init__(self, config: Config) -> None:
        self._config, self._device = config.fields, radiance_device("gaussians", config.device)
        self._stereo_device = pick_device(config.device)  # which needs no gsplat
        self._views: deque[_View] = deque()
        self.lost = 0  # pictures that left it without depth

    def add(self, pictures: list[Frame]) -> list[Frame]:
        """Add pictures, and return those in the window that now have depth. The others are tried again next time."""
        self._views.extend(_View(shot_of(picture, self._device), picture) for picture in pictures)
        while len(self._views) > WINDOW:
            self.lost += self._views.popleft().picture is not None
        wanted = {i: view.picture for i, view in enumerate(self._views) if view.picture}
        depths = estimate_depth([view.shot for view in self._views], list(wanted), device=self._stereo_device)
        matched = [i for i in wanted if np.mean(depths[i] > 0) >= LEAST_MATCHED]
        if not matched:
            return []
        for i in matched:
            self._views[i] = _View(replace(self._views[i].shot, depth=depths[i]), None)
        radiance = self._fit(len(matched))
        return [with_rendered_depth(wanted[i], radiance, self._views[i].shot) for i in matched]

    def _fit(self, count: int) -> Radiance:
        views = [view.shot for view in self._views if not view.picture]
        shots = [replace(shot, depth=np.zeros_like(shot.depth)).with_estimate(shot.depth) for shot in views]
        origin, work = shots[0].world_from_camera[:3, 3], count * self._config.effort
        radiance = open_radiance("gaussians", self._device, origin, None, self._config.max_primitives)
        for shot in shots:
            radiance.grow(shot)
        radiance.refine(shots, round(STEPS * work), SECONDS * work)
        return radiance
