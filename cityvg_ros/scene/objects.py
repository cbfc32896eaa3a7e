"""The things in a map."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.transforms import apply, yaw_of

MAX_NAME = 200  # characters, of a label too
MAX_ID = 2**62  # of a given id; SQLite counts to 2**63, and new ids follow the highest
FIRST_REGION_ID = 2**63  # the things that the field finds for one query count from here


@dataclass(frozen=True, eq=False)
class SceneObject:
    """What queries are answered with. Objects may overlap: a part and its whole are both kept."""

    id: int
    label: str
    box: Boxes
    bounds: Array  # (2, 3) of the object itself, which a turned box would overstate
    score: float = 1.0  # belief that this is a real, whole thing
    category: str = "object"
    name: str = ""  # makes it a landmark
    color: tuple[int, int, int] | None = None
    embedding: Array | None = None  # (D,) unit length; None when the object has only a label
    last_seen_ns: int = 0
    seen_from: Array | None = None  # (3,) where the camera stood for its best views
    floor: float | None = None  # the height of the floor below it
    rings: tuple[Array, ...] = ()  # (P, 2) its outline, then its holes; none when the box's footprint is the outline
    aliases: tuple[str, ...] = ()  # other names of a landmark
    look: Array | None = None  # (D,) unit length: how a thing that geometry has labelled looks

    @property
    def outline(self) -> tuple[Array, ...]:
        return self.rings or (self.box.footprint,)

    def moved(self, transform: Array) -> SceneObject:
        """By a 4x4 that turns only about z."""
        box = Boxes.of(apply(transform, self.box.center[None])[0], self.box.size, self.box.yaw + yaw_of(transform))
        rings = tuple(ring @ transform[:2, :2].T + transform[:2, 3] for ring in self.rings)
        bounds = box.bounds
        if rings:
            bounds[:, :2] = rings[0].min(0), rings[0].max(0)
        seen_from = None if self.seen_from is None else apply(transform, self.seen_from[None])[0]
        floor = None if self.floor is None else self.floor + float(transform[2, 3])
        return replace(self, box=box, bounds=bounds, rings=rings, seen_from=seen_from, floor=floor)

    def to_json(self) -> dict[str, Any]:
        low, high = self.bounds.tolist()
        return {
            "id": self.id,
            "label": self.label,
            **({"name": self.name} if self.name else {}),
            "center": self.box.center.tolist(),
            "size": self.box.size.tolist(),
            "yaw": float(self.box.yaw),
            "bounds": {"min": low, "max": high},
            **({"last_seen": self.last_seen_ns / 1e9} if self.last_seen_ns else {}),
        }


@dataclass(eq=False)
class Observation:
    """One mask of one keyframe. It holds no coordinates, so it moves with its keyframe."""

    keyframe: int
    mask: int
    stamp_ns: int
    quality: float  # how good a picture of the mask the keyframe is
    color: tuple[int, int, int]
    embedding: Array  # (D,) float16, pooled from the whole frame's patches
    close_up: Array | None = None  # (D,) float16, from a crop around the mask
    merit: float = 0.0  # quality, less for the share of the object that is missing; 0 unless it is a witness


@dataclass(eq=False)
class Hypothesis:
    """Observations believed to show one thing. It becomes an object, with the same id, once it has a close-up."""

    id: int
    observations: list[Observation] = field(default_factory=list)
    witnesses: list[Observation] = field(default_factory=list)  # the few that the box is measured from, best first
    misses: int = 0  # keyframes that saw its place and gave no such mask
    last_seen_ns: int = 0
