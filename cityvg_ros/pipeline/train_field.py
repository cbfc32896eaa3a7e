"""Training a map's field, and loading it for queries."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.files import as_path
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import out_of_memory_explained, pick_device
from cityvg_ros.progress import stages
from cityvg_ros.scene.storage.database import Connection, MapFile, is_database, snapshot
from cityvg_ros.scene.storage.keyframe_store import count_keyframes
from cityvg_ros.scene.storage.learned_store import read_field_info, write_field

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch


@dataclass(frozen=True)
class FieldSummary:
    keyframes: int
    primitives: int
    masks: int


def train_field(
    path: str | Path, config: Config | None = None, progress: bool = False, backend: str | None = None
) -> FieldSummary:
    """Replace the map's field with one that is trained on all its keyframes. Until the end, the old one stays.

    `backend` overrules `fields.backend`.
    """
    config, path = config or Config(), as_path(path)
    settings = config.fields
    if backend is not None:
        settings = Config.of({"fields": settings.model_dump(exclude_unset=True) | {"backend": backend}}).fields
    if not is_database(path):
        raise InputError(f"{path}: is not a map; run `cityvg map` on a capture first")
    with closing(MapFile(path)) as file:
        if not count_keyframes(file.connection):
            raise InputError(f"{path}: has no camera keyframes to train a field on")
        from cityvg_ros.fields.language.builder import FieldBuilder  # torch takes seconds to import

        with out_of_memory_explained(), stages(progress) as report:
            builder = FieldBuilder.new(file.connection, settings, pick_device(config.device))
            builder.fit(file.connection, report)
            groups = builder.snapshot(file.connection)
        write_field(file, builder.radiance.name, groups)
        return FieldSummary(count_keyframes(file.connection), len(groups["field"]["seen"]), len(groups["table"]["key"]))


def open_field(path: Path, config: Config, model: ImageTextModel) -> FieldSearch | None:
    """Load a scene's field for queries, or return None if it has none."""
    if not path.is_file() or not is_database(path):
        return None
    with snapshot(path) as connection:
        return read_search(connection, config, model)


def read_search(connection: Connection, config: Config, model: ImageTextModel) -> FieldSearch | None:
    if read_field_info(connection) is None:
        return None
    from cityvg_ros.fields.language.field import read_field
    from cityvg_ros.fields.language.search import FieldSearch

    with out_of_memory_explained():
        return FieldSearch(read_field(connection, pick_device(config.device)), model, config)
