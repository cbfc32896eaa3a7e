"""Keeping a grounder up to date with a map that another process is writing."""

from __future__ import annotations

from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError, MapError
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.pipeline.querying import read_scene
from cityvg_ros.scene.database import is_database
from cityvg_ros.scene.store import load_scene


class MapFollower:
    """One thread calls `refresh`; any other may take `grounder`, and never waits for it."""

    def __init__(self, config: Config, model: ImageTextModel) -> None:
        self.path = Path(config.map).expanduser() if config.map else None
        self._config, self._model = config, model
        self._current: Grounder | CityVGError = MapError("there is no map yet: no mapper has announced one")
        self._file_version: tuple[Path, int] | None = None

    @property
    def grounder(self) -> Grounder:
        """Raises the reason if the map cannot be read. A stale map is never served in its place."""
        current = self._current
        if isinstance(current, CityVGError):
            raise type(current)(*current.args)
        return current

    def refresh(self) -> Grounder | None:
        """The new grounder, if the map changed."""
        path, current = self.path, self._current
        known = current.stored if isinstance(current, Grounder) else None
        if path is None:
            return None
        try:
            if is_database(path):
                scene = load_scene(path, known)
            else:
                version = (path, path.stat().st_mtime_ns)
                scene = known if known and version == self._file_version else read_scene(path)
                self._file_version = version
            if scene is known:
                return None
            self._current = grounder = Grounder(scene, self._config, self._model)
        except CityVGError as error:
            self._current = error
            raise
        return grounder
