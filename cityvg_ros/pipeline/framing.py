"""Mapping a run of frames that have depth."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.mapping.keyframes import NoDepthError
from cityvg_ros.mapping.mapper import Mapper, Perception
from cityvg_ros.mapping.repeats import Repeats
from cityvg_ros.pipeline.progress import shown
from cityvg_ros.scene.admission import MisplacedError
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.frames import Frame

CLOSE_UP_BATCH = 8
MOST_MISPLACED = 100  # frames, within which a recording must come to agree with the map
logger = logging.getLogger(__name__)


def map_frames(
    file: MapFile, frames: Iterable[Frame], config: Config, progress: bool = False, perception: Perception | None = None
) -> int:
    """Close-ups wait until the end, when each object's best views are known. Returns the number of keyframes."""
    mapper, keyframes, usable, blind = Mapper(file, config, perception), 0, 0, []
    misplaced, repeats = 0, Repeats(file.connection)
    for frame in frames:
        try:
            keyframes += mapper.integrate(frame, repeats.is_past(frame))
            usable += 1
            misplaced += bool(mapper.admission.problem)
            if misplaced > MOST_MISPLACED and mapper.admission.problem:
                break
        except NoDepthError as error:
            blind.append(f"{frame.sensor}: {error}")
    if mapper.admission.problem:
        raise MisplacedError(file.path, mapper.admission.problem)
    mapper.trust()
    if misplaced:
        logger.warning("Skipped %d frames that disagree with the map.", misplaced)
    if blind and not usable:
        raise InputError(blind[0])
    if blind:
        logger.warning("Skipped %d frames. %s", len(blind), blind[0])
    while batches := math.ceil(mapper.fusion.backlog / CLOSE_UP_BATCH):
        for _ in shown(range(batches), "Describing objects", batches, progress):
            mapper.look_closer(CLOSE_UP_BATCH)
    return keyframes
