"""An unchanging set of things, with their rooms. A change makes a new scene, so queries need no lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, bounds_overlap, bounds_volume, grown
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.transforms import apply, invert, yaw_of
from cityvg_ros.scene.model.objects import (
    FIRST_PROMOTED_ID,
    NO_OBJECTS,
    ROOM_CATEGORY,
    ObjectTable,
    Record,
    SceneObject,
    Source,
)
from cityvg_ros.scene.model.vocabulary import OUTDOOR_CATEGORIES, vocabulary

STRAY_METRES = 10.0  # beyond the bulk of a building's things, and beyond its width again, a thing is no part of it


@dataclass(frozen=True)
class MapInfo:
    uuid: str = ""  # tells a map from another that took its path
    revision: int = 0  # counts transactions
    frame: str = ""  # in TF; empty for a map that was built from files
    crs: str = ""
    image_text_model: str = ""  # made the embeddings
    has_unfinished_survey: bool = False
    stale_field: tuple[int, int] | None = None  # the field's keyframes and the map's, if the map has more
    misplaced: str = ""  # why a robot's origin is known to differ from the map's
    is_resolved: bool = True  # the file has things and rooms; one of an older format has only hypotheses


@dataclass(frozen=True, eq=False)
class Scene:
    objects: list[SceneObject] | ObjectTable  # one for each physical thing
    info: MapInfo = field(default_factory=MapInfo)
    cloud: Array = field(default_factory=lambda: np.empty((0, 3)))  # (P, 3) surface points, one per voxel
    cloud_colors: Array = field(default_factory=lambda: np.empty((0, 3), np.uint8))
    east: float = 0.0  # the yaw of due east
    on_earth: bool = False  # a datum ties it to a survey
    picked_from: Scene | None = None  # the map, if these are only the things that one query is about
    rooms: ObjectTable = NO_OBJECTS
    hypotheses: ObjectTable = NO_OBJECTS  # a camera's overlapping guesses, of which its things are made

    @staticmethod
    def of(entries: Sequence[SceneObject], info: MapInfo) -> Scene:
        """Make a scene of things and rooms that come in one list."""
        rooms = ObjectTable.of(Record.of(entry) for entry in entries if entry.category == ROOM_CATEGORY)
        return Scene([entry for entry in entries if entry.category != ROOM_CATEGORY], info, rooms=rooms)

    @property
    def entries(self) -> list[SceneObject]:
        """The things and then the rooms, as every interface lists them."""
        return [*self.objects, *self.rooms]

    def searchable(self) -> Scene:
        """Return a scene whose objects are all that a query may mean: the things, the rooms and the hypotheses."""
        if not (len(self.rooms) or len(self.hypotheses)):
            return self
        objects = ObjectTable.joined([self.table, self.rooms, self.hypotheses.promoted()])
        return replace(self, objects=objects, rooms=NO_OBJECTS, hypotheses=NO_OBJECTS)

    def in_map_frame(self, datum: tuple[float, ...]) -> Scene:
        """Move the scene into a robot's map frame with that datum. A map without a CRS is in that frame already."""
        if not datum:
            return self
        if not self.info.crs:
            return replace(self, east=-datum[3])
        transform = invert(world_from_map(datum, self.info.crs))
        objects, rooms, hypotheses = (table.moved(transform) for table in (self.table, self.rooms, self.hypotheses))
        info, cloud, east = replace(self.info, crs=""), apply(transform, self.cloud), yaw_of(transform)
        return Scene(objects, info, cloud, self.cloud_colors, east, on_earth=True, rooms=rooms, hypotheses=hypotheses)

    def caveats(self, used_field: bool) -> list[str]:
        """Return sentences on what an answer may have missed."""
        sentences = []
        if self.info.has_unfinished_survey:
            sentences.append("The map's survey is unfinished, so objects may be missing.")
        if used_field and (counts := self.info.stale_field):
            sentences.append(f"The field covers {counts[0]} of the map's {counts[1]} keyframes.")
        if self.info.misplaced:
            sentences.append(f"Places may be wrong for this robot: {self.info.misplaced}.")
        return sentences

    def gaps_from(self, window: Array) -> Array:
        """Measure (N,) metres along x or y from each object's bounds to a (2, 2) window; 0 or less where they meet."""
        (west, south, east, north), (low, high) = self.sides, window
        gaps = np.maximum(west - high[0], low[0] - east)
        return np.asarray(np.maximum(np.maximum(gaps, south - high[1], out=gaps), low[1] - north, out=gaps))

    @cached_property
    def sides(self) -> Array:
        """(4, N) the least x and y of the bounds, then the greatest."""
        return np.ascontiguousarray(self.table.head[:, (7, 8, 10, 11)].T)

    @cached_property
    def table(self) -> ObjectTable:
        return self.objects if isinstance(self.objects, ObjectTable) else ObjectTable.of(map(Record.of, self.objects))

    @property
    def boxes(self) -> Boxes:
        return self.table.boxes

    @cached_property
    def bounds(self) -> Array:
        return self.table.head[:, 7:13].reshape(-1, 2, 3).copy()

    @cached_property
    def scores(self) -> Array:
        return self.table.column("score").astype(np.float64)

    @cached_property
    def labels(self) -> tuple[list[str], Array]:
        """The distinct labels, and (N,) which of them each object has."""
        return self.table.coded("label")

    @cached_property
    def _categories(self) -> tuple[list[str], Array]:
        return self.table.coded("category")

    @cached_property
    def categories(self) -> Array:
        words, codes = self._categories
        return np.asarray(np.array(words, str)[codes])

    def is_in(self, categories: Sequence[str], rows: Array | slice = slice(None)) -> Array:
        """Tell whether each of these objects is of one of the categories."""
        words, codes = self._categories
        return np.asarray(np.array([word in categories for word in words], bool)[codes[rows]])

    @cached_property
    def is_room(self) -> Array:
        """(N,) whether each object is a room, as some of a `searchable` scene are."""
        return self.is_in([ROOM_CATEGORY])

    @cached_property
    def is_hypothesis(self) -> Array:
        """(N,) whether each object is only a hypothesis, as some of a `searchable` scene are."""
        return np.asarray(self.table.ids >= FIRST_PROMOTED_ID)

    @cached_property
    def floors(self) -> Array:
        """(N,) the height of the floor under each object; NaN where unknown."""
        return np.array(self.table.column("floor").tolist(), np.float64)

    def seen_by(self, *sources: Source) -> Array:
        """(N,) whether each object came from one of these sources. Callers must not change the array."""
        if sources not in self._seen_by:
            words, codes = self.table.coded("source")
            self._seen_by[sources] = np.array([word in sources for word in words], bool)[codes]
        return self._seen_by[sources]

    @cached_property
    def _seen_by(self) -> dict[tuple[Source, ...], Array]:
        return {}

    @cached_property
    def is_ground_truth(self) -> bool:
        """Whether every box is certain, as in a labelled data set, and none is a camera's or a detector's guess."""
        return bool((self.scores[~self.is_room] == 1).all() and not self.seen_by("camera").any())

    @cached_property
    def is_aerial(self) -> bool:
        """Whether most objects are from a survey, and so were seen from above."""
        return bool(self.seen_by("survey").sum() > (~self.is_room).sum() / 2)

    @cached_property
    def is_given_outdoors(self) -> bool:
        """Whether it is outdoors and all its boxes were given, so that colours and counts are exactly as stated."""
        return self.is_outdoors and bool(self.seen_by("given", "inferred").all())

    @cached_property
    def colors(self) -> Array:
        """(N, 3) RGB; NaN where unknown."""
        colors, known = np.full((len(self.objects), 3), np.nan), self.table.has("color")
        colors[known] = np.frombuffer(b"".join(self.table.column("color")[known].tolist()), np.uint8).reshape(-1, 3)
        return colors

    @cached_property
    def extent(self) -> Array:
        """(2, 2) the least and greatest x and y."""
        return np.array([self.sides[:2].min(1), self.sides[2:].max(1)])

    @cached_property
    def seen_from(self) -> Array:
        """(N, 2) where each object was seen from; the middle of the scene for those that no camera saw."""
        sides = self.sides[:, self.bulk]
        middle = (sides[:2].min(1) + sides[2:].max(1)) / 2
        return np.where(np.isnan(places := self.table.head[:, 13:15]), middle, places)

    @cached_property
    def bulk(self) -> Array | slice:
        """The rows that say where the middle and the walls are: indoors, all but rooms and far strays."""
        rows = np.flatnonzero(~self.is_room)
        if self.is_outdoors or len(rows) <= 2:
            return slice(None)
        places = self.boxes.center[rows, :2]
        low, high = np.quantile(places, 0.1, 0, method="higher"), np.quantile(places, 0.9, 0, method="lower")
        reach = STRAY_METRES + np.abs(high - low).max()
        return rows[((places >= low - reach) & (places <= high + reach)).all(1)]

    @cached_property
    def clearance(self) -> Array:
        """(N,) metres between each object and the floor, which for plain boxes is the level of the lowest ones."""
        lowest = np.quantile(self.boxes.bottom, 0.05, method="lower")
        return np.maximum(self.boxes.bottom - np.nan_to_num(self.floors, nan=lowest), 0)

    @cached_property
    def is_outdoors(self) -> bool:
        """Whether it has a survey, or more things of outdoor kinds than of indoor ones. Its size says nothing."""
        if self.picked_from and self.picked_from.objects:
            return self.picked_from.is_outdoors
        labels, codes = self.labels
        votes = np.array([vocabulary().outdoors_vote(label) for label in labels])[codes]
        votes = np.where((votes == 0) & self.is_in(OUTDOOR_CATEGORIES), 1, votes)
        is_on_earth = bool(self.info.crs or self.on_earth)
        return bool(votes.sum() > 0 or (is_on_earth and (votes.sum() == 0 or self.seen_by("lidar", "survey").any())))


