"""What a survey that is being mapped keeps in the map file, so that it can be resumed."""

from __future__ import annotations

import sqlite3

import shapely

from cityvg_ros.scene import paging, store
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.survey.identity import SurveyFile, digest_of
from cityvg_ros.survey.spill import Key
from cityvg_ros.survey.tiles import Findings, Piece


def has_survey(connection: sqlite3.Connection) -> bool:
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
            store.add_objects(connection, revision, findings.objects)
            paging.add_pages(connection, findings.pages)
            pieces = [(*self._id, piece.kind, piece.instance, piece.shape.wkb) for piece in findings.pieces]
            connection.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", pieces)
            self._run("INSERT INTO survey_tiles VALUES (?, ?, ?)", (*self._id, *findings.key))

    def pieces(self) -> list[Piece]:
        rows = self._run("SELECT kind, shape, instance FROM pieces WHERE survey = ? ORDER BY rowid", self._id)
        return [Piece(kind, shapely.from_wkb(shape), instance) for kind, shape, instance in rows]

    def finish(self, objects: list[SceneObject]) -> None:
        with self._file.transaction() as revision:
            store.add_objects(self._file.connection, revision, objects)
            self._run("DELETE FROM pieces WHERE survey = ?", self._id)
            self._file.connection.executemany("UPDATE surveys SET finished = 1 WHERE digest = ?", self._digests)
