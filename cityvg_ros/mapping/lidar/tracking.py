"""Follows things over many sweeps: which detection is which track, what is new, and what has gone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, bounds_overlap, bounds_volume, grown
from cityvg_ros.geometry.outlines import polygons_of
from cityvg_ros.mapping.lidar.detection import MARGIN, Detection
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.lidar.vehicles import BODY
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.vocabulary import vocabulary

SECOND = 1_000_000_000
SLACK = 0.35  # metres by which the views of one surface may differ
COVER_CELL = 0.175  # metres to a cell of the raster in which outlines are drawn
LONGEST = 80.0  # metres; a longer fence or facade goes on as another object
RESTORED_VOTES = 500  # for its label, and as many sightings, that a track read from the map starts with
MOBILE = ("vehicle", "walker")  # the families that may move
EXTENDED = ("fence", "building")  # those that run on, and are seen a piece at a time
_FAMILIES = dict.fromkeys(("car", "van", "truck", "bus", "trailer"), "vehicle") | {"sign": "pole"}
PROBE_REACH = 0.3  # the share of its length, each way, along which a restored track is probed
SETTLE_SECONDS = 1.5  # without a move, after which a mobile thing stands still
MOVE_METRES = 1  # that make one move
MIN_MOVES = 2  # without a stop, from which a thing is moving
BETTER_SCORE = 0.01  # by which a detection must beat a track to replace its shape
_FAMILIES |= dict.fromkeys(("person", "motorcycle", "bicycle"), "walker") | dict.fromkeys(("house", "shed"), "building")


def family_of(label: str) -> str:
    return _FAMILIES.get(label, label)


def padded(outline: shapely.Polygon, metres: float = SLACK) -> shapely.Polygon:
    grown = outline.buffer(metres, quad_segs=1)
    shapely.prepare(grown)
    return grown


def are_covered(found: Sequence[Detection], xy: Array) -> Array:
    """Say which of (N, 2) places lie within about `SLACK` of some detections' outlines, by drawing those."""
    if not (len(found) and len(xy)):
        return np.zeros(len(xy), bool)
    corner = np.array([xy[:, 0].min(), xy[:, 1].min()])
    columns, rows = ((xy - corner) / COVER_CELL).astype(np.int32).T
    mask = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    for seen in found:
        ring = [np.floor((shapely.get_coordinates(seen.outline) - corner) / COVER_CELL).astype(np.int32)]
        cv2.polylines(cv2.fillPoly(mask, ring, 1), ring, True, 1, round(2 * SLACK / COVER_CELL))
    return np.asarray(mask[rows, columns] > 0)


