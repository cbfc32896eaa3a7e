"""`SceneGraph`: follows what the mappers write, and keeps the map's things, rooms and blocks in step with it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import count

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.mapping.graph.blocks import find_blocks
from cityvg_ros.mapping.graph.rooms import RoomTracker, floors_under
from cityvg_ros.mapping.graph.things import ThingResolver
from cityvg_ros.mapping.graph.twins import TWIN_REACH, twins_of
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, ObjectTable, Record, SceneObject
from cityvg_ros.scene.model.room_kinds import CITY_BLOCK, room_kinds
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import SHARPNESS
from cityvg_ros.scene.storage import object_store, point_store, thing_store
from cityvg_ros.scene.storage.database import Connection, MapFile, read_info
from cityvg_ros.scene.storage.thing_store import Thing

ROOM_INTERVAL = 10  # changes of the map after which rooms are divided anew, unless it is settling
LOOKS_WEIGHT = 0.5  # log-odds for a kind of room, for each log unit by which the room looks like it
LOOKS_RANGE = 3.0  # log units by which a kind may trail the best one's looks, and still gain


class SceneGraph:
    """Its memory mirrors the file, so after an error or a correction of poses it must be made anew.

    It reads the map only once something has changed. `model` spares loading the one that made the embeddings.
    """

    def __init__(self, connection: Connection, model: ImageTextModel | None = None) -> None:
        self._connection, self._given_model = connection, model
        resolved = thing_store.read_resolved(connection)
        self._is_resolved, self._since = resolved is not None, resolved or 0
        self._roads_since, self._next_page, self._updates = self._since, 0, 0
        self._is_loaded, self._is_behind, self._next_id = False, False, 0
        self._votes: dict[int, tuple[str, int]] = {}  # by id: an object's source, and 1 outdoors or -1 indoors
        self._outdoors = Counter[str]()  # their sums by source
        self._taken: dict[str, int] = {}  # by source, the revision up to which it has been taken in, while indoors
        self._listed: dict[int, SceneObject] = {}  # the given objects and the LiDAR's, from such times

    def update(self, file: MapFile, is_settling: bool = True) -> bool:
        """Bring the file's graph up to date, and say whether it has changed. Unless `is_settling`, rooms may lag."""
        changed = self.advance(is_settling)
        if changed or not self._is_resolved or (is_settling and self._is_behind):
            with file.transaction() as revision:
                thing_store.put_things(self._connection, revision, changed)
                if (
                    is_settling or not self._is_resolved
                ):  # after a kill, the next graph starts from the last settled one
                    thing_store.write_resolved(self._connection, revision if is_settling else 0)
                object_store.write_next_id(self._connection, self._next_id)
            self._is_resolved, self._is_behind, self._since = True, not is_settling, revision
        return bool(changed)

    def advance(self, is_settling: bool = True) -> list[Thing]:
        """Take in what has changed in the file, and return the things and rooms that follow. It writes nothing."""
        connection, revision = self._connection, read_info(self._connection).revision
        self._next_id = max(self._next_id, object_store.read_next_id(connection))
        is_first, since = not self._is_loaded, self._since
        if revision > self._since and (self._is_loaded or thing_store.has_news(connection, self._since)):
            self._read()
        self._since = revision
        if not self._is_loaded:
            return []
        before, things = self._things.entries if is_first else [], self._things.resolve()
        things = self._without_twins(things, since)
        if before:  # a correction of poses may have come between the last graph and this one
            self._rooms.follow(before, self._things.entries)
        self._rooms.note_things(thing.entry for thing in things)
        rooms = self._update_rooms() if is_settling or self._updates >= ROOM_INTERVAL else []
        return things + rooms + (self._update_blocks() if is_settling else [])

    def _without_twins(self, changed: list[Thing], since: int) -> list[Thing]:
        """End the camera's things that a LiDAR lists too, where either has changed after a revision."""
        if "lidar" not in self._outdoors or not self._things.entries:
            return changed
        listed = list(thing_store.read_listed(self._connection, "lidar", since))
        if bounds := [thing.entry.bounds for thing in changed]:
            window = np.array([np.min(bounds, (0, 1)), np.max(bounds, (0, 1))])[:, :2]
            listed += object_store.read_objects(self._connection, grown(window, TWIN_REACH))
        ended = self._things.end(twins_of(self._things.entries, [each for each in listed if each.source == "lidar"]))
        return list({thing.entry.id: thing for thing in changed + ended}.values())

    def _read(self) -> None:
        connection, since = self._connection, self._since
        if not self._is_loaded:
            self._things.put(thing_store.read_hypotheses(connection, -1), [], is_news=False)
        known = since if self._is_loaded else -1
        for thing in thing_store.read_things(connection, known):  # a user may have named or removed one
            if thing.entry.category != ROOM_CATEGORY:
                self._things.restore(thing)
            elif thing.entry.label != CITY_BLOCK and not thing.has_ended:
                self._rooms.rooms[thing.entry.id] = thing.entry
        hypotheses, removed = (
            thing_store.read_hypotheses(connection, since),
            object_store.read_removed(connection, since),
        )
        self._things.put(hypotheses, removed)
        self._count_votes(object_store.read_outdoor_votes(connection, known), removed)
        self._rooms.note_things(self._listed.pop(id_) for id_ in removed if id_ in self._listed)
        revision = read_info(connection).revision
        for source in filter(self._is_indoors, ("camera", "given", "lidar")):
            self._take_in(source, self._taken.get(source, -1))
            self._taken[source] = revision
        self._is_loaded, self._updates = True, self._updates + 1

    def _take_in(self, source: str, since: int) -> None:
        """Give the rooms the points and the boxes of a source that is indoors."""
        connection = self._connection
        if source == "camera":
            self._rooms.add_points(object_store.read_cloud(connection, since)[0])
            return
        new = thing_store.read_listed(connection, source, since)
        self._listed |= {thing.id: thing for thing in new}
        self._rooms.note_things(new)
        if source == "lidar" and any(thing.source == "lidar" for thing in self._listed.values()):
            for points in point_store.read_pages_from(connection, self._next_page):
                self._rooms.add_points(points.xyz)
            self._next_page = point_store.next_page(connection)

    def _count_votes(self, votes: dict[int, tuple[str, int]], removed: list[int]) -> None:
        for source, vote in (self._votes.pop(id_) for id_ in (*votes, *removed) if id_ in self._votes):
            self._outdoors[source] -= vote
        for source, vote in votes.values():
            self._outdoors[source] += vote
        self._votes |= votes

    def _is_indoors(self, source: str) -> bool:
        """A camera may be in a building of a surveyed town. A LiDAR's points could not be told from the survey's."""
        if source != "camera" and ("survey" in self._outdoors or read_info(self._connection).crs):
            return source == "given" and self._outdoors[source] < 0
        return self._outdoors[source] <= 0

    def _update_rooms(self) -> list[Thing]:
        self._updates = 0
        if not self._rooms.is_stale:
            return []
        listed = [thing for thing in self._listed.values() if self._is_indoors(thing.source)]
        if any(thing.category == ROOM_CATEGORY for thing in listed):  # the user's own rooms are the only ones
            return [Thing(room).ended() for room in self._rooms.end_all()]
        things, floors = listed, floors_under(listed)
        if self._is_indoors("camera"):
            things, floors = listed + self._things.entries, np.append(floors, self._things.floors)
        changed, ended = self._rooms.update(things, floors, self._looks)
        return [*map(Thing, changed), *(Thing(room).ended() for room in ended)]

    def _looks(self, outline: shapely.Polygon, floor: float, top: float) -> Array:
        """Return the log-odds that the look of all that a camera saw in a room adds for each kind of room."""
        if (look := self._things.look_of(outline, floor, top)) is None:
            return np.zeros(len(room_kinds().names))
        fits = SHARPNESS * self._model.room_kinds @ look
        return np.asarray(LOOKS_WEIGHT * np.maximum(fits - fits.max() + LOOKS_RANGE, 0))

    def _update_blocks(self) -> list[Thing]:
        connection, since, self._roads_since = self._connection, self._roads_since, self._since
        if not len(thing_store.read_ground(connection, since)):
            return []
        old = thing_store.read_rooms(connection)
        if any(room.source == "given" for room in old):
            return []
        old = [room for room in old if room.label == CITY_BLOCK]
        blocks = find_blocks(Scene(thing_store.read_ground(connection)), old, self._new_id)
        ids = {block.id for block in blocks}
        return [*map(Thing, blocks), *(Thing(block).ended() for block in old if block.id not in ids)]

    def _new_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    @cached_property
    def _model(self) -> ImageTextModel:
        return self._given_model or ImageTextModel(read_info(self._connection).image_text_model, "cpu")

    @cached_property
    def _things(self) -> ThingResolver:
        return ThingResolver(lambda: self._model.kinds, self._new_id)

    @cached_property
    def _rooms(self) -> RoomTracker:
        return RoomTracker(self._new_id)


