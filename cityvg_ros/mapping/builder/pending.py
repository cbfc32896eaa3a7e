"""Keeping a mapper's queues in the map when it stops, and mapping them first when the map is next opened."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.io.ros.feeds import PosedSweep
from cityvg_ros.mapping.admission import Comparison
from cityvg_ros.mapping.builder.origin_check import OriginGate
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.mapping.rgbd.mapper import PREFETCHED, RgbdMapper
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.pending_store import (
    Kind,
    OnTrust,
    Pending,
    add_pending,
    count_pending,
    read_pending,
    remove_pending,
)

if TYPE_CHECKING:
    from cityvg_ros.mapping.rgbd.depth_estimation import Window

BATCH = 8  # readings that are committed at a time, and pictures that get their depth together


def keep(
    file: MapFile,
    frames: Sequence[Frame],
    pictures: Sequence[Frame],
    sweeps: Sequence[PosedSweep],
    is_admitted: Callable[[int], bool],
) -> None:
    """Commit them in batches, so that a process that is killed meanwhile keeps the first.

    `is_admitted` says by its stamp whether a reading is known to be in the map's frame.
    """
    encoders = [
        *(partial(Pending.of_sweep, *sweep, is_admitted(sweep[2])) for sweep in sweeps),
        *(partial(Pending.of_frame, "keyframe", frame, is_admitted(frame.stamp_ns)) for frame in frames),
        *(partial(Pending.of_frame, "picture", picture, is_admitted(picture.stamp_ns)) for picture in pictures),
    ]
    with ThreadPoolExecutor() as pool:
        rows = pool.map(lambda encode: encode(), encoders)
        while batch := list(islice(rows, BATCH)):
            with file.transaction():
                add_pending(file.connection, batch)
    file.check()
    file.checkpoint()  # the process may end before the file is closed


class PendingReadings:
    """What an earlier run kept. It has that run's origin, so it confirms nothing about this run's.

    After each `map_` call, the matching `drop_` call takes what it mapped out of the map's list.
    """

    def __init__(self, file: MapFile, config: Config, gate: OriginGate) -> None:
        self._file, self._config, self._gate = file, config, gate
        self._counts = count_pending(file.connection)
        self._decoded: dict[int, Frame] = {}  # the next keyframes, by the ids of their rows
        self._window: Window | None = None

    def __len__(self) -> int:
        return sum(self._counts.values())

    @property
    def has_frames(self) -> bool:
        return "keyframe" in self._counts or "picture" in self._counts

    @property
    def has_sweeps(self) -> bool:
        return "sweep" in self._counts

    def keyframes(self) -> Iterator[Frame]:
        for _, row in read_pending(self._file.connection, "keyframe"):
            with suppress(InputError):  # a damaged one is reported when its turn comes
                yield row.frame()

    def map_sweep(self, mapper: LidarMapper) -> None:
        for _, row in self._next("sweep", 1):
            sweep = row.sweep()
            if row.is_admitted or _admits(self._gate.compare_sweep(sweep), self._gate.trusted_pages):
                mapper.integrate(*sweep)

    def drop_sweep(self) -> None:
        self._drop("sweep", 1)
        if not self.has_sweeps:
            self._gate.read_sweeps()

    def map_frames(self, mapper: RgbdMapper) -> None:
        """Map the next keyframe, or if there is none the next batch of pictures."""
        if rows := self._next("keyframe", 1 + PREFETCHED):
            known, self._decoded = self._decoded, {}
            frames = [known.get(rows[0][0]) or rows[0][1].frame()]
            for id_, row in rows[1:]:
                with suppress(InputError):
                    self._decoded[id_] = known.get(id_) or row.frame()
            mapper.prefetch([*frames, *self._decoded.values()])
        else:
            rows = self._next("picture", BATCH)
            frames = self._with_depth([row for _, row in rows])
        for frame in frames:
            if keyframe_store.has_keyframe(self._file.connection, frame):  # it was in hand when its mapper stopped
                continue
            if rows[0][1].is_admitted or _admits(self._gate.compare_frame(frame), self._gate.trusted_keyframes):
                mapper.add_keyframe(frame)

    def drop_frames(self) -> None:
        if "keyframe" in self._counts:
            self._drop("keyframe", 1)
        else:
            self._drop("picture", BATCH)
        if not self.has_frames:
            self._decoded, self._window = {}, None
            self._gate.read_keyframes()

    def _with_depth(self, rows: list[Pending]) -> list[Frame]:
        from cityvg_ros.mapping.rgbd.depth_estimation import Window  # torch takes seconds to import

        self._window = self._window or Window(self._config)
        return self._window.add([row.frame() for row in rows])

    def _next(self, kind: Kind, most: int) -> list[tuple[int, Pending]]:
        return list(read_pending(self._file.connection, kind, most))

    def _drop(self, kind: Kind, most: int) -> None:
        with self._file.transaction():
            remove_pending(self._file.connection, [id_ for id_, _ in self._next(kind, most)])
        self._counts = count_pending(self._file.connection)


def _admits(comparison: Comparison, trusted: OnTrust) -> bool:
    if not (comparison.cause or comparison.agrees):
        trusted.begin()
    return not comparison.cause