@dataclass(eq=False)
class Track:
    """One thing's state over many sweeps."""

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
    family: str = field(init=False)  # of its kind
    _reach: shapely.Polygon | None = field(init=False, default=None)
    _rest: shapely.Polygon = field(init=False)  # its outline at `moved_ns`

    def __post_init__(self) -> None:
        self.family, self._rest = family_of(self.kind), self.outline

    @staticmethod
    def start(id_: int, seen: Detection, origin: Array, stamp_ns: int) -> Track:
        votes = Counter({seen.label: len(seen.rows)})
        measures = seen.outline, seen.floor, seen.top, seen.score
        return Track(id_, *measures, origin, stamp_ns, votes, seen.label, seen.probes, moved_ns=stamp_ns)

    @staticmethod
    def restore(thing: SceneObject, worth: float) -> Track:
        """Make a track of an object from the map. `worth` is that of its stored picture."""
        assert thing.seen_from is not None
        box, votes = thing.box, Counter({thing.label: RESTORED_VOTES})
        spine = box.center[:2] + np.outer(np.linspace(-PROBE_REACH, PROBE_REACH, 5) * box.size[0], box.axes[0])
        probes = np.column_stack([spine, np.full(5, BODY)]) if family_of(thing.label) in MOBILE else np.empty((0, 3))
        return Track(
            thing.id, shapely.Polygon(thing.outline[0]), float(box.bottom), float(box.top), thing.score,
            thing.seen_from, thing.last_seen_ns, votes, thing.label, probes, sightings=RESTORED_VOTES,
            color=thing.color, look=thing.look, worth=worth, aliases=thing.aliases, stored_ns=thing.last_seen_ns,
        )  # fmt: skip

    @property
    def reach(self) -> shapely.Polygon:
        """The outline with some slack."""
        if self._reach is None:
            self._reach = padded(self.outline)
        return self._reach

    def has_settled(self, stamp_ns: int) -> bool:
        return self.family not in MOBILE or abs(stamp_ns - self.moved_ns) > SETTLE_SECONDS * SECOND

    @property
    def was_moving(self) -> bool:
        return self.moves >= MIN_MOVES and not self.has_settled(self.last_seen_ns)

    def see(self, seen: Detection, origin: Array, stamp_ns: int, is_covered: bool, has_left: bool) -> bool:
        """Update the track with a detection. Return False if it is too long to take that in.

        `is_covered` says that the outline already holds the detection, and `has_left` that its place is now empty.
        """
        family, kind = self.family, self.kind
        if self.last_seen_ns != stamp_ns:
            self.sightings += 1
        self.last_seen_ns, self.unseen, self.misses = stamp_ns, 0, 0
        self.votes[seen.label] += len(seen.rows)
        self.kind = max(self.votes, key=self.votes.__getitem__)
        if self.kind != kind:
            self.family, self.finer, self.worth, self.stored_ns = family_of(self.kind), "", 0.0, None
        if family_of(seen.label) != self.family:
            return True
        is_better = seen.score > self.score + BETTER_SCORE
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
        """Extend the track by an outline, unless that makes it longer than `LONGEST`. Say whether it did."""
        corners = shapely.get_coordinates([self.outline, outline])
        if (corners.max(0) - corners.min(0)).max() > LONGEST:
            return False
        if self.family in EXTENDED:  # the pieces may lie a little apart, and may turn corners
            both = shapely.geometrycollections([self.outline, outline])
            joined = both.buffer(SLACK, join_style="mitre").buffer(-SLACK, join_style="mitre").simplify(MARGIN / 2)
            parts = polygons_of(joined)
            whole = shapely.Polygon(max(parts, key=lambda part: part.length).exterior) if parts else self.outline
        else:
            whole = shapely.convex_hull(shapely.linestrings(corners))
        self._reshape(whole, min(self.floor, floor), max(self.top, top))
        return True

    def to_object(self) -> SceneObject:
        label, ring = self.finer or self.kind, shapely.get_coordinates(self.outline)[:-1]
        bounds = np.array([(*ring.min(0), self.floor), (*ring.max(0), self.top)])
        middle, sides, degrees = cv2.minAreaRect((ring - ring[0]).astype(np.float32))
        yaw = np.radians(degrees + 90 if sides[0] < sides[1] else degrees) % np.pi
        center = (*(ring[0] + middle), (self.floor + self.top) / 2)
        box = Boxes.of(center, (max(sides), min(sides), self.top - self.floor), yaw)
        return SceneObject(
            self.id, label, box, bounds, self.score, vocabulary().category_of(label), color=self.color,
            last_seen_ns=self.last_seen_ns, seen_from=self.seen_from, floor=self.floor, aliases=self.aliases,
            rings=() if self.family == "vehicle" else (ring,), look=self.look, source="lidar",
        )  # fmt: skip

    def _take(self, seen: Detection, origin: Array) -> None:
        self.score, self.probes, self.seen_from, self.stored_ns = seen.score, seen.probes, origin, None

    def _reshape(self, outline: shapely.Polygon, floor: float, top: float) -> None:
        self.outline, self._reach, self.floor, self.top, self.stored_ns = outline, None, floor, top, None

    def _note_motion(self, stamp_ns: int) -> None:
        if self.outline.centroid.distance(self._rest.centroid) > MOVE_METRES:
            self.moves = 1 if self.has_settled(stamp_ns) else self.moves + 1
            self._rest, self.moved_ns = self.outline, stamp_ns


