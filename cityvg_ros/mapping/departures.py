"""Things that leave their places, by depth or by their look: doubted, then taken out of the map with their points."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from scipy.special import softmax

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply, displacement
from cityvg_ros.mapping.alignment import better_pose
from cityvg_ros.mapping.appearance import is_described, score
from cityvg_ros.mapping.atlas import Atlas
from cityvg_ros.mapping.cloud import FilledVoxels
from cityvg_ros.mapping.ledger import Ledger
from cityvg_ros.mapping.photometry import DRIFT_METRES, Look, Picture
from cityvg_ros.mapping.presence import is_vacant, probes_of
from cityvg_ros.mapping.removal import erase_points, parts_of
from cityvg_ros.mapping.sight import THROUGH, Sight, judge_roughly
from cityvg_ros.mapping.tracker import Changes
from cityvg_ros.mapping.view import View
from cityvg_ros.scene import changes, store
from cityvg_ros.scene.field_store import renumber_field
from cityvg_ros.scene.frames import Frame
from cityvg_ros.scene.objects import Hypothesis, Observation
from cityvg_ros.scene.vocabulary import SHARPNESS, vocabulary

DOUBTS = 2  # frames that must see through a thing, unless only one ever saw it
MANY, MANY_SHARE, SUSPECT_DOUBTS = 20, 0.3, 3  # vacant at once, and against those there; then so many frames
STRONG, SAME_VIEW = 0.45, 0.2  # a score, and metres
SHIFTED_SHARE = 0.5
LOOK_DOUBTS = 2  # frames in a row in which a thing must look like another
GOOD_WITNESS = 0.5  # of the best view's merit, that a view needs for a look to be compared with it
CONFIRMING = 3  # things whose patterns must be in their places to confirm a pose
SCREENS = ("screen", "laptop", "tablet", "mobile phone")
CHANGING_KINDS = (*SCREENS, "window", "mirror", "whiteboard", "blackboard", "lamp")
CHANGING_CHANCE = 0.5  # that a thing is of one of those kinds, from which another look does not remove it
_CHANGED = (Look.OTHER, Look.BACKGROUND)
SIGHTING_NS = 10_000_000_000  # between two updates of when a thing that stays was last seen


@dataclass
class News:
    """What one depth image calls for."""

    gone: list[int] = field(default_factory=list)
    sighted: list[int] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.gone or self.sighted)


class Departures:
    def __init__(
        self, connection: sqlite3.Connection, atlas: Atlas, ledger: Ledger, cloud: FilledVoxels, kinds: Array
    ) -> None:
        self._kinds = kinds  # (K, D) embeddings of the vocabulary
        self._connection, self._atlas, self._ledger, self._cloud = connection, atlas, ledger, cloud
        self.doubts: dict[int, Fraction] = {}  # by id; at 1 it has gone
        self._alignments: dict[int, Sight] = {}  # of the frame under review, by keyframe

    def review(self, frame: Frame, sight: Sight, matches: Iterable[tuple[int, View, int]] = ()) -> News:
        """`matches` are the id, view and mask of each thing that a keyframe seems to show again.

        What has come nearer hides its old place, but its mask then reaches into space that was empty.
        """
        hypotheses, probes, news = self._ledger.tracker.hypotheses, self._ledger.probes, News()
        findings, self._alignments = probes.look(sight), {}
        self.doubts = {id_: count for id_, count in self.doubts.items() if id_ in hypotheses}
        looks, stamp_ns = self._compare_looks(findings.there, frame, sight), frame.stamp_ns
        replaced = self._doubt_looks(findings.there, looks)
        # One bad pose or image contradicts as much as a room that has been cleared out, but only once.
        is_suspect = len(findings.vacant) > max(MANY, MANY_SHARE * len(findings.there))
        for id_ in findings.vacant:
            if is_vacant(self._aligned(id_, sight).judge(probes[id_])):
                needed = SUSPECT_DOUBTS if is_suspect else min(DOUBTS, len(hypotheses[id_].observations))
                self.doubts[id_] = self.doubts.get(id_, 0) + Fraction(1, needed)
                news.gone += [id_] * (self.doubts[id_] >= 1)
        for id_, view, mask in () if is_suspect else matches:
            if id_ not in news.gone and id_ not in findings.there and self._has_shifted(id_, view, mask, sight):
                news.gone.append(id_)
        news.gone += self._parts(news.gone, findings.unsupported)
        news.gone += [id_ for id_ in replaced if id_ not in news.gone]
        seen = (id_ for id_, look in looks.items() if look in (Look.RECOGNISED, Look.SAME) and id_ not in news.gone)
        due = (id_ for id_ in seen if stamp_ns and abs(stamp_ns - hypotheses[id_].last_seen_ns) >= SIGHTING_NS)
        news.sighted = [id_ for id_ in due if is_described(hypotheses[id_])]
        return news

    def write(self, revision: int, news: News, sight: Sight, stamp_ns: int) -> list[int]:
        """Returns the keyframes that are worth taking again, since they show an object which has gone."""
        connection, tracker = self._connection, self._ledger.tracker
        for id_ in news.sighted:
            tracker.hypotheses[id_].last_seen_ns = stamp_ns
        changes.add_sightings(connection, revision, news.sighted, stamp_ns)
        if not (gone := [tracker.drop(id_) for id_ in news.gone]):
            return []
        outdated = set()
        for hypothesis in gone:
            keyframes = {o.keyframe for o in hypothesis.observations}
            if thing := store.read_object(connection, hypothesis.id):
                changes.add_departed(connection, thing, max(keyframes))
            if thing or hypothesis.id in self._ledger.wanted:  # or it was about to become one
                # Noise keeps taking weak ones away, and their other views would then be mapped over and over.
                is_strong, poses = score(hypothesis) >= STRONG, self._atlas.poses
                outdated |= {id_ for id_ in keyframes if is_strong or displacement(poses[id_], sight.pose) < SAME_VIEW}
        changes.add_outdated(connection, outdated)
        self._ledger.write(revision, Changes(merged_into=dict.fromkeys(news.gone)))
        self._cloud.release(erase_points(connection, revision, self._atlas, gone, sight))
        renumber_field(connection, revision)
        return sorted(outdated)

    def _aligned(self, id_: int, sight: Sight) -> Sight:
        """A pose that has drifted sees through everything, until it is aligned with the view that saw the thing."""
        keyframe = self._ledger.tracker.hypotheses[id_].witnesses[0].keyframe
        if keyframe not in self._alignments:
            pose = better_pose([self._atlas.sight(keyframe)], sight)
            self._alignments[keyframe] = sight if pose is None else sight.at(pose)
        return self._alignments[keyframe]

    def _has_shifted(self, id_: int, view: View, mask: int, sight: Sight) -> bool:
        witness = self._ledger.tracker.hypotheses[id_].witnesses[0].keyframe
        then, probes = self._atlas.view(witness), probes_of(view.points(mask))
        if not is_vacant(judge_roughly(probes, then)):  # as is usual, and quick to tell
            return False
        probes = apply(self._aligned(id_, sight).pose @ view.camera_from_world, probes)
        return bool((self._atlas.sight(witness).judge(probes) == THROUGH).mean() > SHIFTED_SHARE)

    def _parts(self, wholes: list[int], candidates: list[int]) -> list[int]:
        """Those whose best mask lies in a mask of one of the wholes."""
        tracker, parts = self._ledger.tracker, []
        for id_ in set(candidates) - set(wholes) if wholes else ():
            best = tracker.hypotheses[id_].witnesses[0]
            members = self._atlas.view(best.keyframe).keyframe.masks.members
            parts += [id_] * bool(
                members[np.isin(tracker.owners[best.keyframe], wholes)][:, members[best.mask]].all(1).any()
            )
        return parts

    def _compare_looks(self, ids: list[int], frame: Frame, sight: Sight) -> dict[int, Look]:
        """Compare the colours of those that are in their places, and are objects or about to be."""
        hypotheses, picture = self._ledger.tracker.hypotheses, Picture(frame.color, sight.camera)
        ids = [id_ for id_ in ids if id_ in self._ledger.wanted or is_described(hypotheses[id_])]
        best = {id_: self._nearest_witness(hypotheses[id_], sight) for id_ in ids}
        swatches = {
            id_: self._atlas.swatch(view.keyframe, view.mask)
            for id_, view in sorted(best.items(), key=lambda item: item[1].keyframe)
        }
        looks = {id_: swatch.compare(sight, picture) for id_, swatch in swatches.items()}
        others = [id_ for id_, look in looks.items() if look in _CHANGED]
        # A pose that slides along a wall changes no depth, and puts every poster beside its place.
        is_pose_confirmed = sum(look is Look.RECOGNISED for look in looks.values()) >= max(len(others), CONFIRMING)
        for id_ in others:
            if looks[id_] is Look.OTHER and self._may_change_its_look(hypotheses[id_]):
                looks[id_] = Look.UNSURE
            elif not is_pose_confirmed:
                looks[id_] = swatches[id_].compare(sight, picture, DRIFT_METRES)
        return looks

    def _nearest_witness(self, hypothesis: Hypothesis, sight: Sight) -> Observation:
        good = [o for o in hypothesis.witnesses if o.merit >= GOOD_WITNESS * hypothesis.witnesses[0].merit]
        return min(good, key=lambda o: math.dist(self._atlas.poses[o.keyframe][:3, 3], sight.pose[:3, 3]))

    def _doubt_looks(self, there: list[int], looks: dict[int, Look]) -> list[int]:
        """Return those that have now looked like something else often enough, and their parts."""
        hypotheses, replaced = self._ledger.tracker.hypotheses, set()
        for id_ in there:
            if looks.get(id_) in _CHANGED:
                self.doubts[id_] = self.doubts.get(id_, 0) + Fraction(1, LOOK_DOUBTS)
            else:
                self.doubts.pop(id_, None)
        others = [hypotheses[id_] for id_ in there if looks.get(id_) is not Look.RECOGNISED]
        for id_ in there:
            if self.doubts.get(id_, 0) >= 1 and id_ not in replaced:
                replaced |= {id_, *(part.id for part in parts_of(self._atlas, hypotheses[id_], others))}
        return sorted(replaced)

    def _may_change_its_look(self, hypothesis: Hypothesis) -> bool:
        """Say whether it may well be a screen or the like."""
        thing = store.read_object(self._connection, hypothesis.id)
        if thing and any(vocabulary().kind_of(thing.label) in vocabulary().covered_by(noun) for noun in SCREENS):
            return True
        embedding = hypothesis.witnesses[0].embedding if thing is None or thing.embedding is None else thing.embedding
        kinds = list({kind for noun in CHANGING_KINDS for kind in vocabulary().covered_by(noun)})
        return bool(softmax(SHARPNESS * (self._kinds @ embedding))[kinds].sum() > CHANGING_CHANCE)
