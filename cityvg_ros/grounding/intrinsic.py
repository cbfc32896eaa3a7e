"""Clauses that need no anchor from the map: measured attributes, parts, and the floor, ceiling and walls."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.colors import COLORS
from cityvg_ros.grounding.measures import PLAIN, SHAPES, measure, ranks_at
from cityvg_ros.grounding.reading import Reading
from cityvg_ros.grounding.setting import Setting
from cityvg_ros.grounding.solution import FIRM, LOOSE, VAGUE, Clause, Force, Solution
from cityvg_ros.language.tree import ROOFS, Relation
from cityvg_ros.language.words import listed


def by_measure(setting: Setting, word: str, solution: Solution, reading: Reading) -> Clause:
    rank = reading.rank if reading.ranked is word else 1
    colors = setting.scene.colors[solution.candidates.rows]
    if solution.groups and word in ("largest", "longest", "smallest", "shortest"):
        sizes = solution.groups.sizes * (-1 if word in ("largest", "longest") else 1)
        fit: Array | None = ranks_at(sizes, 0.1, solution.belief, rank)
    else:
        fit = measure(word, solution.boxes, colors, solution.belief, rank)
    # Beside a relation, "the tall plant" more often describes than compares.
    describes = word in PLAIN and bool(reading.filters or reading.orderings)
    # Among a city's halls, any house is smaller than "the small building".
    is_vague = word in SHAPES or (word in ("small", "alone") and setting.scene.is_surveyed.any())
    doubt = VAGUE if is_vague else LOOSE if describes else FIRM
    exact = word.startswith(("over ", "under "))
    return Clause(word, fit, doubt, Force.DECIDES if exact else Force.REFUTES if rank > 1 else Force.RANKS)


def by_surface(setting: Setting, relation: Relation, solution: Solution) -> Clause | None:
    """The floor, the ceiling and the walls are there whether or not the map lists them."""
    anchor, kind, layout = relation.anchors[0], relation.type, setting.layout
    if kind not in ("on", "near", "beside", "inside", "against", "along") or anchor.relations:
        return None
    if anchor.target in ("floor", "ground"):
        fit = np.exp(-((setting.scene.clearance[solution.candidates.rows] / 0.28) ** 2))
        return Clause(str(relation), fit, FIRM, Force.REFUTES if kind == "on" else Force.RANKS)
    if setting.scene.is_outdoors or set(anchor.attributes) & COLORS:
        return None
    if anchor.target == "ceiling" and not setting.scene.is_mapped.any():
        return Clause(str(relation), np.exp(-(layout.room.top - solution.boxes.top) / 0.6), LOOSE)
    if anchor.target == "wall":
        return Clause(str(relation), 1 / (1 + (layout.wall_gaps(solution.boxes).min(1) / 0.3) ** 2), LOOSE)
    return None


def by_part(setting: Setting, relation: Relation, solution: Solution) -> Clause | None:
    """The colour of a part speaks for the colour of the whole, and a roof's is what a survey sees."""
    anchor, rows = relation.anchors[0], solution.candidates.rows
    is_part = anchor.target in listed("parts") or anchor.target in ("wall", "seat")
    if relation.type != "with" or not is_part:
        return None
    fit = setting.evidence.color_fit(anchor.attributes, rows)
    if np.isnan(fit).all():
        return Clause(str(relation), None)
    doubt, force = (FIRM, Force.DECIDES) if anchor.target in ROOFS else (VAGUE, Force.RANKS)
    return Clause(str(relation), np.nan_to_num(fit, nan=0.5), doubt, force)