MAX_SPEEDS = {"vehicle": 25.0, "walker": 8.0}  # metres a second
MISSES = 3  # sweeps that must see through a thing
CONFIRMING_SIGHTINGS = 3  # after which a track is kept until it is seen through
DOUBTFUL_SIGHTINGS = 8  # the same for a vehicle of which there has been no good view
DOUBTFUL_SCORE = 0.66  # under which a view is not good
MAX_UNSEEN = 10  # sweeps without it after which a track with fewer sightings is dropped
SKETCH_WEIGHT = 0.6  # the share of its votes that a provisional track keeps when more points come
THIN_RANGE = 25.0  # metres, beyond which all rays may miss a thin thing
WATCHED_SHARE = 0.75  # of the LiDAR's range, within which a thing is expected to show
MISSED_SHARE = 0.6  # of a track's probes in free space, from which a sweep has missed it
LEFT_SHARE = 0.3  # the share from which it may have moved off
PROBE_HEIGHT = 1.0  # metres under which a ray must pass to show a place empty
MIN_PROBES = 3  # that a share of probes is taken of, so that one or two prove little
TOP_SLACK = 1  # metres above a track within which something is still inside it
COVERED_MOBILE = 0.95  # the share of a detection inside a mobile track, from which the track needs no update
COVERED_FIXED = 0.85  # the same for any other track
MIN_REST_PERIMETER = 8  # metres around what is left of a detection, for it to go to another track
SAME_INSIDE = 0.3  # the share of a detection inside a track of its family, from which they are one thing
SAME_PLACE = 0.3  # the share of the smaller of two vehicles that lies in the other, from which they are one
SAME_SHARE = 0.6  # the share of either that the other covers, from which they may be one thing
BRIDGE = 4.5  # metres between two pieces of a fence or facade that one detection may join
TRUNK_METRES = 1  # between a pole and a tree that are one thing
MIN_MUTUAL_SHARE = 0.25  # that each must cover of the other if their families differ
MIN_HEIGHT_RATIO = 0.6  # between them then
FRAGMENT_INSIDE = 0.8  # the share of a detection inside a solid track, from which it is a fragment of it
MAX_LOST_SECONDS = 1  # after which a track is no longer followed to another place
REACH_SLACK = 0.5  # metres by which it may have gone further than its speed allows


class TrackOverlap(NamedTuple):
    inside: float  # the share of the detection's points that are in the track
    holds: float  # the share of the track's bounds that the detection's cover
    track: Track


@dataclass
class Changes:
    seen: list[tuple[Track, Detection]] = field(default_factory=list)
    merged_into: dict[int, int | None] = field(default_factory=dict)  # None: gone


def shares_inside(seen: Sequence[Detection], outlines: Array, tops: Array) -> tuple[Array, Array, Array]:
    """Return the indices of the detections and outlines that meet, and the share of each detection inside."""
    if not len(seen) or not len(outlines):
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    ours, theirs = shapely.STRtree(outlines).query([each.outline for each in seen])
    x, y, z = np.moveaxis(np.array([each.samples for each in seen])[ours], -1, 0)
    inside = shapely.contains_xy(outlines[theirs, None], x, y) & (z < tops[theirs, None] + TOP_SLACK)
    return ours, theirs, inside.mean(1)


