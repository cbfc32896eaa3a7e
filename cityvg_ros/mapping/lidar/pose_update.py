"""Moving what a LiDAR has mapped in this run, when its poses are corrected."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial.transform import Rotation

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.geometry.transforms import apply, rigid, yaw_of
from cityvg_ros.mapping.lidar.tracking import SECOND, family_of, padded
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import Connection, MapFile

STRETCH_NS = SECOND // 2  # of sweeps whose points move as one
MOVED = 0.2  # metres that a sweep must shift an object's centre, for the object to move with that sweep
SAME_SHARE = 0.6  # of the newer of two outlines, that lies in the older if they are one thing


@dataclass
class _Stretch:
    stamp_ns: int
    pages: range


class SweepLog:
    """Which sweep added each page of points and last moved each object's box, so that they can move with it."""

    def __init__(self, file: MapFile) -> None:
        self._file, self._read, self._first_id = file, file.info.revision, object_store.read_next_id(file.connection)
        self._placed: dict[int, tuple[int, Array]] = {}  # by id: the stamp, and the centre then
        self._stretches: list[_Stretch] = []

    def note(self, stamp_ns: int, pages: range) -> None:
        last = self._stretches[-1] if self._stretches else None
        for thing in _of_lidar(object_store.read_changed(self._file.connection, self._read)):
            known = self._placed.get(thing.id)
            if thing.id >= self._first_id and (not known or np.linalg.norm(thing.box.center - known[1]) > MOVED):
                self._placed[thing.id] = stamp_ns, thing.box.center
        self._read = self._file.info.revision
        if last and last.pages.stop == pages.start and stamp_ns < last.stamp_ns + STRETCH_NS:
            last.pages = range(last.pages.start, pages.stop)
        elif pages:
            self._stretches.append(_Stretch(stamp_ns, pages))

    def correct(self, correction: Correction) -> bool:
        """Move them, and say whether any has moved. A `LidarMapper` of this map is then out of step."""
        connection, stamps = self._file.connection, np.array([each.stamp_ns for each in self._stretches], np.int64)
        if np.allclose(correction.at(stamps), np.eye(4), atol=1e-6):
            return False
        with self._file.transaction() as revision:
            moved = [
                _Stretch(each.stamp_ns, _move_pages(connection, each.pages, motion))
                for each, motion in zip(self._stretches, correction.at(stamps), strict=True)
            ]
            things = [thing for id_ in self._placed if (thing := object_store.read_object(connection, id_))]
            stamps = np.array([self._placed[thing.id][0] for thing in things], np.int64)
            things = [o.moved(_level(m, o.box.center)) for o, m in zip(things, correction.at(stamps), strict=True)]
            object_store.put_objects(connection, revision, things)
            object_store.remove_objects(connection, revision, _doubles(connection, things))
        self._stretches = moved
        self._placed = {o.id: (stamp, o.box.center) for o, stamp in zip(things, stamps.tolist(), strict=True)}
        return True


def _of_lidar(things: list[SceneObject]) -> list[SceneObject]:
    return [thing for thing in things if thing.source == "lidar"]


def _move_pages(connection: Connection, pages: range, motion: Array) -> range:
    if np.allclose(motion, np.eye(4), atol=1e-6):
        return pages
    return point_store.move_pages(connection, pages, lambda xyz: apply(motion, xyz))


def _level(motion: Array, place: Array) -> Array:
    """Return a motion without its tilt that still takes this place to the same point, since boxes stay upright."""
    level = rigid((0, 0, 0), Rotation.from_euler("z", yaw_of(motion)).as_quat())
    level[:3, 3] = apply(motion, place) - apply(level, place)
    return level


def _doubles(connection: Connection, moved: list[SceneObject]) -> dict[int, int | None]:
    """Map each id to that of an older object on which it now lies, newest first, since heirs may be doubles too."""
    if not moved:
        return {}
    bounds = np.concatenate([thing.bounds for thing in moved])
    things = _of_lidar(object_store.read_objects(connection, np.array([bounds.min(0), bounds.max(0)])))
    outlines = np.array([padded(shapely.Polygon(thing.outline[0])) for thing in things], object)
    heirs: dict[int, int | None] = {}
    for a, b in zip(*shapely.STRtree(outlines).query(outlines, "intersects"), strict=True):
        new, old, shared = things[a], things[b], outlines[a].intersection(outlines[b]).area
        if new.id > old.id and family_of(new.label) == family_of(old.label) and shared > SAME_SHARE * outlines[a].area:
            heirs[new.id] = old.id
    return dict(sorted(heirs.items(), reverse=True))
