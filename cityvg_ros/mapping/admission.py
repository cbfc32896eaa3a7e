"""Whether a sensor may write to a reopened map, since a restarted SLAM may have another origin."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cityvg_ros.errors import InputError
from cityvg_ros.scene.storage.database import Connection

CHECKS = 10  # that may all be inconclusive, before the map is taken on trust
CONFIRMATIONS = 2  # that must agree, after one has not


class MisplacedError(InputError):
    """What a sensor sees does not lie where the map has it."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}; use a new map, or set mapping.check_origin=false")


def needs_confirmation(connection: Connection) -> bool:
    """Say whether a map's origin is that of an earlier run's sensors. Boxes and surveys are placed by their user."""
    query = """SELECT EXISTS (SELECT 1 FROM keyframes WHERE length(cells)) OR EXISTS (SELECT 1 FROM pending)
        OR (EXISTS (SELECT 1 FROM points) AND NOT EXISTS (SELECT 1 FROM surveys))"""
    return bool(connection.execute(query).fetchone()[0])


class Comparison(NamedTuple):
    cause: str = ""  # of a disagreement
    agrees: bool = False  # it pins the origin down, as a bare wall or an unknown place does not


class Admission:
    """A robot that finds its place again is let in, so only agreement is final."""

    def __init__(self, is_needed: bool) -> None:
        self.is_settled, self.problem = not is_needed, ""
        self._unsure = self._agreed = 0

    def admits(self, compare: Callable[[], Comparison], counts: bool = True) -> bool:
        """`counts`: it is of a new view, and so uses up one of the checks."""
        if self.is_settled:
            return True
        cause, agrees = compare()
        self._agreed, self._unsure = 0 if cause else self._agreed + agrees, self._unsure + counts
        if cause:
            self.problem = f"the origin no longer agrees with the map: {cause}"
        elif self._agreed >= CONFIRMATIONS if self.problem else agrees or self._unsure >= CHECKS:
            self.is_settled, self.problem = True, ""
        return not self.problem
