"""Writes an answer's reasons from the scores that decided it."""

from __future__ import annotations

import time

import numpy as np

from cityvg_ros.grounding.answer import Score
from cityvg_ros.grounding.evidence.attributes import COLORS, is_measure
from cityvg_ros.grounding.spatial.solution import Solution
from cityvg_ros.language.tree import BOUNDS, Query
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.objects import FIRST_PROMOTED_ID, FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene

# An anchor is reported as doubtful if a clause's `sure` score is under both of these.
DOUBTFUL_ANCHOR = 0.3  # score
DOUBTFUL_ANCHOR_SHARE = 0.7  # share of the clause's fit
MIN_EPOCH_SECONDS = 1e9  # a later stamp is taken to count from 1970


def id_text(thing: SceneObject) -> str:
    if thing.id >= FIRST_PROMOTED_ID:
        return f"hypothesis {thing.id - FIRST_PROMOTED_ID}"
    return f"region {thing.id - FIRST_REGION_ID}" if thing.id >= FIRST_REGION_ID else f"#{thing.id}"


def mention(scene: Scene, row: int) -> str:
    thing = scene.objects[row]
    return f"{thing.name or thing.label} {id_text(thing)}"


def explain(scene: Scene, solution: Solution, index: int) -> str:
    """Put one candidate into words, with each of its scores and the anchors that gave them."""
    candidates = solution.candidates
    scores = [f"kind {candidates.presence[index]:.2f}"]
    scores += [
        f"{word}: not known" if np.isnan(fit[index]) else f"{word} {fit[index]:.2f}"
        for word, fit in candidates.details.items()
    ]
    for clause in solution.clauses:
        if clause.fit is None:
            scores.append(f"{clause.text}: nothing in the map to check it against")
            continue
        rows, fit = clause.anchors_of(index), clause.fit[index]
        anchors = f" [{', '.join(mention(scene, row) for row in rows)}]" if rows else ""
        scores.append(f"{clause.text}{anchors} {fit:.2f}")
        if rows and clause.sure is not None and clause.sure[index] < min(DOUBTFUL_ANCHOR, DOUBTFUL_ANCHOR_SHARE * fit):
            scores[-1] += ", but that may not be as described"
    return f"{mention(scene, candidates.rows[index])} ({'; '.join(scores)})"


def scores_of(scene: Scene, solution: Solution, index: int) -> tuple[Score, ...]:
    """Return as data the scores that `explain` puts into words."""
    candidates = solution.candidates
    scores = [Score("kind", float(candidates.presence[index]))]
    scores += [Score(w, None if np.isnan(fit[index]) else float(fit[index])) for w, fit in candidates.details.items()]
    for clause in solution.clauses:
        anchors = tuple(scene.objects[row] for row in clause.anchors_of(index))
        scores.append(Score(clause.text, None if clause.fit is None else float(clause.fit[index]), anchors))
    return tuple(scores)


def last_seen(thing: SceneObject) -> list[str]:
    """Return a sentence on when an object was last seen, or none if its sensor had no clock."""
    seconds = thing.last_seen_ns / 1e9
    is_date = seconds > MIN_EPOCH_SECONDS
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds)) if is_date else f"{seconds:.1f} s"
    return [f"Last seen at {when}."] if seconds else []


def unseen_words(scene: Scene, query: Query) -> list[str]:
    """List the attributes that only a picture could judge, if the scene has no pictures."""
    if scene.seen_by("camera").any() or scene.info.image_text_model:
        return []
    words = [word for thing in query.walk() for word in thing.attributes if not word.startswith("not ")]
    words = [word for word in dict.fromkeys(words) if word not in (*COLORS, *BOUNDS) and not is_measure(word)]
    return [word for word in words if not any(word in noun_of(label).split() for label in scene.labels[0])]
