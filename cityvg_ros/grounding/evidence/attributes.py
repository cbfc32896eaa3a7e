"""Evidence from what is measured of an object: its size, its shape and its mean colour."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.neighbours import closest
from cityvg_ros.scene.model.scene import Scene

MAX_RIVALS = 64
MANY = 3
FAINT = 0.1  # a belief; however many rivals have no more, none of them is likely to be meant
_DIMENSION = re.compile(r"(over |under )?([\d.]+(?:e[+-]\d+)?) m (tall|long|wide)")


def _bulk(boxes: Boxes) -> Array:
    if boxes.outlines:  # a field is no larger for lying on a slope
        return np.asarray(np.log(boxes.area + 0.01) / 2)
    return np.asarray(np.log(boxes.size + 0.1).sum(-1) / 2)


def _length(boxes: Boxes) -> Array:
    return np.asarray(np.log(boxes.length + 0.05))


def _height(boxes: Boxes) -> Array:
    return np.asarray(np.log(boxes.size[:, 2] + 0.05))


def _elongation(boxes: Boxes) -> Array:
    """As seen from the front for a picture, and from above for a table."""
    width = boxes.width
    upright = (width < 0.25) & (width < boxes.size[:, 2])
    return np.asarray(np.abs(_length(boxes) - np.where(upright, _height(boxes), np.log(width + 0.05))))


def _raggedness(boxes: Boxes) -> Array:
    """0 for an outline that fills its box."""
    return np.asarray(3 * (1 - (boxes.area + 1e-9) / (boxes.size[:, :2].prod(1) + 1e-9)))


def _tint(channel: int) -> Callable[[Boxes, Array], Array]:
    return lambda _, rgb: (np.delete(rgb, channel, 1).max(1) - rgb[:, channel]) / 100


# Each gives a key from boxes and RGB colours. It is least for the best candidate, and a difference of 0.1 is clear.
_KEYS: dict[str, Callable[[Boxes, Array], Array]] = {
    "largest": lambda boxes, _: -_bulk(boxes),
    "smallest": lambda boxes, _: _bulk(boxes),
    "tallest": lambda boxes, _: -_height(boxes),
    "shortest": lambda boxes, _: _height(boxes) + 0.3 * _length(boxes),
    "longest": lambda boxes, _: -_length(boxes),
    "narrowest": lambda boxes, _: _length(boxes),
    "highest": lambda boxes, _: -boxes.center[:, 2],
    "lowest": lambda boxes, _: boxes.center[:, 2],
    "darkest": lambda _, rgb: rgb.mean(1) / 120,
    "palest": lambda _, rgb: -rgb.mean(1) / 120,
    "reddest": _tint(0),
    "greenest": _tint(1),
    "bluest": _tint(2),
    "round": lambda boxes, _: _elongation(boxes),
    "square": lambda boxes, _: _elongation(boxes) + _raggedness(boxes),
    "oval": lambda boxes, _: -np.minimum(_elongation(boxes), 0.4),
    "rectangular": lambda boxes, _: _raggedness(boxes) - np.minimum(_elongation(boxes), 0.4),
}
SHAPES = ("round", "square", "oval", "rectangular")  # a box only hints at these, so a picture judges them too
# A plain adjective is its superlative, meant less strictly.
PLAIN = {"large": "largest", "small": "smallest", "tall": "tallest", "short": "shortest", "long": "longest"}
PLAIN |= {"narrow": "narrowest", "high": "highest", "low": "lowest"} | {shape: shape for shape in SHAPES}


def is_measure(word: str) -> bool:
    return word in _KEYS or word in PLAIN or word == "alone" or bool(_DIMENSION.fullmatch(word))


def measure(word: str, boxes: Boxes, colors: Array, belief: Array, rank: int) -> Array | None:
    """(N,) how well each candidate suits the word; None if that needs colours and there are none."""
    if stated := _DIMENSION.fullmatch(word):
        size = {"tall": boxes.size[:, 2], "long": boxes.length, "wide": boxes.width}[stated[3]]
        off = np.log((size + 0.01) / (float(stated[2]) + 0.01))
        return np.asarray(
            expit(off * (40 if stated[1] == "over " else -40)) if stated[1] else np.exp(-((off / 0.2) ** 2))
        )
    key = _solitude(boxes, belief) if word == "alone" else _KEYS[PLAIN.get(word, word)](boxes, colors)
    known = ~np.isnan(key)
    if not known.any():
        return None
    key = np.where(known, key, np.nanmax(key) + 1)
    if word == "alone" and belief.sum() > 10 * belief.max():  # among very many, any that is lonelier than most
        return np.asarray(expit((np.median(key[belief > 0.3 * belief.max()]) - key) / 0.1))
    if word not in PLAIN or rank > 1:
        return ranks_at(key, 0.05, belief, rank)
    best = key[belief >= 0.5 * belief.max()].min()
    if belief.sum() > MANY * belief.max():  # among many, a small one is any that is smaller than most
        order = np.argsort(key)
        best = key[order[np.searchsorted(np.cumsum(belief[order]), 0.3 * belief.sum())]]
    return np.asarray(np.exp(-((np.maximum(key - best, 0) / 0.35) ** 2)))


def _solitude(boxes: Boxes, belief: Array) -> Array:
    real = np.flatnonzero(belief > 0.3 * belief.max())
    distance = closest(boxes.center[real], boxes.center, 2)[0]
    return np.asarray(
        -0.3 * np.log(np.minimum(np.where(distance[:, 0] > 0, distance[:, 0], distance[:, 1]), 1e6) + 0.01)
    )


def ranks_at(key: Array, softness: float, belief: Array, rank: int = 1) -> Array:
    """The chance that exactly `rank` - 1 real candidates have a lower key than each one.

    `belief` is the chance that a candidate is real, so a doubtful one in front costs little.
    """
    is_crowded = belief[(belief > 0.05) & (belief <= FAINT)].sum() > 1  # by things that failed an earlier clause
    plausible = np.flatnonzero(belief > (FAINT if is_crowded else 0.05))
    order = plausible[np.argsort(key[plausible], kind="stable")]
    # Those that very many are ahead of have no chance, so only the front of the order is compared.
    rivals = order[: max(np.searchsorted(np.cumsum(belief[order]), rank + 10) + 1, 2)][: MAX_RIVALS + 2 * rank]
    open_ = np.flatnonzero(key <= key[rivals[-1]] + 10 * softness) if len(rivals) < len(order) else np.arange(len(key))
    ahead = 0.995 * belief[rivals] * expit((key[open_, None] - key[rivals]) / softness) * (open_[:, None] != rivals)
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
_SUNLIT = _MEASURED | {"dark": (0, 0.52), "gray": (0.3, 0.75), "white": (0.82, 1), "pale": (0.7, 1)}
_SHADES = ("dark", "pale")
COLORS = {*HUES, *_MEASURED}


def true_colors(scene: Scene) -> Array:
    """(N, 3). Pictures from the air are hazy and tinted; the darkest things and the roofs and paving tell how."""
    (labels, codes), aerial = scene.labels, scene.seen_by("lidar", "survey") & ~np.isnan(scene.colors[:, 0])
    built = aerial & (scene.is_in(["building"]) | np.isin(labels, ("road", "parking lot"))[codes])
    if built.sum() < 20:
        return scene.colors
    colors = scene.colors.copy()
    gray, haze = np.median(colors[built], 0), 0.8 * np.percentile(colors[aerial].min(1), 1)
    colors[aerial] = np.clip((colors[aerial] * gray.mean() / gray - haze) * 255 / (255 - haze), 0, 255)
    return colors


def color_fit(words: list[str], rgb: Array, exact: bool, sunlit: bool = False) -> Array:
    """(N, 3) RGB to (N,) from 0 to 1; NaN where the colour is unknown, or if no word is a colour."""
    hues = [_fit(word, rgb, exact, sunlit) for word in words if word in COLORS and word not in _SHADES]
    shades = [_fit(word, rgb, exact, sunlit) for word in words if word in _SHADES]
    if not hues:
        return shades[0] if shades else np.full(len(rgb), np.nan)
    # A mix need not average to any of its colours.
    return np.asarray(np.max(hues, 0) ** (1 / len(hues)) * (0.25 + 0.75 * shades[0] if shades else 1))


def _fit(word: str, rgb: Array, exact: bool, sunlit: bool) -> Array:
    red, green, blue = np.ascontiguousarray(rgb.T) / 255
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    saturation = (brightest - darkest) / (brightest + 0.12)
    low, high = (_PAINT if exact else _SUNLIT if sunlit else _MEASURED).get(word, (0, 1))
    fit = _falloff(np.maximum(low - brightest, brightest - high), 0.08 if exact else 0.14 if sunlit else 0.2)
    if word in HUES:
        middle, width = HUES[word]
        hue = np.degrees(np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue))
        off = np.abs((hue - middle + 180) % 360 - 180)
        # The hue of a nearly grey thing is noise.
        vivid = np.clip(saturation / (0.25 if word in ("red", "orange", "yellow") else 0.15), 0, 1)
        if exact and word != "beige":
            vivid = np.clip((saturation - 0.1) / 0.2, 0, 1)
        fit = fit * (vivid * _falloff(off - width / 2, min(width, 25)) + 0.025 * (1 - vivid))
    elif word not in _SHADES:
        fit = fit * _falloff(np.minimum(saturation, 3 * (brightest - darkest)) - 0.18, 0.18)  # black has no hue
    return np.asarray(fit)


def _falloff(excess: Array, scale: float) -> Array:
    return np.asarray(np.exp(-((np.maximum(excess, 0) / scale) ** 2)))
