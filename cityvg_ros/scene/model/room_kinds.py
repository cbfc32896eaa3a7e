"""The kinds of room, and how strongly a room's contents speak for each."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.model.vocabulary import vocabulary

UNKNOWN_ROOM = "room"  # the label of a room whose kind is not clear
CITY_BLOCK = "city block"  # the label of the land between roads


class RoomKinds:
    def __init__(self) -> None:
        from cityvg_ros.files import read_bundled  # which needs pydantic, and the GPU's code must import without it

        entries, words = read_bundled(__package__, "room_kinds.yaml"), vocabulary()
        self.names: list[str] = list(entries)
        self._kind = {
            word: kind for kind, (name, e) in enumerate(entries.items()) for word in (name, *e.get("also", ()))
        }
        self.indoor_nouns = frozenset(
            w for w, kind in self._kind.items() if not entries[self.names[kind]].get("outdoors")
        )
        self.is_walled = np.array([entry.get("walled", False) for entry in entries.values()])
        self._marks = np.zeros((len(words.names), len(entries)))  # (K, R) log-odds
        for room, entry in enumerate(entries.values()):
            for noun, weight in entry["marks"].items():
                self._marks[words.names.index(noun), room] = weight

    def kind_of(self, noun: str) -> int | None:
        return self._kind.get(noun)

    def marks(self, nouns: Iterable[str]) -> Array:
        """Return the (N, R) log-odds that a thing with each of these labels adds for each kind of room."""
        kinds = [vocabulary().kind_of(noun) for noun in nouns]
        rows = [np.zeros(len(self.names)) if kind is None else self._marks[kind] for kind in kinds]
        return np.reshape(rows, (len(kinds), len(self.names)))


@cache
def room_kinds() -> RoomKinds:
    return RoomKinds()
