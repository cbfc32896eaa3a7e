"""What a scene's rooms say: which of them a noun means, which one each object is in, and on which storey."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.language.tree import ROOM
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.links import ROOM_SLACK, find_rooms
from cityvg_ros.scene.model.room_kinds import CITY_BLOCK, UNKNOWN_ROOM, room_kinds
from cityvg_ros.scene.model.scene import Scene

MAY_BE = 0.12  # the chance that a room is of a kind which no room's label has: enough to doubt, never to confirm
LEAST_CHANCE = 0.7  # that a room is what its label says
BELONGS = 3.0  # log-odds as a mark of a kind of room, from which a thing is seldom anywhere else
BASEMENT = -1.5  # metres; a floor under this height may be below the ground floor


class RoomEvidence:
    """The scene is a `searchable` one, whose rooms are among its objects."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.rows = scene, np.flatnonzero(scene.is_room) if len(scene.objects) else np.empty(0, np.intp)
        self._nouns = [noun_of(label) for label in scene.table.column("label")[self.rows].tolist()]

    @property
    def labels(self) -> frozenset[str]:
        """The rooms' labels, with all their synonyms."""
        kinds = room_kinds()
        known = {kinds.kind_of(noun) for noun in self._nouns}
        return frozenset({*self._nouns, *(n for n in kinds.indoor_nouns if kinds.kind_of(n) in known)} - {UNKNOWN_ROOM})

    @property
    def places(self) -> frozenset[str]:
        """The rooms and storeys that the scene can tell a thing to be in or not."""
        if all(noun == CITY_BLOCK for noun in self._nouns):
            return frozenset()
        storeys = ["upstairs", "downstairs", "top floor"] if len(self._floors) > 1 else []
        ground = ["ground floor"] if storeys and self._floors[0] > BASEMENT else []
        return room_kinds().indoor_nouns.union(storeys, ground)

    def presence(self, noun: str) -> Array:
        """Return (R,) the chance that each room is what a noun says."""
        kinds, scores = room_kinds(), np.maximum(self._scene.scores[self.rows], LEAST_CHANCE)
        if noun == ROOM:
            return np.array([label != CITY_BLOCK for label in self._nouns], float)
        kind = kinds.kind_of(noun)
        is_meant = np.array(
            [own == noun or (kind is not None and kinds.kind_of(own) == kind) for own in self._nouns], bool
        )
        if is_meant.any() or kind is None:
            return np.asarray(is_meant * scores)
        # A room may be of a kind that its label does not say if that is unknown, or if it holds a mark of that kind.
        labels, codes = self._scene.labels
        is_mark = (kinds.marks(map(noun_of, labels))[:, kind] >= 1)[codes] & ~self._scene.is_hypothesis
        is_marked = np.isin(self.rows, self.room_of[is_mark]) & self._scene.seen_by("inferred")[self.rows]
        return np.asarray(MAY_BE * (is_marked | (np.array(self._nouns) == UNKNOWN_ROOM)))

    def is_out_of_place(self, noun: str, rows: Array) -> Array:
        """Tell for each row whether a kind belongs in a walled room, as a toilet does, and the row is in another."""
        kinds = room_kinds()
        own = np.flatnonzero(kinds.is_walled & (kinds.marks([noun])[0] >= BELONGS))
        if not (len(own) and len(self.rows)):
            return np.zeros(len(rows), bool)
        is_other = [kinds.kind_of(label) not in (None, *own) for label in self._nouns]
        return np.isin(self.room_of[rows], self.rows[is_other])

    @cached_property
    def room_of(self) -> Array:
        """(N,) the row of each object's room, or -1. A room is in none."""
        found = np.append(self.rows, -1)[find_rooms(self._scene, Scene(self._scene.table.take(self.rows)))]
        found[self.rows] = -1
        return np.asarray(found)

    @cached_property
    def _floors(self) -> Array:
        """The height of each storey's floor, lowest first."""
        scene, floors = self._scene.picked_from or self._scene, dict[int, float]()
        for room in (scene.objects[row] for row in np.flatnonzero(scene.is_room).tolist()):
            floors.setdefault(room.links.storey or 0, float(room.box.bottom))
        return np.sort([*floors.values()])

    def on_storey(self, storey: str, rows: Array, height: float | None) -> Array | None:
        """Tell (R,) whether each object is on the storey, for a speaker at that height. None if the map cannot tell."""
        if len(self._floors) < 2 or (storey == "ground floor" and self._floors[0] <= BASEMENT):
            return None
        heights = np.append(self._scene.boxes.center[rows, 2], np.nan if height is None else height + 1)
        *own, speaker = np.maximum(np.searchsorted(self._floors, heights + ROOM_SLACK) - 1, 0)
        top = len(self._floors) - 1
        # On the top floor, "upstairs" still means up here.
        above = 0 if height is None or speaker == top else speaker
        below = top if height is None or speaker == 0 else speaker
        low, high = {"upstairs": (above + 1, top), "downstairs": (0, below - 1), "top floor": (top, top)}.get(
            storey, (0, 0)
        )
        return np.asarray((np.array(own) >= low) & (np.array(own) <= high))
