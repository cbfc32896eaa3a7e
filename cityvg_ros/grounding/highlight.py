"""Where in the field an answer's target is, for people to look at."""

from __future__ import annotations

import torch
from torch import Tensor

from cityvg_ros.fields.search import FieldSearch
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.grounding.embeddings import phrases

SPAN = 8.0  # of log-odds under the peak, over which the shade falls to nothing
ELSEWHERE = 0.4  # what is left of it outside the answer
REACH = 0.03  # metres around the answer's box


def highlight(search: FieldSearch, answer: Answer, map_from_stored: Array | None = None) -> Tensor:
    """(P,) from 0 to 1 for each primitive: its relevance to the target's phrase, dimmed outside the first match.

    `map_from_stored` takes the field's coordinates to the answer's, where a datum makes them differ.
    """
    field = search.field
    shades = torch.zeros_like(field.seen)
    if answer.tree is None or not len(odds := search.relevance(phrases(answer.tree)[0]).odds):
        return shades
    shade = odds.sigmoid() * (0.25 + 0.75 * (1 + (odds - odds.max()) / SPAN).clamp(min=0))
    if answer.matches:
        points, bounds = field.points[field.solid, :3], answer.matches[0].object.bounds
        if map_from_stored is None:
            bounds = bounds - field.origin
        else:
            points = points @ points.new_tensor(map_from_stored[:3, :3].T)
            bounds = bounds - map_from_stored[:3, :3] @ field.origin - map_from_stored[:3, 3]
        low, high = points.new_tensor(bounds)
        inside = ((points > low - REACH) & (points < high + REACH)).all(1)
        shade = torch.where(inside, shade / (shade * inside).max().clamp(min=1e-6), ELSEWHERE * shade)
    shades[field.solid] = shade
    return shades
