"""Scores a list of things against the truth of a simulated building."""

import json

import numpy as np
from scipy.optimize import linear_sum_assignment

from cityvg_ros.geometry.boxes import bounds_iou, bounds_overlap, bounds_volume, grown

MARGIN = 0.05  # metres by which boxes are grown
LEAST_IOU = 0.25
SEEN_PIXELS = 1000  # that a true thing needs in some frame to count as seen
HELD = 0.8  # share of a thing that lies in a true one, if it is among that one's contents


class Truth:
    """A truth.json: `objects` with a label, a centre and a size, and optionally `also`, `pixels` and `surface`."""

    def __init__(self, path):
        document = json.loads(path.read_text())
        self.rooms, self.things = document.get("rooms", []), [t for t in document["objects"] if not t.get("surface")]
        self.bounds = grown(
            np.array([np.add(t["center"], np.outer((-0.5, 0.5), t["size"])) for t in self.things]), MARGIN
        )
        self.is_seen = np.array([thing.get("pixels", SEEN_PIXELS) >= SEEN_PIXELS for thing in self.things])

    def match(self, bounds):
        """Pair (N, 2, 3) grown bounds with true things, one to one. Return the rows of both, and their IoUs."""
        ious = bounds_iou(bounds[:, None], self.bounds[None])
        rows, columns = linear_sum_assignment((ious >= LEAST_IOU) * (1 + ious), maximize=True)
        kept = ious[rows, columns] >= LEAST_IOU
        return rows[kept], columns[kept], ious[rows, columns][kept]

    def holders(self, bounds):
        """Tell (N, T) whether each of the grown bounds lies in each true thing."""
        return bounds_overlap(bounds[:, None], self.bounds[None]) > HELD * bounds_volume(bounds)[:, None]

    def score(self, things, links):
        """Return precision, recall, F1 and the share of right labels, in per cent.

        What a true thing holds has no truth of its own, so it counts neither way if it names a parent.
        """
        bounds, labels = grown(np.array([thing.bounds for thing in things]), MARGIN), [thing.label for thing in things]
        rows, columns, _ = self.match(bounds)
        is_other = np.array(labels)[:, None] != [true["label"] for true in self.things]
        is_held = (self.holders(bounds) & is_other).any(1) & [link.parent is not None for link in links[: len(things)]]
        is_held[rows] = False
        precision, recall = len(rows) / (len(things) - is_held.sum()), self.is_seen[columns].sum() / self.is_seen.sum()
        names = [(self.things[column]["label"], *self.things[column].get("also", ())) for column in columns]
        right = np.mean([labels[row] in each for row, each in zip(rows, names, strict=True)])
        return 100 * np.array([precision, recall, 2 * precision * recall / (precision + recall), right])