def resolve_if_older(file: MapFile, model: ImageTextModel | None = None) -> None:
    """Write the things that readers have seen in a map of an older format, so that a change keeps their ids."""
    if thing_store.read_resolved(file.connection) is None and thing_store.has_news(file.connection, 0):
        SceneGraph(file.connection, model).update(file)


def resolved_in_memory(connection: Connection, stored: Scene) -> Scene:
    """Give the scene of a map of an older format its things and rooms, with the ids that a writer will give them."""
    made = Scene.of([thing.entry for thing in SceneGraph(connection).advance()], stored.info)
    return replace(stored, objects=stored.table.changed(made.table, ()), rooms=stored.rooms.changed(made.rooms, ()))


def with_rooms(boxes: Scene) -> Scene:
    """Give a scene of boxes alone the rooms or blocks that they allow, unless it has rooms already."""
    if len(boxes.rooms) or not len(boxes.objects):
        return boxes
    new_id = count(max(thing.id for thing in boxes.objects) + 1).__next__
    if boxes.is_outdoors:
        rooms = find_blocks(boxes, [], new_id)
    else:
        things, no_looks = list(boxes.objects), np.zeros(len(room_kinds().names))
        rooms = RoomTracker(new_id).update(things, floors_under(things), lambda *_: no_looks)[0]
    return replace(boxes, rooms=ObjectTable.of(map(Record.of, rooms))) if rooms else boxes
