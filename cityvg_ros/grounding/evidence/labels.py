"""Evidence from labels and names, for every object that a camera did not map."""

from __future__ import annotations

import json
from collections import defaultdict
from functools import lru_cache

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.evidence.rooms import RoomEvidence
from cityvg_ros.language.rules.proper_names import is_called, is_series
from cityvg_ros.language.tree import ROOM, Query
from cityvg_ros.language.words import Nouns, listed, noun_of, owners_in, singulars, tag, zones
from cityvg_ros.scene.model.landscape import FEATURES
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import ANYTHING, vocabulary

INAPT = 0.1  # the chance of calling an office chair just "chair" where others are labelled so
SURE_SCORE = 0.5  # the score from which an object's label is trusted
# The chance that an object is of a noun's kind, if its label is:
SYNONYM = 0.95  # "couch" for a sofa
NARROWER = 0.85  # "office chair" for a chair
BROADER = 0.75  # "building" for a house, where nothing is labelled more closely
RELATED = 0.55  # "desk" for a table
SHARED_WORD = 0.15  # "table lamp" for a table; enough for an anchor, never for an answer


class LabelEvidence:
    def __init__(self, scene: Scene, rooms: RoomEvidence) -> None:
        self._inapt = INAPT if scene.is_ground_truth else 1  # a detector mixes the two up
        self._is_surveyed, self._sure = scene.seen_by("lidar", "survey").any(), scene.scores > SURE_SCORE
        labels, codes = scene.labels
        # Arrays by label have one entry more, for rooms and for the objects that have an embedding instead.
        is_labelled = ~(scene.seen_by("camera") | scene.is_room)
        self._codes = np.where(is_labelled, codes, len(labels))
        self._sure_counts = np.bincount(self._codes[self._sure], minlength=len(labels) + 1)
        self._plural = [label.casefold().endswith("s") != noun_of(label).endswith("s") for label in labels]
        self._labelled: defaultdict[str, list[int]] = defaultdict(list)  # the codes of each noun
        for code in np.flatnonzero(np.bincount(codes[is_labelled])).tolist():
            self._labelled[noun_of(labels[code])].append(code)
        for label in FEATURES.keys() & self._labelled.keys() if self._is_surveyed else ():
            self._labelled |= dict.fromkeys(FEATURES[label].also, self._labelled[label])
        self._named: defaultdict[str, list[int]] = defaultdict(list)
        self._names_with: defaultdict[str, set[str]] = defaultdict(set)
        names, aliases = scene.table.column("name"), scene.table.column("aliases")
        owners: set[str] = set()
        for row in np.flatnonzero(names != "").tolist():
            typed = (names[row], *json.loads(aliases[row] or "[]"))
            owners.update(*map(owners_in, typed))
            for name in set(map(noun_of, typed)) - {""}:
                self._named[name].append(row)
                for word in name.split():
                    self._names_with[word].add(name)
        own = frozenset(self._labelled) | (rooms.labels - zones())
        self.nouns = Nouns(own, frozenset(self._named), frozenset(owners), rooms.labels, rooms.places)

    def named(self, query: Query) -> list[int]:
        """List the landmarks that the noun is the name of, or a part of it, as "the clinic" is of "Oak Clinic"."""
        noun = query.target
        if noun not in self._named and query.named:  # another parser leaves a name as it was typed
            noun = " ".join(word.value if word.tag == "name" else word.text for word in tag(noun, self.nouns)[0])
        kind = vocabulary().kind_of(noun)  # "the hall" is a building, unless one is called Town Hall
        is_kind = vocabulary().covered_by(noun) and (kind != vocabulary().kind_of("building") or noun == "building")
        if noun in self._named or noun in self._labelled or noun in (ROOM, *self.nouns.rooms) or is_kind:
            return self._named.get(noun, [])
        names = set.intersection(*(self._names_with.get(word, set()) for word in noun.split() or [""]))
        return sorted({row for name in names if is_called(name, noun) for row in self._named[name]})

    def read(self, query: Query, literal: int, rows: Array) -> tuple[Array, Array, float]:
        """Score labels against the noun.

        Return each row's chance of being of that kind, its chance of being called just that, and the map's best chance.
        """
        presence, counts = np.zeros(len(self._sure_counts)), self._sure_counts
        fits = {label: fit for label in self._labelled if (fit := label_fit(query.target, label))}
        if query.named or query.target in zones():
            fits = {label: fit for label, fit in fits.items() if fit == 1}
        best = max((fit for label, fit in fits.items() if counts[self._labelled[label]].any()), default=0)
        for label, fit in fits.items():
            # Where there is a table, "the table" hardly means the counter. But a pitch may have passed for a lawn.
            is_vague = self._is_surveyed and vocabulary().category_of(label) == "ground"
            is_broader = fit == RELATED >= best and label in (vocabulary().trait(query.target, "is") or ())
            chance = BROADER if is_broader else fit / 2 if fit == RELATED < best and not is_vague else fit
            presence[self._labelled[label]] = np.maximum(presence[self._labelled[label]], chance)
        # "The closet door" is the one so labelled, if there is one.
        told = [label for label, fit in fits.items() if fit >= NARROWER and {*label.split()[:-1]} & {*query.attributes}]
        nouns = told or [label for label, fit in fits.items() if fit == 1]
        exact, codes = [code for noun in nouns for code in self._labelled[noun]], self._codes[rows]
        aptness, needed = np.ones(len(rows)), 1 if told else literal
        for apt in ([code for code in exact if self._plural[code] == query.plural], exact):
            if 0 < needed <= counts[apt].sum():
                is_apt = np.isin(np.arange(len(counts)), apt)[codes] & self._sure[rows]
                aptness = np.where(is_apt, 1.0, self._inapt)
                break
        return presence[codes], aptness, float(presence.max())


def may_be_a_thing(name: str) -> bool:
    """Tell whether a name may be an ordinary noun in capitals, as "Coffee Grinder", but not "Oak Clinic"."""
    return name.rpartition(" ")[2] not in listed("name_endings") and not is_series(name)


@lru_cache(maxsize=1 << 16)
def label_fit(noun: str, label: str) -> float:
    """Return the chance, by the word lists, that a thing with this label is what a noun means."""
    words = vocabulary()
    *modifiers, head = label.split() or [""]
    kind, meant = words.kind_of(label), words.covered_by(noun)
    if label in singulars(noun) or noun in singulars(label):
        return 1.0
    if kind is not None and kind == words.kind_of(noun):
        return SYNONYM
    if noun == ANYTHING and kind is None:
        return NARROWER
    if kind is not None and meant and words.categories[kind] not in {words.categories[each] for each in meant}:
        return RELATED if kind in words.related_to(noun) else 0.0  # a hand truck is no truck
    heads = [form for form in singulars(head) if form == noun or (meant and words.covered_by(form) == meant)]
    if kind in meant or heads:
        return NARROWER  # "chair" for an office chair
    if kind in words.related_to(noun) or (meant and label in (noun.split()[-1], *(words.trait(noun, "is") or ()))):
        return RELATED  # "desk" for a table; "cardboard box" for a box
    shared = {form for word in noun.split() for form in singulars(word)} & {*modifiers, head}
    return SHARED_WORD if shared else 0.0
