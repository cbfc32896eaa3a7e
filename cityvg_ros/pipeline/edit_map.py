"""Naming or removing an object from any process. If another holds the map's lock, the request goes to it as a file."""

from __future__ import annotations

import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

from cityvg_ros.errors import CityVGError, InputError, MapError, ModelError
from cityvg_ros.files import Record, as_path, parse_json, read_text, validate
from cityvg_ros.scene.storage.database import MapFile, explained, is_database, read_info, snapshot
from cityvg_ros.scene.storage.edge_store import update_edges
from cityvg_ros.scene.storage.journal import MapLockedError

PATIENCE_SECONDS = 20.0  # a mapper finishes the keyframe in hand first


class _Request(Record):
    map: str  # its identity: an id means another object once the map has been cleared
    id: int
    name: str | None  # None: the object is to be removed


def give_name(path: Path, map_uuid: str, id_: int, name: str, seconds: float = PATIENCE_SECONDS) -> None:
    """Name an object, or take its name away with an empty one. The map may be open in a mapper."""
    _check_is_map(path)
    _send(path, _Request(map=map_uuid, id=id_, name=name), seconds)


def remove(path: str | Path, id_: int, seconds: float = PATIENCE_SECONDS) -> None:
    """Take an object out of a map, with its parts and its points. The map may be open in a mapper."""
    _check_is_map(path := as_path(path))
    with snapshot(path) as connection:
        request = _Request(map=read_info(connection).uuid, id=id_, name=None)
    _send(path, request, seconds)


def _check_is_map(path: Path) -> None:
    if not is_database(path):
        raise InputError(f"{path}: an objects file is never changed; make a map of it with `cityvg map`")


def _send(path: Path, request: _Request, seconds: float) -> None:
    try:
        with closing(MapFile(path)) as file:
            from cityvg_ros.mapping.graph.scene_graph import SceneGraph  # numba takes a second to import

            graph = SceneGraph(file.connection)
            graph.update(file)  # a map of an older format has no things until now
            _apply(file, request)
            with suppress(ModelError):  # the edit is made, and the next writer brings the graph up to date
                graph.update(file)
            update_edges(file)
    except MapLockedError:
        with explained(path):
            _hand_over(path.resolve(), request, seconds)


def take_requests(file: MapFile) -> bool:
    """Make the edits that other processes have asked of the lock's holder, and say whether there were any."""
    has_taken = False
    for request_file in sorted(_requests_folder(file.path).glob("*.request")):
        try:
            taken = request_file.rename(request_file.with_suffix(".taken"))
        except OSError:  # its sender has given up, or is another user and will
            continue
        problem, has_taken = "", True
        try:
            _apply(file, validate(_Request, parse_json(read_text(taken), str(request_file)), str(request_file)))
        except CityVGError as error:
            problem = str(error)
        taken.write_text(problem, "utf-8", "replace")
        taken.rename(request_file.with_suffix(".reply"))
    return has_taken


def _apply(file: MapFile, request: _Request) -> None:
    from cityvg_ros.mapping.builder.edits import name_object, remove_object  # numba takes a second to import

    if file.info.uuid != request.map:
        raise MapError(f"{file.path}: is another map by now")
    if request.name is None:
        remove_object(file, request.id)
    else:
        name_object(file, request.id, request.name)


def _hand_over(path: Path, request: _Request, seconds: float) -> None:
    draft = _requests_folder(path) / f"{time.time_ns()}-{uuid.uuid4().hex}"
    request_file, reply = draft.with_suffix(".request"), draft.with_suffix(".reply")
    draft.parent.mkdir(exist_ok=True)
    try:
        draft.write_text(request.model_dump_json(), "utf-8")
        draft.rename(request_file)
        if not _appears(reply, seconds):
            with suppress(FileNotFoundError):  # else it has just been taken
                request_file.unlink()
                raise MapError(f"{path}: its writer did not take the edit in {seconds:g} s; try again when it is done")
            if not _appears(reply, seconds):
                raise MapError(f"{path}: its writer took the edit, but did not say whether it was stored")
        if problem := read_text(reply):
            raise InputError(problem)
    finally:
        for left in (draft, request_file, reply):
            left.unlink(missing_ok=True)
        with suppress(OSError):  # others are waiting
            draft.parent.rmdir()


def _appears(path: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return path.exists()


def _requests_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.edits")
