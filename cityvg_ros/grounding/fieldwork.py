"""The questions that are put to the field: regions for nouns, and parts of a thing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from scipy.special import expit

from cityvg_ros.geometry.boxes import grown
from cityvg_ros.grounding import sighting
from cityvg_ros.grounding.answer import Pose, Status
from cityvg_ros.grounding.embeddings import phrases
from cityvg_ros.grounding.parts import REACH, Sighted
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.verdict import Verdict
from cityvg_ros.language.tree import Query
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import vocabulary

if TYPE_CHECKING:
    from cityvg_ros.fields.search import FieldSearch, Region

SURE_PART = 4.0  # log-odds; a small mask resembles many things


@dataclass(frozen=True, eq=False)
class Fieldwork:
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
        return Reasoner(sighting.scene_with(things, mapped), self.model).decide(query, pose).explained(before=summary)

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
        objects = sighting.objects_of(regions, self.model.kinds, self.stored, label)
        return list(Scene(objects, self.stored.info).in_map_frame(self.datum).objects)