MARGIN = 0.05  # metres by which boxes are grown, which gives flat things a volume
SAME_SPACE = 0.25  # share of the smaller box that two of a camera's hypotheses must have in common to be rivals
CONTAINED = 0.65  # the same for a detector's boxes, which are mostly whole things, and for a part in its whole
MIN_WHOLE_RATIO = 1.3  # a whole's volume over its part's
WHOLE_ADVANTAGE = 0.5  # log units by which a whole may be weaker than its part, and still replace it
SURE_LEAD = 1.0  # merit that being sure counts for
VOLUME_PRIORITY = 0.1  # merit per log volume, so that the larger of two like hypotheses is kept


def distinct_objects(scene: Scene, rows: Array, merit: Array, size_fit: Array, is_sure: Array | None = None) -> Array:
    """Suppress non-maxima: return the positions in `rows`, best first, of objects that overlap no better one.

    A sofa's seat often looks more like a sofa than the whole does, so wholes go before their parts. Those that
    are marked as sure have a lead, and stay even if a better one overlaps them.
    """
    mapped = scene.seen_by("camera")[rows]
    uncertain, keep = (
        np.flatnonzero(mapped | ((scene.scores[rows] < 1) & ~scene.is_room[rows])),
        np.ones(len(rows), bool),
    )
    is_sure = np.zeros(len(rows), bool) if is_sure is None else is_sure
    if len(uncertain) > 1:
        columns = rows, merit + SURE_LEAD * is_sure, size_fit
        keep[uncertain] = _non_maximum_suppression(scene, *(each[uncertain] for each in columns))
    kept = np.flatnonzero(keep | is_sure)
    return kept[np.argsort(-merit[kept], kind="stable")]


