"""What comparing one reading with a reopened map says of the robot's origin."""

from typing import NamedTuple


class Comparison(NamedTuple):
    """With neither a cause nor agreement it is inconclusive, as for a bare wall or an unknown place."""

    cause: str = ""  # why they disagree
    agrees: bool = False  # the reading pins the origin down
