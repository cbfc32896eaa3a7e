"""Whether an answer is sure enough to end a standing query, which gets a new try with every change of the map."""

from __future__ import annotations

from dataclasses import replace

from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.grounding.embeddings import presence_in_a_full_map
from cityvg_ros.grounding.verdict import PRESENT
from cityvg_ros.scene.objects import FIRST_REGION_ID
from cityvg_ros.scene.scene import Scene

PRESENT_AFTER_WAITING = 0.7  # the least chance that it is of the kind, where the best of many tries counts


def is_confirmed(scene: Scene, answer: Answer, earlier: Answer | None) -> bool:
    """`answer` has matches, and `earlier` is the one before it to the same query.

    What a camera saw must pass the bar of a full map, since a young map's is low. A LiDAR must see a new thing again.
    """
    best = answer.matches[0]
    thing = best.object
    is_region = thing.id >= FIRST_REGION_ID  # of the field, which has pooled all views already
    if is_region and answer.status is not Status.FOUND:
        return False
    if thing.embedding is not None and best.scores and best.scores[0].fit is not None:
        presence = presence_in_a_full_map(best.scores[0].fit, int(scene.is_mapped.sum()))
        return presence >= (PRESENT_AFTER_WAITING if earlier and not is_region else PRESENT)
    if earlier and thing.embedding is None and thing.seen_from is not None:
        sightings = (match.object for match in earlier.matches if match.object.id == thing.id)
        return any(before.last_seen_ns < thing.last_seen_ns for before in sightings)
    return True


def unconfirmed(answer: Answer) -> Answer:
    """The answer that stands while the query waits on, and that it ends with at its deadline."""
    reasoning = f"{answer.reasoning} It is only a glimpse, which further views have not confirmed."
    return replace(answer, status=Status.AMBIGUOUS, approach=None, reasoning=reasoning)
