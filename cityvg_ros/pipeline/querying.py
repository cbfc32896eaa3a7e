"""Asking a map or an objects file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError, InputError
from cityvg_ros.grounding.answer import Answer, Pose
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.language.choice import open_parser
from cityvg_ros.language.tree import Query
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.pipeline.building import build_map
from cityvg_ros.pipeline.fielding import open_field, train_field
from cityvg_ros.scene.database import is_database
from cityvg_ros.scene.scene import MapInfo, Scene
from cityvg_ros.scene.store import load_scene
from cityvg_ros.sources.detect import open_source
from cityvg_ros.sources.objects_file import ObjectsFile
from cityvg_ros.sources.queries import QueryLine, read_queries


class RawSceneError(InputError):
    """The path is a capture or a cloud, which must be mapped before it can be asked."""


def read_scene(path: Path) -> Scene:
    if not os.path.exists(path):  # noqa: PTH110  # unlike Path.exists, it does not raise for an impossible name
        raise InputError(f"{path}: No such file or directory")
    if path.is_file() and is_database(path):
        return load_scene(path)
    source = open_source(path)
    if not isinstance(source, ObjectsFile):
        raise RawSceneError(f"{path}: is raw data, not a map; run `cityvg map` on it first")
    return Scene(sorted(source.objects(), key=lambda thing: thing.id), MapInfo(crs=source.crs))


def open_scene(scene: str | Path, config: Config | None = None) -> Grounder:
    """Load a map or an objects file once, to ask it many times."""
    path, config = Path(scene), config or Config()
    return _grounder(path, read_scene(path), config, ImageTextModel(config.models.image_text, config.device))


def _grounder(path: Path, scene: Scene, config: Config, model: ImageTextModel) -> Grounder:
    return Grounder(scene, config, model, cache(partial(open_field, path, config, model)))


def ground(scene: str | Path, text: str, config: Config | None = None, viewpoint: Pose | None = None) -> Answer:
    return open_scene(scene, config).ground(text, viewpoint)


def parse(text: str, config: Config | None = None) -> Query:
    return open_parser(config or Config())(text, None).query


def ground_batch(
    queries: str | Path, scene: str | Path | None = None, config: Config | None = None
) -> Iterator[Answer]:
    """One answer per line, in order. A bad line gets an error answer. `scene` replaces each line's own."""
    lines, batch = read_queries(Path(queries)), Batch(scene, config or Config())
    return map(batch.answer, lines)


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
        self._model = ImageTextModel(config.models.image_text, config.device)
        self._grounder = lru_cache(64)(self._open)
        self._scene = Path(scene) if scene else None
        if self._scene:
            self._grounder(self._scene)  # if this fails, no line can be answered

    def grounder(self, line: QueryLine) -> Grounder:
        scene = self._scene or line.question()[1]
        if scene is None:
            raise InputError(f"{line.where}: has no 'scene', and no --scene was given")
        return self._grounder(scene)

    def answer(self, line: QueryLine) -> Answer:
        text = ""
        try:
            text = line.question()[0]
            return self.grounder(line).ground(text)
        except CityVGError as error:
            return Answer.error(text, error)

    def _open(self, path: Path) -> Grounder:
        try:
            return _grounder(path, read_scene(path), self._config, self._model)
        except RawSceneError:
            if not self._map_captures:
                raise
        with TemporaryDirectory() as folder:
            built, landmarks = Path(folder, "map"), self._landmarks or list(path.parent.glob("landmarks.geojson"))
            build_map([path], built, self._config, self._progress, landmarks)
            if self._config.method == "spatial_reasoner":
                train_field(built, self._config, self._progress)
            grounder = _grounder(built, load_scene(built), self._config, self._model)
            grounder.field()  # while the file is there
            return grounder
