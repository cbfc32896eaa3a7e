"""Resolves a camera's hypotheses into things, each with one box, a label, and an id that lasts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from scipy.special import expit, softmax

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, grown
from cityvg_ros.mapping.graph.hypotheses import Hypotheses, HypothesisStore
from cityvg_ros.mapping.graph.selection import ECHO_REACH, Selection, beliefs, select
from cityvg_ros.scene.model.objects import ObjectTable, SceneObject
from cityvg_ros.scene.model.scene import MARGIN
from cityvg_ros.scene.model.vocabulary import ANYTHING, SHARPNESS, SURFACES, vocabulary
from cityvg_ros.scene.storage.thing_store import Thing
from cityvg_ros.threads import one_blas_thread

SAME_PLACE = 0.2  # the IoU from which a thing is the one that stood there, even with other hypotheses
SHARED_PLACE = 0.05  # the same if it has some of that one's hypotheses; with half of them it may be anywhere
SCORE_STEP = 0.1  # by which a thing's score must change to be written anew
GREY = (128, 128, 128)  # for a hypothesis without a colour
LOOKED_AT = 200  # hypotheses whose embeddings give a room's look


class ThingResolver:
    """Resolves anew only around hypotheses that have changed, so its cost does not grow with the map."""

    def __init__(self, kinds: Callable[[], Array], new_id: Callable[[], int]) -> None:
        """`kinds` gives the (K, D) embeddings of the vocabulary, and is called only if there are hypotheses."""
        self._kinds, self._new_id, self._store = kinds, new_id, HypothesisStore()
        self._things: dict[int, Thing] = {}
        self._thing_of: dict[int, int] = {}  # by hypothesis: the id of the thing that it belongs to, or last did
        self._ended: set[int] = set()
        self._led: dict[int, int] = {}  # by hypothesis: the ended thing that it led, which may part from another again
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
            self._led |= dict.fromkeys(thing.members[:1], id_)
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
            Thing(t.entry, tuple(m for m in t.members if m not in taken or m == t.members[0])).ended()
            for t in old
            if t.entry.id not in ids
        ]
        changed = [*ended, *(thing for thing in made if thing is not self._things.get(thing.entry.id))]
        for member in (m for thing in changed if (was := self._things.pop(thing.entry.id, None)) for m in was.members):
            self._thing_of.pop(member, None)
        for thing in changed:
            self.restore(thing)
        self._places, self._changed, self._returned = [], set(), {}
        return changed

    def end(self, ids: list[int]) -> list[Thing]:
        """End these things, and return them. Each may come back when its hypotheses change."""
        ended = [self._things[id_].ended() for id_ in ids]
        for thing in ended:
            self.restore(thing)
        return ended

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
        freed = _grown_bounds(old)
        rows = store.touching(np.concatenate([places, freed]))
        old = self._things_of([*self._changed, *store.ids_of(rows)])
        members = [store.rows[member] for thing in old for member in thing.members if member in store.rows]
        return np.union1d(rows, np.array(members, np.intp)), old

    def _things_of(self, hypotheses: list[int]) -> list[Thing]:
        return [self._things[id_] for id_ in sorted(self._things.keys() & set(map(self._thing_of.get, hypotheses)))]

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
        around = _grown_bounds(settled)
        chosen = select(found, odds, rows, (leaders, around), [thing.members[0] for thing in old])
        picks, by_leader = _picks(found, chosen, odds)[len(settled) :], {thing.members[0]: thing for thing in old}
        same = [known for pick in picks if self._is_unchanged(known := by_leader.get(pick.members[0]), pick) and known]
        picks = [pick for pick in picks if by_leader.get(pick.members[0]) not in same]
        if not picks:
            return same
        ids = self._identify(picks, [thing for thing in old if thing not in same])
        return same + self._describe(ids, picks, found)

    def _is_unchanged(self, known: Thing | None, pick: _Pick) -> bool:
        if not (known and known.members == pick.members and self._changed.isdisjoint(pick.members)):
            return False
        has_moved = np.abs(known.entry.bounds - pick.bounds).max() > 1e-6
        return not has_moved and abs(known.entry.score - pick.score) < SCORE_STEP

    def _identify(self, picks: list[_Pick], old: list[Thing]) -> list[int]:
        """Give each pick the id of the old thing whose hypotheses and place it has, or else one of its own.

        A name keeps its id, a thing that is back gets its id back, and of two that have joined the elder lives on.
        """
        before, now = _grown_bounds(old), grown(np.array([pick.bounds for pick in picks]), MARGIN)
        ious, column = bounds_iou(now[:, None], before[None]).tolist(), {t.entry.id: at for at, t in enumerate(old)}
        claims: list[tuple[int, float, int, int]] = []  # each a rank, a negative strength, an id and a pick
        for new, pick in enumerate(picks):
            shared = Counter(map(self._thing_of.get, pick.members))
            for (id_, at), iou in zip(column.items(), ious[new], strict=True):
                share = shared[id_] / len(had := old[at].members)
                if iou > SAME_PLACE or share >= 0.5 or (share and iou > SHARED_PLACE):
                    claims.append((2, -(iou + share + (had[0] in pick.members)), id_, new))
            claims += [(0, 0, self._returned[member], new) for member in self._returned.keys() & pick.members]
            claims += [(1, 0, self._thing_of[member], new) for member in pick.named if member in self._thing_of]
            claims += [(3, -count, id_, new) for id_, count in shared.items() if id_ in self._ended]
            claims += [(3, -len(shared), self._led[pick.members[0]], new)] if pick.members[0] in self._led else []
        given, ranks, placed = dict[int, int](), dict[int, int](), set[int]()
        for rank, _, id_, new in sorted(claims):
            if id_ in placed or not (id_ in column or id_ in self._ended):
                continue
            if new not in given:
                given[new], ranks[new] = id_, rank
                placed.add(id_)
            elif rank == ranks[new] == 2 and old[column[id_]].entry.label == old[column[given[new]]].entry.label:
                given[new] = min(id_, given[new])
                placed.add(id_)
        for new, pick in enumerate(picks):
            if new not in given:
                unused = (i for i in (*pick.named, *pick.members) if i not in self._things and i not in self._ended)
                given[new] = own if (own := next(unused, None)) is not None else self._new_id()
        return [given[new] for new in range(len(picks))]

    def _describe(self, ids: list[int], picks: list[_Pick], found: Hypotheses) -> list[Thing]:
        """Give each pick a label, and the look and colour of its hypotheses, weighted by how much of it they show."""
        rows = np.concatenate([pick.rows for pick in picks])
        owners = np.repeat(np.arange(len(picks)), [len(pick.rows) for pick in picks])
        bounds, weights = (
            grown(np.array([pick.bounds for pick in picks]), MARGIN),
            np.zeros((len(picks), len(rows)), np.float32),
        )
        weights[owners, np.arange(len(rows))] = (
            found.scores[rows] ** 2 * bounds_iou(found.bounds[rows], bounds[owners]) + 1e-9
        )
        records = {member: self._store.records[member] for pick in picks for member in pick.members}
        looks = np.frombuffer(b"".join(record.embedding or b"" for record in records.values()), "<f2").reshape(
            len(rows), -1
        )
        colors = np.array([list(record.color or GREY) for record in records.values()])
        boxes = [_box(pick.span, pick.bounds[:, 2], float(found.yaws[pick.rows[0]])) for pick in picks]
        with one_blas_thread():
            embeddings = unit(weights @ looks.astype(np.float32))
            labels = labels_of(embeddings @ self._kinds().T, np.array([box.size for box in boxes]))
            colors = np.rint(weights @ colors / weights.sum(1, keepdims=True)).astype(int)
        things = []
        for at, pick in enumerate(picks):
            own, label = [records[member] for member in pick.members], labels[at]
            entry = replace(
                own[0].to_object(), id=ids[at], label=label, box=boxes[at], bounds=pick.bounds, score=pick.score,
                category=vocabulary().category_of(label), name=next((each.name for each in own if each.name), ""),
                embedding=embeddings[at], color=tuple(colors[at].tolist()),
                last_seen_ns=max(each.last_seen_ns for each in own),
            )  # fmt: skip
            things.append(Thing(entry, pick.members))
        return things


class _Pick(NamedTuple):
    """A thing as it was chosen, before it has an id and a label."""

    rows: Array  # of its hypotheses, the leader first
    members: tuple[int, ...]  # their ids
    named: list[int]  # the ids of those that have a name
    bounds: Array  # (2, 3)
    span: Array  # (2, 2) its limits along and across the leader's yaw
    score: float


def _picks(found: Hypotheses, chosen: Selection, odds: Array) -> list[_Pick]:
    owners, is_follower = chosen.owners.copy(), np.ones(len(found), bool)
    owners[chosen.leaders], is_follower[chosen.leaders] = np.arange(len(chosen.leaders)), False
    order = np.lexsort((found.ids, is_follower, owners))
    starts, ids = np.searchsorted(owners[order], np.arange(len(chosen.leaders) + 1)).tolist(), found.ids[order].tolist()
    named, bounds, scores = (
        set(found.ids[found.is_named].tolist()),
        grown(chosen.bounds, -MARGIN),
        expit(odds[chosen.leaders]),
    )
    return [
        _Pick(
            order[a:b],
            tuple(ids[a:b]),
            sorted(named.intersection(ids[a:b])),
            bounds[at],
            chosen.spans[at],
            float(scores[at]),
        )
        for at, (a, b) in enumerate(pairwise(starts))
    ]


def _grown_bounds(things: list[Thing]) -> Array:
    return grown(np.reshape([thing.entry.bounds for thing in things], (-1, 2, 3)), MARGIN)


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


def labels_of(cosines: Array, sizes: Array) -> list[str]:
    """Name things by (N, K) cosines and (N, 3) sizes: the likeliest kind, or a more general one if that is in doubt."""
    fits = vocabulary().size_fit(sizes.astype(np.float32))
    return list(map(_label, softmax(SHARPNESS * cosines + fits + _label_prior(), 1)))


def _label(chances: Array) -> str:
    words = vocabulary()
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
