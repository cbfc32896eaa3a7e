"""Turns hypotheses into objects with a box, a label and a colour, writes them, and ranks the close-ups they need."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import cv2
import numpy as np
from scipy.special import softmax

from cityvg_ros.geometry.arrays import Array, product, unit
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.rgbd.association import Changes, Tracker
from cityvg_ros.mapping.rgbd.box_fitting import Extents, FloorEstimator, measure
from cityvg_ros.mapping.rgbd.keyframe_database import KeyframeDatabase
from cityvg_ros.mapping.rgbd.visibility import DepthView, Presence, Probes, probes_of
from cityvg_ros.scene.model.objects import Hypothesis, Observation, SceneObject
from cityvg_ros.scene.model.vocabulary import SHARPNESS, SURFACES, classify, deepened, lowered, vocabulary
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import Connection
from cityvg_ros.threads import one_blas_thread

CLOSE_UPS = 2  # of a hypothesis, that are embedded
CLOSE_UP_WEIGHT = 2.0  # against the patch embeddings, which know the kind but not whether the mask is whole
MIN_WORTH = 0.04  # below which a close-up is not taken
MISS_WEIGHT = 0.3  # of a keyframe that missed a hypothesis, against 1 for one that found it
PRIOR_MISSES = 2  # the weight against every hypothesis before any is missed
COMPARABLE_MERIT = 0.6  # the share of a view's merit from which an embedded view is about as good
WORTH_AFTER = (1, 0.15, 0)  # the share of its worth that a view keeps after none, one and two such views
WARM_UP_WORTH = 0.0045  # by which the least worth rises with each keyframe, up to `MIN_WORTH`
MIN_CROP_ASPECT = 0.6  # a crop's shorter side over its longer one
CROP_REACH = 0.575  # from a crop's middle to its edge, as a share of the mask's side
CROP_MARGIN = 0.01  # what is added to that, as a share of the image's width


def score(hypothesis: Hypothesis) -> float:
    """Return the belief that a hypothesis is a real, whole thing: keyframes keep finding it, and one shows it well."""
    hits = hypothesis.hits
    return hits / (hits + MISS_WEIGHT * hypothesis.misses + PRIOR_MISSES) * math.sqrt(hypothesis.best_views[0].merit)


def is_described(hypothesis: Hypothesis) -> bool:
    """Say whether a hypothesis has a close-up, and so is an object of the map."""
    return any(o.close_up is not None for o in hypothesis.best_views)


def wanted_close_up(hypothesis: Hypothesis, kinds: Array) -> tuple[float, Observation] | None:
    """Return the view to embed next and its worth.

    A second view, or a slightly better one, is worth little. So is one whose patches show a wall or a floor.
    """
    best = hypothesis.best_views[:CLOSE_UPS]
    done = [o.merit for o in hypothesis.best_views if o.close_up is not None]
    view = next((o for o in best if o.close_up is None), None)
    if view is None:
        return None
    covered = sum(merit > COMPARABLE_MERIT * view.merit for merit in done)
    worth = score(hypothesis) ** 2 * WORTH_AFTER[min(covered, 2)]
    # In the first keyframes nothing has been seen twice, and there is time to spare.
    least = min(MIN_WORTH, WARM_UP_WORTH * (view.keyframe + 1))
    if worth < least:
        return None
    if view.thingness is None:
        chances = softmax(SHARPNESS * product(kinds, unit(view.embedding.astype(np.float32))))
        view.thingness = 1 - float(chances[_surfaces()].sum())
    worth *= view.thingness**2
    return (worth, view) if worth >= least else None


@cache
def _surfaces() -> Array:
    return np.isin(vocabulary().names, SURFACES)


def crop(color: Array, mask: Array) -> tuple[Array, Array]:
    """Crop a picture around a working-resolution mask, with some context. Return the crop and the mask within it."""
    mask = cv2.resize(mask.astype(np.uint8), (color.shape[1], color.shape[0]), interpolation=cv2.INTER_NEAREST)
    x, y, width, height = cv2.boundingRect(mask)
    half = np.maximum((height, width), MIN_CROP_ASPECT * max(width, height)) * CROP_REACH + CROP_MARGIN * color.shape[1]
    middle = np.array([y + height / 2, x + width / 2])
    (top, left), (bottom, right) = np.maximum(middle - half, 0).astype(int), np.ceil(middle + half).astype(int)
    return color[top:bottom, left:right], mask[top:bottom, left:right]


@dataclass(frozen=True, eq=False)
class Describer:
    """Makes objects of hypotheses: it classifies them, and completes their boxes by their kind."""

    kinds: Array  # (K, D) embeddings of the vocabulary
    floor: FloorEstimator
    poses: dict[int, Array]  # of the keyframes

    def describe(self, hypotheses: list[Hypothesis], extents: Extents) -> list[SceneObject]:
        """Return an object for each of the hypotheses that has a close-up."""
        if not (rows := [row for row, hypothesis in enumerate(hypotheses) if is_described(hypothesis)]):
            return []
        boxes, bounds = extents.boxes[rows], extents.bounds[rows]
        embeddings = _embeddings([hypotheses[row] for row in rows])
        floors = [self.floor.under(*heights) for heights in bounds[:, :, 2].tolist()]
        with one_blas_thread():
            cosines = embeddings @ self.kinds.T
        kinds, drop = classify(cosines, boxes.size, bounds[:, 0, 2] - np.array(floors, float))
        cameras = np.array([self._seen_from(hypotheses[row]) for row in rows])
        boxes, bounds = deepened(*lowered(boxes, bounds, drop), kinds, cameras)
        return [
            _object(hypotheses[row], boxes[i], bounds[i], kinds[i], embeddings[i], floors[i], cameras[i])
            for i, row in enumerate(rows)
        ]

    def _seen_from(self, hypothesis: Hypothesis) -> Array:
        merit = np.array([o.merit for o in hypothesis.best_views])
        return np.asarray(merit @ [self.poses[o.keyframe][:3, 3] for o in hypothesis.best_views] / merit.sum())


def _object(
    hypothesis: Hypothesis, box: Boxes, bounds: Array, kind: int, embedding: Array, floor: float | None, camera: Array
) -> SceneObject:
    best_views = hypothesis.best_views
    merit = np.array([o.merit for o in best_views])
    red, green, blue = (merit @ [o.color for o in best_views] / merit.sum()).round().astype(int).tolist()
    return SceneObject(
        hypothesis.id,
        vocabulary().names[kind],
        box,
        bounds,
        score(hypothesis),
        vocabulary().categories[kind],
        color=(red, green, blue),
        embedding=embedding,
        last_seen_ns=hypothesis.last_seen_ns,
        seen_from=camera,
        floor=floor,
        source="camera",
    )


def _embeddings(hypotheses: list[Hypothesis]) -> Array:
    """Return (N, D) embeddings, each from the patches of all its best views and from its best close-ups."""
    patches = [[(o.merit, o.embedding) for o in each.best_views] for each in hypotheses]
    close_ups = [[(o.merit, o.close_up) for o in each.best_views if o.close_up is not None] for each in hypotheses]
    return unit(_means(patches) + CLOSE_UP_WEIGHT * _means([best[:CLOSE_UPS] for best in close_ups]))


def _means(groups: list[list[tuple[float, Array]]]) -> Array:
    """Return the (N, D) weighted mean direction of each group of weights and directions."""
    weights, vectors = zip(*chain.from_iterable(groups), strict=True)
    weighted = unit(np.array(vectors, np.float32)) * np.array(weights, np.float32)[:, None]
    return unit(np.add.reduceat(weighted, np.cumsum([0, *map(len, groups[:-1])])))


PROBED_METRES = 14.0  # between a camera and a keyframe, within which the one may see what the other saw best
MAX_BEST_VIEWS = 8  # views of a hypothesis that its box is measured from


class TrackStore:
    """Keeps the tracker's hypotheses, their probes, their wanted close-ups and the map file in step."""

    def __init__(self, connection: Connection, keyframe_db: KeyframeDatabase, kinds: Array) -> None:
        self._connection, self._keyframe_db = connection, keyframe_db
        self._describer = Describer(kinds, keyframe_db.floor, keyframe_db.poses)
        self.tracker = Tracker(
            keyframe_store.read_hypotheses(connection),
            keyframe_db.mask_counts,
            partial(object_store.has_name, connection),
        )
        self.probes = Probes()
        hypotheses = self.tracker.hypotheses.values()
        self.wanted = {h.id: wish for h in hypotheses if (wish := wanted_close_up(h, kinds))}
        self._unprobed: defaultdict[int, list[int]] = defaultdict(list)  # ids, by the keyframe of their best view
        for hypothesis in hypotheses:
            self._unprobed[hypothesis.best_views[0].keyframe].append(hypothesis.id)

    def look(self, depth_view: DepthView) -> Presence:
        """Test the probes of all that a frame may show. Those of a reopened map are read as the camera comes near."""
        poses, place = self._keyframe_db.poses, depth_view.pose[:3, 3].tolist()
        near = [k for k in self._unprobed if k not in poses or math.dist(poses[k][:3, 3], place) < PROBED_METRES]
        for id_ in (id_ for keyframe in near for id_ in self._unprobed.pop(keyframe)):
            if id_ in self.tracker.hypotheses and id_ not in self.probes:
                best = self.tracker.hypotheses[id_].best_views[0]
                self.probes.put([id_], probes_of(self._keyframe_db.view(best.keyframe).points(best.mask))[None])
        return self.probes.look(depth_view)

    def write(self, revision: int, changes: Changes) -> list[SceneObject]:
        """Write what a step has changed, and return the objects that were described anew."""
        connection, hypotheses = self._connection, self.tracker.hypotheses
        seen = [hypotheses[id_] for id_ in dict(changes.observed)]
        missed = [hypotheses[id_] for id_ in changes.missed]
        extents = self.measure(seen)
        described = self._describer.describe(seen, extents)
        for id_ in changes.merged_into:
            self.wanted.pop(id_, None)
            self.probes.drop(id_)
        self.probes.put([hypothesis.id for hypothesis in seen], extents.probes)
        for hypothesis in (*seen, *missed):
            self.wanted.pop(hypothesis.id, None)
            if wish := wanted_close_up(hypothesis, self._describer.kinds):
                self.wanted[hypothesis.id] = wish
        keyframe_store.remove_hypotheses(connection, changes.merged_into)
        keyframe_store.put_observations(connection, changes.observed)
        keyframe_store.put_hypotheses(connection, seen)
        keyframe_store.put_misses(connection, missed)
        object_store.put_objects(connection, revision, described)  # first, so that an heir is there to take a name
        object_store.remove_objects(connection, revision, changes.merged_into)
        object_store.rescore_objects(connection, revision, {hypothesis.id: score(hypothesis) for hypothesis in missed})
        object_store.write_next_id(connection, self.tracker.next_id)
        return described

    def measure(self, hypotheses: list[Hypothesis]) -> Extents:
        """Measure the boxes of hypotheses, and prune their views to the best and those that mark a box's ends."""
        view = self._keyframe_db.view
        extents = measure([[(view(o.keyframe), o.mask) for o in each.best_views] for each in hypotheses])
        for hypothesis, coverage, outermost in zip(hypotheses, extents.coverage, extents.outermost, strict=True):
            hypothesis.best_views = _best(hypothesis.best_views, coverage, outermost)
        return extents


def _best(best_views: list[Observation], coverage: list[float], outermost: list[bool]) -> list[Observation]:
    for observation, share in zip(best_views, coverage, strict=True):
        observation.merit = observation.quality * share**2
    ranked = sorted(range(len(best_views)), key=lambda i: -best_views[i].merit)
    if len(ranked) > MAX_BEST_VIEWS:
        embedded = next((i for i in ranked if best_views[i].close_up is not None), None)
        needed = sorted(ranked, key=lambda i: not (i in ranked[:2] or i == embedded or outermost[i]))
        ranked = [i for i in ranked if i in needed[:MAX_BEST_VIEWS]]
    return [best_views[i] for i in ranked]
