"""The questions that are put to the field: regions for nouns, and parts of a thing that has been found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.boxes import bounds_volume, grown
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.evidence import field_candidates
from cityvg_ros.grounding.evidence.embeddings import phrases
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.reasons import name
from cityvg_ros.grounding.verdict import LIKELY, TIE, Verdict
from cityvg_ros.language.tree import Query
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch, Region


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


SURE_PART = 4.0  # log-odds; a small mask resembles many things


@dataclass(frozen=True, eq=False)
class FieldQuery:
    search: FieldSearch
    model: ImageTextModel
    objects: Reasoner  # over the map's objects, in the frame of the answers
    stored: Scene  # the same in the map's own coordinates, which are the field's
    datum: tuple[float, ...]

    def decide(self, query: Query, sought: list[Query], pose: Pose | None) -> Decision:
        """The sought things come from the field, and all others in the query from the map's objects."""
        search, mapped = self.search, self.objects.scene
        # "Red crate" finds the red one best, and "crate" finds the others that it is compared with.
        asked = list(dict.fromkeys(phrase for thing in sought for phrase in (phrases(thing)[0], thing.target)))
        search.prepare(asked)
        others = [thing for thing in query.walk() if thing not in sought]
        rows = sorted({row for thing in others for row in self.objects.evidence.candidates(thing).rows.tolist()})
        found = self._placed([region for phrase in asked for region in search.regions(phrase)])
        counts = [f"{len(search.regions(p))} for {p!r} at a scale of {search.relevance(p).scale:.2f} m" for p in asked]
        summary = f"Regions in the {search.kind} field: {', '.join(counts) or 'none sought'}."
        if not (things := found + [mapped.objects[row] for row in rows]):
            return Decision(mapped, Verdict(Status.NOT_FOUND, summary))
        return (
            Reasoner(field_candidates.scene_with(things, mapped), self.model)
            .decide(query, pose)
            .explained(before=summary)
        )

    def uncovered(self, query: Query, pose: Pose | None) -> Decision | None:
        """A target that no object is. It is never sure, and the end of a sofa does not pass for an armchair."""
        decision, words = self.decide(query, [query], pose), vocabulary()
        if decision.verdict.status is Status.NOT_FOUND:
            return None
        kinds, best = words.covered_by(query.target), decision.scene.objects[decision.rows[0]]
        is_other = kinds and words.kind_of(best.label) not in kinds
        return None if is_other else decision.doubted("No object of the map confirms it.")

    def part(self, part: Query, noun: str, whole: SceneObject) -> Sighted:
        """`noun` is what the text calls the whole."""
        bounds = grown(self.stored.bounds[self.objects.scene.objects.index(whole)], REACH)
        found = self.search.part(" ".join([*part.attributes, noun, part.target]), noun, bounds)
        return [(self._placed([found[0]], part.target)[0], float(expit(found[1] - SURE_PART)))] if found else []

    def _placed(self, regions: list[Region], label: str = "") -> list[SceneObject]:
        objects = field_candidates.objects_of(regions, self.model.kinds, self.stored, label)
        return list(Scene(objects, self.stored.info).in_map_frame(self.datum).objects)
