"""How a camera's hypotheses count in a query: as further views of a thing, or as things that the map does not list."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import bounds_iou, grown
from cityvg_ros.grounding.evidence.labels import RELATED, label_fit
from cityvg_ros.scene.model.objects import FIRST_REGION_ID
from cityvg_ros.scene.model.scene import MARGIN, Scene
from cityvg_ros.scene.model.vocabulary import ANYTHING, vocabulary

VIEW_IOU = 0.5  # from which a hypothesis is a view of a thing
LABELLED_VIEW_IOU = 0.35  # the same, if they have one label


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

    def best_views(self, rows: Array, merit: Array, is_labelled: Array) -> Array:
        """Return for each of the ascending rows the position of what speaks for it: a thing's best view, or itself.

        It is -1 for what is no candidate: the views of a thing whose label fits, and a thing whose label does not.
        """
        best, things = np.arange(len(rows)), self.thing_of[rows]
        at = np.minimum(np.searchsorted(rows, things), len(rows) - 1)
        views = np.flatnonzero(rows[at] == things)
        views = views[np.argsort(merit[views])]
        best[at[views]] = views
        best[views[is_labelled[at[views]]]] = best[self.is_thing[rows] & ~is_labelled] = -1
        return best

    def as_listed(self, rows: Array) -> Array:
        """Put in the place of each view the thing that it shows."""
        return np.where(self.thing_of[rows] >= 0, self.thing_of[rows], rows)

    def are_labelled(self, noun: str, rows: Array) -> Array:
        """Tell whether each row is a thing whose label the noun covers."""
        return np.asarray(self.is_thing[rows] & (noun == ANYTHING or self.have_label(noun, rows)))

    def have_label(self, noun: str, rows: Array) -> Array:
        """Tell whether each row is a thing, or a region of the field, whose label the noun covers."""
        (labels, codes), words = self._scene.labels, vocabulary()
        kinds = words.covered_by(noun)
        is_covered = np.array([words.kind_of(label) in kinds for label in labels], bool)
        return np.asarray(is_covered[codes[rows]] & ~self._scene.is_hypothesis[rows])

    def are_related(self, noun: str, rows: Array) -> Array:
        """Tell whether each row is a thing of a kind that is near the noun's, or more general."""
        labels, codes = self._scene.labels
        near = [code for code in np.unique(codes[rows]).tolist() if label_fit(noun, labels[code]) == RELATED]
        return np.asarray(np.isin(codes[rows], near) & self.is_thing[rows])
