"""What a trajectory claims, held against what the solver measured."""

from __future__ import annotations

from dataclasses import dataclass

from cityvg_ros.grounding.solution import Solution
from cityvg_ros.grounding.trajectories import Trajectory
from cityvg_ros.grounding.verdict import DOUBTFUL, REFUTED
from cityvg_ros.language.tree import Parse
from cityvg_ros.scene.scene import Scene

BORNE_OUT = 0.9  # a fit that a picture cannot argue with


@dataclass(frozen=True, eq=False)
class Measured:
    """What the map knows of one candidate."""

    refuted: list[str]  # the clauses that clearly do not hold
    vouched: set[str]  # the stages in which there is nothing to object to
    is_doubtful: bool  # its place or its colour is not as described

    @staticmethod
    def of(scene: Scene, parsed: Parse, solution: Solution, index: int) -> Measured:
        query, candidates = parsed.query, solution.candidates
        fits = [(c.text, c.fit if c.possible is None else c.possible) for c in solution.clauses]
        refuted = [text for text, fit in fits if fit is not None and fit[index] < REFUTED]
        is_placed = all(c.fit is not None and c.fit[index] >= BORNE_OUT for c in solution.clauses)
        vouched = {
            "category": scene.is_certain and candidates.presence[index] >= BORNE_OUT,
            "appearance": not (query.attributes or query.relations or parsed.unused),
            # No panel is drawn from the viewpoint, so left and right are the solver's to judge.
            "spatial": (is_placed and not parsed.unused) or solution.viewpoint,
        }
        is_doubtful = bool(solution.placement(sure=True)[index] < DOUBTFUL or candidates.contradicted[index])
        return Measured(refuted, {stage for stage, holds in vouched.items() if holds}, is_doubtful)

    def fault(self, trajectory: Trajectory) -> str:
        """Why the trajectory does not count; empty if it does."""
        if not trajectory.is_coherent:
            return "contradicted itself"
        if self.refuted and trajectory.stages.get("spatial") == "yes":
            return f"affirmed what the geometry refutes ({self.refuted[0]})"
        if trajectory.objections and trajectory.objections <= self.vouched:
            return f"denied what the map bears out ({', '.join(sorted(trajectory.objections))})"
        return ""
