"""Answers queries about a map or an objects file, one at a time or from a queries file."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError, InputError
from cityvg_ros.files import as_path
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.transforms import Pose, apply, invert
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.grounding.evidence.second_look import KnownLooks, SecondLook
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.grounding.retrieval.index import Retriever, open_retriever
from cityvg_ros.io.captures.capture import Capture
from cityvg_ros.io.datasets.queries import QueryLine, read_queries
from cityvg_ros.io.sources import open_source
from cityvg_ros.language.parser import open_parser
from cityvg_ros.language.tree import Query
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.navigation.obstacles import EdgePoints
from cityvg_ros.navigation.terrain import stored_points
from cityvg_ros.pipeline.read_map import RawSceneError, load_scene, read_scene
from cityvg_ros.pipeline.train_field import open_field, train_field
from cityvg_ros.scene.model.scene import Scene

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch

OPEN_SCENES = 64  # scenes that a batch keeps open
logger = logging.getLogger(__name__)


def open_scene(scene: str | Path, config: Config | None = None) -> Grounder:
    """Load a map or an objects file once, to ask it many times."""
    path, config = as_path(scene), config or Config()
    return Grounders(config).of(path, read_scene(path))


class Grounders:
    """Makes the grounders of one configuration, which share their models."""

    def __init__(self, config: Config, model: ImageTextModel | None = None) -> None:
        self._config, self._model = config, model or ImageTextModel(config.models.image_text, config.device)
        self._latest: Retriever | None = None
        self._edge_points = EdgePoints()
        self._looks: KnownLooks = {}

    def of(self, path: Path, scene: Scene, field: Callable[[], FieldSearch | None] | None = None) -> Grounder:
        config, render_views = self._config, None
        if config.vlm.model and config.method != "spatial_reasoner":
            from cityvg_ros.pipeline.draw_objects import view_renderer  # numba takes a second to import

            render_views = view_renderer(path, scene)
        field = field or cache(partial(open_field, path, config, self._model))
        retriever = cache(partial(self._retriever, path, scene))
        edge_points = partial(self._edge_points_of, path, scene.info.crs)
        second_look = SecondLook(self._model, path, scene.info.uuid, self._looks) if config.method == "fused" else None
        crs = scene.info.crs
        points_in = partial(
            stored_points, path, world_from_map(config.datum, crs) if config.datum and crs else np.eye(4)
        )
        return Grounder(scene, config, self._model, field, retriever, render_views, edge_points, second_look, points_in)

    def _edge_points_of(self, path: Path, crs: str) -> Array:
        points, datum = self._edge_points.of(path), self._config.datum
        return apply(invert(world_from_map(datum, crs)), points) if datum and crs else points

    def _retriever(self, path: Path, scene: Scene) -> Retriever:
        self._latest = open_retriever(path, scene, self._config, self._latest)
        return self._latest


def ground(
    scene: str | Path,
    text: str,
    config: Config | None = None,
    viewpoint: Pose | None = None,
    exclude: Sequence[int] = (),
) -> Answer:
    return open_scene(scene, config).ground(text, viewpoint, exclude=exclude)


def parse(text: str, config: Config | None = None) -> Query:
    return open_parser(config or Config())(text, None).query


def ground_batch(
    queries: str | Path,
    scene: str | Path | None = None,
    config: Config | None = None,
    viewpoint: Pose | None = None,
    exclude: Sequence[int] = (),
) -> Iterator[Answer]:
    """Answer each line in order. A bad line gets an error answer. `scene` replaces each line's own."""
    lines, batch = read_queries(as_path(queries)), Batch(scene, config or Config())
    return (batch.answer(line, viewpoint, exclude) for line in lines)


class Batch:
    """Answers the lines of a queries file, sharing one model and the scenes used last."""

    def __init__(
        self,
        scene: str | Path | None,
        config: Config,
        map_captures: bool = False,
        progress: bool = False,
        landmarks: Sequence[str | Path] = (),
    ) -> None:
        self._config, self._map_captures, self._progress = config, map_captures, progress
        self._landmarks = landmarks
        model = ImageTextModel(config.models.image_text, config.device)
        model.expects_many = True
        self._grounders = Grounders(config, model)
        self._grounder = lru_cache(OPEN_SCENES)(self._open)
        self._scene = as_path(scene) if scene else None
        if self._scene:
            self._grounder(self._scene)  # if this fails, no line can be answered

    def grounder(self, line: QueryLine) -> Grounder:
        scene = self._scene or line.question()[1]
        if scene is None:
            raise InputError(f"{line.where}: has no 'scene', and no --scene was given")
        return self._grounder(scene)

    def answer(self, line: QueryLine, viewpoint: Pose | None = None, exclude: Sequence[int] = ()) -> Answer:
        text = ""
        try:
            text = line.question()[0]
            return self.grounder(line).ground(text, viewpoint, exclude=exclude)
        except CityVGError as error:
            return Answer.error(text, error)

    def _open(self, path: Path) -> Grounder:
        try:
            scene = read_scene(path)
        except RawSceneError:
            if not self._map_captures:
                raise
            return self._map(path)
        if self._landmarks:
            raise InputError(
                f"{path}: --landmarks is for raw scenes; add them to this one with `cityvg map --landmarks`"
            )
        grounder = self._grounders.of(path, scene)
        if self._map_captures and self._config.method == "spatial_reasoner" and grounder.field() is None:
            raise InputError(f"{path}: has no field, which method spatial_reasoner needs; run `cityvg fields` on a map")
        return grounder

    def _map(self, path: Path) -> Grounder:
        from cityvg_ros.pipeline.build_map import LandmarksOutsideError, build_map  # numba takes a second to import

        if self._config.method == "spatial_reasoner" and not isinstance(open_source(path), Capture):
            raise InputError(f"{path}: method spatial_reasoner needs a field, which only a capture can give")
        with ExitStack() as scratch:
            folder = scratch.enter_context(TemporaryDirectory())
            built, landmarks = Path(folder, "map"), self._landmarks or list(path.parent.glob("landmarks.geojson"))
            try:
                build_map([path], built, self._config, self._progress, landmarks)
            except LandmarksOutsideError as error:
                if self._landmarks:
                    raise
                logger.warning("%s", error)  # nobody asked for the file that lay beside the scene
            if self._config.method == "spatial_reasoner":
                train_field(built, self._config, self._progress)
            grounder = self._grounders.of(built, load_scene(built))
            weakref.finalize(grounder, scratch.pop_all().close)  # it reads keyframes and captions as it answers
            grounder.field()  # so that the first answer is not timed with these
            grounder.approaches.warm()
            return grounder
