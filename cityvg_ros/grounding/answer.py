"""What a query returns."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.language.intent.utterance import Intent, Utterance
from cityvg_ros.language.tree import Query
from cityvg_ros.scene.model.objects import SceneObject

ECHOED_CHARACTERS = 1000  # characters of a rejected query that its answer repeats


class Status(str, Enum):
    ERROR = "error"
    FOUND = "found"
    AMBIGUOUS = "ambiguous"  # several fit about equally, or what would tell them apart could not be checked
    NOT_FOUND = "not_found"
    NO_GOAL = "no_goal"  # the text asks to go nowhere and asks nothing: a prohibition, a cancellation, a remark


@dataclass(frozen=True, eq=False)
class Score:
    """How well a match did on one thing that was asked."""

    text: str
    fit: float | None  # from 0 to 1; None if the map cannot tell
    anchors: tuple[SceneObject, ...] = ()  # what it was compared with

    def to_json(self) -> dict[str, Any]:
        fit = None if self.fit is None else round(self.fit, 4)
        return {"text": self.text, "fit": fit, "anchors": [anchor.id for anchor in self.anchors]}


@dataclass(frozen=True, eq=False)
class Match:
    object: SceneObject
    confidence: float
    scores: tuple[Score, ...] = ()  # that ranked it

    @property
    def anchors(self) -> list[SceneObject]:
        return list(dict.fromkeys(anchor for score in self.scores for anchor in score.anchors))

    def to_json(self) -> dict[str, Any]:
        scores = [score.to_json() for score in self.scores]
        return self.object.to_json() | {"confidence": round(self.confidence, 4), "scores": scores}


@dataclass(frozen=True, eq=False)
class Answer:
    query: str
    status: Status
    reasoning: str
    matches: tuple[Match, ...] = ()  # best first
    approach: Pose | None = None  # only when found
    seconds: float = 0.0
    crs: str = ""
    tree: Query | None = None  # how the text was read
    intent: Intent = Intent.NONE  # only `go` asks the robot to move
    ignored: tuple[str, ...] = ()  # the words that had no effect
    count: int | None = None  # of a set, whose members are the matches
    steps: tuple[Answer, ...] = ()  # for several destinations, each one's answer; this answer is the first
    question: str = ""  # what to ask back, if it is ambiguous

    @staticmethod
    def error(query: str, cause: object) -> Answer:
        return Answer(query[:ECHOED_CHARACTERS], Status.ERROR, str(cause))

    @staticmethod
    def no_goal(query: str, utterance: Utterance, seconds: float = 0.0) -> Answer:
        return Answer(query, Status.NO_GOAL, f"No goal. {utterance.reason}", seconds=seconds, intent=utterance.intent)

    def to_json(self) -> dict[str, Any]:
        approach = self.approach and {"position": self.approach.position.tolist(), "yaw": self.approach.yaw}
        return {
            "query": self.query,
            "status": self.status.value,
            "intent": self.intent.value,
            "ignored": list(self.ignored),
            "reasoning": self.reasoning,
            "seconds": round(self.seconds, 6),
            "objects": [match.to_json() for match in self.matches],
            "approach": approach,
            "count": self.count,
            "question": self.question,
            "steps": [step.to_json() for step in self.steps],
            **({"crs": self.crs} if self.crs else {}),
        }
