"""Builds the question for an ambiguous answer from what tells its candidates apart. Each reply is tried first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import gap
from cityvg_ros.grounding.evidence.attributes import HUES
from cityvg_ros.grounding.evidence.candidates import Evidence
from cityvg_ros.grounding.reasons import HOLDS, mention
from cityvg_ros.grounding.spatial import relations
from cityvg_ros.language.dialogue import CONFIRMING
from cityvg_ros.language.phrasing import joined, sentence
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.room_kinds import CITY_BLOCK, UNKNOWN_ROOM
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import ANYTHING

MAX_CANDIDATES = 16  # among more, the question is an open one
MAX_OPTIONS = 4  # that a question offers
MAX_TRIES = 8  # replies that are tried for one question
TRIES_EACH = 3  # and for one candidate
NEARBY = 200  # things around the candidates that may be their anchors
CLEAR_COLOR = 0.6  # the fit from which a thing has a colour
OTHER_COLOR = 0.25  # under which it has not
CLEAR_PLACE = 0.6  # the fit from which it is on, under or beside an anchor
NEARER = 0.3  # metres by which a thing must be nearer to an anchor than its rivals are
LARGER = 1.8  # ratio of volumes from which one is plainly the larger
HIGHER = 0.5  # metres from which one is plainly the higher
_COLORS = (*HUES, "white", "black", "gray")


def question_about(
    scene: Scene,
    evidence: Evidence,
    things: list[SceneObject],
    leads_to: Callable[[str, SceneObject], bool],
    noun: str = "one",
) -> str:
    """Return what to ask about these candidates. `leads_to` tells whether a reply makes the answer that thing."""
    if len(things) > MAX_CANDIDATES:
        return "Which one do you mean? Say what it is next to, or how it looks."
    rows = [int(np.flatnonzero(scene.table.ids == thing.id)[0]) for thing in things if thing.id in scene.table.ids]
    features, options, tries = _Features(scene, evidence, np.array(rows, np.intp)), list[str](), MAX_TRIES
    for at, thing in enumerate(things if len(rows) == len(things) else ()):
        if len(things) == 1:
            phrases = [mention(thing), *islice(features.of(at, noun_of(thing.label)), TRIES_EACH - 1)]
            if phrase := next((each for each in phrases if leads_to(f"I mean {each}", thing)), ""):
                return f"{CONFIRMING}{phrase}?"
            break
        for phrase in islice(features.of(at, noun), min(TRIES_EACH, tries)):
            tries -= 1
            if leads_to(phrase, thing):
                options.append(phrase)
                break
        if len(options) == MAX_OPTIONS:
            break
    if options:
        return sentence(joined(options, "or"), "?")
    return "Which one do you mean?" if len(things) > 1 else "Can you describe it in another way?"


@dataclass(frozen=True, eq=False)
class _Features:
    scene: Scene
    evidence: Evidence
    rows: Array  # of the candidates

    def of(self, at: int, noun: str) -> Iterator[str]:
        """Yield phrases that fit one candidate alone, the plainest first. Pictured colours are slow, so come late."""
        thing, is_pictured = self.scene.objects[self.rows[at]], bool(self.scene.info.image_text_model)
        if thing.name:
            yield thing.name
        if _is_unique(self._rooms, at):
            yield f"the {noun} in {self._rooms[at]}"
        if _is_unique(self._storeys, at):
            yield f"the {noun} {self._storeys[at]}"
        colors = [f"the {color} {noun}" for color in self._own_colors(at)]
        places = [f"the {noun} {place}" for place in self._own_places(at)]
        yield from [*places[:1], *colors] if is_pictured else [*colors, *places[:1]]
        if _is_unique(self._labels, at) and len(self.rows) > 1:
            yield f"the {self._labels[at]}"
        yield from (f"the {word} {noun}" for word in self._own_measures(at))
        yield from places[1:]

    @cached_property
    def _labels(self) -> list[str]:
        return [noun_of(self.scene.objects[row].label).replace(ANYTHING, "") for row in self.rows]

    @cached_property
    def _rooms(self) -> list[str]:
        rows = self.evidence.rooms.room_of[self.rows] if self.evidence.nouns.places else np.full(len(self.rows), -1)
        rooms = [
            self.scene.objects[row] if row >= 0 and len(self.evidence.rooms.rows) > 1 else None for row in rows.tolist()
        ]
        return [mention(r) if r and (r.name or r.label not in (UNKNOWN_ROOM, CITY_BLOCK)) else "" for r in rooms]

    @cached_property
    def _storeys(self) -> list[str]:
        is_up = self.evidence.rooms.on_storey("upstairs", self.rows, None)
        return [""] * len(self.rows) if is_up is None else ["upstairs" if each else "downstairs" for each in is_up]

    @cached_property
    def _color_fits(self) -> Array:
        return np.nan_to_num([self.evidence.color_fit([color], self.rows) for color in _COLORS], nan=0.5)

    def _own_colors(self, at: int) -> list[str]:
        own, others = self._color_fits[:, at], np.delete(self._color_fits, at, 1).max(1, initial=0)
        best = int((own * (others < OTHER_COLOR)).argmax())
        return [_COLORS[best]] if own[best] >= max(CLEAR_COLOR, 0.9 * own.max()) and others[best] < OTHER_COLOR else []

    def _own_measures(self, at: int) -> list[str]:
        boxes, ending = self.scene.boxes[self.rows], "er" if len(self.rows) == 2 else "est"
        words = []
        for values, lead, high, low in (
            (np.log(boxes.volume + 1e-6), np.log(LARGER), "larg", "small"),
            (boxes.center[:, 2], HIGHER, "high", "low"),
        ):
            others = np.delete(values, at)
            words += [high + ending] if len(others) and values[at] > others.max() + lead else []
            words += [low + ending] if len(others) and values[at] < others.min() - lead else []
        return words

    @cached_property
    def _anchors(self) -> tuple[Array, Array, list[str]]:
        """The rows of the listed things around the candidates, the (C, A) gaps to them, and what each is called."""
        scene = self.scene
        away = np.min([scene.gaps_from(scene.bounds[row, :, :2]) for row in self.rows], 0)
        away[scene.is_hypothesis | scene.is_room | (scene.scores < HOLDS)] = away[self.rows] = np.inf
        rows = np.argsort(away)[:NEARBY] if len(away) <= NEARBY else np.argpartition(away, NEARBY)[:NEARBY]
        unfit = {"", "wall", "floor", "ceiling", ANYTHING, *self._labels}
        rows = np.array(
            [
                r
                for r in rows[np.isfinite(away[rows])]
                if scene.objects[r].name or noun_of(scene.objects[r].label) not in unfit
            ],
            np.intp,
        )
        return (
            rows,
            gap(scene.boxes[self.rows][:, None], scene.boxes[rows]),
            [mention(scene.objects[row]) for row in rows],
        )

    def _own_places(self, at: int) -> list[str]:
        """List what a candidate is nearer to than its rivals are to anything of that name, the most telling first."""
        (rows, gaps, called), ranked = self._anchors, []
        for name in dict.fromkeys(called):
            columns = np.flatnonzero(np.array(called) == name)
            own, others = gaps[at, columns].min(), np.delete(gaps[:, columns], at, 0).min(initial=1e3)
            if others > own + NEARER:
                size = float(self.scene.boxes.span[row := rows[columns[gaps[at, columns].argmin()]]])
                ranked.append(((own + NEARER) * (1 + 1 / (size + 0.1)) / min(others - own, 1.5), row, name))
        return [f"{self._relation(self.rows[at], row)} {name}" for _, row, name in sorted(ranked)[:2]]

    def _relation(self, row: int, anchor: int) -> str:
        a, b = self.scene.boxes[np.array([row])], self.scene.boxes[np.array([anchor])]
        tests = {
            "on": relations.on(a, b),
            "under": relations.above(b, a) * (b.bottom > a.bottom + HIGHER),
            "beside": relations.beside(a, b),
        }
        return next((word for word, fit in tests.items() if fit[0] > CLEAR_PLACE), "closest to")


def _is_unique(words: list[str], at: int) -> bool:
    return bool(words[at]) and words.count(words[at]) == 1
