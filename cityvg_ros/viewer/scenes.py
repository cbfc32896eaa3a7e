"""The scenes and queries that the user may choose among, and the scene that is open."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, MapError
from cityvg_ros.files import as_path, as_paths
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.io.datasets.queries import QueryLine, Truth, read_queries
from cityvg_ros.io.objects_file import BoxRecord
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline.follow_map import MapFollower
from cityvg_ros.pipeline.read_map import read_scene
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage.database import is_database, read_info, snapshot
from cityvg_ros.viewer.cards import printable
from cityvg_ros.viewer.level_of_detail import Levels
from cityvg_ros.views.thinning import MapCloud, notable_objects

MAX_EXAMPLES = 1000  # queries that are offered for one scene
LISTED = 5  # the answer and its runners-up, unless `max_results` is set
HEADROOM = 0.6  # metres above an answer at which the cloud is cut
ROOM_HEIGHT = 2.0  # metres above the floor at which it is cut to see into rooms
MAX_THINGS = 10_000  # objects that can be clicked
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Example:
    line: QueryLine
    text: str
    scene: str  # its real path; empty if the line names none

    @property
    def truth(self) -> Truth | None:
        with suppress(InputError):
            return self.line.truth()
        return None


class SceneLibrary:
    def __init__(self, scenes: Sequence[str | Path], queries: str | Path | None) -> None:
        """Raise `InputError` or `MapError` if a scene or the queries file cannot be used."""
        paths = list(dict.fromkeys(as_paths(scenes)))
        if not paths:
            raise InputError("there is no map to view")
        for path in paths:
            _check(path)
        is_plain = len({path.name for path in paths}) == len(paths)
        self.scenes = {printable(path.name if is_plain else str(path)): path for path in paths}
        self._examples = _read_examples(as_path(queries)) if queries else []

    def examples(self, scene: Path) -> dict[str, Example]:
        """Map titles to a scene's queries. If no line names it, all but those of the other scenes count."""
        own, listed = os.path.realpath(scene), {os.path.realpath(path) for path in self.scenes.values()}
        found = [example for example in self._examples if example.scene == own]
        found = found or [example for example in self._examples if example.scene not in listed]
        return {f"{example.line.number}. {example.text}": example for example in found[:MAX_EXAMPLES]}


def _check(path: Path) -> None:
    if os.path.isfile(path) and is_database(path):  # noqa: PTH113  # unlike Path's, it never raises
        with snapshot(path):
            return
    read_scene(path)


def _read_examples(path: Path) -> list[Example]:
    examples, problems = [], []
    for line in read_queries(path):
        try:
            text, scene = line.question()
            examples.append(Example(line, printable(text), os.path.realpath(scene) if scene else ""))
        except InputError as error:
            problems.append(str(error))
        except ValueError:
            problems.append(f"{line.where}: 'scene' is not a path")
    if not examples:
        raise InputError(problems[0] if problems else f"{path}: has no queries")
    if problems:
        logger.warning("leaving out %d bad lines, such as %s", len(problems), problems[0])
    return examples


class OpenScene:
    def __init__(self, path: Path, config: Config, model: ImageTextModel) -> None:
        changes = {"map": str(path), "max_results": config.max_results or LISTED}
        with suppress(MapError), snapshot(path) as connection:  # a survey's points are in its own coordinates
            changes |= {"datum": ()} if read_info(connection).crs else {}
        self.path, self.follower = path, MapFollower(config.model_copy(update=changes), model)
        self.scene, self.levels = Scene([]), Levels.of(MapCloud(path, Scene([])))
        self.drawn: list[SceneObject] = []  # the things that are shown, and can be clicked
        self.rooms: list[SceneObject] = []

    def refresh(self) -> bool:
        """Read the map again, and tell whether it has changed."""
        self.follower.refresh()
        if (scene := self.follower.grounder.scene) is self.scene:
            return False
        if not (cloud := MapCloud.of(self.path, scene)).is_same(self.levels.cloud):
            self.levels = Levels.of(cloud)
        self.scene, self.drawn, self.rooms = scene, notable_objects(scene, MAX_THINGS), scene.rooms[:MAX_THINGS]
        return True

    @property
    def bounds(self) -> Array | None:
        """(2, 3) around nearly all of it; None while it is empty."""
        if len(points := self.levels.overview.xyz):
            return np.quantile(points[:: len(points) // 5000 + 1], (0.01, 0.99), 0)
        corners = self.scene.bounds.reshape(-1, 3)
        return np.array([corners.min(0), corners.max(0)]) if len(corners) else None

    def height(self, share: float) -> float:
        """Return the height at that share of the way from its lowest point to its highest."""
        z = self.levels.overview.xyz[:, 2]
        return float(z.min() + share * np.ptp(z)) if share < 1 and len(z) else np.inf

    def share_for(self, things: list[SceneObject]) -> float:
        """Choose the share of its height to cut at, to see some things from above; with none, to see into rooms."""
        z = self.levels.overview.xyz[:, 2]
        if not (len(z) and self.scene.objects) or self.scene.is_outdoors:
            return 1.0
        top = max(
            (thing.bounds[1, 2] + HEADROOM for thing in things if thing.category != ROOM_CATEGORY),
            default=np.quantile(z, 0.02) + ROOM_HEIGHT,
        )
        return float(np.clip((top - z.min()) / max(np.ptp(z), 1e-3), 0, 1))

    def find(self, id_: int) -> SceneObject | None:
        return next((thing for thing in self.scene.entries if thing.id == id_), None)

    def true_box(self, truth: Truth | None) -> Boxes | None:
        target = truth.target if truth else None
        if target and target.id is not None and (thing := self.find(target.id)):
            return thing.box
        return target.geometry()[0] if isinstance(target, BoxRecord) else None

    def heading(self, things: list[SceneObject]) -> float:
        """Return the yaw at which cameras saw these things, or else north."""
        rays = [thing.box.center[:2] - thing.seen_from[:2] for thing in things if thing.seen_from is not None]
        return float(np.arctan2(*np.sum(rays, 0)[::-1])) if rays else np.pi / 2

    def frame(self, answer: Answer, truth: Boxes | None) -> Array | None:
        """Return (2, 3) bounds around what an answer is about, with some surroundings."""
        corners = [thing.bounds for best in answer.matches[:1] for thing in (best.object, *best.anchors)]
        corners += [truth.bounds] if truth else []
        corners += [answer.approach.position[None]] if answer.approach else []
        if not corners:
            return None
        points = np.concatenate(corners)
        margin = np.array([1, 1, 0]) * (15 if self.scene.objects and self.scene.is_outdoors else 0.4)
        return np.array([points.min(0) - margin, points.max(0) + margin])

    def suggestions(self) -> list[str]:
        """Suggest a few queries about things that the scene has."""
        counts = Counter(thing.label.replace("_", " ").lower() for thing in self.drawn if not thing.name)
        nouns, names = [noun for noun, _ in counts.most_common()], [thing.name for thing in self.drawn if thing.name]
        anchors = names or [f"the {noun}" for noun in nouns[1:] if counts[noun] == 1]
        nearest = [f"the {noun} closest to {anchor}" for noun in nouns[:1] for anchor in anchors[:1]]
        return [*(f"the largest {noun}" for noun in nouns[:2]), *nearest]
