"""Evidence from what is measured of an object: its size, its shape and its mean colour."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.neighbours import closest
from cityvg_ros.scene.model.scene import Scene

# A key orders candidates: it is least for the best, and a difference of 0.1 is clear. A belief is a chance.
KEY_SOFTNESS = 0.05  # difference in key that is just noticeable
LEVEL_SOFTNESS = 0.15  # the same for "highest" and "lowest", as a share of the things' own height
PLAIN_TOLERANCE = 0.35  # difference in key from the best at which a plain adjective's fit falls to 1/e
PLAIN_QUANTILE = 0.3  # among many candidates, the share that a plain adjective fits fully
MANY = 3  # candidates, counted by belief, that are many for a plain adjective
MANY_FOR_ALONE = 10  # the same for "alone"
LIKELY_SHARE = 0.5  # share of the best belief from which a candidate sets the standard for a plain adjective
NEIGHBOUR_SHARE = 0.3  # share of the best belief from which a candidate keeps another from being alone
SIZE_TOLERANCE = 0.2  # log ratio to a stated size at which the fit falls to 1/e
BOUND_SHARPNESS = 40  # log-odds of "over" or "under" a stated size, per log ratio
MAX_ELONGATION = 0.4  # log ratio of sides beyond which a thing is no more oval or rectangular
MAX_UPRIGHT_WIDTH = 0.25  # metres; a thinner thing's shape is seen from the front
BRIGHTNESS_PER_KEY = 120  # levels of 255
TINT_PER_KEY = 100  # levels of 255
_DIMENSION = re.compile(r"(over |under )?([\d.]+(?:e[+-]\d+)?) m (tall|long|wide)")


def _bulk(boxes: Boxes) -> Array:
    if boxes.is_outlined.any():  # a field is no larger for lying on a slope
        return np.asarray(np.log(boxes.area + 0.01) / 2)
    return np.asarray(np.log(boxes.size + 0.1).sum(-1) / 2)


def _length(boxes: Boxes) -> Array:
    return np.asarray(np.log(boxes.length + 0.05))


def _narrowness(boxes: Boxes) -> Array:
    """Measure a strip's mean width, even if it winds, and the front of a piece of furniture."""
    return np.asarray(np.log(boxes.area / boxes.perimeter + 0.01)) if boxes.is_outlined.all() else _length(boxes)


def _height(boxes: Boxes) -> Array:
    return np.asarray(np.log(boxes.size[:, 2] + 0.05))


def _elongation(boxes: Boxes) -> Array:
    """Measure the log ratio of the sides, as seen from the front for a picture, and from above for a table."""
    width = boxes.width
    upright = (width < MAX_UPRIGHT_WIDTH) & (width < boxes.size[:, 2])
    return np.asarray(np.abs(_length(boxes) - np.where(upright, _height(boxes), np.log(width + 0.05))))


def _raggedness(boxes: Boxes) -> Array:
    """Measure how much of its box an outline leaves empty; 0 if it fills it."""
    return np.asarray(3 * (1 - (boxes.area + 1e-9) / (boxes.size[:, :2].prod(1) + 1e-9)))


def _tint(channel: int) -> Callable[[Boxes, Array], Array]:
    return lambda _, rgb: (np.delete(rgb, channel, 1).max(1) - rgb[:, channel]) / TINT_PER_KEY


