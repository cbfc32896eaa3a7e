"""Resolves a camera's hypotheses into things, each with one box, a label, and an id that lasts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import shapely
from scipy.special import expit, softmax

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, grown
from cityvg_ros.mapping.graph.hypotheses import SURFACES, Hypotheses, HypothesisStore
from cityvg_ros.mapping.graph.selection import ECHO_REACH, HYSTERESIS, Selection, beliefs, select
from cityvg_ros.scene.model.objects import ObjectTable, SceneObject
from cityvg_ros.scene.model.scene import MARGIN
from cityvg_ros.scene.model.vocabulary import ANYTHING, SHARPNESS, vocabulary
from cityvg_ros.scene.storage.thing_store import Thing
from cityvg_ros.threads import one_blas_thread

SAME_PLACE = 0.2  # the IoU from which a thing is the one that stood there, even with other hypotheses
SCORE_STEP = 0.1  # by which a thing's score must change to be written anew
LOOKED_AT = 200  # hypotheses whose embeddings give a room's look


class ThingResolver:
    """Resolves anew only around hypotheses that have changed, so its cost does not grow with the map."""

    def __init__(self, kinds: Callable[[], Array], new_id: Callable[[], int]) -> None:
        """`kinds` gives the (K, D) embeddings of the vocabulary, and is called only if there are hypotheses."""
        self._kinds, self._new_id, self._store = kinds, new_id, HypothesisStore()
        self._things: dict[int, Thing] = {}
        self._thing_of: dict[int, int] = {}  # by hypothesis: the id of the thing that it belongs to, or last did
        self._ended: set[int] = set()
        self._places: list[Array] = []  # (P, 2, 3) bounds where something has changed
        self._changed: set[int] = set()  # the ids of those hypotheses
        self._returned: dict[int, int] = {}  # the ids of ended things, by those of their hypotheses that are back

    @property
    def entries(self) -> list[SceneObject]:
        return [thing.entry for thing in self._things.values()]

    @property
    def floors(self) -> Array:
        """Each hypothesis' estimate of the height of its floor."""
        return self._store.all.floors[: len(self._store.rows)] if self._store.rows else np.empty(0)

    def restore(self, thing: Thing) -> None:
        """Take in a thing as the file has it."""
        id_ = thing.entry.id
        for member in self._things.pop(id_).members if id_ in self._things else ():
            self._thing_of.pop(member, None)
        if thing.has_ended:
            self._ended.add(id_)
            self._thing_of |= {member: id_ for member in thing.members if member not in self._thing_of}
        else:
            self._things[id_] = thing
            self._ended.discard(id_)
            self._thing_of |= dict.fromkeys(thing.members, id_)

    def put(self, changed: ObjectTable, removed: list[int], is_news: bool = True) -> None:
        """Take in hypotheses that have come or changed, and the ids of those that have gone."""
        ids, store = changed.ids.tolist(), self._store
        if is_news:
            self._changed.update(ids, removed)
            self._places.append(store.bounds_of([*ids, *removed]))
            back = (id_ for id_ in ids if id_ not in store.rows and self._thing_of.get(id_) in self._ended)
            self._returned |= {id_: self._thing_of[id_] for id_ in back}
        store.remove(removed)
        if ids:
            store.put(changed, Hypotheses.of(changed, self._kinds()))
            self._places += [store.bounds_of(ids)] if is_news else []

    def resolve(self) -> list[Thing]:
        """Return the things that are new, have changed or have ended since the last call."""
        if not self._changed:
            return []
        rows, old = self._affected()
        made = self._made_of(rows, old) if len(rows) else []
        ids, taken = {thing.entry.id for thing in made}, {member for thing in made for member in thing.members}
        ended = [
            Thing(t.entry, tuple(m for m in t.members if m not in taken)).ended() for t in old if t.entry.id not in ids
        ]
        changed = [*ended, *(thing for thing in made if thing is not self._things.get(thing.entry.id))]
        for member in (m for thing in changed if (was := self._things.pop(thing.entry.id, None)) for m in was.members):
            self._thing_of.pop(member, None)
        for thing in changed:
            self.restore(thing)
        self._places, self._changed, self._returned = [], set(), {}
        return changed

    def look_of(self, outline: shapely.Polygon, floor: float, top: float) -> Array | None:
        """Return the mean embedding of the hypotheses in a room, or None if it has none."""
        rows = self._store.within(np.column_stack([np.reshape(outline.bounds, (2, 2)), (floor, top)]), surfaces=True)
        if len(rows):
            found, rows = self._store.all, rows[:: len(rows) // LOOKED_AT + 1]
            rows = rows[shapely.contains_xy(outline, found.bounds[rows, :, :2].mean(1))]
        return unit((found.scores[rows] / found.norms[rows]) @ found.looks[rows]) if len(rows) else None

    def _affected(self) -> tuple[Array, list[Thing]]:
        """Return the rows to resolve anew, and the things that they make now. A thing is redone whole or not at all."""
        store, places = self._store, np.concatenate(self._places)
        old = self._things_of([*self._changed, *store.ids_of(store.touching(places))])
        freed = np.reshape([grown(thing.entry.bounds, MARGIN) for thing in old], (-1, 2, 3))
        rows = store.touching(np.concatenate([places, freed]))
        old = self._things_of([*self._changed, *store.ids_of(rows)])
        members = [store.rows[member] for thing in old for member in thing.members if member in store.rows]
        return np.union1d(rows, np.array(members, np.intp)), old

    def _things_of(self, hypotheses: list[int]) -> list[Thing]:
        ids = {self._thing_of.get(id_, -1) for id_ in hypotheses}
        return [self._things[id_] for id_ in sorted(ids) if id_ in self._things]

    def _made_of(self, rows: Array, old: list[Thing]) -> list[Thing]:
        """Choose things among these rows, beside the things around them that stay as they are."""
        store = self._store
        reach = store.all.bounds[rows]
        near = store.within(grown(np.array([reach[:, 0].min(0), reach[:, 1].max(0)]), ECHO_REACH))
        settled = [thing for thing in self._things_of(store.ids_of(near)) if thing not in old]
        leaders = np.array([store.rows[thing.members[0]] for thing in settled], np.intp)
        near = np.unique(np.concatenate([near, rows, leaders]))
        found, rows, leaders = store.all[near], np.searchsorted(near, rows), np.searchsorted(near, leaders)
        odds = beliefs(found.features(np.isin(np.arange(len(near)), rows)))
        favoured = odds + HYSTERESIS * np.isin(found.ids, [thing.members[0] for thing in old])
        around = np.reshape([grown(thing.entry.bounds, MARGIN) for thing in settled], (-1, 2, 3))
        chosen = select(found, favoured, rows, (leaders, around))
        new = range(len(settled), len(chosen.leaders))
        members = [_members(chosen, at) for at in new]
        ids = self._identify(found, members, chosen.bounds[new.start :], old)
        return [
            self._thing(id_, found, each, chosen.bounds[at], chosen.spans[at], float(expit(odds[each[0]])))
            for id_, each, at in zip(ids, members, new, strict=True)
        ]

    def _identify(self, found: Hypotheses, rows: list[Array], bounds: Array, old: list[Thing]) -> list[int]:
        """Give each new thing the id of the old one whose hypotheses and place it has, or else one of its own.

        A name keeps its id, a thing that has come back gets its id back, and of two that have joined the elder lives on.
        """
        before = np.reshape([grown(thing.entry.bounds, MARGIN) for thing in old], (-1, 2, 3))
        ious, column = bounds_iou(bounds[:, None], before[None]), {thing.entry.id: at for at, thing in enumerate(old)}
        members, named = (
            [found.ids[own].tolist() for own in rows],
            [found.ids[own[found.is_named[own]]].tolist() for own in rows],
        )
        claims = []  # each a rank, a negative strength, an id and a new thing
        for new, ids in enumerate(members):
            strengths = {old[at].entry.id: ious[new, at] for at in np.flatnonzero(ious[new] > SAME_PLACE).tolist()}
            for id_ in {self._thing_of.get(member, -1) for member in ids} & column.keys():
                had = old[column[id_]].members
                strengths[id_] = ious[new, column[id_]] + len({*had} & {*ids}) / len(had) + (had[0] in ids)
            claims += [(2, -strength, id_, new) for id_, strength in strengths.items()]
            claims += [(0, 0, self._returned[member], new) for member in ids if member in self._returned]
            claims += [(1, 0, self._thing_of[member], new) for member in named[new] if member in self._thing_of]
            claims += [(3, 0, id_, new) for member in ids if (id_ := self._thing_of.get(member, -1)) in self._ended]
        # Each old id goes where it has the strongest claim, and each new thing takes the oldest id that has come to it.
        offers: dict[int, list[tuple[int, int]]] = {}
        placed = set()
        for rank, _, id_, new in sorted(claims):
            if id_ not in placed and (id_ in column or id_ in self._ended):
                placed.add(id_)
                offers.setdefault(new, []).append((rank, id_))
        given = {new: min(each)[1] for new, each in offers.items()}
        for new, ids in enumerate(members):
            if new not in given:
                unused = (id_ for id_ in (*named[new], *ids) if id_ not in self._things and id_ not in self._ended)
                given[new] = own if (own := next(unused, None)) is not None else self._new_id()
        return [given[new] for new in range(len(members))]

    def _thing(self, id_: int, found: Hypotheses, rows: Array, bounds: Array, span: Array, score: float) -> Thing:
        """Describe the thing of these hypotheses, or return the known one if nothing of it has changed."""
        members, known = tuple(found.ids[rows].tolist()), self._things.get(id_)
        is_same = known and known.members == members and abs(known.entry.score - score) < SCORE_STEP
        if (
            known
            and is_same
            and self._changed.isdisjoint(members)
            and np.allclose(grown(known.entry.bounds, MARGIN), bounds)
        ):
            return known
        records = [self._store.records[member] for member in members]
        leader, own = records[0].to_object(), grown(bounds, -MARGIN)
        box = _box(span, own[:, 2], float(found.yaws[rows[0]]))
        weights = found.scores[rows] ** 2 * bounds_iou(found.bounds[rows], bounds) + 1e-9
        embedding = unit(
            weights.astype(np.float32)
            @ np.array([np.frombuffer(r.embedding or b"", "<f2") for r in records], np.float32)
        )
        colors = [list(record.color or (128, 128, 128)) for record in records]
        red, green, blue = np.average(colors, 0, weights).round().astype(int).tolist()
        with one_blas_thread():
            label = label_of(self._kinds() @ embedding, box.size)
        entry = replace(
            leader, id=id_, label=label, box=box, bounds=own, score=score, category=vocabulary().category_of(label),
            name=next((record.name for record in records if record.name), ""), embedding=embedding,
            color=(red, green, blue), last_seen_ns=max(record.last_seen_ns for record in records),
        )  # fmt: skip
        return Thing(entry, members)


def _members(chosen: Selection, at: int) -> Array:
    """Return the rows of a thing's hypotheses, its leader first."""
    rows = np.flatnonzero(chosen.owners == at)
    return np.append(chosen.leaders[at], rows[rows != chosen.leaders[at]])


def _box(span: Array, heights: Array, yaw: float) -> Boxes:
    """Make the box with these (2, 2) limits along and across a yaw, with its longer side along its own x."""
    (along, across), (length, width) = span.mean(0), span[1] - span[0]
    center = (along * np.cos(yaw) - across * np.sin(yaw), along * np.sin(yaw) + across * np.cos(yaw), heights.mean())
    if width > length + 1e-6:
        length, width, yaw = width, length, yaw % np.pi - np.pi / 2
    return Boxes.of(center, (length, width, heights[1] - heights[0]), yaw)


COMMON_ODDS = 1.5  # log-odds for a kind that most buildings have; its narrower kinds get half
SURE_LABEL = 0.5  # the chance that a kind needs, unless no more general one covers it
MIN_LABEL = 0.2  # under which a thing is only an "object"


def label_of(cosines: Array, size: Array) -> str:
    """Name a thing by its (K,) cosines and its size: its likeliest kind, or a more general one if that is in doubt."""
    words = vocabulary()
    chances = softmax(SHARPNESS * cosines + words.size_fit(size[None])[0] + _label_prior())
    name = words.names[best := int(chances.argmax())]
    if chances[best] >= SURE_LABEL:
        return name
    for general in words.trait(name, "is") or ():
        if general in words.names and chances[words.covered_by(general)].sum() >= SURE_LABEL:
            return str(general)
    return name if chances[best] >= MIN_LABEL else ANYTHING


@cache
def _label_prior() -> Array:
    words = vocabulary()
    prior = np.where(np.isin(words.names, SURFACES), -2 * COMMON_ODDS, 0)
    for kind in (kind for kind, name in enumerate(words.names) if words.trait(name, "common")):
        prior[words.covered_by(words.names[kind])] = np.maximum(
            prior[words.covered_by(words.names[kind])], COMMON_ODDS / 2
        )
        prior[kind] = COMMON_ODDS
    return prior
