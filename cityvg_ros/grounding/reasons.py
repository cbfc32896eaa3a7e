"""Reasons that quote the scores which decided."""

from __future__ import annotations

import time

import numpy as np

from cityvg_ros.grounding.answer import Score
from cityvg_ros.grounding.evidence.attributes import COLORS, is_measure
from cityvg_ros.grounding.spatial.solution import Solution
from cityvg_ros.language.tree import BOUNDS, Query
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene


def number(thing: SceneObject) -> str:
    return f"region {thing.id - FIRST_REGION_ID}" if thing.id >= FIRST_REGION_ID else f"#{thing.id}"


def name(scene: Scene, row: int) -> str:
    thing = scene.objects[row]
    return f"{thing.name or thing.label} {number(thing)}"


def explain(scene: Scene, solution: Solution, index: int) -> str:
    """One candidate, with each of its scores and the anchors that gave them."""
    candidates = solution.candidates
    scores = [f"kind {candidates.presence[index]:.2f}"]
    scores += [
        f"{word}: not known" if np.isnan(fit[index]) else f"{word} {fit[index]:.2f}"
        for word, fit in candidates.details.items()
    ]
    for clause in solution.clauses:
        if clause.fit is None:
            scores.append(f"{clause.text}: nothing in the map to check it against")
        else:
            rows = [] if clause.anchors is None else [row for row in clause.anchors[index] if row >= 0]
            anchors = f" [{', '.join(name(scene, row) for row in rows)}]" if rows else ""
            is_other = rows and clause.sure is not None and clause.sure[index] < min(0.3, 0.7 * clause.fit[index])
            scores.append(
                f"{clause.text}{anchors} {clause.fit[index]:.2f}{', but that may not be as described' * bool(is_other)}"
            )
    return f"{name(scene, candidates.rows[index])} ({'; '.join(scores)})"


def scores_of(scene: Scene, solution: Solution, index: int) -> tuple[Score, ...]:
    """What `explain` puts into words."""
    candidates = solution.candidates
    scores = [Score("kind", float(candidates.presence[index]))]
    scores += [Score(w, None if np.isnan(fit[index]) else float(fit[index])) for w, fit in candidates.details.items()]
    for clause in solution.clauses:
        rows = [] if clause.anchors is None or clause.fit is None else clause.anchors[index].tolist()
        anchors = tuple(scene.objects[row] for row in rows if row >= 0)
        scores.append(Score(clause.text, None if clause.fit is None else float(clause.fit[index]), anchors))
    return tuple(scores)


def last_seen(thing: SceneObject) -> list[str]:
    """A sentence, if its sensor had a clock. One that counts from the epoch is taken to tell the date."""
    seconds = thing.last_seen_ns / 1e9
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds)) if seconds > 1e9 else f"{seconds:.1f} s"
    return [f"Last seen at {when}."] if seconds else []


def unseen_words(scene: Scene, query: Query) -> list[str]:
    """The attributes that only a picture could judge, in a scene that has none."""
    if scene.seen_by("camera").any() or scene.info.image_text_model:
        return []
    words = [word for thing in query.walk() for word in thing.attributes if not word.startswith("not ")]
    words = [word for word in dict.fromkeys(words) if word not in (*COLORS, *BOUNDS) and not is_measure(word)]
    return [word for word in words if not any(word in noun_of(label).split() for label in scene.labels[0])]
