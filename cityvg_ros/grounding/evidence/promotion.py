"""How a camera's hypotheses count in a query: as further views of a thing, or as things that the map does not list."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import bounds_iou, grown
from cityvg_ros.scene.model.objects import FIRST_REGION_ID
from cityvg_ros.scene.model.scene import MARGIN, Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

VIEW_IOU = 0.5  # from which a hypothesis is a view of a thing
LABELLED_VIEW_IOU = 0.2  # the same, if they have one label
LISTED = 0.5  # log units of strength that a thing gains if the noun covers its label
UNLISTED = 0.5  # log units of strength that a hypothesis loses for being no thing's view
OUTDONE = 2.0  # log units of weight that all others lose beside such a thing


class Promotion:
    """The scene is a `searchable` one, whose hypotheses are among its objects."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.is_thing = scene.seen_by("camera") & (scene.table.ids < FIRST_REGION_ID)

    @cached_property
    def thing_of(self) -> Array:
        """(N,) the row of the thing that each hypothesis is a view of, or -1."""
        from cityvg_ros.geometry.box_kernels import overlapping  # numba is slow to import

        scene, found = self._scene, np.full(len(self._scene.objects), -1)
        if not (scene.is_hypothesis.any() and self.is_thing.any()):
            return found
        rows = np.flatnonzero(scene.seen_by("camera"))
        one, other = np.sort(rows[np.array(overlapping(grown(scene.bounds[rows], MARGIN)))], 0)  # things come first
        thing, view = (each[self.is_thing[one] & scene.is_hypothesis[other]] for each in (one, other))
        ious, labels = (
            bounds_iou(grown(scene.bounds[thing], MARGIN), grown(scene.bounds[view], MARGIN)),
            scene.labels[1],
        )
        order = np.argsort(ious)
        order = order[(ious >= np.where(labels[thing] == labels[view], LABELLED_VIEW_IOU, VIEW_IOU))[order]]
        found[view[order]] = thing[order]  # the last, and so the best, stays
        return found

    def best_views(self, rows: Array, merit: Array) -> Array:
        """Return for each of the ascending rows the position of what speaks best for it: itself, or one of its views.

        It is -1 for a view, which is no candidate of its own.
        """
        best, things = np.arange(len(rows)), self.thing_of[rows]
        at = np.minimum(np.searchsorted(rows, things), len(rows) - 1)
        views = np.flatnonzero(rows[at] == things)
        better = views[merit[views] > merit[at[views]]]
        better = better[np.argsort(merit[better])]
        best[at[better]], best[views] = better, -1
        return best

    def are_labelled(self, noun: str, rows: Array) -> Array:
        """Tell whether each row is a thing whose label the noun covers."""
        (labels, codes), words = self._scene.labels, vocabulary()
        kinds = words.covered_by(noun)
        return np.asarray(
            np.array([words.kind_of(label) in kinds for label in labels], bool)[codes[rows]] & self.is_thing[rows]
        )
