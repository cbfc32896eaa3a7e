"""Building and extending a map from files."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.pipeline.progress import shown
from cityvg_ros.scene import store
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.frames import Frame
from cityvg_ros.sources.detect import open_source
from cityvg_ros.sources.nerfstudio import Capture
from cityvg_ros.sources.objects_file import ObjectsFile

CLOSE_UP_BATCH = 8
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MapSummary:
    frames: int
    keyframes: int  # of those frames
    objects: int  # in the whole map


def build_map(
    sources: Sequence[str | Path], output: str | Path, config: Config | None = None, progress: bool = False
) -> MapSummary:
    """Add captures and objects files to a map, which is created if it does not exist.

    Every keyframe is committed on its own, so a run that is interrupted can be repeated to finish it.
    """
    config = config or Config()
    opened = [open_source(Path(source)) for source in sources]
    captures = [source for source in opened if isinstance(source, Capture)]
    frames, keyframes = sum(map(len, captures)), 0
    with closing(MapFile(Path(output))) as file:
        _add_objects(file, [source for source in opened if isinstance(source, ObjectsFile)])
        if captures:
            stream = (frame for capture in captures for frame in capture)
            keyframes = map_frames(file, shown(stream, "Mapping frames", frames, progress), config, progress)
        return MapSummary(frames, keyframes, store.count_objects(file.connection))


def map_frames(file: MapFile, frames: Iterable[Frame], config: Config, progress: bool = False) -> int:
    """Close-ups wait until the end, when each object's best views are known. Returns the number of keyframes."""
    from cityvg_ros.mapping.keyframes import NoDepthError  # numba takes a second to import
    from cityvg_ros.mapping.mapper import Mapper

    mapper, keyframes, usable, blind = Mapper(file, config), 0, 0, []
    for frame in frames:
        try:
            keyframes += mapper.integrate(frame)
            usable += 1
        except NoDepthError as error:
            blind.append(f"{frame.sensor}: {error}")
    if blind and not usable:
        raise InputError(blind[0])
    if blind:
        logger.warning("Skipped %d frames. %s", len(blind), blind[0])
    while batches := math.ceil(mapper.fusion.backlog / CLOSE_UP_BATCH):
        for _ in shown(range(batches), "Describing objects", batches, progress):
            mapper.look_closer(CLOSE_UP_BATCH)
    return keyframes


def _add_objects(file: MapFile, sources: list[ObjectsFile]) -> None:
    """All or nothing. An id never passes from one object to another."""
    with file.transaction() as revision:
        for source in sources:
            crs = file.info.crs
            if source.crs and source.crs != crs:
                if crs or store.count_objects(file.connection):
                    raise InputError(f"{source.path}: its crs is {source.crs!r}, but the map's is {crs or 'local'!r}")
                store.write_crs(file.connection, source.crs)
            objects = source.objects(store.read_next_id(file.connection))
            # Without ids to tell, an object that is in the map exactly as given is the same one.
            twins = store.list_shapes(file.connection)
            objects = [thing for thing in objects if thing.id in source.given_ids or store.shape_of(thing) not in twins]
            for thing in objects:
                holder = store.read_object(file.connection, thing.id)
                if holder.to_json() != thing.to_json() if holder else store.id_was_used(file.connection, thing.id):
                    raise InputError(
                        f"{source.path}: id {thing.id} is taken in {file.path}; renumber, or leave ids out"
                    )
            store.put_objects(
                file.connection,
                revision,
                [thing for thing in objects if not store.id_was_used(file.connection, thing.id)],
            )
            store.write_next_id(file.connection, max((thing.id + 1 for thing in objects), default=0))
