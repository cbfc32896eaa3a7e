"""One thing over many sweeps. What stays in place grows; what can move is as its best view showed it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.outlines import box_around, polygons_of, rings_of
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.vocabulary import vocabulary
from cityvg_ros.street.detection import MARGIN, Detection

SECOND = 1_000_000_000
SLACK = 0.35  # metres by which the views of one surface may differ
LONGEST = 80.0  # metres; a longer fence or facade goes on as another object
RESTORED_VOTES = 500
MOBILE, RUNNING = ("vehicle", "walker"), ("fence", "building")  # families
_FAMILIES = dict.fromkeys(("car", "van", "truck", "bus"), "vehicle") | {"sign": "pole"}
_FAMILIES |= dict.fromkeys(("person", "motorcycle", "bicycle"), "walker") | dict.fromkeys(("house", "shed"), "building")


def family_of(label: str) -> str:
    return _FAMILIES.get(label, label)


def padded(outline: shapely.Polygon, metres: float = SLACK) -> shapely.Polygon:
    grown = outline.buffer(metres, quad_segs=1)
    shapely.prepare(grown)
    return grown


@dataclass(eq=False)
class Track:
    id: int
    outline: shapely.Polygon
    floor: float
    top: float
    score: float
    seen_from: Array
    last_seen_ns: int
    votes: Counter[str]  # points that spoke for each label
    kind: str  # the label with the most
    probes: Array  # (P, 3) x, y and a height up to which it blocks rays there
    sightings: int = 1
    unseen: int = 0  # sweeps in a row that had it in range and did not show it
    misses: int = 0  # of those, the ones that saw through it
    moves: int = 0  # metres gone without a stop
    moved_ns: int = 0
    color: tuple[int, int, int] | None = None
    look: Array | None = None
    finer: str = ""  # the label that a picture gave it
    worth: float = 0.0  # of that picture
    aliases: tuple[str, ...] = ()
    stored_ns: int | None = None  # `last_seen_ns` as the map has it; None when more than that has changed
    reach: shapely.Polygon = field(init=False)  # the outline with some slack
    _rest: shapely.Point = field(init=False)  # where it was at `moved_ns`

    def __post_init__(self) -> None:
        self.reach, self._rest = padded(self.outline), self.outline.centroid

    @staticmethod
    def start(id_: int, seen: Detection, origin: Array, stamp_ns: int) -> Track:
        votes = Counter({seen.label: len(seen.rows)})
        measures = seen.outline, seen.floor, seen.top, seen.score
        return Track(id_, *measures, origin, stamp_ns, votes, seen.label, seen.probes, moved_ns=stamp_ns)

    @staticmethod
    def restore(thing: SceneObject, worth: float) -> Track:
        assert thing.seen_from is not None
        box, votes = thing.box, Counter({thing.label: RESTORED_VOTES})
        spine = box.center[:2] + np.outer(np.linspace(-0.3, 0.3, 5) * box.size[0], box.axes[0])
        probes = np.column_stack([spine, np.full(5, 0.8)])[: 5 * (family_of(thing.label) in MOBILE)]
        return Track(
            thing.id, shapely.Polygon(thing.outline[0]), float(box.bottom), float(box.top), thing.score,
            thing.seen_from, thing.last_seen_ns, votes, thing.label, probes, sightings=RESTORED_VOTES,
            color=thing.color, look=thing.look, worth=worth, aliases=thing.aliases, stored_ns=thing.last_seen_ns,
        )  # fmt: skip

    @property
    def family(self) -> str:
        return family_of(self.kind)

    def has_settled(self, stamp_ns: int) -> bool:
        return self.family not in MOBILE or abs(stamp_ns - self.moved_ns) > 1.5 * SECOND

    @property
    def was_moving(self) -> bool:
        return self.moves >= 2 and not self.has_settled(self.last_seen_ns)

    def see(self, seen: Detection, origin: Array, stamp_ns: int, is_covered: bool, has_left: bool) -> bool:
        """`is_covered`: the outline already holds what was seen. False if it is too long to take that in."""
        family, kind = self.family, self.kind
        self.sightings += self.last_seen_ns != stamp_ns
        self.last_seen_ns, self.unseen, self.misses = stamp_ns, 0, 0
        self.votes[seen.label] += len(seen.rows)
        self.kind = max(self.votes, key=self.votes.__getitem__)
        if self.kind != kind:
            self.finer, self.worth, self.stored_ns = "", 0.0, None
        if family_of(seen.label) != self.family:
            return True
        is_better = seen.score > self.score + 0.01
        if self.family != family or self.family in (*MOBILE, "pole"):
            if self.family != family or is_better or has_left or (self.family in MOBILE and not is_covered):
                self._take(seen, origin)
                self._reshape(seen.outline, seen.floor, seen.top)
                self._note_motion(stamp_ns)
            return True
        if is_better:
            self._take(seen, origin)
        return (is_covered and seen.top < self.top + SLACK) or self.grow(seen.outline, seen.floor, seen.top)

    def grow(self, outline: shapely.Polygon, floor: float, top: float) -> bool:
        both = shapely.geometrycollections([self.outline, outline])
        if np.ptp(np.reshape(both.bounds, (2, 2)), axis=0).max() > LONGEST:
            return False
        if self.family in RUNNING:  # the pieces may lie a little apart, and may turn corners
            joined = both.buffer(SLACK, join_style="mitre").buffer(-SLACK, join_style="mitre").simplify(MARGIN / 2)
            parts = polygons_of(joined)
            whole = shapely.Polygon(max(parts, key=lambda part: part.length).exterior) if parts else self.outline
        else:
            whole = both.convex_hull
        self._reshape(whole, min(self.floor, floor), max(self.top, top))
        return True

    def to_object(self) -> SceneObject:
        label = self.finer or self.kind
        box, bounds = box_around(self.outline, self.floor, self.top)
        return SceneObject(
            self.id, label, box, bounds, self.score, vocabulary().category_of(label), color=self.color,
            last_seen_ns=self.last_seen_ns, seen_from=self.seen_from, floor=self.floor, aliases=self.aliases,
            rings=() if self.family == "vehicle" else rings_of(self.outline), look=self.look,
        )  # fmt: skip

    def _take(self, seen: Detection, origin: Array) -> None:
        self.score, self.probes, self.seen_from, self.stored_ns = seen.score, seen.probes, origin, None

    def _reshape(self, outline: shapely.Polygon, floor: float, top: float) -> None:
        self.outline, self.reach, self.floor, self.top, self.stored_ns = outline, padded(outline), floor, top, None

    def _note_motion(self, stamp_ns: int) -> None:
        if (here := self.outline.centroid).distance(self._rest) > 1:
            self.moves = 1 if self.has_settled(stamp_ns) else self.moves + 1
            self._rest, self.moved_ns = here, stamp_ns
