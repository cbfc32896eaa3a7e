"""Which cloud files a map already has, and how far an interrupted survey got."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from cityvg_ros.errors import InputError
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.mapping.aerial import seams
from cityvg_ros.mapping.aerial.stitching import LEAST_AREA
from cityvg_ros.mapping.aerial.tile_segmentation import NO_INSTANCE, SMALL_KINDS, Piece, Surveyed, TileResult
from cityvg_ros.mapping.aerial.tiling import HALO, TILE, Key
from cityvg_ros.scene.storage import object_store, point_store, survey_store
from cityvg_ros.scene.storage.database import Connection, MapFile
from cityvg_ros.scene.storage.survey_store import PieceRow


@dataclass(frozen=True, eq=False)
class SurveyFile:
    """A cloud file with the digests by which a map recognises it."""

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
        """Return the digest under which the map records this file."""
        return f"{self.points}:{self.whole}"


def distinct(clouds: Iterable[Cloud]) -> list[SurveyFile]:
    """Drop copies, keeping one with masks if there is one, and sort by content, so that names do not matter."""
    files = sorted(map(SurveyFile.of, clouds), key=lambda file: (bool(file.cloud.sidecar), file.whole))
    return sorted({file.points: file for file in files}.values(), key=lambda file: file.whole)


def digest_of(files: Iterable[SurveyFile]) -> str:
    """Return the digest of files that are mapped together."""
    return hashlib.blake2b("".join(file.whole for file in files).encode()).hexdigest()


def lacking(connection: Connection, files: list[SurveyFile], output: Path) -> list[SurveyFile]:
    """Return the files that are still to be mapped. Raise for one that would add its objects a second time."""
    finished = survey_store.read_surveys(connection)
    if finished.get(digest_of(files)):
        return []
    entries = {entry.partition(":")[0]: entry for entry in finished}
    for file in files:
        if file.cloud.sidecar and entries.get(file.points, file.entry) != file.entry:
            raise InputError(
                f"{file.cloud.sidecar}: {output} has this cloud without these masks, "
                "and its objects cannot be replaced; build a new map"
            )
    left = [f for f in files if not (finished.get(entries.get(f.points, "")) or finished.get(digest_of([f])))]
    if (begun := [file for file in left if file.points in entries]) and digest_of(left) not in finished:
        raise InputError(
            f"{begun[0].cloud.path}: is part of an unfinished survey in {output}; "
            "give the same files as before to finish that first"
        )
    return left


def has_survey(connection: Connection) -> bool:
    return bool(survey_store.read_surveys(connection))


class Progress:
    """Commits a survey one tile at a time, and knows which tiles an earlier attempt has committed."""

    def __init__(self, file: MapFile, files: list[SurveyFile]) -> None:
        self._file, self._connection = file, file.connection
        self._digests = [digest_of(files), *(each.entry for each in files)]
        with file.transaction():
            self._id = survey_store.begin_survey(self._connection, self._digests)

    def tiles(self) -> list[Key]:
        return survey_store.read_tiles(self._connection, self._id)

    def add(self, findings: TileResult) -> None:
        """Commit a tile. Its trees and vehicles are joined to their other halves in finished surveys."""
        corner = np.multiply(findings.key, TILE)
        around = np.array([corner - HALO, corner + TILE + HALO])
        earlier = survey_store.read_finished_objects(self._connection, SMALL_KINDS, around)
        grown, kept = seams.join_halves(findings.objects, earlier)
        with self._file.transaction() as revision:
            object_store.put_objects(self._connection, revision, grown)
            self._add_objects(revision, kept)
            point_store.add_pages(self._connection, findings.pages)
            survey_store.add_tile(self._connection, self._id, findings.key, _rows(findings.pieces))

    def pieces(self) -> list[Piece]:
        return _pieces(survey_store.read_pieces(self._connection, self._id))

    def earlier(self) -> tuple[list[Piece], list[Surveyed]]:
        """Return the pieces of the finished surveys, and the objects that were stitched from them."""
        pieces = _pieces(survey_store.read_finished_pieces(self._connection))
        return pieces, survey_store.read_finished_objects(self._connection, LEAST_AREA)

    def finish(self, pieces: list[Piece], objects: list[Surveyed], replaced: list[Surveyed]) -> None:
        """Commit the stitched objects in the place of those `replaced`, and keep the pieces for the next survey."""
        heirs, ended = seams.inherit(objects, replaced)
        with self._file.transaction() as revision:
            object_store.put_objects(self._connection, revision, heirs.values())
            object_store.remove_objects(self._connection, revision, ended)
            self._add_objects(revision, [made for row, made in enumerate(objects) if row not in heirs])
            kept = [piece for piece in pieces if piece.instance == NO_INSTANCE]  # an instance belongs to its file
            survey_store.finish_survey(self._connection, self._id, self._digests, _rows(kept))

    def _add_objects(self, revision: int, objects: list[Surveyed]) -> None:
        added = object_store.add_objects(self._connection, revision, [thing for _, thing in objects])
        kinds = {thing.id: kind for thing, (kind, _) in zip(added, objects, strict=True)}
        survey_store.note_kinds(self._connection, self._id, kinds)


def _rows(pieces: list[Piece]) -> list[PieceRow]:
    return [(piece.kind, piece.instance, piece.shape.wkb) for piece in pieces]


def _pieces(rows: list[PieceRow]) -> list[Piece]:
    return [Piece(kind, shapely.from_wkb(shape), instance) for kind, instance, shape in rows]
