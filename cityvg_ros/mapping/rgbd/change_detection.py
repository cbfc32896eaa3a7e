"""Change detection: doubts things that depth or colour no longer shows, then takes them out of the map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from scipy.special import softmax

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.transforms import apply, displacement
from cityvg_ros.mapping.rgbd.alignment import realigned_pose
from cityvg_ros.mapping.rgbd.association import Changes
from cityvg_ros.mapping.rgbd.keyframe_database import FilledVoxels, KeyframeDatabase
from cityvg_ros.mapping.rgbd.photometry import DRIFT_METRES, Appearance, BlurredImage
from cityvg_ros.mapping.rgbd.removal import erase_points, parts_of
from cityvg_ros.mapping.rgbd.track_store import TrackStore, is_described, score
from cityvg_ros.mapping.rgbd.visibility import (
    THROUGH,
    DepthView,
    View,
    is_vacant,
    judge_without_margin,
    probes_of,
)
from cityvg_ros.scene.model.objects import Hypothesis, Observation
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.model.vocabulary import SHARPNESS, vocabulary
from cityvg_ros.scene.storage import change_store, object_store
from cityvg_ros.scene.storage.database import Connection
from cityvg_ros.scene.storage.learned_store import renumber_field

DOUBTS = 2  # frames that must see through a thing, unless only one ever saw it
SUSPECT_COUNT = 20  # things that must seem gone at once for a frame to be suspect
SUSPECT_SHARE = 0.3  # the share of those in their places that they must also exceed
SUSPECT_DOUBTS = 3  # suspect frames that must see through a thing
STRONG_SCORE = 0.45  # from which a thing that has gone makes all its keyframes out of date
SAME_VIEW = 0.2  # metres from the frame within which a weaker one makes them so
SHIFTED_SHARE = 0.5  # of a matched mask's probes that lie in earlier free space, if its thing has moved
LOOK_DOUBTS = 2  # frames in a row in which a thing must look like another
MIN_MERIT_SHARE = 0.5  # of the best view's merit, that a view needs for colours to be compared with it
CONFIRMING = 3  # things whose patterns must be in their places to confirm a pose
SCREENS = ("screen", "laptop", "tablet", "mobile phone")
CHANGING_KINDS = (*SCREENS, "window", "mirror", "whiteboard", "blackboard", "lamp")
CHANGING_CHANCE = 0.5  # that a thing is of one of those kinds, from which another look does not remove it
_UNCHANGED = (Appearance.RECOGNISED, Appearance.SAME)
_CHANGED = (Appearance.OTHER, Appearance.BACKGROUND)
RECENT_KEYFRAMES = 20  # within which a thing that keeps its mask and its mean colour is not compared further
SAME_MEAN_COLOR = 8  # levels of each channel
Match = tuple[int, View, Observation]
SIGHTING_NS = 10_000_000_000  # between two updates of the time at which a thing that stays was last seen


@dataclass
class ChangeReport:
    """What one frame has shown: the ids to remove, and those whose time of last sighting is to be renewed."""

    gone: list[int] = field(default_factory=list)
    sighted: list[int] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.gone or self.sighted)


class ChangeDetector:
    """Tests known things against each frame's depth and colour, and removes those that are refuted often enough."""

    def __init__(
        self,
        connection: Connection,
        keyframe_db: KeyframeDatabase,
        track_store: TrackStore,
        cloud: FilledVoxels,
        kinds: Array,
    ) -> None:
        self._kinds = kinds  # (K, D) embeddings of the vocabulary
        self._connection, self._keyframe_db = connection, keyframe_db
        self._track_store, self._cloud = track_store, cloud
        self.doubts: dict[int, Fraction] = {}  # by id; at 1 it has gone
        self._alignments: dict[int, DepthView] = {}  # of the frame under review, by keyframe

    def review(self, frame: Frame, depth_view: DepthView, matches: Sequence[Match] = ()) -> ChangeReport:
        """Find what has gone and what is still there.

        `matches` are the id, view and observation of each thing that a keyframe seems to show again. One that has come
        nearer hides its old place, but its mask then reaches into space that was empty.
        """
        hypotheses, probes, news = self._track_store.tracker.hypotheses, self._track_store.probes, ChangeReport()
        findings, self._alignments = self._track_store.look(depth_view), {}
        self.doubts = {id_: count for id_, count in self.doubts.items() if id_ in hypotheses}
        looks, stamp_ns = self._compare_appearance(findings.there, frame, depth_view, matches), frame.stamp_ns
        replaced = self._doubt_appearance(findings.there, looks)
        # One bad pose or image contradicts as much as a room that has been cleared out, but only once.
        is_suspect = len(findings.vacant) > max(SUSPECT_COUNT, SUSPECT_SHARE * len(findings.there))
        for id_ in findings.vacant:
            if is_vacant(self._aligned(id_, depth_view).judge(probes[id_])):
                needed = SUSPECT_DOUBTS if is_suspect else min(DOUBTS, hypotheses[id_].hits)
                self.doubts[id_] = self.doubts.get(id_, 0) + Fraction(1, needed)
                if self.doubts[id_] >= 1:
                    news.gone.append(id_)
        for id_, view, seen_as in () if is_suspect else matches:
            if (
                id_ not in news.gone
                and id_ not in findings.there
                and self._has_shifted(id_, view, seen_as.mask, depth_view)
            ):
                news.gone.append(id_)
        news.gone += self._parts(news.gone, findings.unsupported)
        news.gone += [id_ for id_ in replaced if id_ not in news.gone]
        seen = (id_ for id_, look in looks.items() if look in _UNCHANGED and id_ not in news.gone)
        due = (id_ for id_ in seen if stamp_ns and abs(stamp_ns - hypotheses[id_].last_seen_ns) >= SIGHTING_NS)
        news.sighted = [id_ for id_ in due if is_described(hypotheses[id_])]
        return news

    def write(self, revision: int, news: ChangeReport, depth_view: DepthView, stamp_ns: int) -> list[int]:
        """Apply a review to the map. Return the keyframes that are out of date, as they show what has gone."""
        connection, tracker = self._connection, self._track_store.tracker
        for id_ in news.sighted:
            tracker.hypotheses[id_].last_seen_ns = stamp_ns
        change_store.add_sightings(connection, revision, news.sighted, stamp_ns)
        if not (gone := [tracker.drop(id_) for id_ in news.gone]):
            return []
        outdated = set()
        for hypothesis in gone:
            keyframes = {o.keyframe for o in hypothesis.observations}
            if thing := object_store.read_object(connection, hypothesis.id):
                change_store.add_departed(connection, thing, max(keyframes))
            if thing or hypothesis.id in self._track_store.wanted:  # or it was about to become one
                # Noise keeps taking weak ones away, and their other views would then be mapped over and over.
                is_strong, poses = score(hypothesis) >= STRONG_SCORE, self._keyframe_db.poses
                outdated |= {
                    id_ for id_ in keyframes if is_strong or displacement(poses[id_], depth_view.pose) < SAME_VIEW
                }
        change_store.add_outdated(connection, outdated)
        self._track_store.write(revision, Changes(merged_into=dict.fromkeys(news.gone)))
        self._cloud.release(erase_points(connection, revision, self._keyframe_db, gone, depth_view))
        renumber_field(connection, revision)
        return sorted(outdated)

    def _aligned(self, id_: int, depth_view: DepthView) -> DepthView:
        """Align the frame with a thing's best view, since a pose that has drifted sees through everything."""
        keyframe = self._track_store.tracker.hypotheses[id_].best_views[0].keyframe
        if keyframe not in self._alignments:
            pose = realigned_pose([self._keyframe_db.depth_view(keyframe)], depth_view)
            self._alignments[keyframe] = depth_view if pose is None else depth_view.at(pose)
        return self._alignments[keyframe]

    def _has_shifted(self, id_: int, view: View, mask: int, depth_view: DepthView) -> bool:
        """Say whether the mask that matches a thing lies mostly in what its best view saw as free space."""
        best = self._track_store.tracker.hypotheses[id_].best_views[0].keyframe
        then, probes = self._keyframe_db.view(best), probes_of(view.points(mask))
        if not is_vacant(judge_without_margin(probes, then)):  # as is usual, and quick to tell
            return False
        probes = apply(self._aligned(id_, depth_view).pose @ view.camera_from_world, probes)
        return bool((self._keyframe_db.depth_view(best).judge(probes) == THROUGH).mean() > SHIFTED_SHARE)

    def _parts(self, wholes: list[int], candidates: list[int]) -> list[int]:
        """Return the candidates whose best mask lies inside a mask of one of the wholes."""
        tracker, parts = self._track_store.tracker, []
        for id_ in set(candidates) - set(wholes) if wholes else ():
            best = tracker.hypotheses[id_].best_views[0]
            members = self._keyframe_db.view(best.keyframe).keyframe.masks.members
            if members[np.isin(tracker.owners[best.keyframe], wholes)][:, members[best.mask]].all(1).any():
                parts.append(id_)
        return parts

    def _compare_appearance(
        self, ids: list[int], frame: Frame, depth_view: DepthView, matches: Sequence[Match]
    ) -> dict[int, Appearance]:
        """Compare the colours of those that are in their places, and are objects or about to be.

        One that a recent keyframe found is not compared if this one finds it again, with the same mean colour.
        """
        hypotheses, picture = self._track_store.tracker.hypotheses, BlurredImage(frame.color, depth_view.camera)
        ids = [id_ for id_ in ids if id_ in self._track_store.wanted or is_described(hypotheses[id_])]
        same = {id_: Appearance.SAME for id_, _, now in matches if _is_as_before(hypotheses[id_].observations[-1], now)}
        same = {id_: same[id_] for id_ in ids if id_ in same and id_ not in self.doubts}
        ids = [id_ for id_ in ids if id_ not in same]
        best = {id_: self._nearest_view(hypotheses[id_], depth_view) for id_ in ids}
        samples = {
            id_: self._keyframe_db.appearance(view.keyframe, view.mask)
            for id_, view in sorted(best.items(), key=lambda item: item[1].keyframe)
        }
        looks = {id_: appearance.compare(depth_view, picture) for id_, appearance in samples.items()}
        others = [id_ for id_, look in looks.items() if look in _CHANGED]
        # A pose that slides along a wall changes no depth, and puts every poster beside its place.
        recognised = sum(look is Appearance.RECOGNISED for look in looks.values())
        is_pose_confirmed = recognised >= max(len(others), CONFIRMING)
        for id_ in others:
            if looks[id_] is Appearance.OTHER and self._may_change_appearance(hypotheses[id_]):
                looks[id_] = Appearance.UNSURE
            elif not is_pose_confirmed:
                looks[id_] = samples[id_].compare(depth_view, picture, DRIFT_METRES)
        return looks | same

    def _nearest_view(self, hypothesis: Hypothesis, depth_view: DepthView) -> Observation:
        good = [o for o in hypothesis.best_views if o.merit >= MIN_MERIT_SHARE * hypothesis.best_views[0].merit]
        return min(good, key=lambda o: math.dist(self._keyframe_db.poses[o.keyframe][:3, 3], depth_view.pose[:3, 3]))

    def _doubt_appearance(self, there: list[int], looks: dict[int, Appearance]) -> list[int]:
        """Return those that have now looked like something else often enough, and their parts."""
        hypotheses, replaced = self._track_store.tracker.hypotheses, set()
        for id_ in there:
            if looks.get(id_) in _CHANGED:
                self.doubts[id_] = self.doubts.get(id_, 0) + Fraction(1, LOOK_DOUBTS)
            else:
                self.doubts.pop(id_, None)
        others = [hypotheses[id_] for id_ in there if looks.get(id_) is not Appearance.RECOGNISED]
        for id_ in there:
            if self.doubts.get(id_, 0) >= 1 and id_ not in replaced:
                replaced |= {id_, *(part.id for part in parts_of(self._keyframe_db, hypotheses[id_], others))}
        return sorted(replaced)

    def _may_change_appearance(self, hypothesis: Hypothesis) -> bool:
        """Say whether a thing is likely to be a screen, a window or the like."""
        thing = object_store.read_object(self._connection, hypothesis.id)
        if thing and any(vocabulary().kind_of(thing.label) in vocabulary().covered_by(noun) for noun in SCREENS):
            return True
        embedding = hypothesis.best_views[0].embedding if thing is None or thing.embedding is None else thing.embedding
        kinds = list({kind for noun in CHANGING_KINDS for kind in vocabulary().covered_by(noun)})
        return bool(
            softmax(SHARPNESS * (self._kinds @ unit(embedding.astype(np.float32))))[kinds].sum() > CHANGING_CHANCE
        )


def _is_as_before(before: Observation, now: Observation) -> bool:
    is_recent = now.keyframe - before.keyframe <= RECENT_KEYFRAMES
    return is_recent and all(abs(a - b) <= SAME_MEAN_COLOR for a, b in zip(before.color, now.color, strict=True))