class Tracker:
    """Associates each sweep's detections with tracks by the overlap of their outlines."""

    def __init__(self, max_range: float) -> None:
        self.tracks: dict[int, Track] = {}
        self.next_id = 0
        self._watched = WATCHED_SHARE * max_range

    def update(self, found: list[Detection], sweep: Sweep, stamp_ns: int, sketches: Container[int] = ()) -> Changes:
        """Update, start and drop tracks by one sweep's detections.

        `sketches` are the ids of provisional tracks, made from fewer of the same points, which this sweep overrules.
        A person who has been confirmed is spared, since so few points may well fail once.
        """
        changes, tracks = Changes(), list(self.tracks.values())
        for sketch in (each for each in tracks if each.id in sketches):
            sketch.votes = Counter({label: int(SKETCH_WEIGHT * count) for label, count in sketch.votes.items()})
        overlaps, vacated = _overlaps(found, tracks), _vacated_shares(tracks, sweep)
        waiting, unmatched = dict(self.tracks), []
        for index, seen in enumerate(found):
            around = [o for o in overlaps[index] if o.track.id in self.tracks]
            same = [o for o in around if _is_same(seen, o) and (o.track.id in waiting or o.track.family not in MOBILE)]
            if same:
                self._extend(seen, same, vacated, sweep, stamp_ns, changes)
                for overlap in same[: None if same[0].track.family in EXTENDED else 1]:
                    waiting.pop(overlap.track.id, None)
            elif not any(_is_part(seen, overlap) for overlap in around):
                unmatched.append(seen)
        departed = [track for track in waiting.values() if _has_departed(track, vacated[track.id], stamp_ns)]
        for seen in unmatched:
            if track := _moved_track(seen, departed, stamp_ns):
                departed.remove(track)
                waiting.pop(track.id).see(seen, sweep.origin, stamp_ns, is_covered=False, has_left=True)
            changes.seen.append((track or self._start(seen, sweep, stamp_ns), seen))
        self._absorb(waiting, overlaps, found, changes)
        self._merge_doubles(waiting, changes)
        distances = shapely.distance([track.outline for track in waiting.values()], shapely.points(sweep.origin[:2]))
        for track, distance in zip(waiting.values(), distances.tolist(), strict=True):
            is_overruled = track.id in sketches and not (
                track.family == "walker" and track.sightings >= CONFIRMING_SIGHTINGS
            )
            if is_overruled or self._has_gone(track, vacated[track.id], distance, stamp_ns):
                changes.merged_into[self.tracks.pop(track.id).id] = None
        return changes

    def _absorb(
        self,
        waiting: dict[int, Track],
        overlaps: dict[int, list[TrackOverlap]],
        found: list[Detection],
        changes: Changes,
    ) -> None:
        """Drop lost tracks that have turned out to be pieces of a vehicle or a wall."""
        owners = {seen: track for track, seen in changes.seen if track.family in ("vehicle", *EXTENDED)}
        for index, around in overlaps.items():
            if (whole := owners.get(found[index])) is None:
                continue
            for *_, part in around:
                is_lost = part.id in waiting and part.unseen >= MISSES and part.top < whole.top + TOP_SLACK
                if is_lost and part.family != whole.family and whole.reach.contains(part.outline):
                    changes.merged_into[self.tracks.pop(waiting.pop(part.id).id).id] = None

    def _merge_doubles(self, waiting: dict[int, Track], changes: Changes) -> None:
        """Merge each vehicle that this sweep missed into one that it saw in the same place, since both cannot be."""
        lost = [track for track in waiting.values() if track.family == "vehicle"]
        seen = [track for track, _ in changes.seen if track.family == "vehicle"]
        ours, theirs = (np.array([track.outline for track in tracks], object) for tracks in (lost, seen))
        for one, other in shapely.STRtree(theirs).query(ours, "intersects").T.tolist():
            if lost[one].id in waiting and shared_area(ours[one], theirs[other]) > SAME_PLACE:
                changes.merged_into[self.tracks.pop(waiting.pop(lost[one].id).id).id] = seen[other].id

    def _start(self, seen: Detection, sweep: Sweep, stamp_ns: int) -> Track:
        self.tracks[self.next_id] = track = Track.start(self.next_id, seen, sweep.origin, stamp_ns)
        self.next_id += 1
        return track

    def _extend(
        self,
        seen: Detection,
        same: list[TrackOverlap],
        vacated: dict[int, float],
        sweep: Sweep,
        stamp: int,
        changes: Changes,
    ) -> None:
        track, kin = same[0].track, [o for o in same if o.track.family == family_of(seen.label)]
        if track.family in EXTENDED and same[0] in kin:
            track = self._join([o.track for o in kin], seen, stamp, changes)
        is_covered = sum(o.inside for o in kin) > (COVERED_MOBILE if track.family in MOBILE else COVERED_FIXED)
        others, own = [o.track for o in kin if o.track is not track and o.track.id in self.tracks], seen
        if others and not is_covered and track.family not in MOBILE:
            # One cluster over two known trees is no reason for either to grow.
            own = _beyond(seen, others) if track.family in EXTENDED else seen
            is_covered = own is seen
        if not track.see(own, sweep.origin, stamp, is_covered, vacated[track.id] > LEFT_SHARE):
            self._continue_beyond(_beyond(own, [track]), own, others, sweep, stamp)
        changes.seen.append((track, seen))

    def _continue_beyond(
        self, rest: Detection, seen: Detection, others: list[Track], sweep: Sweep, stamp_ns: int
    ) -> None:
        """Give the part of a detection that was too long for its track to the next one, or start one with it."""
        if rest is not seen and rest.outline.length > MIN_REST_PERIMETER:
            touching = (other for other in others if other.reach.distance(rest.outline) < SLACK)
            if not any(other.grow(rest.outline, rest.floor, rest.top) for other in touching):
                self._start(rest, sweep, stamp_ns)

    def _join(self, tracks: list[Track], seen: Detection, stamp_ns: int, changes: Changes) -> Track:
        """Merge the pieces of a fence or facade that touch, or that a detection bridges, into the oldest of them."""
        heir, *others = sorted(tracks, key=lambda track: track.id)
        for other in others:
            other.last_seen_ns, other.unseen = stamp_ns, 0
            if not heir.reach.intersects(other.outline) and heir.outline.distance(other.outline) < BRIDGE:
                heir.grow(seen.outline, seen.floor, seen.top)
            if heir.reach.intersects(other.outline) and heir.grow(other.outline, other.floor, other.top):
                heir.votes += other.votes
                changes.merged_into[self.tracks.pop(other.id).id] = heir.id
        return tracks[0] if tracks[0].id in self.tracks else heir

    def _has_gone(self, track: Track, vacated: float, distance: float, stamp_ns: int) -> bool:
        """Count a sweep that did not show a track, and say whether the track is to be dropped."""
        if distance < self._watched:
            track.unseen += 1
        if vacated > MISSED_SHARE and (track.family == "vehicle" or distance < THIN_RANGE):
            track.misses += 1
        has_driven_off = track.was_moving and abs(stamp_ns - track.last_seen_ns) > SECOND
        is_doubtful = track.family == "vehicle" and track.score < DOUBTFUL_SCORE
        is_confirmed = track.sightings >= (DOUBTFUL_SIGHTINGS if is_doubtful else CONFIRMING_SIGHTINGS)
        return has_driven_off or track.misses >= MISSES or (not is_confirmed and track.unseen >= MAX_UNSEEN)


