"""Evidence from labels and names, for objects that were given as boxes."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import noun_of, singulars
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import ANYTHING, vocabulary

RELATED = 0.55


class Labels:
    def __init__(self, scene: Scene) -> None:
        self._count = len(scene.objects)
        self._labelled: defaultdict[str, list[int]] = defaultdict(list)
        self.named: defaultdict[str, list[int]] = defaultdict(list)
        for row, thing in enumerate(scene.objects):
            if thing.embedding is None:
                self._labelled[noun_of(thing.label)].append(row)
            if thing.name:
                self.named[noun_of(thing.name).removeprefix("the ")].append(row)
        self.nouns = {*self._labelled, *self.named}

    def presence(self, query: Query) -> Array:
        """(N,) how surely each object's label or name means the query's noun."""
        presence = np.zeros(self._count)
        for label, rows in self._labelled.items():
            presence[rows] = _fit(query, label)
        if presence.max(initial=0) > RELATED:
            presence[presence == RELATED] /= 2  # where there is a table, "the table" hardly means the counter
        presence[self.named.get(query.target, [])] = 1
        return presence


def _fit(query: Query, label: str) -> float:
    words, noun = vocabulary(), query.target
    *modifiers, head = label.split() or [""]
    kind, meant = words.kind_of(label), words.covered_by(noun)
    if label in singulars(noun) or noun in singulars(label) or (kind is not None and kind == words.kind_of(noun)):
        return 1.0
    if noun == ANYTHING and kind is None:
        return 0.85
    if kind in meant or noun in singulars(head) or (meant and words.covered_by(head) == meant):
        return 0.85  # "chair" for an office chair
    if kind in words.related_to(noun) or (meant and kind is None and label == noun.split()[-1]):
        return RELATED  # "desk" for a table; "cardboard box" for a box
    shared = {form for word in noun.split() for form in singulars(word)} & {*modifiers, head}
    return 0.15 if shared else 0.0  # enough for an anchor, never for an answer