def _non_maximum_suppression(scene: Scene, rows: Array, merit: Array, size_fit: Array) -> Array:
    from cityvg_ros.geometry.box_kernels import non_maximum_suppression, overlapping  # numba is slow to import

    mapped, bounds = scene.seen_by("camera")[rows], grown(scene.bounds.take(rows, 0), MARGIN)
    volume, (one, other) = bounds_volume(bounds), overlapping(bounds)
    swap = volume[one] > volume[other]
    small, large = np.where(swap, other, one), np.where(swap, one, other)
    common = bounds_overlap(bounds[small], bounds[large])
    share, iou = common / volume[small], common / (volume[small] + volume[large] - common)
    merit = _pooled_merit(merit, small, large, iou * (mapped[small] & mapped[large]))
    is_part = (share > CONTAINED) & (volume[large] > MIN_WHOLE_RATIO * volume[small])
    is_part &= (merit[large] > merit[small] - WHOLE_ADVANTAGE) & (size_fit[large] > size_fit[small])
    priority = merit + VOLUME_PRIORITY * np.log(volume) * mapped
    priority[small[is_part]] -= 100

    same = share > np.where(mapped[small] & mapped[large], SAME_SPACE, CONTAINED)
    small, large = small[same], large[same]
    # Of two that are as good, the earlier one stays.
    swap = (priority[large] > priority[small]) | ((priority[large] == priority[small]) & (large < small))
    better, worse = np.where(swap, large, small), np.where(swap, small, large)
    order = np.lexsort((better, -priority[better]))
    return np.asarray(non_maximum_suppression(len(rows), better[order], worse[order]))


def _pooled_merit(merit: Array, one: Array, other: Array, iou: Array) -> Array:
    """Add to each log merit those of the boxes like it. A box that spans two plants and a shelf gains nothing."""
    gain = np.ones(len(merit))
    for a, b in ((one, other), (other, one)):
        gain += np.bincount(a, iou * np.exp(np.minimum(merit[b] - merit[a], 30)), len(merit))
    return np.asarray(merit + np.log(gain))
