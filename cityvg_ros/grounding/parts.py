"""A part of a thing that has been found: "the handle of the door"."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cityvg_ros.geometry.boxes import bounds_volume, grown
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.reasons import name
from cityvg_ros.grounding.verdict import LIKELY, TIE, Verdict
from cityvg_ros.scene.objects import FIRST_REGION_ID, SceneObject

REACH = 0.1  # metres by which a part may stand out from its whole's box
LARGEST_SHARE = 0.5  # of the whole's volume
MAX_WHOLES = 6
Sighted = list[tuple[SceneObject, float]]  # each with the belief that it is such a part


class _Find(NamedTuple):
    weight: float
    belief: float
    part: SceneObject
    whole: int  # its row


def find_part(noun: str, wholes: Decision, look_in: Callable[[SceneObject], Sighted]) -> Decision | None:
    """None if no whole that ties for first place shows one."""
    tied = zip(wholes.rows[: min(wholes.verdict.ties, MAX_WHOLES)], wholes.verdict.confidence, strict=False)
    finds = [
        _Find(confidence * belief, belief, part, row)
        for row, confidence in tied
        for part, belief in look_in(wholes.scene.objects[row])
    ]
    if not finds:
        return None
    finds.sort(key=lambda find: -find.weight)
    weight, best = np.array([find.weight for find in finds]), finds[0]
    ties, confidence = int((weight >= TIE * best.weight).sum()), weight * best.weight / weight.sum()
    # Regions that were found one by one all have the first id.
    numbered = [replace(f.part, id=f.part.id + i * (f.part.id >= FIRST_REGION_ID)) for i, f in enumerate(finds)]
    parts = replace(wholes.scene, objects=numbered)
    is_sure = wholes.verdict.status is Status.FOUND and ties == 1 and confidence[0] >= LIKELY
    reasoning = (
        f"Best of {len(finds)} for {noun!r}: {name(parts, 0)} (kind {best.belief:.2f}) on "
        f"{name(wholes.scene, best.whole)}. {wholes.verdict.reasoning}"
    )
    verdict = Verdict(Status.FOUND if is_sure else Status.AMBIGUOUS, reasoning, np.arange(len(finds)), confidence, ties)
    return Decision(parts, verdict, list(range(len(finds))))


def is_on(part: SceneObject, whole: SceneObject) -> bool:
    low, high = around = grown(whole.bounds, REACH)
    is_smaller = bounds_volume(grown(part.bounds, REACH)) < LARGEST_SHARE * bounds_volume(around)
    return bool(is_smaller and ((part.box.center > low) & (part.box.center < high)).all())
