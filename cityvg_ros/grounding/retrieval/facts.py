"""What is measured of each object that a description could mention: its colour, shape, landmarks and neighbours."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import gap, horizontal_gap
from cityvg_ros.geometry.neighbours import nearest
from cityvg_ros.grounding.evidence.attributes import COLORS, color_fit, true_colors
from cityvg_ros.grounding.spatial import relations
from cityvg_ros.grounding.spatial.layout import family, find_rows
from cityvg_ros.language.tree import COMPASS_POINTS
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.scene import Scene, distinct_objects
from cityvg_ros.scene.storage import graph

SURE, LEAST_COLOR, LEAST_SCORE = 0.5, 0.3, 0.2  # of a relation, a colour, and a camera's object
DARK, PALE = 0.42, 0.7
LONGEST_ROW = 20
_HUES = sorted(COLORS - {"dark", "pale", "silver"})
_SECOND_CHOICES = ("gray", "beige", "black", "orange", "pink", "purple")  # where another word fits as well
_CONTACTS = ("inside", "on", "above", "below")


@dataclass(frozen=True)
class Tie:
    """A relation, by its type in the lexicon, to other objects of the scene."""

    relation: str
    rows: tuple[int, ...]
    close: bool = False  # of a bearing: it is also beside it


@dataclass(eq=False)
class Facts:
    row: int
    noun: str
    name: str = ""
    color: str = ""
    size: str = ""  # among its kind
    shape: str = ""
    ties: list[Tie] = field(default_factory=list)  # the graph's edges first
    place: tuple[int, int] | None = None  # from the left of its row, counting from 1, and the length of that row


def gather(scene: Scene) -> dict[int, Facts]:
    """By row, for one of each set of hypotheses that share their space."""
    if not scene.objects:
        return {}
    nouns = np.array([noun_of(thing.label) for thing in scene.objects])
    facts: dict[int, Facts] = {}
    for noun in np.unique(nouns).tolist():
        rows = np.flatnonzero((nouns == noun) & (~scene.seen_by("camera") | (scene.scores >= LEAST_SCORE)))
        if scene.seen_by("camera")[rows].any():
            rows = rows[distinct_objects(scene, rows, np.log(scene.scores[rows] + 1e-9), 0 * rows)]
        kind = {row: Facts(row, noun, scene.objects[row].name) for row in rows.tolist()}
        facts |= _measured(scene, rows, kind) if kind else {}
    facts = dict(sorted(facts.items()))
    likely = np.array([*facts], int)
    _paint(scene, likely, facts)
    named = np.array([row for row in facts if facts[row].name], int)
    _tie(scene, likely, named, graph.LANDMARK_EDGES, 3 * graph.LANDMARK_REACH, facts)
    if scene.is_outdoors:
        notable = likely[np.isin(scene.categories[likely], ("building", "water")) | (nouns[likely] == "parking lot")]
        if len(area := scene.boxes.area[notable]) > 20:
            notable = notable[area >= np.quantile(area, 0.6)]
        _tie(scene, likely, np.setdiff1d(notable, named), 2, 25, facts)
    else:
        _tie(scene, likely, np.setdiff1d(likely, named), graph.NEIGHBOUR_EDGES, graph.NEIGHBOUR_REACH, facts)
    _line_up(scene, np.array([row for row in likely if family(facts[row].noun) in ("vehicle", "house")], int), facts)
    return facts


def _paint(scene: Scene, rows: Array, facts: dict[int, Facts]) -> None:
    """As in the picture, and as it would be without haze."""
    colors = [rgb[rows] for rgb in (scene.colors, true_colors(scene))]
    fit = partial(color_fit, exact=scene.is_exact, sunlit=scene.is_aerial)
    fits = np.nan_to_num([np.mean([fit([word], rgb) for rgb in colors], 0) for word in _HUES])
    fits[np.isin(_HUES, _SECOND_CHOICES)] *= 0.7
    if scene.is_aerial:  # dry grass and bare earth
        fits[np.isin(_HUES, ("orange", "yellow"))] *= 0.6
    brightness = colors[0].mean(1) / 255
    for i, row in enumerate(rows.tolist()):
        hue = _HUES[fits[:, i].argmax()]
        shade = "dark " if brightness[i] < DARK else "pale " if brightness[i] > PALE else ""
        if fits[:, i].max() > LEAST_COLOR and scene.categories[row] != "vegetation":
            facts[row].color = shade * (hue not in ("black", "white") and not scene.is_exact) + hue


def _measured(scene: Scene, rows: Array, facts: dict[int, Facts]) -> dict[int, Facts]:
    """Sizes and shapes, for the things of one kind."""
    boxes = scene.boxes[rows]
    shares, fills = boxes.area / (np.median(boxes.area) + 1e-9), boxes.area / (boxes.size[:, :2].prod(1) + 1e-9)
    for row, share, fill in zip(rows.tolist(), shares, fills, strict=True):
        facts[row].size = "huge" if share > 10 else "large" if share > 2.5 else "small" if share < 0.5 else ""
        if scene.objects[row].rings and fill > 0.85 and scene.categories[row] in ("building", "ground"):
            facts[row].shape = "rectangular"
    if len(rows) > 1 and boxes.area.max() > 1.1 * np.sort(boxes.area)[-2]:
        facts[int(rows[boxes.area.argmax()])].size = "largest"
    return facts


def _tie(scene: Scene, rows: Array, anchors: Array, count: int, reach: float, facts: dict[int, Facts]) -> None:
    """Each edge's plainest relation: a contact if there is one, else a bearing outdoors and nearness indoors."""
    if not len(anchors):
        return
    others = anchors[nearest(scene.boxes[rows], scene.boxes[anchors], 2 * count)]  # (N, k)
    a, b = scene.boxes[rows][:, None], scene.boxes[others]
    gaps = np.where(others == rows[:, None], np.inf, gap(a, b))
    contacts = np.array([relations.PAIRWISE[word](a, b) for word in _CONTACTS])
    contacts[0] *= (a.area < b.area) * (1 if scene.is_outdoors else 1 - contacts[1])
    if scene.is_outdoors:  # where one patch of ground is higher than the next, it is not on it
        contacts[1:] = 0
        contacts[2] = (np.array([facts[row].noun for row in rows]) == "bridge")[:, None] & (horizontal_gap(a, b) == 0)
        contacts[0] *= 1 - contacts[2]
    offset = a.center[..., :2] - relations.nearest_stretch(a, b).center[..., :2]
    points = np.round((np.arctan2(offset[..., 1], offset[..., 0]) - scene.east) / (np.pi / 4)).astype(int) % 8
    is_beside = relations.beside(a, b) > SURE
    for i, j in ((i, j) for i, some in enumerate(gaps.argsort(1)[:, :count]) for j in some if gaps[i, j] <= reach):
        if contacts[:, i, j].max() > SURE:
            word = _CONTACTS[contacts[:, i, j].argmax()]
        elif scene.is_outdoors:
            word = COMPASS_POINTS[points[i, j]]
        else:
            word = "beside" if is_beside[i, j] else "near"
        is_close = bool(is_beside[i, j]) and word in COMPASS_POINTS
        facts[int(rows[i])].ties.append(Tie(word, (int(others[i, j]),), is_close))


def _line_up(scene: Scene, rows: Array, facts: dict[int, Facts]) -> None:
    for category in np.unique(scene.categories[rows]):
        groups = find_rows(scene.boxes, rows[scene.categories[rows] == category])
        for start, size, axis in zip(groups.starts, groups.sizes.tolist(), groups.axes, strict=True):
            runs_east = axis @ relations.bearing("east", scene.east) > 0
            members = groups.members[start : start + size].tolist()[:: 1 if runs_east else -1]
            for i, row in enumerate(members):
                facts[row].place = (i + 1, size) if size <= LONGEST_ROW else None
                facts[row].ties += [Tie("between", (members[i - 1], members[i + 1]))] if 0 < i < size - 1 else []
