"""Keeping a live mapper's queues in the map when it stops, and mapping them first when the map is next opened."""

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
from cityvg_ros.mapping.builder.origin_check import OriginGate, Sensor
from cityvg_ros.mapping.rgbd.mapper import PREFETCHED
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.pending_store import (
    Kind,
    Pending,
    add_pending,
    count_pending,
    read_pending,
    remove_pending,
)

if TYPE_CHECKING:
    from cityvg_ros.mapping.rgbd.depth_estimation import SlidingWindow

BATCH = 8  # readings that are committed at a time, and pictures that get their depth together


def save_readings(
    file: MapFile,
    frames: Sequence[Frame],
    pictures: Sequence[Frame],
    sweeps: Sequence[PosedSweep],
    is_admitted: Callable[[int], bool],
) -> None:
    """Commit readings in batches, so that a process that is killed meanwhile keeps the first.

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


class SavedReadings:
    """The readings that an earlier run kept. They have that run's origin, so they confirm nothing about this run's.

    A `next_` method returns what may be mapped of the oldest ones, and `remove` then takes those out of the map's list.
    """

    def __init__(self, file: MapFile, config: Config, gate: OriginGate, is_live: bool) -> None:
        """Only a live builder maps them."""
        self._file, self._config, self._gate = file, config, gate
        self._counts = count_pending(file.connection) if is_live else {}
        self._decoded: dict[int, Frame] = {}  # the keyframes after the next, by the ids of their rows
        self._window: SlidingWindow | None = None

    def __len__(self) -> int:
        return sum(self._counts.values())

    def has(self, sensor: Sensor) -> bool:
        return "sweep" in self._counts if sensor == "lidar" else bool(self._counts.keys() - {"sweep"})

    @property
    def upcoming(self) -> list[Frame]:
        """The keyframes that follow those of `next_frames`."""
        return list(self._decoded.values())

    def keyframes(self) -> Iterator[Frame]:
        for _, row in read_pending(self._file.connection, "keyframe") if "keyframe" in self._counts else ():
            with suppress(InputError):  # a damaged one is reported when its turn comes
                yield row.frame()

    def next_sweeps(self) -> list[PosedSweep]:
        sweeps = [(row.sweep(), row.is_admitted) for _, row in self._oldest("sweep", 1)]
        return [sweep for sweep, is_admitted in sweeps if is_admitted or self._gate.admits_earlier(sweep)]

    def next_frames(self) -> list[Frame]:
        """Return the next keyframe, or if none is left the next batch of pictures with estimated depth."""
        if rows := self._oldest("keyframe", 1 + PREFETCHED):
            known, self._decoded = self._decoded, {}
            frames = [known.get(rows[0][0]) or rows[0][1].frame()]
            for id_, row in rows[1:]:
                with suppress(InputError):
                    self._decoded[id_] = known.get(id_) or row.frame()
        else:
            rows = self._oldest("picture", BATCH)
            frames = self._with_depth([row.frame() for _, row in rows])
        # The keyframe that was in hand when its mapper stopped may have been mapped as well as kept.
        frames = [frame for frame in frames if not keyframe_store.has_keyframe(self._file.connection, frame)]
        return [frame for frame in frames if rows[0][1].is_admitted or self._gate.admits_earlier(frame)]

    def remove(self, sensor: Sensor) -> None:
        kind: Kind = "sweep" if sensor == "lidar" else "keyframe" if "keyframe" in self._counts else "picture"
        rows = self._oldest(kind, BATCH if kind == "picture" else 1)
        with self._file.transaction():
            remove_pending(self._file.connection, [id_ for id_, _ in rows])
        self._counts = count_pending(self._file.connection)
        if not self.has("camera"):
            self._decoded, self._window = {}, None
        if not self.has(sensor):
            self._gate.renew_reference(sensor)

    def _with_depth(self, pictures: list[Frame]) -> list[Frame]:
        from cityvg_ros.mapping.rgbd.depth_estimation import SlidingWindow  # torch takes seconds to import

        self._window = self._window or SlidingWindow(self._config)
        return self._window.add(pictures)

    def _oldest(self, kind: Kind, most: int) -> list[tuple[int, Pending]]:
        return list(read_pending(self._file.connection, kind, most))
