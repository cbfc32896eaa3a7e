"""What is measured of each object that a description could mention: its colour, shape, landmarks and neighbours."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import gap, horizontal_gap
from cityvg_ros.geometry.neighbours import nearest
from cityvg_ros.grounding.evidence.attributes import COLORS, Lighting, color_fit, dehazed_colors
from cityvg_ros.grounding.spatial import relations
from cityvg_ros.grounding.spatial.layout import family, find_rows
from cityvg_ros.language.tree import COMPASS_POINTS
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage import edge_store

MIN_RELATION_FIT = 0.5  # fit from which a relation is stated
MIN_COLOR_FIT = 0.3  # the same for a colour
DARK = 0.42  # brightness, from 0 to 1, under which a colour is dark
PALE = 0.7  # and over which it is pale
SECOND_CHOICE = 0.7  # factor on the fit of a colour that people name less readily
DRY_GROUND = 0.6  # factor on orange and yellow in a survey, where they are mostly dry grass and bare earth
HUGE = 10  # area over the median of its kind from which a thing is huge
LARGE = 2.5  # or large
SMALL = 0.5  # and under which it is small
LARGEST_LEAD = 1.1  # area over the second largest from which a thing is the largest
RECTANGULAR = 0.85  # share of its box that a rectangular outline fills
LONGEST_ROW = 20  # things in a row whose places are stated
NOTABLE_EDGES = 2  # unnamed buildings, waters and car parks that a thing outdoors is related to
NOTABLE_REACH = 25  # metres within which they must be
MANY_NOTABLE = 20  # if there are more of them,
NOTABLE_QUANTILE = 0.6  # only those above this quantile of area count
_HUES = sorted(COLORS - {"dark", "pale", "silver"})
_SECOND_CHOICES = ("gray", "beige", "black", "orange", "pink", "purple")  # where another word fits as well
_CONTACTS = ("inside", "on", "above", "below")


@dataclass(frozen=True)
class Edge:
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
    edges: list[Edge] = field(default_factory=list)  # the graph's edges first
    place: tuple[int, int] | None = None  # from the left of its row, counting from 1, and the length of that row


def gather(scene: Scene) -> dict[int, Facts]:
    """Measure the facts of each row."""
    if not scene.objects:
        return {}
    nouns = np.array([noun_of(thing.label) for thing in scene.objects])
    facts: dict[int, Facts] = {}
    for noun in np.unique(nouns).tolist():
        rows = np.flatnonzero(nouns == noun)
        kind = {row: Facts(row, noun, scene.objects[row].name) for row in rows.tolist()}
        facts |= _add_sizes(scene, rows, kind)
    facts = dict(sorted(facts.items()))
    likely = np.array([*facts], int)
    _add_colors(scene, likely, facts)
    named = np.array([row for row in facts if facts[row].name], int)
    _add_edges(scene, likely, named, edge_store.LANDMARK_EDGES, 3 * edge_store.LANDMARK_REACH, facts)
    if scene.is_outdoors:
        notable = likely[np.isin(scene.categories[likely], ("building", "water")) | (nouns[likely] == "parking lot")]
        if len(area := scene.boxes.area[notable]) > MANY_NOTABLE:
            notable = notable[area >= np.quantile(area, NOTABLE_QUANTILE)]
        _add_edges(scene, likely, np.setdiff1d(notable, named), NOTABLE_EDGES, NOTABLE_REACH, facts)
    else:
        _add_edges(
            scene, likely, np.setdiff1d(likely, named), edge_store.NEIGHBOUR_EDGES, edge_store.NEIGHBOUR_REACH, facts
        )
    _add_row_places(
        scene, np.array([row for row in likely if family(facts[row].noun) in ("vehicle", "house")], int), facts
    )
    return facts


def _add_colors(scene: Scene, rows: Array, facts: dict[int, Facts]) -> None:
    """Name each object's colour, from its mean fit as pictured and without the haze."""
    colors = [rgb[rows] for rgb in (scene.colors, dehazed_colors(scene))]
    fits = np.nan_to_num([np.mean([color_fit([word], rgb, Lighting.of(scene)) for rgb in colors], 0) for word in _HUES])
    fits[np.isin(_HUES, _SECOND_CHOICES)] *= SECOND_CHOICE
    if scene.is_aerial:
        fits[np.isin(_HUES, ("orange", "yellow"))] *= DRY_GROUND
    brightness = colors[0].mean(1) / 255
    for i, row in enumerate(rows.tolist()):
        hue = _HUES[fits[:, i].argmax()]
        shade = "dark " if brightness[i] < DARK else "pale " if brightness[i] > PALE else ""
        if fits[:, i].max() > MIN_COLOR_FIT and scene.categories[row] != "vegetation":
            facts[row].color = hue if hue in ("black", "white") or scene.is_given_outdoors else shade + hue


def _add_sizes(scene: Scene, rows: Array, facts: dict[int, Facts]) -> dict[int, Facts]:
    """Name the sizes and shapes of the things of one kind."""
    boxes = scene.boxes[rows]
    shares, fills = boxes.area / (np.median(boxes.area) + 1e-9), boxes.area / (boxes.size[:, :2].prod(1) + 1e-9)
    for row, share, fill in zip(rows.tolist(), shares, fills, strict=True):
        facts[row].size = "huge" if share > HUGE else "large" if share > LARGE else "small" if share < SMALL else ""
        if scene.objects[row].rings and fill > RECTANGULAR and scene.categories[row] in ("building", "ground"):
            facts[row].shape = "rectangular"
    if len(rows) > 1 and boxes.area.max() > LARGEST_LEAD * np.sort(boxes.area)[-2]:
        facts[int(rows[boxes.area.argmax()])].size = "largest"
    return facts


def _add_edges(scene: Scene, rows: Array, anchors: Array, count: int, reach: float, facts: dict[int, Facts]) -> None:
    """Relate each row to its nearest anchors: by a contact if there is one, else by a bearing or by nearness."""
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
    is_beside = relations.beside(a, b) > MIN_RELATION_FIT
    for i, j in ((i, j) for i, some in enumerate(gaps.argsort(1)[:, :count]) for j in some if gaps[i, j] <= reach):
        if contacts[:, i, j].max() > MIN_RELATION_FIT:
            word = _CONTACTS[contacts[:, i, j].argmax()]
        elif scene.is_outdoors:
            word = COMPASS_POINTS[points[i, j]]
        else:
            word = "beside" if is_beside[i, j] else "near"
        is_close = bool(is_beside[i, j]) and word in COMPASS_POINTS
        facts[int(rows[i])].edges.append(Edge(word, (int(others[i, j]),), is_close))


def _add_row_places(scene: Scene, rows: Array, facts: dict[int, Facts]) -> None:
    for category in np.unique(scene.categories[rows]):
        groups = find_rows(scene.boxes, rows[scene.categories[rows] == category])
        for start, size, axis in zip(groups.starts, groups.sizes.tolist(), groups.axes, strict=True):
            runs_east = axis @ relations.bearing("east", scene.east) > 0
            members = groups.members[start : start + size].tolist()[:: 1 if runs_east else -1]
            for i, row in enumerate(members):
                facts[row].place = (i + 1, size) if size <= LONGEST_ROW else None
                facts[row].edges += [Edge("between", (members[i - 1], members[i + 1]))] if 0 < i < size - 1 else []
