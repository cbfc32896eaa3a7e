"""Keeping the field up with a map that another thread is writing."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError
from cityvg_ros.fields.builder import FieldBuilder
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import out_of_memory_explained
from cityvg_ros.radiance import radiance_device
from cityvg_ros.scene.changes import read_rewrite
from cityvg_ros.scene.database import snapshot
from cityvg_ros.scene.field_store import read_arrays, read_field_info
from cityvg_ros.scene.history import count_keyframes

BACKEND = "gaussians"
CPU_SECONDS, CUDA_SECONDS = 3.0, 0.5  # of refinement that a keyframe earns
SAVED_UP = 60  # keyframes whose refinement may be owed
HEADS_NEED = 30  # keyframes' worth of refinement, before they answer
SLICE_SECONDS = 0.5


class GrowingField:
    """One thread calls all of it. It only reads the map, and does nothing while the map gains nothing."""

    def __init__(self, path: Path, config: Config) -> None:
        self._path, self._config = path, config.fields.model_copy(update={"backend": BACKEND})
        self._device = radiance_device(BACKEND, config.device)
        usual = CPU_SECONDS if self._device == "cpu" else CUDA_SECONDS
        self._earned, self._heads_need = config.fields.effort * usual, HEADS_NEED * usual
        self._untrained = self._heads_need
        self._builder: FieldBuilder | None = None
        self._owed = 0.0
        self.has_grown = False
        with self._reading() as connection:
            if (info := read_field_info(connection)) and info.backend != BACKEND:
                raise MapError(f"the map keeps its {info.backend} field, which only `cityvg fields` can renew")
            self._heads_are_ready = bool(read_arrays(connection, "heads"))
            self.basis = read_rewrite(connection, "poses")  # it starts anew when a loop closure moves keyframes

    @property
    def keyframes(self) -> int:
        return self._builder.keyframes if self._builder else 0

    def step(self) -> bool:
        """Take in a keyframe, else refine briefly. Says whether there was anything to do."""
        with self._reading() as connection:
            count = count_keyframes(connection)
            if not count:
                return False
            if self.basis != (basis := read_rewrite(connection, "poses")):
                self.basis, self._builder, self._untrained = basis, None, self._heads_need
                self._heads_are_ready = self.has_grown = False
            builder = self._builder = self._builder or FieldBuilder.resumed(connection, self._config, self._device)
            if builder.keyframes < count:
                builder.add(connection)
                self._owed, self.has_grown = min(self._owed + self._earned, SAVED_UP * self._earned), True
            elif self._owed > 0:
                builder.refine(connection, SLICE_SECONDS)
                self._owed, self._untrained = self._owed - SLICE_SECONDS, self._untrained - SLICE_SECONDS
                self._heads_are_ready |= max(self._owed, self._untrained) <= 0
            else:
                return False
        return True

    def snapshot(self) -> dict[str, dict[str, Array]]:
        """Once it has grown. Heads that have hardly been trained would answer at random, so they are held back."""
        assert self._builder
        with self._reading() as connection:
            groups = self._builder.snapshot(connection)
        return groups if self._heads_are_ready else groups | {"heads": {}}

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """Each statement stands alone, so that the writer's journal is never pinned while the field trains."""
        with snapshot(self._path) as connection, out_of_memory_explained():
            connection.execute("COMMIT")
            yield connection
