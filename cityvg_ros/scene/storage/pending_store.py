"""What a mapper leaves for its next run: readings that were still queued, and which ones it mapped on trust."""

from __future__ import annotations

import io
import sqlite3
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from typing import Literal, NamedTuple

import numpy as np

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.model.sensor_data import Frame, Points, no_depth
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.keyframe_store import next_keyframe
from cityvg_ros.scene.storage.point_store import next_page

Kind = Literal["keyframe", "picture", "sweep"]  # a picture has no depth yet


class Pending(NamedTuple):
    kind: Kind
    is_admitted: bool  # it has passed the check of the origin
    npz: bytes

    @staticmethod
    def of_frame(kind: Kind, frame: Frame, is_admitted: bool) -> Pending:
        """Compress the images as a keyframe's are."""
        images = {"color": keyframe_store.encode_color(frame.color)}
        if kind == "keyframe":
            images["depth"] = keyframe_store.encode_depth(frame.depth)
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in images.items()}
        about = {"camera": astuple(frame.camera), "sensor": frame.sensor, "is_estimated": frame.is_estimated}
        return Pending(kind, is_admitted, _pack(frame.world_from_camera, frame.stamp_ns, arrays | about))

    @staticmethod
    def of_sweep(points: Points, world_from_sensor: Array, stamp_ns: int, is_admitted: bool) -> Pending:
        return Pending("sweep", is_admitted, _pack(world_from_sensor, stamp_ns, dict(points.columns)))

    def frame(self) -> Frame:
        pose, stamp_ns, arrays = self._unpack()
        color, (width, height, *lens) = (
            keyframe_store.decode_color(arrays["color"].tobytes()),
            arrays["camera"].tolist(),
        )
        depth = keyframe_store.decode_depth(arrays["depth"].tobytes()) if "depth" in arrays else no_depth(color)
        camera = Camera(int(width), int(height), *lens)
        return Frame(color, depth, camera, pose, stamp_ns, str(arrays["sensor"]), bool(arrays["is_estimated"]))

    def sweep(self) -> tuple[Points, Array, int]:
        pose, stamp_ns, columns = self._unpack()
        return Points(**columns), pose, stamp_ns

    def _unpack(self) -> tuple[Array, int, dict[str, Array]]:
        try:
            arrays = dict(np.load(io.BytesIO(self.npz), allow_pickle=False))
            return arrays.pop("pose"), int(arrays.pop("stamp_ns")), arrays
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"a pending {self.kind} in the map is damaged: {one_line(error)[:100]}") from error


def add_pending(connection: sqlite3.Connection, rows: Iterable[Pending]) -> None:
    connection.executemany("INSERT INTO pending (kind, is_admitted, npz) VALUES (?, ?, ?)", rows)


def read_pending(connection: sqlite3.Connection, kind: Kind, most: int = -1) -> Iterator[tuple[int, Pending]]:
    """Yield the oldest rows of a kind, with their ids."""
    query = "SELECT id, is_admitted, npz FROM pending WHERE kind = ? ORDER BY id LIMIT ?"
    for id_, is_admitted, npz in connection.execute(query, (kind, most)):
        yield id_, Pending(kind, bool(is_admitted), npz)


def count_pending(connection: sqlite3.Connection) -> dict[Kind, int]:
    """Count the rows of each kind that has any."""
    return dict(connection.execute("SELECT kind, count(*) FROM pending GROUP BY kind"))


def remove_pending(connection: sqlite3.Connection, ids: Iterable[int]) -> None:
    connection.executemany("DELETE FROM pending WHERE id = ?", ((id_,) for id_ in ids))


def _pack(pose: Array, stamp_ns: int, values: dict[str, object]) -> bytes:
    arrays = {name: np.asarray(value) for name, value in (values | {"pose": pose, "stamp_ns": stamp_ns}).items()}
    np.savez(buffer := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def needs_confirmation(connection: sqlite3.Connection) -> bool:
    """Say whether a map's origin is that of an earlier run's sensors. Boxes and surveys are placed by their user."""
    query = """SELECT EXISTS (SELECT 1 FROM keyframes WHERE length(cells)) OR EXISTS (SELECT 1 FROM pending)
        OR (EXISTS (SELECT 1 FROM points) AND NOT EXISTS (SELECT 1 FROM surveys))"""
    return bool(connection.execute(query).fetchone()[0])


class OnTrust:
    """The ranges of keyframes or pages that were mapped on trust. The last stays open, so a crash leaves none out."""

    def __init__(self, file: MapFile, kind: Literal["keyframes", "pages"]) -> None:
        self._file, self._kind = file, kind
        query = "SELECT 1 FROM on_trust WHERE kind = ? AND stop IS NULL"
        self._is_open = file.connection.execute(query, (kind,)).fetchone() is not None

    def begin(self) -> None:
        """Call this before mapping something on trust."""
        if not self._is_open:
            self._write("INSERT INTO on_trust VALUES (:kind, :next, NULL)", is_open=True)

    def confirm(self) -> None:
        """Forget the open stretch, since its origin has turned out to be right."""
        if self._is_open:
            self._write("DELETE FROM on_trust WHERE kind = :kind AND stop IS NULL", is_open=False)

    def close_and_list_verified(self) -> set[int]:
        """Close the open stretch, and return all numbers in the map that were not mapped on trust."""
        if self._is_open:
            self._write("UPDATE on_trust SET stop = :next WHERE kind = :kind AND stop IS NULL", is_open=False)
        stretches = self._file.connection.execute("SELECT first, stop FROM on_trust WHERE kind = ?", (self._kind,))
        return set(range(self._next())).difference(*(range(*stretch) for stretch in stretches))

    def _next(self) -> int:
        return (next_keyframe if self._kind == "keyframes" else next_page)(self._file.connection)

    def _write(self, statement: str, is_open: bool) -> None:
        with self._file.transaction():
            self._file.connection.execute(statement, {"kind": self._kind, "next": self._next()})
        self._is_open = is_open
