"""Keyframes, observations and hypotheses in the map file: what a mapper needs to carry on."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

import cv2
import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array, tile_keys, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.model.objects import FIRST_PROMOTED_ID, FIRST_REGION_ID, Hypothesis, Observation
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe, Masks, PosedImage

JPEG_QUALITY = 90  # of stored colour images
# Paeth's filter makes a PNG a fifth smaller at no cost. OpenCV has had the choice since 4.12.
_PAETH = [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_PAETH] if hasattr(cv2, "IMWRITE_PNG_FILTER") else []
DEPTH_PIXELS = 320 * 240  # that stored depth keeps, at most


class RetiredError(MapError):
    """A keyframe was asked for that has retired since."""


def keyframe_row(id_: int, frame: Frame, keyframe: Keyframe, cells: Array, segmenter: str) -> tuple[Any, ...]:
    """Encode a keyframe for `add_keyframe`. That takes milliseconds and no lock, so it can run on another thread."""
    masks, pose = keyframe.masks, frame.world_from_camera
    shrink = max((frame.depth.size / DEPTH_PIXELS) ** 0.5, 1)
    depth = resampled(frame.depth, [round(side / shrink) for side in frame.depth.shape])
    return (
        *(id_, int(tile_keys(pose[:3, 3])), frame.stamp_ns, frame.sensor, segmenter),
        *(pose.astype("<f8").tobytes(), keyframe.floor_drop, cells.astype("<i8").tobytes()),
        *(json.dumps(astuple(frame.camera), default=float), len(masks), np.packbits(masks.members).tobytes()),
        *(_png(masks.superpixels), encode_depth(keyframe.depth)),
        *(encode_color(frame.color), encode_depth(depth), frame.is_estimated),
    )


def resampled(depth: Array, shape: Sequence[int]) -> Array:
    return cv2.resize(depth, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)


def add_keyframe(connection: sqlite3.Connection, row: tuple[Any, ...]) -> None:
    connection.execute("INSERT INTO keyframes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row[:-1])
    if row[-1]:
        connection.execute("INSERT INTO estimated VALUES (?)", row[:1])


def retire_keyframe(connection: sqlite3.Connection, id_: int, heir: int) -> None:
    """Remove a keyframe with its observations. Another keyframe takes over its points of the cloud."""
    connection.execute("DELETE FROM keyframes WHERE id = ?", (id_,))
    for table in ("observations", "estimated", "outdated"):
        connection.execute(f"DELETE FROM {table} WHERE keyframe = ?", (id_,))
    connection.execute("UPDATE cloud SET keyframe = ? WHERE keyframe = ?", (heir, id_))


def move_keyframe(connection: sqlite3.Connection, id_: int, pose: Array, cells: Array) -> None:
    row = (int(tile_keys(pose[:3, 3])), pose.astype("<f8").tobytes(), cells.astype("<i8").tobytes(), id_)
    connection.execute("UPDATE keyframes SET tile = ?, world_from_camera = ?, cells = ? WHERE id = ?", row)


def read_stamps(connection: sqlite3.Connection) -> Array:
    """Return the (K,) stamps of the keyframes, in the order of their ids."""
    return np.array([stamp for (stamp,) in connection.execute("SELECT stamp_ns FROM keyframes ORDER BY id")], np.int64)


def list_sources(connection: sqlite3.Connection) -> Iterator[tuple[int, str, int, Array]]:
    """Yield each keyframe's id, sensor, stamp and pose."""
    query = "SELECT id, sensor, stamp_ns, world_from_camera FROM keyframes ORDER BY id"
    return ((id_, sensor, stamp_ns, _pose(pose)) for id_, sensor, stamp_ns, pose in connection.execute(query))


def list_keyframes(connection: sqlite3.Connection) -> Iterator[tuple[int, Array, float | None, Array, int]]:
    """Yield each keyframe's id, pose, floor drop, cells in view and number of masks, oldest first."""
    query = "SELECT id, world_from_camera, floor_drop, cells, mask_count FROM keyframes ORDER BY id"
    for id_, pose, floor_drop, cells, masks in connection.execute(query):
        yield id_, _pose(pose), floor_drop, np.frombuffer(cells, "<i8"), masks