def _overlaps(found: list[Detection], tracks: list[Track]) -> defaultdict[int, list[TrackOverlap]]:
    """Return the tracks that each detection meets: those of its own family first, then by their share of it."""
    reaches = np.array([track.reach for track in tracks], object)
    ours, theirs, inside = shares_inside(found, reaches, np.array([track.top for track in tracks]))
    seen = grown(shapely.bounds(np.array([each.outline for each in found], object)[ours]).reshape(-1, 2, 2), SLACK)
    known = shapely.bounds(reaches[theirs]).reshape(-1, 2, 2)
    holds = bounds_overlap(seen, known) / bounds_volume(known)
    overlaps = defaultdict(list)
    for index, other, *shares in zip(*(column.tolist() for column in (ours, theirs, inside, holds)), strict=True):
        overlaps[index].append(TrackOverlap(shares[0], shares[1], tracks[other]))
    for index, each in overlaps.items():
        each.sort(key=lambda o: (o.track.family != family_of(found[index].label), -o.inside))
    return overlaps


def _vacated_shares(tracks: list[Track], sweep: Sweep) -> dict[int, float]:
    """Return by id the share of each track's probes that the sweep has seen through."""
    counts = np.array([len(track.probes) for track in tracks], int)
    probes = np.concatenate([np.empty((0, 3)), *(track.probes for track in tracks)])
    empty = sweep.is_empty(probes[:, :2] - sweep.origin[:2], np.minimum(probes[:, 2], PROBE_HEIGHT))
    shares = np.bincount(np.repeat(np.arange(len(tracks)), counts), empty, len(tracks)) / np.maximum(counts, MIN_PROBES)
    return {track.id: share for track, share in zip(tracks, shares.tolist(), strict=True)}


