"""The scores of one noun phrase's candidates, clause by clause."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.evidence import Candidates


@dataclass(frozen=True, eq=False)
class Clause:
    """One thing that was asked, and how each candidate did."""

    text: str
    fit: Array | None  # (N,) from 0 to 1; None when there is nothing in the map to check it against
    doubt: float = 0.0  # the chance that the speaker is wrong about it, or that it was misread
    anchor: Array | None = None  # (N,) the scene row that each candidate was compared with
    confirms: bool = False  # a good fit is evidence that the candidate is the thing meant
    refutes: bool = False  # a bad fit, or a missing anchor, is evidence that it is not


@dataclass(eq=False)
class Solution:
    candidates: Candidates
    clauses: list[Clause] = field(default_factory=list)
    viewpoint: str = ""  # described, if any clause used one

    @property
    def weight(self) -> Array:
        """(N,) ranks the candidates; only ratios matter."""
        return np.asarray(self.candidates.weight * self._agreement)

    @property
    def belief(self) -> Array:
        """(N,) the chance that each is real and fits the clauses so far. Two equally real chairs both get about 1."""
        presence, weight, fit = (
            self.candidates.presence,
            self.candidates.weight,
            self.candidates.suitability * self._agreement,
        )
        fit = np.minimum(1.7 * fit / fit[self.weight.argmax()], 1)
        return np.asarray(presence * fit * np.minimum(6 * weight / weight[self.weight.argmax()], 1))

    @property
    def confirmation(self) -> Array:
        """(N,) the best fit among the clauses that can confirm."""
        return self._best_fit([clause for clause in self.clauses if clause.confirms])

    @property
    def placement(self) -> Array:
        """(N,) the best fit among the clauses that can refute or confirm; 1 if none can refute."""
        refuting = [clause for clause in self.clauses if clause.refutes]
        return (
            np.maximum(self._best_fit(refuting), self.confirmation) if refuting else np.ones(len(self.candidates.rows))
        )

    def _best_fit(self, clauses: list[Clause]) -> Array:
        fits = [clause.fit for clause in clauses if clause.fit is not None]
        return np.asarray(np.max([np.zeros(len(self.candidates.rows)), *fits], 0))

    @property
    def _agreement(self) -> Array:
        factors = [c.doubt + (1 - c.doubt) * c.fit for c in self.clauses if c.fit is not None]
        return np.asarray(np.prod([np.ones(len(self.candidates.rows)), *factors], 0))
