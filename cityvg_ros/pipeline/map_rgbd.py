"""Mapping a run of frames that have depth."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.mapping.admission import MisplacedError
from cityvg_ros.mapping.rgbd.keyframe_selection import NoDepthError, Repeats
from cityvg_ros.mapping.rgbd.mapper import PREFETCHED, RgbdMapper
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.progress import shown
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage.database import MapFile

CLOSE_UP_BATCH = 64
MOST_AHEAD = 32  # frames that are read ahead, in search of the next keyframes
MOST_MISPLACED = 100  # frames, within which a recording must come to agree with the map
logger = logging.getLogger(__name__)


def map_frames(
    file: MapFile, frames: Iterable[Frame], config: Config, progress: bool = False, perception: Perception | None = None
) -> int:
    """Close-ups wait until the end, when each object's best views are known. Returns the number of keyframes."""
    mapper, keyframes, usable, blind = RgbdMapper(file, config, perception), 0, 0, []
    misplaced, repeats = 0, Repeats(file.connection)
    for frame in _foreseen(frames, mapper):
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


def _foreseen(frames: Iterable[Frame], mapper: RgbdMapper) -> Iterator[Frame]:
    """The same frames, each new view being perceived while earlier ones are fused."""
    waiting: deque[Frame] = deque()
    new: list[Frame] = []
    for frame in frames:
        waiting.append(frame)
        if mapper.is_new(frame, new):
            new.append(frame)
        # Reading on also maps a bag's sweeps, which must not run ahead of a check that may refuse them.
        while waiting and (len(waiting) > MOST_AHEAD or len(new) > PREFETCHED or not mapper.admission.is_settled):
            mapper.prefetch(new)
            new = [other for other in new if other is not waiting[0]]
            yield waiting.popleft()
    mapper.prefetch(new)
    yield from waiting