def _beyond(seen: Detection, tracks: list[Track]) -> Detection:
    """Return a detection's longest piece outside some tracks, or the detection itself if there is none."""
    pieces = polygons_of(seen.outline.difference(shapely.union_all([track.reach for track in tracks])))
    return replace(seen, outline=max(pieces, key=lambda piece: piece.length)) if pieces else seen


def shared_area(one: shapely.Polygon, other: shapely.Polygon) -> float:
    """Return the share of the smaller of two outlines that lies in the other."""
    return float(one.intersection(other).area / max(min(one.area, other.area), 1e-9))


def _is_same(seen: Detection, overlap: TrackOverlap) -> bool:
    (inside, holds, track), family = overlap, family_of(seen.label)
    if family == track.family == "vehicle":
        return inside > SAME_INSIDE or shared_area(seen.outline, track.outline) > SAME_PLACE
    if family == track.family:
        return inside > (0 if family in EXTENDED else SAME_INSIDE) or (holds > SAME_SHARE and family not in MOBILE)
    if {family, track.family} == {"pole", "tree"}:  # a trunk, while its crown is out of sight
        return bool(seen.outline.centroid.distance(track.outline.centroid) < TRUNK_METRES)
    heights = sorted((seen.top - seen.floor, track.top - track.floor))
    return (
        max(inside, holds) > SAME_SHARE
        and min(inside, holds) > MIN_MUTUAL_SHARE
        and heights[0] > MIN_HEIGHT_RATIO * heights[1]
    )


def _is_part(seen: Detection, overlap: TrackOverlap) -> bool:
    """Say whether a detection is a fragment of a vehicle or a wall, which leave no room for other things."""
    track = overlap.track
    is_solid = track.family == "vehicle" or (track.family in EXTENDED and family_of(seen.label) != "vehicle")
    return overlap.inside > FRAGMENT_INSIDE and is_solid and seen.top < track.top + SLACK


def _has_departed(track: Track, vacated: float, stamp_ns: int) -> bool:
    """Say whether a track has just left its place."""
    is_recent = abs(stamp_ns - track.last_seen_ns) <= MAX_LOST_SECONDS * SECOND
    return track.family in MOBILE and is_recent and (track.was_moving or vacated > LEFT_SHARE)


def _moved_track(seen: Detection, departed: list[Track], stamp_ns: int) -> Track | None:
    """Return the nearest departed track of a detection's family that could have got here."""
    family = family_of(seen.label)
    if not (kin := [track for track in departed if track.family == family]):
        return None
    seconds = np.array([abs(stamp_ns - track.last_seen_ns) for track in kin]) / SECOND
    middles = shapely.centroid([track.outline for track in kin])
    excess = shapely.distance(middles, seen.outline.centroid) - MAX_SPEEDS[family] * seconds
    return kin[int(excess.argmin())] if excess.min() < REACH_SLACK else None
