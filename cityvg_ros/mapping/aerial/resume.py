"""Which cloud files a map already has, and how far an interrupted survey got."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import shapely

from cityvg_ros.errors import InputError
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.mapping.aerial.tile_segmentation import Findings, Piece
from cityvg_ros.mapping.aerial.tiling import Key
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import Connection, MapFile


@dataclass(frozen=True, eq=False)
class SurveyFile:
    cloud: Cloud
    points: str  # the digest of the cloud's file
    whole: str  # of that and its instance masks

    @staticmethod
    def of(cloud: Cloud) -> SurveyFile:
        digest, digests = hashlib.blake2b(), []
        for path in filter(None, (cloud.path, cloud.sidecar)):
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
            digests.append(digest.hexdigest())
        return SurveyFile(cloud, digests[0], digests[-1])

    @property
    def entry(self) -> str:
        """Its digest in the `surveys` table."""
        return f"{self.points}:{self.whole}"


def distinct(clouds: Iterable[Cloud]) -> list[SurveyFile]:
    """The same for the same files, under any name and in any order. Of two copies, that with masks counts."""
    files = sorted(map(SurveyFile.of, clouds), key=lambda file: (bool(file.cloud.sidecar), file.whole))
    return sorted({file.points: file for file in files}.values(), key=lambda file: file.whole)


def digest_of(files: Iterable[SurveyFile]) -> str:
    """Of files that are mapped together."""
    return hashlib.blake2b("".join(file.whole for file in files).encode()).hexdigest()


def lacking(connection: Connection, files: list[SurveyFile], output: Path) -> list[SurveyFile]:
    """Those that are still to be mapped. Raises for one that would add its objects a second time."""
    finished = dict(connection.execute("SELECT digest, finished FROM surveys"))
    if finished.get(digest_of(files)):
        return []
    entries = {entry.partition(":")[0]: entry for entry in finished}
    for file in files:
        if file.cloud.sidecar and entries.get(file.points, file.entry) != file.entry:
            raise InputError(
                f"{file.cloud.sidecar}: {output} has this cloud without these masks, "
                "and its objects cannot be replaced; build a new map"
            )
    left = [f for f in files if not (finished.get(entries.get(f.points)) or finished.get(digest_of([f])))]
    if (begun := [file for file in left if file.points in entries]) and digest_of(left) not in finished:
        raise InputError(
            f"{begun[0].cloud.path}: is part of an unfinished survey in {output}; "
            "give the same files as before to finish that first"
        )
    return left


def has_survey(connection: Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM surveys").fetchone())


class Progress:
    def __init__(self, file: MapFile, files: list[SurveyFile]) -> None:
        self._file, self._run = file, file.connection.execute
        self._digests = [(digest_of(files),), *((each.entry,) for each in files)]
        with file.transaction():
            file.connection.executemany("INSERT OR IGNORE INTO surveys (digest, finished) VALUES (?, 0)", self._digests)
        self._id = self._run("SELECT id FROM surveys WHERE digest = ?", self._digests[0]).fetchone()

    def tiles(self) -> list[Key]:
        return list(self._run("SELECT x, y FROM survey_tiles WHERE survey = ?", self._id))

    def add(self, findings: Findings) -> None:
        connection = self._file.connection
        with self._file.transaction() as revision:
            object_store.add_objects(connection, revision, findings.objects)
            point_store.add_pages(connection, findings.pages)
            pieces = [(*self._id, piece.kind, piece.instance, piece.shape.wkb) for piece in findings.pieces]
            connection.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", pieces)
            self._run("INSERT INTO survey_tiles VALUES (?, ?, ?)", (*self._id, *findings.key))

    def pieces(self) -> list[Piece]:
        rows = self._run("SELECT kind, shape, instance FROM pieces WHERE survey = ? ORDER BY rowid", self._id)
        return [Piece(kind, shapely.from_wkb(shape), instance) for kind, shape, instance in rows]

    def finish(self, objects: list[SceneObject]) -> None:
        with self._file.transaction() as revision:
            object_store.add_objects(self._file.connection, revision, objects)
            self._run("DELETE FROM pieces WHERE survey = ?", self._id)
            self._file.connection.executemany("UPDATE surveys SET finished = 1 WHERE digest = ?", self._digests)