# Each gives a word's key from boxes and RGB colours.
_KEYS: dict[str, Callable[[Boxes, Array], Array]] = {
    "largest": lambda boxes, _: -_bulk(boxes),
    "smallest": lambda boxes, _: _bulk(boxes),
    "tallest": lambda boxes, _: -_height(boxes),
    "shortest": lambda boxes, _: _height(boxes) + 0.3 * _length(boxes),
    "longest": lambda boxes, _: -_length(boxes),
    "narrowest": lambda boxes, _: _narrowness(boxes),
    "highest": lambda boxes, _: -boxes.center[:, 2],
    "lowest": lambda boxes, _: boxes.center[:, 2],
    "darkest": lambda _, rgb: rgb.mean(1) / BRIGHTNESS_PER_KEY,
    "palest": lambda _, rgb: -rgb.mean(1) / BRIGHTNESS_PER_KEY,
    "reddest": _tint(0),
    "greenest": _tint(1),
    "bluest": _tint(2),
    "round": lambda boxes, _: _elongation(boxes),
    "square": lambda boxes, _: _elongation(boxes) + _raggedness(boxes),
    "oval": lambda boxes, _: -np.minimum(_elongation(boxes), MAX_ELONGATION),
    "rectangular": lambda boxes, _: _raggedness(boxes) - np.minimum(_elongation(boxes), MAX_ELONGATION),
}
SHAPES = ("round", "square", "oval", "rectangular")  # a box only hints at these, so a picture judges them too
# A plain adjective is its superlative, meant less strictly.
PLAIN = {"large": "largest", "small": "smallest", "tall": "tallest", "short": "shortest", "long": "longest"}
PLAIN |= {"narrow": "narrowest", "high": "highest", "low": "lowest"} | {shape: shape for shape in SHAPES}


def is_measure(word: str) -> bool:
    return word in _KEYS or word in PLAIN or word == "alone" or bool(_DIMENSION.fullmatch(word))


def measure(word: str, boxes: Boxes, colors: Array, belief: Array, rank: int) -> Array | None:
    """Score (N,) how well each candidate suits the word. Return None if that needs colours and there are none."""
    if stated := _DIMENSION.fullmatch(word):
        size = {"tall": boxes.size[:, 2], "long": boxes.length, "wide": boxes.width}[stated[3]]
        off = np.log((size + 0.01) / (float(stated[2]) + 0.01))
        if stated[1]:
            return np.asarray(expit(BOUND_SHARPNESS * (off if stated[1] == "over " else -off)))
        return np.asarray(np.exp(-((off / SIZE_TOLERANCE) ** 2)))
    key = _isolation(boxes, belief) if word == "alone" else _KEYS[PLAIN.get(word, word)](boxes, colors)
    known = ~np.isnan(key)
    if not known.any():
        return None
    key = np.where(known, key, np.nanmax(key) + 1)
    if word == "alone" and belief.sum() > MANY_FOR_ALONE * belief.max():  # any that is lonelier than most
        return np.asarray(expit((np.median(key[belief > NEIGHBOUR_SHARE * belief.max()]) - key) / (2 * KEY_SOFTNESS)))
    if word not in PLAIN or rank > 1:
        softness = KEY_SOFTNESS
        if PLAIN.get(word, word) in (
            "highest",
            "lowest",
        ):  # books in a pile are nearer in height than chairs can be told
            softness = LEVEL_SOFTNESS * float(np.average(boxes.size[:, 2], weights=belief + 1e-9)) + 0.005
        return rank_probability(key, softness, belief, rank)
    best = key[belief >= LIKELY_SHARE * belief.max()].min()
    if belief.sum() > MANY * belief.max():  # among many, a small one is any that is smaller than most
        order = np.argsort(key)
        best = key[order[np.searchsorted(np.cumsum(belief[order]), PLAIN_QUANTILE * belief.sum())]]
    return np.asarray(falloff(key - best, PLAIN_TOLERANCE))


def _isolation(boxes: Boxes, belief: Array) -> Array:
    real = np.flatnonzero(belief > NEIGHBOUR_SHARE * belief.max())
    distance = closest(boxes.center[real], boxes.center, 2)[0]
    return np.asarray(
        -0.3 * np.log(np.minimum(np.where(distance[:, 0] > 0, distance[:, 0], distance[:, 1]), 1e6) + 0.01)
    )


MAX_RIVALS = 64  # candidates that each is compared with for a rank
MIN_RIVAL_BELIEF = 0.05  # belief that a rival needs
MIN_RIVAL_BELIEF_IN_CROWD = 0.1  # the same, where many things that failed an earlier clause have a little
MAX_RIVAL_CHANCE = 0.995  # the chance that even a certain rival is ahead, so that no rank is ruled out


