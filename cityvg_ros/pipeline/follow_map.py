"""Keeping a grounder up to date with a map that another process is writing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError, MapError, one_line
from cityvg_ros.files import as_path
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import out_of_memory_explained, pick_device
from cityvg_ros.pipeline.query_map import Grounders
from cityvg_ros.pipeline.read_map import load_scene, read_scene
from cityvg_ros.pipeline.train_field import read_search
from cityvg_ros.scene.storage.database import explained, is_database, read_info, snapshot
from cityvg_ros.scene.storage.journal import lineage
from cityvg_ros.scene.storage.learned_store import read_field_info
from cityvg_ros.scene.storage.pending_store import needs_confirmation

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch
    from cityvg_ros.fields.radiance.base import Radiance
    from cityvg_ros.scene.storage.database import Connection

Version = tuple[str, int]  # a map's identity, and the number of its field's snapshot; 0 if it has none
UNCONFIRMED = "no sensor has confirmed yet that the robot has the map's origin"


class OriginReport(NamedTuple):
    """What a robot's mapper has found out about the origin."""

    misplaced: str  # why the robot disagrees with the map, if it does
    confirmed: str  # the identity of the map whose origin the robot has, if any


@dataclass(frozen=True, eq=False)
class LoadedField:
    """One snapshot, or why it could not be loaded. A `Grounder` calls it."""

    version: Version = ("", 0)
    search: FieldSearch | None = None
    problem: str = ""

    def __call__(self) -> FieldSearch | None:
        if self.problem:
            raise MapError(self.problem)
        return self.search


class MapFollower:
    """One thread calls `refresh`; any other may take `grounder`, and never waits for it."""

    def __init__(self, config: Config, model: ImageTextModel) -> None:
        self._config, self._model = config, model
        self.switch_to(as_path(config.map) if config.map else None)

    def switch_to(self, path: Path | None) -> None:
        """Follow another file, and forget all that was read. Only the thread that calls `refresh` may call this."""
        self.path, self._lineage = path, ""
        cause = f"{path} has not been read" if path else "no mapper has announced one"
        self._current: Grounder | CityVGError = MapError(f"there is no map yet: {cause}")
        self._forget()

    def _forget(self) -> None:
        self.field, self._grounders = LoadedField(), Grounders(self._config, self._model)
        self._radiance: tuple[Version, Radiance] | None = None

    @property
    def grounder(self) -> Grounder:
        """The current grounder. If the map cannot be read, the reason is raised: a stale map is never served."""
        current = self._current
        if isinstance(current, CityVGError):
            raise type(current)(*current.args)
        return current

    def refresh(self, origin: OriginReport | None = None) -> Grounder | None:
        """Return a new grounder if the map or the origin's state has changed. `origin` is None without a mapper."""
        path, current = self.path, self._current
        known = current.stored if isinstance(current, Grounder) else None
        if path is None:
            return None
        try:
            with explained(path):
                before, self._lineage = self._lineage, lineage(path)
            if before != self._lineage:  # another file may have taken the path
                known = None
                self._forget()
            is_map = is_database(path)
            scene = load_scene(path, known) if is_map else known or read_scene(path)
            misplaced = self._doubt(path, scene.info.uuid, origin) if origin and is_map else ""
            if scene.info.misplaced != misplaced:
                scene = replace(scene, info=replace(scene.info, misplaced=misplaced))
            if scene is known:
                return None
            self.field = self._newest_field(path) if is_map else LoadedField()
            grounder = self._grounders.of(path, scene, self.field)
            grounder.warm_scene()  # the old grounder serves meanwhile
            self._current = grounder
        except CityVGError as error:
            self._current = error
            raise
        return grounder

    def radiance(self, grounder: Grounder) -> Radiance | None:
        """Return the scene representation of a grounder's field, or None if the map has a newer field by now.

        Answers need none, so it is read only when it is asked for, which one thread may do.
        """
        from cityvg_ros.fields.language.field import read_radiance

        assert self.path and isinstance(grounder.field, LoadedField)
        version = grounder.field.version
        if not self._radiance or self._radiance[0] != version:
            self._radiance = None
            with snapshot(self.path) as connection, out_of_memory_explained():
                if _version(connection) != version:
                    return None
                self._radiance = version, read_radiance(connection, pick_device(self._config.device))
        return self._radiance[1]

    def _doubt(self, path: Path, uuid: str, origin: OriginReport) -> str:
        """Say why the robot cannot be sent to the map's places, or nothing if it can."""
        if origin.misplaced or origin.confirmed == uuid or not self._config.mapping.check_origin:
            return origin.misplaced
        with snapshot(path) as connection:
            return UNCONFIRMED if needs_confirmation(connection) else ""

    def _newest_field(self, path: Path) -> LoadedField:
        with snapshot(path) as connection:
            if (version := _version(connection)) == self.field.version:
                return self.field
            try:
                return LoadedField(version, read_search(connection, self._config, self._model))
            except CityVGError as error:
                return LoadedField(version, problem=str(error))
            except (RuntimeError, LookupError, ValueError) as error:  # torch's, over arrays that do not fit together
                return LoadedField(version, problem=f"the map's field cannot be loaded: {one_line(error)[:200]}")


def _version(connection: Connection) -> Version:
    info = read_field_info(connection)
    return read_info(connection).uuid, info.number if info else 0
