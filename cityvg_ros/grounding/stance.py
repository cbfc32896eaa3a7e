"""The viewpoint that a text states: "facing the window", "standing at the gate", "looking north"."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import unit
from cityvg_ros.grounding.relations import bearing
from cityvg_ros.grounding.setting import Setting
from cityvg_ros.grounding.solution import Anchors, Solution
from cityvg_ros.grounding.viewpoint import Viewpoint, facing_all
from cityvg_ros.language.tree import Relation


def stated_viewpoint(setting: Setting, solution: Solution, stances: list[tuple[Relation, Anchors | None]]) -> Viewpoint:
    """A stance has no anchors if it names a point of the compass."""
    position, heading = None, None
    subject = np.average(solution.boxes.center[:, :2], 0, solution.belief + 1e-9)
    for relation, anchors in sorted(stances, key=lambda stance: stance[0].type != "standing_at"):
        sign = 1 if relation.type == "facing" else -1
        if anchors is None:
            position, heading = None, sign * bearing(relation.anchors[0].target, setting.scene.east)
            continue
        places = anchors.boxes.center[:, :2]
        # Of several windows, the speaker faces one that the things are by.
        weights = anchors.belief**2 / (1 + np.linalg.norm(places - subject, axis=1))
        weights = weights if relation.anchors[0].plural else 1.0 * (weights == weights.max())
        place = np.average(places, 0, weights)
        if relation.type == "standing_at":
            position, heading = place, unit(subject - place)
        elif position is not None:
            position, heading = None, sign * unit(place - position)
        elif setting.scene.is_outdoors and np.linalg.norm(place - subject) > 1:
            heading = sign * unit(place - subject)
        else:
            heading = sign * facing_all(places, setting.layout.fronts(anchors.rows), np.sqrt(weights))
    return Viewpoint(" and ".join(str(relation) for relation, _ in stances), position, heading, stated=True)
