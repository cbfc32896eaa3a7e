"""Whether a surface that is still there also looks as it did. Depth cannot tell a poster from the wall behind it.

Points of a thing's best view are projected into the frame, and their colours are compared by normalised
cross-correlation. Colours are logarithms and count against their surroundings, so exposure and lighting cancel.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.rgbd.visibility import ON, DepthView
from cityvg_ros.scene.model.sensor_data import Keyframe

RADII = np.array([1, 2, 3, 5, 8])  # pixels; those of the box filters that an image is blurred with
ACROSS = 12  # radii of blur across a thing
INSIDE = 0  # a point of a sample lies on the mask
AROUND = 1  # it lies beside the mask
ELSEWHERE = 2  # it lies in the rest of the image
SAMPLES = (128, 64, 48)  # points of each of those
LEAST_VISIBLE = 0.6  # the share of a thing that must be in sight for it to be found changed
LEAST_POINTS = 12  # points without which a part of a sample tells nothing
LEAST_RADIUS = 0.5  # pixels of blur in the frame, below which the thing is too far away to be compared
MOST_ANGLE = 0.8  # radians between two views, beyond which gloss and parallax change any look
MOST_ZOOM = 2.0  # times as far away as the first view, beyond which the second shows too little of a pattern
LEAST_PIXELS = 100  # that a thing must cover in both views, away from its edge, to be found changed
SLACK_METRES = 0.08  # that the pose may be off, when others confirm it
DRIFT_METRES = 0.8  # that it may be off otherwise
PATTERN = 0.1  # the standard deviation of log colour, from which there is a pattern
ALIKE = 0.65  # the correlation from which a pattern is the same
UNLIKE = 0.45  # the correlation below which it is another
FOUND_AGAIN = 0.85  # the correlation from which it is the same after a search over the drift
FADED = 0.3  # the share of its contrast below which a pattern has gone
SAME_COLOR = 0.25  # the change of log colour within which a plain surface is the same
OTHER_HUE = 0.45  # the change of log chroma from which it is another
DIMMED = 0.4  # the change of log brightness from which a colour's weakest channel may be lost in the dark
CHANGED_POINT = 0.15  # the change of log colour from which a point has changed
CHANGED_SHARE = 0.5  # of its points, that must have changed for a thing to be another
BLENDED_SHARE = 0.25  # of the points around a thing, that have its colour once it has gone from them
BACKGROUND_SHARE = 0.5  # of those points, that have its colour if it is now their background
CLIPPED_SHARE = 0.3  # of points that are black or white, from which colour is not measured
_LOG = np.log(np.arange(256, dtype=np.float32) + 12)  # the offset keeps the noise of dark pixels small
_BLACK = _LOG[10]  # a channel up to this is clipped
_DARK = _LOG[20]  # one up to this has no reliable hue
_WHITE = _LOG[250]  # one from this on is clipped
TEXTURE_LEEWAY = 0.5  # the share of the allowed change of viewpoint within which texture alone counts
VARIANCE_FLOOR = 0.0025  # as a share of the old pattern's variance


class Appearance(Enum):
    RECOGNISED = auto()  # its pattern is there, which also confirms the pose
    SAME = auto()  # it has no pattern, and its colour is as it was
    UNSURE = auto()
    OTHER = auto()  # it has another pattern or hue
    BACKGROUND = auto()  # it has become like what is around it


class BlurredImage:
    """A colour image at the working resolution, blurred by each of `RADII`."""

    def __init__(self, color: Array, camera: Camera) -> None:
        small = cv2.resize(np.ascontiguousarray(color), (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        self.levels = [cv2.blur(small, (2 * radius + 1,) * 2) for radius in RADII.tolist()]


@dataclass(frozen=True, eq=False)
class AppearanceSample:
    """Sampled points and colours that record how a mask and its surroundings looked in a keyframe."""

    points: Array  # (P, 3) in the world
    colors: Array  # (P, 3) logarithms
    parts: Array  # (P,) `INSIDE`, `AROUND` or `ELSEWHERE`
    radius: float  # metres of blur
    seen_from: Array  # (3,)
    pixels: int  # of the mask, away from its edge

    @staticmethod
    def of(keyframe: Keyframe, mask: int, picture: BlurredImage) -> AppearanceSample:
        inside, depth, camera = keyframe.masks[mask].astype(np.uint8), keyframe.depth, keyframe.camera
        level = int(np.abs(RADII - np.sqrt(np.count_nonzero(inside)) / ACROSS).argmin())
        kernel = np.ones((2 * RADII[level] + 3,) * 2, np.uint8)
        core, near = cv2.erode(inside, kernel), cv2.dilate(inside, kernel)
        pixels = int(np.count_nonzero(core))
        core = core if pixels > np.count_nonzero(inside) / 4 else inside
        regions = (core > 0, cv2.dilate(near, kernel) > near, near == 0)
        rows = [
            _subsample(np.flatnonzero(each & (depth > 0)), most) for each, most in zip(regions, SAMPLES, strict=True)
        ]
        v, u = np.divmod(np.concatenate(rows), camera.width)
        z = depth[v, u]
        local = np.column_stack([(u - camera.cx) * z / camera.fx, (v - camera.cy) * z / camera.fy, z])
        parts, pose = np.repeat([INSIDE, AROUND, ELSEWHERE], list(map(len, rows))), keyframe.world_from_camera
        radius = RADII[level] * float(z[: len(rows[0]) or None].mean()) / camera.fx
        return AppearanceSample(
            apply(pose, local), _LOG[picture.levels[level][v, u]], parts, radius, pose[:3, 3], pixels
        )

    def compare(self, depth_view: DepthView, picture: BlurredImage, reach: float = SLACK_METRES) -> Appearance:
        """Compare it with a frame whose pose may be off by `reach` metres. What is hidden in the frame is left out."""
        is_seen = depth_view.judge(self.points) == ON
        inside, around, elsewhere = (self.parts[is_seen] == part for part in (INSIDE, AROUND, ELSEWHERE))
        if np.count_nonzero(inside) < LEAST_POINTS:
            return Appearance.UNSURE
        points, old = self.points[is_seen], self.colors[is_seen]
        local = apply(invert(depth_view.pose), points)
        scale = depth_view.camera.fx / local[inside, 2].mean()  # pixels in a metre
        if (radius := self.radius * scale) < LEAST_RADIUS:
            return Appearance.UNSURE
        image, pixels = picture.levels[np.abs(RADII - radius).argmin()], depth_view.camera.project(local)

        def match(rows: Array, metres: float) -> tuple[float, float, Array]:
            step = max(radius, 1.0)
            return _best_correlation(old[rows], pixels[rows], image, _LOG, step, max(round(metres * scale / step), 1))

        # The thing's own pattern counts if it has one, and else its contrast with what is around it.
        has_texture = _deviation(old[inside]) > PATTERN
        rows = inside if has_texture else ~elsewhere
        has_pattern = has_texture or _deviation(old[rows]) > PATTERN
        correlation, contrast, shift = match(rows, SLACK_METRES) if has_pattern else (0.0, 1.0, np.zeros(2))
        is_alike = correlation > ALIKE and contrast > FADED
        if has_texture and is_alike and correlation > FOUND_AGAIN:
            return Appearance.RECOGNISED
        new = _sample(image, pixels + shift if is_alike else pixels)
        if min(np.count_nonzero(around), np.count_nonzero(elsewhere)) < LEAST_POINTS:
            return Appearance.RECOGNISED if is_alike and has_texture else Appearance.UNSURE
        # (2, N, 3): how each point has changed, against what is around it and against the whole picture
        change = (new - old)[inside] - np.array([np.median((new - old)[p], 0) for p in (around, elsewhere)])[:, None]
        mean = change.mean(1)
        is_recolored = _chroma(mean).min() > OTHER_HUE
        if is_alike and not is_recolored:
            return Appearance.RECOGNISED
        if not has_pattern and np.linalg.norm(mean, axis=1).max() < SAME_COLOR:
            return Appearance.SAME
        # Shadows come and go as patterns too, but they change no hue and make nothing match its surroundings.
        blended = (np.abs(new[around] - np.median(new[inside], 0)).max(1) < CHANGED_POINT).mean()
        has_faded = has_pattern and blended > BLENDED_SHARE and _quartile(new[rows]) < FADED * _quartile(old[rows])
        is_lit = np.minimum(old, new)[inside].min(1) > _DARK  # a shadow does change the hue of a nearly black channel
        hues = np.where(is_lit, _chroma(change - mean[:, None]), 0)
        is_repainted = has_pattern and correlation < UNLIKE and _share_over(hues) > CHANGED_SHARE
        if not (is_recolored or has_faded or is_repainted) or _share_over(np.abs(change).max(2)) < CHANGED_SHARE:
            return Appearance.UNSURE
        # Fine texture changes with the viewpoint, so by itself it counts only from half as far aside.
        if not self._is_comparable(points[inside], depth_view, 1.0 if is_recolored or has_faded else TEXTURE_LEEWAY):
            return Appearance.UNSURE
        if _is_clipped(old, new, inside, around):
            return Appearance.UNSURE
        if has_pattern and reach > SLACK_METRES and match(~elsewhere, reach)[0] > FOUND_AGAIN:
            return Appearance.UNSURE
        return (
            Appearance.BACKGROUND
            if blended > BACKGROUND_SHARE and _quartile(new[inside]) < PATTERN
            else Appearance.OTHER
        )

    def _is_comparable(self, seen: Array, depth_view: DepthView, leeway: float) -> bool:
        """Say whether the frame shows most of the thing, large enough and from about the same place."""
        rays = np.array([self.seen_from, depth_view.pose[:3, 3]]) - seen.mean(0)
        zoom = float(np.linalg.norm(rays[1]) / np.linalg.norm(rays[0]))
        return bool(
            len(seen) >= LEAST_VISIBLE * np.count_nonzero(self.parts == INSIDE)
            and unit(rays[0]) @ unit(rays[1]) > np.cos(leeway * MOST_ANGLE)
            and zoom < MOST_ZOOM**leeway
            and self.pixels >= LEAST_PIXELS * max(zoom, 1) ** 2
        )


def _is_clipped(old: Array, new: Array, inside: Array, around: Array) -> bool:
    """Say whether darkness, overexposure or glare may account for the change. A white wall is clipped in both."""
    gain = float(np.median((new - old)[around]))
    darker = new if gain < 0 else old
    if abs(gain) > DIMMED and (darker[inside].min(1) <= _BLACK).mean() > CLIPPED_SHARE:
        return True
    then, now = ((colors.max(1) >= _WHITE) | (colors.max(1) <= _BLACK) for colors in (old, new))
    has_exposure_changed = abs(now[around].mean() - then[around].mean()) > CLIPPED_SHARE
    return bool(
        has_exposure_changed or now[inside].mean() - max(now[around].mean(), then[inside].mean()) > CLIPPED_SHARE
    )


def _chroma(change: Array) -> Array:
    """Return the size of (..., 3) changes of log colour, without that of brightness."""
    return np.asarray(np.linalg.norm(change - change.mean(-1, keepdims=True), axis=-1))


def _share_over(sizes: Array) -> float:
    """Return the share of points that have changed, by whichever of (2, N) measures finds fewer."""
    return float((sizes > CHANGED_POINT).mean(1).min())


def _deviation(colors: Array) -> float:
    return float(np.sqrt(np.square(colors - colors.mean(0)).mean()))


def _quartile(colors: Array) -> float:
    """Return the upper quartile of the distance from the median colour, which a few stray points do not sway."""
    return float(np.percentile(np.abs(colors - np.median(colors, 0)).max(1), 75))


def _subsample(rows: Array, most: int) -> Array:
    """Choose rows by the golden ratio, since a fixed stride would line up with the columns of the image."""
    return rows if len(rows) <= most else rows[(np.arange(most) * 0.6180339887 % 1 * len(rows)).astype(int)]


def _sample(image: Array, pixels: Array) -> Array:
    u, v = (pixels + 0.5).astype(int).T
    return np.asarray(_LOG[image[v.clip(0, len(image) - 1), u.clip(0, image.shape[1] - 1)]])


@njit(cache=True, nogil=True, fastmath=True)
def _best_correlation(
    old: Array, pixels: Array, image: Array, log: Array, step: float, steps: int
) -> tuple[float, float, Array]:
    """Search shifts of (N, 2) pixels for the best correlation. Return it, the ratio of contrasts, and the shift."""
    count, height, width = len(old), image.shape[0], image.shape[1]
    centred = old - old.sum(0) / count
    spread, sums = (centred**2).sum(), np.zeros(3)
    best, contrast, shift = -1.0, 0.0, np.zeros(2)
    for row in range(-steps, steps + 1):
        for column in range(-steps, steps + 1):
            product, squares, sums[:] = 0.0, 0.0, 0.0
            for i in range(count):
                u = min(max(int(pixels[i, 0] + column * step + 0.5), 0), width - 1)
                v = min(max(int(pixels[i, 1] + row * step + 0.5), 0), height - 1)
                for channel in range(3):
                    value = np.float64(log[image[v, u, channel]])
                    product += centred[i, channel] * value
                    squares += value * value
                    sums[channel] += value
            variance = max(squares - (sums[0] ** 2 + sums[1] ** 2 + sums[2] ** 2) / count, 0.0)
            # A small floor, so that the noise of a plain surface correlates with nothing.
            correlation = product / np.sqrt(spread * (variance + VARIANCE_FLOOR * spread))
            if correlation > best:
                best, contrast, shift[0], shift[1] = correlation, np.sqrt(variance / spread), column * step, row * step
    return best, contrast, shift