def rank_probability(key: Array, softness: float, belief: Array, rank: int = 1) -> Array:
    """Compute the chance that exactly `rank` - 1 real candidates have a lower key than each one.

    `belief` is the chance that a candidate is real, so a doubtful one in front costs little.
    """
    is_crowded = belief[(belief > MIN_RIVAL_BELIEF) & (belief <= MIN_RIVAL_BELIEF_IN_CROWD)].sum() > 1
    plausible = np.flatnonzero(belief > (MIN_RIVAL_BELIEF_IN_CROWD if is_crowded else MIN_RIVAL_BELIEF))
    order = plausible[np.argsort(key[plausible], kind="stable")]
    # Those that very many are ahead of have no chance, so only the front of the order is compared.
    rivals = order[: max(np.searchsorted(np.cumsum(belief[order]), rank + 10) + 1, 2)][: MAX_RIVALS + 2 * rank]
    open_ = np.flatnonzero(key <= key[rivals[-1]] + 10 * softness) if len(rivals) < len(order) else np.arange(len(key))
    ahead = MAX_RIVAL_CHANCE * belief[rivals] * expit((key[open_, None] - key[rivals]) / softness)
    ahead *= open_[:, None] != rivals
    chances = np.zeros(len(key))
    if rank == 1:
        chances[open_] = (1 - ahead).prod(1)
        return chances
    counts = np.zeros((rank, len(open_)))  # the chance of each number of rivals ahead
    counts[0] = 1
    for chance in ahead.T:
        counts[1:] = counts[1:] * (1 - chance) + counts[:-1] * chance
        counts[0] *= 1 - chance
    chances[open_] = counts[-1]
    return chances


# Hue in degrees, and how far from it the word still fits.
HUES = {
    "red": (358, 16),
    "orange": (26, 12),
    "yellow": (52, 14),
    "green": (120, 50),
    "blue": (215, 38),
    "purple": (285, 30),
    "pink": (335, 28),
    "brown": (26, 22),
    "beige": (38, 18),
}
# The range of brightness, from 0 to 1. Light and shade make white look grey, so the ranges overlap; less so for paint.
_MEASURED = {
    "black": (0, 0.3),
    "dark": (0, 0.4),
    "gray": (0.25, 0.72),
    "silver": (0.3, 0.75),
    "white": (0.58, 1),
    "pale": (0.52, 1),
    "brown": (0.18, 0.68),
    "beige": (0.48, 1),
    "pink": (0.55, 1),
    "yellow": (0.5, 1),
    "orange": (0.55, 1),
}
_PAINT = _MEASURED | {"black": (0, 0.22), "gray": (0.33, 0.66), "silver": (0.58, 0.8), "white": (0.86, 1)}
_PAINT |= {"orange": (0.72, 1), "brown": (0.18, 0.6), "pink": (0.8, 1), "dark": (0, 0.45), "pale": (0.65, 1)}
_SUNLIT = _MEASURED | {"dark": (0, 0.52), "gray": (0.3, 0.75), "white": (0.82, 1), "pale": (0.7, 1), "blue": (0.62, 1)}
_SHADES = ("dark", "pale")
COLORS = {*HUES, *_MEASURED}
MAX_HUE_TOLERANCE = 25  # degrees beyond a word's range at which its fit falls to 1/e, at most
VIVID = 0.15  # saturation from which a measured hue is trusted fully
VIVID_WARM = 0.25  # the same for red, orange and yellow, which warm light mimics
GRAY_AS_HUE = 0.025  # the fit of any hue's word to a grey thing
MAX_GRAY_SATURATION = 0.18  # saturation up to which a thing is black, grey or white
SHADE_FLOOR = 0.25  # share of a hue's fit that remains if "dark" or "pale" is wrong
MIN_GRAY_SAMPLES = 20  # roofs and paved areas that are needed to estimate the tint
HAZE_SHARE = 0.8  # share of the darkest things' brightness that is taken to be haze


