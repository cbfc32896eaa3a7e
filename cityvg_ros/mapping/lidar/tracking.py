"""Follows things over many sweeps: which detection is which track, what is new, and what has gone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import bounds_overlap, bounds_volume, grown
from cityvg_ros.geometry.outlines import box_around, polygons_of, rings_of
from cityvg_ros.mapping.lidar.detection import MARGIN, Detection
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.vocabulary import vocabulary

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
            rings=() if self.family == "vehicle" else rings_of(self.outline), look=self.look, source="lidar",
        )  # fmt: skip

    def _take(self, seen: Detection, origin: Array) -> None:
        self.score, self.probes, self.seen_from, self.stored_ns = seen.score, seen.probes, origin, None

    def _reshape(self, outline: shapely.Polygon, floor: float, top: float) -> None:
        self.outline, self.reach, self.floor, self.top, self.stored_ns = outline, padded(outline), floor, top, None

    def _note_motion(self, stamp_ns: int) -> None:
        if (here := self.outline.centroid).distance(self._rest) > 1:
            self.moves = 1 if self.has_settled(stamp_ns) else self.moves + 1
            self._rest, self.moved_ns = here, stamp_ns


SPEEDS = {"vehicle": 25.0, "walker": 8.0}  # the most, in metres a second
MISSES = 3  # sweeps that must see through a thing
GLIMPSES, PATIENCE = 3, 10  # a thing seen fewer times is dropped after so many sweeps without it
SKETCH_WEIGHT = 0.6  # the share of its votes that a track keeps when more of the same points are judged
THIN_RANGE = 25.0  # metres, beyond which all rays may miss a thin thing


class Overlap(NamedTuple):
    inside: float  # the share of the detection's points that are in the track
    holds: float  # the share of the track's bounds that the detection's cover
    track: Track


@dataclass
class Changes:
    seen: list[tuple[Track, Detection]] = field(default_factory=list)
    merged_into: dict[int, int | None] = field(default_factory=dict)  # None: gone


def shares_inside(seen: Sequence[Detection], outlines: Array, tops: Array) -> tuple[Array, Array, Array]:
    """The detections and outlines that meet, as two arrays of indices, and the share of the one in the other."""
    if not len(seen) or not len(outlines):
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    ours, theirs = shapely.STRtree(outlines).query([each.outline for each in seen])
    x, y, z = np.moveaxis(np.array([each.samples for each in seen])[ours], -1, 0)
    inside = shapely.contains_xy(outlines[theirs, None], x, y) & (z < tops[theirs, None] + 1)
    return ours, theirs, inside.mean(1)


class Tracker:
    def __init__(self, max_range: float) -> None:
        self.tracks: dict[int, Track] = {}
        self.next_id = 0
        self._watched = 0.75 * max_range

    def update(self, found: list[Detection], sweep: Sweep, stamp_ns: int, sketches: Container[int] = ()) -> Changes:
        """`sketches` are the ids of tracks that were made from fewer of the same points, which it overrules."""
        changes, tracks = Changes(), list(self.tracks.values())
        for sketch in (each for each in tracks if each.id in sketches):
            sketch.votes = Counter({label: int(SKETCH_WEIGHT * count) for label, count in sketch.votes.items()})
        overlaps, vacated = _overlaps(found, tracks), _vacated(tracks, sweep)
        waiting, strangers = dict(self.tracks), []
        for index, seen in enumerate(found):
            around = [o for o in overlaps[index] if o.track.id in self.tracks]
            same = [o for o in around if _is_same(seen, o) and (o.track.id in waiting or o.track.family not in MOBILE)]
            if same:
                self._extend(seen, same, vacated, sweep, stamp_ns, changes)
                for overlap in same[: None if same[0].track.family in RUNNING else 1]:
                    waiting.pop(overlap.track.id, None)
            elif not any(_is_part(seen, overlap) for overlap in around):
                strangers.append(seen)
        for seen in strangers:
            if track := _came_from(seen, list(waiting.values()), vacated, stamp_ns):
                waiting.pop(track.id).see(seen, sweep.origin, stamp_ns, is_covered=False, has_left=True)
            changes.seen.append((track or self._start(seen, sweep, stamp_ns), seen))
        self._absorb(waiting, overlaps, found, changes)
        for track in waiting.values():
            if track.id in sketches or self._has_gone(track, vacated[track.id], sweep, stamp_ns):
                changes.merged_into[self.tracks.pop(track.id).id] = None
        return changes

    def _absorb(
        self, waiting: dict[int, Track], overlaps: dict[int, list[Overlap]], found: list[Detection], changes: Changes
    ) -> None:
        """What was taken for a thing of its own, and has turned out to be a piece of a vehicle or a wall."""
        owners = {seen: track for track, seen in changes.seen if track.family in ("vehicle", *RUNNING)}
        for index, around in overlaps.items():
            if (whole := owners.get(found[index])) is None:
                continue
            for *_, part in around:
                is_lost = part.id in waiting and part.unseen >= MISSES and part.top < whole.top + 1
                if is_lost and part.family != whole.family and whole.reach.contains(part.outline):
                    changes.merged_into[self.tracks.pop(waiting.pop(part.id).id).id] = None

    def _start(self, seen: Detection, sweep: Sweep, stamp_ns: int) -> Track:
        self.tracks[self.next_id] = track = Track.start(self.next_id, seen, sweep.origin, stamp_ns)
        self.next_id += 1
        return track

    def _extend(
        self,
        seen: Detection,
        same: list[Overlap],
        vacated: dict[int, float],
        sweep: Sweep,
        stamp: int,
        changes: Changes,
    ) -> None:
        track, kin = same[0].track, [o for o in same if o.track.family == family_of(seen.label)]
        if track.family in RUNNING and same[0] in kin:
            track = self._join([o.track for o in kin], stamp, changes)
        is_covered = sum(o.inside for o in kin) > (0.95 if track.family in MOBILE else 0.85)
        others, own = [o.track for o in kin if o.track is not track and o.track.id in self.tracks], seen
        if others and not is_covered and track.family not in MOBILE:
            # One cluster over two known trees is no reason for either to grow.
            own = _beyond(seen, others) if track.family in RUNNING else seen
            is_covered = own is seen
        if not track.see(own, sweep.origin, stamp, is_covered, vacated[track.id] > 0.3):
            self._carry_on(_beyond(own, [track]), own, others, sweep, stamp)
        changes.seen.append((track, seen))

    def _carry_on(self, rest: Detection, seen: Detection, others: list[Track], sweep: Sweep, stamp_ns: int) -> None:
        """What was too long for one track goes to the next, or starts it."""
        if rest is not seen and rest.outline.length > 8:
            touching = (other for other in others if other.reach.distance(rest.outline) < SLACK)
            if not any(other.grow(rest.outline, rest.floor, rest.top) for other in touching):
                self._start(rest, sweep, stamp_ns)

    def _join(self, tracks: list[Track], stamp_ns: int, changes: Changes) -> Track:
        """Pieces of one fence or facade that have grown together. The oldest id lives on."""
        heir, *others = sorted(tracks, key=lambda track: track.id)
        for other in others:
            other.last_seen_ns, other.unseen = stamp_ns, 0
            if heir.reach.intersects(other.outline) and heir.grow(other.outline, other.floor, other.top):
                heir.votes += other.votes
                changes.merged_into[self.tracks.pop(other.id).id] = heir.id
        return tracks[0] if tracks[0].id in self.tracks else heir

    def _has_gone(self, track: Track, vacated: float, sweep: Sweep, stamp_ns: int) -> bool:
        distance = track.outline.distance(shapely.points(sweep.origin[:2]))
        track.unseen += distance < self._watched
        track.misses += vacated > 0.6 and (track.family == "vehicle" or distance < THIN_RANGE)
        has_driven_off = track.was_moving and abs(stamp_ns - track.last_seen_ns) > SECOND
        return has_driven_off or track.misses >= MISSES or (track.sightings < GLIMPSES and track.unseen >= PATIENCE)


def _overlaps(found: list[Detection], tracks: list[Track]) -> defaultdict[int, list[Overlap]]:
    """By detection: those of its own family first, and then the one that has most of it."""
    reaches = np.array([track.reach for track in tracks], object)
    ours, theirs, inside = shares_inside(found, reaches, np.array([track.top for track in tracks]))
    seen = grown(shapely.bounds(np.array([each.outline for each in found], object)[ours]).reshape(-1, 2, 2), SLACK)
    known = shapely.bounds(reaches[theirs]).reshape(-1, 2, 2)
    holds = bounds_overlap(seen, known) / bounds_volume(known)
    overlaps = defaultdict(list)
    for index, other, *shares in zip(*(column.tolist() for column in (ours, theirs, inside, holds)), strict=True):
        overlaps[index].append(Overlap(shares[0], shares[1], tracks[other]))
    for index, each in overlaps.items():
        each.sort(key=lambda o: (o.track.family != family_of(found[index].label), -o.inside))
    return overlaps


def _vacated(tracks: list[Track], sweep: Sweep) -> dict[int, float]:
    """By id, the share of each that the sweep has seen through."""
    counts = np.array([len(track.probes) for track in tracks], int)
    probes = np.concatenate([np.empty((0, 3)), *(track.probes for track in tracks)])
    empty = sweep.is_empty(probes[:, :2] - sweep.origin[:2], np.minimum(probes[:, 2], 1.0))
    shares = np.bincount(np.repeat(np.arange(len(tracks)), counts), empty, len(tracks)) / np.maximum(counts, 3)
    return {track.id: share for track, share in zip(tracks, shares.tolist(), strict=True)}


def _beyond(seen: Detection, tracks: list[Track]) -> Detection:
    """Its longest piece outside some tracks; itself if there is none."""
    pieces = polygons_of(seen.outline.difference(shapely.union_all([track.reach for track in tracks])))
    return replace(seen, outline=max(pieces, key=lambda piece: piece.length)) if pieces else seen


def _is_same(seen: Detection, overlap: Overlap) -> bool:
    (inside, holds, track), family = overlap, family_of(seen.label)
    if family == track.family:
        return inside > (0 if family in RUNNING else 0.3) or (holds > 0.6 and family not in MOBILE)
    if {family, track.family} == {"pole", "tree"}:  # a trunk, while its crown is out of sight
        return bool(seen.outline.centroid.distance(track.outline.centroid) < 1)
    heights = sorted((seen.top - seen.floor, track.top - track.floor))
    return max(inside, holds) > 0.6 and min(inside, holds) > 0.25 and heights[0] > 0.6 * heights[1]


def _is_part(seen: Detection, overlap: Overlap) -> bool:
    """A fragment of something larger. Only a vehicle's box and a thin wall leave no room for other things."""
    track = overlap.track
    is_solid = track.family == "vehicle" or (track.family in RUNNING and family_of(seen.label) != "vehicle")
    return overlap.inside > 0.8 and is_solid and seen.top < track.top + SLACK


def _came_from(seen: Detection, tracks: list[Track], vacated: dict[int, float], stamp_ns: int) -> Track | None:
    """The nearest thing of its family that has just left its place, and could have got here."""

    def candidates() -> Iterator[tuple[float, int, Track]]:
        for track in tracks:
            seconds = abs(stamp_ns - track.last_seen_ns) / SECOND
            if track.family == family and seconds <= 1 and (track.was_moving or vacated[track.id] > 0.3):
                yield track.outline.centroid.distance(middle) - SPEEDS[family] * seconds, track.id, track

    family = family_of(seen.label)
    if family not in MOBILE:
        return None
    middle = seen.outline.centroid
    excess, _, nearest = min(candidates(), default=(np.inf, 0, None))
    return nearest if excess < 0.5 else None
