"""Queries to the language field: regions for a query's nouns, and parts of an object that has been found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.boxes import bounds_volume, grown
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Match, Score, Status
from cityvg_ros.grounding.evidence import field_candidates
from cityvg_ros.grounding.evidence.embeddings import phrases
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.reasons import mention
from cityvg_ros.grounding.verdict import LIKELY, TIE, Verdict
from cityvg_ros.language.phrasing import counted, indefinite, joined
from cityvg_ros.language.tree import Query
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch, Region


PART_MARGIN = 0.1  # metres by which a part may stand out from its whole's box
MAX_PART_SHARE = 0.5  # share of the whole's volume that a part may fill
MAX_WHOLES = 6  # tied wholes that are searched for a part
PART_THRESHOLD = 4.0  # log-odds at which a region is as likely the part as not; a small region resembles many things
PartMatches = list[tuple[SceneObject, float]]  # each with the belief that it is such a part


class _PartMatch(NamedTuple):
    weight: float
    belief: float
    part: SceneObject
    whole: int  # its row


def find_part(noun: str, wholes: Decision, look_in: Callable[[SceneObject], PartMatches]) -> Decision | None:
    """Rank the parts that `look_in` finds on the wholes that tie for first place. Return None if it finds none."""
    tied = zip(wholes.rows[: min(wholes.verdict.ties, MAX_WHOLES)], wholes.verdict.confidence, strict=False)
    finds = [
        _PartMatch(confidence * belief, belief, part, row)
        for row, confidence in tied
        for part, belief in look_in(wholes.scene.objects[row])
    ]
    if not finds:
        return None
    finds.sort(key=lambda find: -find.weight)
    weight, best = np.array([find.weight for find in finds]), finds[0]
    ties, confidence = int((weight >= TIE * best.weight).sum()), weight * best.weight / weight.sum()
    # Regions that were found one by one all have the first id.
    numbered = [
        replace(f.part, id=f.part.id + i) if f.part.id == FIRST_REGION_ID else f.part for i, f in enumerate(finds)
    ]
    parts = replace(wholes.scene, objects=numbered)
    is_sure = wholes.verdict.status is Status.FOUND and ties == 1 and confidence[0] >= LIKELY
    whole, most = mention(wholes.scene.objects[best.whole]), "most " if len(finds) > 1 else ""
    reasoning = (
        f"This part of {whole} looks {most}like {indefinite(noun)}. As for the whole: {wholes.verdict.reasoning}"
    )
    matches = tuple(
        Match(part, float(chance), (Score("kind", f.belief, (wholes.scene.objects[f.whole],)),))
        for part, chance, f in zip(numbered, confidence, finds, strict=True)
    )
    verdict = Verdict(Status.FOUND if is_sure else Status.AMBIGUOUS, reasoning, np.arange(len(finds)), confidence, ties)
    return Decision(parts, verdict, list(range(len(finds))), matches=matches)


def is_on(part: SceneObject, whole: SceneObject) -> bool:
    low, high = around = grown(whole.bounds, PART_MARGIN)
    is_smaller = bounds_volume(grown(part.bounds, PART_MARGIN)) < MAX_PART_SHARE * bounds_volume(around)
    return bool(is_smaller and ((part.box.center > low) & (part.box.center < high)).all())


@dataclass(frozen=True, eq=False)
class FieldQuery:
    search: FieldSearch
    model: ImageTextModel
    objects: Reasoner  # over the map's objects, in the frame of the answers
    stored: Scene  # the same in the map's own coordinates, which are the field's
    datum: tuple[float, ...]

    def decide(self, query: Query, sought: list[Query], pose: Pose | None) -> Decision:
        """Solve a query with the field's regions for the `sought` nouns, and the map's objects for all others."""
        search, mapped = self.search, self.objects.scene
        # "Red crate" finds the red one best, and "crate" finds the others that it is compared with.
        asked = list(dict.fromkeys(phrase for thing in sought for phrase in (phrases(thing)[0], thing.target)))
        search.prepare(asked)
        others = [thing for thing in query.walk() if thing not in sought]
        rows = sorted({row for thing in others for row in self.objects.evidence.candidates(thing).rows.tolist()})
        found = self._as_objects([region for phrase in asked for region in search.regions(phrase)])
        counts = [f"{counted(len(search.regions(phrase)), 'region')} like {indefinite(phrase)}" for phrase in asked]
        summary = (
            f"The {search.kind} field has {joined(counts)}." if counts else f"The {search.kind} field was not needed."
        )
        if not (things := found + [mapped.objects[row] for row in rows]):
            return Decision(mapped, Verdict(Status.NOT_FOUND, summary))
        scene = replace(mapped, objects=things, picked_from=mapped)
        return Reasoner(scene, self.model).decide(query, pose).with_reasons(before=summary)

    def find_unmapped(self, query: Query, pose: Pose | None) -> Decision | None:
        """Search the field for a target that no object matches. The result is never `found`.

        A region that is labelled as another kind is rejected, so the end of a sofa does not pass for an armchair.
        """
        decision, words = self.decide(query, [query], pose), vocabulary()
        if decision.verdict.status is Status.NOT_FOUND:
            return None
        kinds, best = words.covered_by(query.target), decision.scene.objects[decision.rows[0]]
        is_other = kinds and words.kind_of(best.label) not in kinds
        return None if is_other else decision.as_ambiguous("No object of the map confirms it.")

    def part(self, part: Query, noun: str, whole: SceneObject) -> PartMatches:
        """Search the field for a part inside the bounds of `whole`, which the text calls `noun`."""
        bounds = grown(self.stored.bounds[self.objects.scene.objects.index(whole)], PART_MARGIN)
        found = self.search.part(" ".join([*part.attributes, noun, part.target]), bounds)
        return (
            [(self._as_objects([found[0]], part.target)[0], float(expit(found[1] - PART_THRESHOLD)))] if found else []
        )

    def _as_objects(self, regions: list[Region], label: str = "") -> list[SceneObject]:
        objects = field_candidates.objects_of(regions, self.model.kinds, self.stored, label)
        return list(Scene(objects, self.stored.info).in_map_frame(self.datum).objects)