class Lighting(NamedTuple):
    """How the colours of a scene relate to the words for them."""

    brightness: dict[str, tuple[float, float]]  # the range of each word
    tolerance: float  # brightness outside that range at which the fit falls to 1/e

    @staticmethod
    def of(scene: Scene) -> Lighting:
        return PAINT if scene.is_given_outdoors else SUNLIT if scene.is_aerial else MEASURED


PAINT = Lighting(_PAINT, 0.08)
SUNLIT = Lighting(_SUNLIT, 0.14)
MEASURED = Lighting(_MEASURED, 0.2)


def dehazed_colors(scene: Scene) -> Array:
    """Return (N, 3) colours without the haze and tint of aerial pictures.

    The tint is estimated by taking roofs and paving to be grey, and the haze from the darkest things.
    """
    (labels, codes), aerial = scene.labels, scene.seen_by("lidar", "survey") & ~np.isnan(scene.colors[:, 0])
    built = aerial & (scene.is_in(["building"]) | np.isin(labels, ("road", "parking lot"))[codes])
    if built.sum() < MIN_GRAY_SAMPLES:
        return scene.colors
    colors = scene.colors.copy()
    gray, haze = np.median(colors[built], 0), HAZE_SHARE * np.percentile(colors[aerial].min(1), 1)
    colors[aerial] = np.clip((colors[aerial] * gray.mean() / gray - haze) * 255 / (255 - haze), 0, 255)
    return colors


def color_fit(words: list[str], rgb: Array, lighting: Lighting) -> Array:
    """Score (N, 3) RGB colours from 0 to 1; NaN where the colour is unknown, or if no word is a colour."""
    if lighting is SUNLIT and "dark" in words:  # else a thing that is dark and bluish is taken to lie in haze
        lighting = SUNLIT._replace(brightness=_SUNLIT | {"blue": (0, 1)})
    hues = [_fit(word, rgb, lighting) for word in words if word in COLORS and word not in _SHADES]
    shades = [_fit(word, rgb, lighting) for word in words if word in _SHADES]
    if not hues:
        return shades[0] if shades else np.full(len(rgb), np.nan)
    # A mix need not average to any of its colours.
    shade = SHADE_FLOOR + (1 - SHADE_FLOOR) * shades[0] if shades else 1
    return np.asarray(np.max(hues, 0) ** (1 / len(hues)) * shade)


def _fit(word: str, rgb: Array, lighting: Lighting) -> Array:
    red, green, blue = np.ascontiguousarray(rgb.T) / 255
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    saturation = (brightest - darkest) / (brightest + 0.12)
    low, high = lighting.brightness.get(word, (0, 1))
    fit = falloff(np.maximum(low - brightest, brightest - high), lighting.tolerance)
    if word in HUES:
        middle, width = HUES[word]
        hue = np.degrees(np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue))
        off = np.abs((hue - middle + 180) % 360 - 180)
        # The hue of a nearly grey thing is noise.
        vivid = np.clip(saturation / (VIVID_WARM if word in ("red", "orange", "yellow") else VIVID), 0, 1)
        if lighting is PAINT and word != "beige":
            vivid = np.clip((saturation - 0.1) / 0.2, 0, 1)
        fit = fit * (vivid * falloff(off - width / 2, min(width, MAX_HUE_TOLERANCE)) + GRAY_AS_HUE * (1 - vivid))
    elif word not in _SHADES:
        saturation = np.minimum(saturation, 3 * (brightest - darkest))  # black has no hue
        fit = fit * falloff(saturation - MAX_GRAY_SATURATION, MAX_GRAY_SATURATION)
    return np.asarray(fit)


def falloff(excess: Array, scale: Array | float) -> Array:
    """Return 1 where `excess` is not positive, and a Gaussian beyond, which is 1/e at `scale`."""
    return np.asarray(np.exp(-((np.maximum(excess, 0) / scale) ** 2)))