def read_keyframe(connection: sqlite3.Connection, id_: int) -> Keyframe:
    columns = "camera, world_from_camera, stamp_ns, floor_drop, mask_count, members, atoms, surface"
    camera, pose, stamp_ns, floor_drop, count, members, superpixels, surface = _row(connection, id_, columns)
    superpixels = _image(superpixels)
    width = int(superpixels.max()) + 1
    members = np.unpackbits(np.frombuffer(members, np.uint8), count=count * width).astype(bool).reshape(count, width)
    small = Camera(*json.loads(camera)).resized(superpixels.shape[1], superpixels.shape[0])
    return Keyframe(small, _pose(pose), stamp_ns, decode_depth(surface), Masks(superpixels, members), floor_drop)


def read_surfaces(connection: sqlite3.Connection) -> Iterator[tuple[int, Array, Camera, Array, int]]:
    """Yield each keyframe's id, depth at the working resolution, camera, pose and stamp, oldest first."""
    query = "SELECT id, surface, camera, world_from_camera, stamp_ns FROM keyframes ORDER BY id"
    for id_, surface, camera, pose, stamp_ns in connection.execute(query):
        yield id_, decode_depth(surface), Camera(*json.loads(camera)), _pose(pose), stamp_ns


def list_ids(connection: sqlite3.Connection, first: int = 0, stop: int = 2**62) -> list[int]:
    """List the ids of the keyframes in a range, in order. Those that have retired leave gaps."""
    query = "SELECT id FROM keyframes WHERE id >= ? AND id < ? ORDER BY id"
    return [id_ for (id_,) in connection.execute(query, (first, stop))]


def is_kept(connection: sqlite3.Connection, id_: int) -> bool:
    """Say whether a keyframe has not retired."""
    return bool(list_ids(connection, id_, id_ + 1))


