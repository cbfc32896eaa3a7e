"""An unchanging set of objects, as columns. A change makes a new scene, so queries need no lock."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.transforms import apply, invert, yaw_of
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.vocabulary import ANYTHING

OUTDOORS = ("vehicle", "building", "vegetation")  # categories


@dataclass(frozen=True)
class MapInfo:
    uuid: str = ""  # tells a map from another that took its path
    revision: int = 0  # counts transactions
    frame: str = ""  # in TF; empty for a map that was built from files
    crs: str = ""
    image_text_model: str = ""  # made the embeddings
    has_unfinished_survey: bool = False
    stale_field: tuple[int, int] | None = None  # the field's keyframes and the map's, if the map has more
    misplaced: str = ""  # why a robot's origin is known to differ from the map's


@dataclass(frozen=True, eq=False)
class Scene:
    objects: list[SceneObject]
    info: MapInfo = field(default_factory=MapInfo)
    cloud: Array = field(default_factory=lambda: np.empty((0, 3)))  # (P, 3) surface points, one per voxel
    cloud_colors: Array = field(default_factory=lambda: np.empty((0, 3), np.uint8))
    east: float = 0.0  # the yaw of due east
    on_earth: bool = False  # a datum ties it to a survey
    picked_from: Scene | None = None  # the map, if these are only the things that one query is about

    def in_map_frame(self, datum: tuple[float, ...]) -> Scene:
        """As a robot whose map frame has that datum sees it. A map without a CRS is in that frame already."""
        if not datum:
            return self
        if not self.info.crs:
            return replace(self, east=-datum[3])
        transform = invert(world_from_map(datum, self.info.crs))
        objects, cloud = [thing.moved(transform) for thing in self.objects], apply(transform, self.cloud)
        return Scene(objects, replace(self.info, crs=""), cloud, self.cloud_colors, yaw_of(transform), on_earth=True)

    def changed(
        self, info: MapInfo, put: Iterable[SceneObject], removed: Iterable[int], cloud: Array, colors: Array
    ) -> Scene:
        objects = {thing.id: thing for thing in self.objects}
        for id_ in removed:
            objects.pop(id_, None)
        objects.update((thing.id, thing) for thing in put)
        ordered = [objects[id_] for id_ in sorted(objects)]
        if not len(cloud):
            return Scene(ordered, info, self.cloud, self.cloud_colors)
        return Scene(ordered, info, np.concatenate([self.cloud, cloud]), np.concatenate([self.cloud_colors, colors]))

    def caveats(self, used_field: bool) -> list[str]:
        """Sentences on what an answer may have missed."""
        sentences = ["The map's survey is unfinished, so objects may be missing."] * self.info.has_unfinished_survey
        if used_field and (counts := self.info.stale_field):
            sentences.append(f"The field covers {counts[0]} of the map's {counts[1]} keyframes.")
        if self.info.misplaced:
            sentences.append(f"Places may be wrong for this robot: {self.info.misplaced}.")
        return sentences

    @cached_property
    def boxes(self) -> Boxes:
        boxes = Boxes.stack([thing.box for thing in self.objects])
        shaped = {row: thing.rings for row, thing in enumerate(self.objects) if thing.rings}
        if not shaped:
            return boxes
        outline = boxes.polygons
        outline[list(shaped)] = [shapely.Polygon(rings[0], rings[1:]) for rings in shaped.values()]
        return replace(boxes, outline=outline)

    @cached_property
    def bounds(self) -> Array:
        return np.reshape([thing.bounds for thing in self.objects], (-1, 2, 3))

    @cached_property
    def scores(self) -> Array:
        return np.array([thing.score for thing in self.objects], np.float64)

    @cached_property
    def categories(self) -> Array:
        return np.array([thing.category for thing in self.objects])

    @cached_property
    def floors(self) -> Array:
        """(N,) the height of the floor under each object; NaN where unknown."""
        return np.array([thing.floor for thing in self.objects], np.float64)

    @cached_property
    def is_mapped(self) -> Array:
        """(N,) whether each object came from a camera, rather than being given as a box."""
        return np.array([thing.embedding is not None for thing in self.objects], bool)

    @cached_property
    def is_certain(self) -> bool:
        """Whether all objects were given as certain, rather than found by a camera or a detector."""
        return bool((self.scores == 1).all() and not self.is_mapped.any())

    @cached_property
    def is_surveyed(self) -> Array:
        """(N,) whether each object was cut from a point cloud by its geometry."""
        return ~np.isnan(self.floors) & ~self.is_mapped

    @cached_property
    def is_aerial(self) -> bool:
        """Whether most objects are from a survey, and so were seen from above."""
        return bool((self.is_surveyed & [thing.seen_from is None for thing in self.objects]).mean() > 0.5)

    @cached_property
    def is_exact(self) -> bool:
        """Outdoors, with given boxes, colours and counts are as stated."""
        return self.is_outdoors and not (self.is_surveyed.any() or self.is_mapped.any())

    @cached_property
    def names_all(self) -> bool:
        return self.is_certain and not any(thing.label.casefold() == ANYTHING for thing in self.objects)

    @cached_property
    def colors(self) -> Array:
        """(N, 3) RGB; NaN where unknown."""
        return np.reshape([thing.color or (np.nan,) * 3 for thing in self.objects], (-1, 3)).astype(np.float64)

    @cached_property
    def extent(self) -> Array:
        """(2, 2) the least and greatest x and y."""
        return np.array([self.bounds[:, 0, :2].min(0), self.bounds[:, 1, :2].max(0)])

    @cached_property
    def seen_from(self) -> Array:
        """(N, 2) where each object was seen from; the middle of the scene for those that no camera saw."""
        middle = self.extent.mean(0)
        return np.array([middle if thing.seen_from is None else thing.seen_from[:2] for thing in self.objects])

    @cached_property
    def clearance(self) -> Array:
        """(N,) metres between each object and the floor, which for plain boxes is the level of the lowest ones."""
        lowest = np.quantile(self.boxes.bottom, 0.05, method="lower")
        return np.maximum(self.boxes.bottom - np.nan_to_num(self.floors, nan=lowest), 0)

    @cached_property
    def is_outdoors(self) -> bool:
        """Georeferenced, or mostly vehicles, buildings and trees, or boxes spread wider than any room."""
        if self.picked_from and self.picked_from.objects:
            return self.picked_from.is_outdoors
        outdoor = np.isin(self.categories, OUTDOORS).mean()
        wide = np.ptp(self.extent, axis=0).max() > 50 and not self.is_mapped.any()
        return bool(self.info.crs or self.on_earth or outdoor > 0.5 or wide)