def count_keyframes(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT count(*) FROM keyframes").fetchone()[0])


def next_keyframe(connection: sqlite3.Connection) -> int:
    """Return the id that the next keyframe will get. The newest never retires, so no id is used twice."""
    return int(connection.execute("SELECT coalesce(max(id) + 1, 0) FROM keyframes").fetchone()[0])


def has_keyframe(connection: sqlite3.Connection, frame: Frame) -> bool:
    query = "SELECT 1 FROM keyframes WHERE stamp_ns = ? AND sensor = ? AND world_from_camera = ?"
    row = (frame.stamp_ns, frame.sensor, frame.world_from_camera.astype("<f8").tobytes())
    return connection.execute(query, row).fetchone() is not None


def read_frame(connection: sqlite3.Connection, id_: int) -> Frame:
    """Return a keyframe's picture and measured depth."""
    columns = "color, depth, camera, world_from_camera, stamp_ns, sensor"
    color, depth, camera, pose, stamp_ns, sensor = _row(connection, id_, columns)
    is_estimated = bool(connection.execute("SELECT 1 FROM estimated WHERE keyframe = ?", (id_,)).fetchone())
    lens = Camera(*json.loads(camera))
    return Frame(decode_color(color), decode_depth(depth), lens, _pose(pose), stamp_ns, sensor, is_estimated)


def read_depth(connection: sqlite3.Connection, id_: int) -> tuple[Array, Camera, Array]:
    """Return a keyframe's measured depth, a camera of that size, and its pose."""
    depth, camera, pose = _row(connection, id_, "depth, camera, world_from_camera")
    depth = decode_depth(depth)
    return depth, Camera(*json.loads(camera)).resized(depth.shape[1], depth.shape[0]), _pose(pose)


def put_images(connection: sqlite3.Connection, capture: str, images: Iterable[PosedImage]) -> None:
    for image in images:
        lens, pose = map(json.dumps, (astuple(image.camera), image.distortion)), image.world_from_camera.astype("<f8")
        row = (capture, image.name, *lens, pose.tobytes())
        connection.execute("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?)", row)


def read_images(connection: sqlite3.Connection) -> list[PosedImage]:
    """Return the posed images of all captures, keyframes or not. One that was mapped twice counts once."""
    rows = connection.execute("SELECT DISTINCT name, camera, distortion, world_from_camera FROM images")
    return [
        PosedImage(name, Camera(*json.loads(camera)), tuple(json.loads(distortion)), _pose(pose))
        for name, camera, distortion, pose in rows
    ]


def read_color(connection: sqlite3.Connection, id_: int) -> Array:
    """Return a keyframe's RGB image at the sensor's resolution."""
    return decode_color(read_jpeg(connection, id_))


def read_jpeg(connection: sqlite3.Connection, id_: int) -> bytes:
    return bytes(_row(connection, id_, "color")[0])


def encode_color(image: Array) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[
        1
    ].tobytes()


def decode_color(jpeg: bytes) -> Array:
    return cv2.cvtColor(_image(jpeg), cv2.COLOR_BGR2RGB)


def encode_depth(depth: Array) -> bytes:
    """Encode metres as a 16-bit PNG of millimetres."""
    millimetres = np.where((depth > 0) & (depth < 65.535), depth * np.float32(1000) + np.float32(0.5), 0)
    return _png(millimetres.astype(np.uint16))


def decode_depth(png: bytes) -> Array:
    return _image(png).astype(np.float32) / np.float32(1000)


def read_best_views(connection: sqlite3.Connection, id_: int) -> list[tuple[int, int]]:
    """Return the keyframe and mask of each best view of a thing, or of a hypothesis that an answer has promoted."""
    leader = next(iter(_hypotheses_of(connection, id_)), -1)
    rows = connection.execute("SELECT witnesses FROM hypotheses WHERE id = ?", (leader,))
    return [(keyframe, mask) for (best_views,) in rows for keyframe, mask, _ in json.loads(best_views)]


def list_sightings(connection: sqlite3.Connection, id_: int, limit: int) -> list[tuple[int, Camera, Array]]:
    """Return the id, camera and pose of the latest keyframes that have a mask of such a thing or hypothesis."""
    query = """SELECT id, camera, world_from_camera FROM keyframes WHERE id IN (
        SELECT keyframe FROM observations WHERE hypothesis IN (SELECT value FROM json_each(?))
    ) ORDER BY id DESC LIMIT ?"""
    rows = connection.execute(query, (json.dumps(_hypotheses_of(connection, id_)), limit))
    return [(keyframe, Camera(*json.loads(camera)), _pose(pose)) for keyframe, camera, pose in rows]


def _hypotheses_of(connection: sqlite3.Connection, id_: int) -> list[int]:
    """List the hypotheses behind an id of an answer, the leading one first. A region of the field has none."""
    if id_ >= FIRST_REGION_ID:
        return [id_ - FIRST_PROMOTED_ID] if id_ >= FIRST_PROMOTED_ID else []
    row = connection.execute("SELECT members FROM things WHERE id = ?", (id_,)).fetchone()
    return list(json.loads(row[0])) if row else [id_]


def put_observations(connection: sqlite3.Connection, owned: Iterable[tuple[int, Observation]]) -> None:
    for owner, o in owned:
        close_up = None if o.close_up is None else _packed(o.close_up)
        row = (o.keyframe, o.mask, owner, o.quality, bytes(o.color), _packed(o.embedding), close_up)
        connection.execute("INSERT OR REPLACE INTO observations VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def list_masks(connection: sqlite3.Connection) -> Iterator[tuple[int, int]]:
    """Yield the keyframe and the mask of every observation."""
    return connection.execute("SELECT keyframe, mask FROM observations")


def read_mask_embeddings(
    connection: sqlite3.Connection, keyframe: int
) -> Iterator[tuple[int, float, Array, Array | None, float | None]]:
    """Yield each mask's number, quality and embedding, and the embedding and score of its object if it has one."""
    query = """SELECT mask, quality, observations.embedding, objects.embedding, score FROM observations
        LEFT JOIN objects ON objects.id = hypothesis WHERE keyframe = ?"""
    for mask, quality, own, shared, score in connection.execute(query, (keyframe,)):
        yield mask, quality, unit(_direction(own).astype(np.float32)), _floats(shared) if shared else None, score


def remove_observations(connection: sqlite3.Connection, first_keyframe: int) -> None:
    """Remove the observations from a keyframe on that belong to a hypothesis."""
    connection.execute("DELETE FROM observations WHERE keyframe >= ? AND hypothesis >= 0", (first_keyframe,))


def put_hypotheses(connection: sqlite3.Connection, hypotheses: Iterable[Hypothesis]) -> None:
    connection.executemany(
        "INSERT OR REPLACE INTO hypotheses VALUES (?, ?, ?, ?)",
        (
            (h.id, h.misses, json.dumps([(o.keyframe, o.mask, o.merit) for o in h.best_views]), h.retired_hits)
            for h in hypotheses
        ),
    )


def put_misses(connection: sqlite3.Connection, hypotheses: Iterable[Hypothesis]) -> None:
    connection.executemany("UPDATE hypotheses SET misses = ? WHERE id = ?", ((h.misses, h.id) for h in hypotheses))


def remove_hypotheses(connection: sqlite3.Connection, merged_into: dict[int, int | None]) -> None:
    """Remove hypotheses, and give their observations to any heir. Order counts, as an heir may be merged too."""
    for id_, heir in merged_into.items():
        connection.execute("DELETE FROM hypotheses WHERE id = ?", (id_,))
        if heir is None:
            connection.execute("DELETE FROM observations WHERE hypothesis = ?", (id_,))
        else:
            connection.execute("UPDATE observations SET hypothesis = ? WHERE hypothesis = ?", (heir, id_))


def read_hypotheses(connection: sqlite3.Connection) -> list[Hypothesis]:
    rows = connection.execute("SELECT id, misses, witnesses, retired_hits FROM hypotheses").fetchall()
    hypotheses = {id_: Hypothesis(id_, misses=misses, retired_hits=hits) for id_, misses, _, hits in rows}
    stamps = dict(connection.execute("SELECT id, stamp_ns FROM keyframes"))
    observations = {}
    for keyframe, mask, owner, quality, color, embedding, close_up in connection.execute(
        "SELECT * FROM observations WHERE hypothesis >= 0 ORDER BY keyframe, mask"
    ):
        embeddings = _direction(embedding), _direction(close_up) if close_up else None
        observations[keyframe, mask] = Observation(keyframe, mask, stamps[keyframe], quality, tuple(color), *embeddings)
        hypotheses[owner].observations.append(observations[keyframe, mask])
        hypotheses[owner].last_seen_ns = stamps[keyframe]
    for id_, stamp_ns in connection.execute("SELECT id, last_seen_ns FROM objects JOIN hypotheses USING (id)"):
        hypotheses[id_].last_seen_ns = stamp_ns
    for id_, _, best_views, _ in rows:
        for keyframe, mask, merit in json.loads(best_views):
            observations[keyframe, mask].merit = merit
            hypotheses[id_].best_views.append(observations[keyframe, mask])
    return list(hypotheses.values())


def _row(connection: sqlite3.Connection, id_: int, columns: str) -> tuple[Any, ...]:
    if row := connection.execute(f"SELECT {columns} FROM keyframes WHERE id = ?", (id_,)).fetchone():
        return tuple(row)
    raise RetiredError(f"the map no longer has keyframe {id_}")


def _packed(direction: Array) -> bytes:
    """An 8-bit direction gets one more byte, so that its odd length tells it from the float16 of older maps."""
    return direction.tobytes() + bytes(direction.dtype == np.int8)


def _direction(data: bytes) -> Array:
    return np.frombuffer(data, np.int8, len(data) - 1) if len(data) % 2 else np.frombuffer(data, "<f2")


def _floats(halves: bytes) -> Array:
    return np.frombuffer(halves, "<f2").astype(np.float32)


def _pose(data: bytes) -> Array:
    return np.frombuffer(data, "<f8").reshape(4, 4).copy()


def _png(image: Array) -> bytes:
    return cv2.imencode(".png", image, _PAETH)[1].tobytes()


def _image(data: bytes) -> Array:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise MapError("a keyframe image in the map is damaged")
    return image
