"""CityVG's six views of one object (its appendix A.5), one below the other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import EDGES, horizontal_gap
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.views.photos import RED, font_for
from cityvg_ros.views.point_views import BACKGROUND, Oblique, TopDown, square, walls

SIDE = 448  # pixels
YELLOW = (255, 220, 0)
CAPTIONS = ("raw", "landmarks", "near, north up", "wide, north up", "view 1", "view 2")
# The points in (2, 2) bounds, of which every Nth will do, and whether they have colour.
Pager = Callable[[Array, int], Iterable[tuple[Points, bool]]]


class ViewStack:
    def __init__(
        self, pager: Pager, spacing: float, buildings: Sequence[SceneObject] = (), indoors: bool = False
    ) -> None:
        """`spacing` is the metres between points. `buildings` get walls."""
        self._pager, self._spacing, self._buildings, self._indoors = pager, spacing, buildings, indoors

    def draw(self, thing: SceneObject, landmarks: Sequence[SceneObject], photos: Sequence[Array] = ()) -> Image.Image:
        """Draw the six panels. Photos, if any, take the place of the raw view and then of the oblique ones."""
        size, least = float(np.ptp(thing.bounds[:, :2], axis=0).max()), 1.0 if self._indoors else 12.0
        reach = max((float(horizontal_gap(thing.box, mark.box)) for mark in landmarks), default=0.0)
        sides = (
            1.2 * size + least / 4,
            max(2.6 * reach + 1.5 * size, 3 * size + 6 * least),
            1.8 * size + 2 * least,
            3.5 * size + 7 * least,
        )
        panels = [
            self._from_above(thing, side, landmarks if index == 1 else (), index > 0)
            for index, side in enumerate(sides)
        ]
        yaw = np.pi / 2 if thing.seen_from is None else np.arctan2(*(thing.box.center - thing.seen_from)[1::-1])
        span = 1.5 * float(thing.box.span) + 1.2 * least
        if len(photos) < 3:
            turns = (-0.5, 0.7) if self._indoors else (-0.7, np.pi - 0.7)
            around = self._surroundings(thing, span)
            panels += [self._oblique(thing, around, span, yaw + turn) for turn in turns]
        for index, photo in zip((0, 4, 5), photos, strict=False):
            panels[index : index + 1] = [ImageOps.pad(Image.fromarray(photo), (SIDE, SIDE), color=BACKGROUND)]
        page = Image.new("RGB", (SIDE, SIDE * len(panels)))
        for index, (panel, caption) in enumerate(zip(panels, CAPTIONS, strict=True)):
            _write(ImageDraw.Draw(panel), (8, 6), caption, "white")
            page.paste(panel, (0, SIDE * index))
        return page

    def _points(self, thing: SceneObject, bounds: Array, cell: float) -> Iterable[tuple[Points, bool]]:
        """Yield the points in the bounds, thinned to about one for each pixel of `cell` metres."""
        every = max(round((cell / self._spacing) ** 2), 1)
        for points, colored in self._pager(bounds, every):  # indoors, without the ceiling
            yield _where(points, points.xyz[:, 2] < thing.bounds[1, 2] + 0.3) if self._indoors else points, colored

    def _top_down(self, thing: SceneObject, side: float) -> TopDown:
        bounds, cell = square(thing.bounds.mean(0), side), max(side / SIDE, self._spacing / 2)
        return TopDown.of(self._points(thing, bounds, cell), bounds, cell, 3 * max(self._spacing, cell))

    def _from_above(
        self, thing: SceneObject, side: float, landmarks: Sequence[SceneObject], marked: bool
    ) -> Image.Image:
        view = self._top_down(thing, side)
        panel = Image.fromarray(view.picture()).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        pen, view = ImageDraw.Draw(panel), replace(view, cell=view.cell * len(view.z) / SIDE)
        for mark in landmarks:
            outline = view.pixels(mark.outline[0])
            pen.line([*outline.ravel(), *outline[0]], YELLOW, 2)
            place = outline[np.linalg.norm(outline - SIDE / 2, axis=1).argmin()]
            _write(
                pen, np.clip(place, (4, 28), (SIDE - 9 * len(mark.name), SIDE - 24)), mark.name or mark.label, YELLOW
            )
        if marked:
            corners = view.pixels(thing.box.footprint)
            pen.line([*corners.ravel(), *corners[0]], RED, 3)
        return panel

    def _surroundings(self, thing: SceneObject, side: float) -> list[Points]:
        """Collect the points that the oblique views show."""
        parts = [points for points, _ in self._points(thing, square(thing.bounds.mean(0), 2.2 * side), side / SIDE)]
        if self._buildings:
            view = self._top_down(thing, 2.2 * side)
            parts.append(walls(view, view.mask([building.outline[0] for building in self._buildings])))
        return parts

    def _oblique(self, thing: SceneObject, parts: list[Points], side: float, yaw: float) -> Image.Image:
        camera = Oblique(thing.box.center, yaw, side / SIDE, SIDE)
        # Of what stands well in front of the object, only that which would hide it is left out.
        ahead, low = np.array([np.cos(yaw), np.sin(yaw)]), thing.bounds[0, 2] + 2 * self._spacing
        nearest = thing.box.center[:2] @ ahead - thing.box.reach(ahead) - 2 * self._spacing
        low = max(low, thing.box.center[2])

        def shown(part: Points) -> Points:
            hides = (part.xyz[:, :2] @ ahead <= nearest) & (part.xyz[:, 2] >= low)
            hides[hides] = camera.overlaps(part.xyz[hides], thing.box.corners, 2 * self._spacing)
            return _where(part, ~hides)

        panel = Image.fromarray(camera.picture(map(shown, parts), self._spacing))
        pen = ImageDraw.Draw(panel)
        for edge in camera.project(thing.box.corners)[0][EDGES]:
            pen.line(edge.ravel().tolist(), RED, 2)
        return panel


def _where(points: Points, kept: Array) -> Points:
    """Select points by a mask, several times as fast as indexing does."""
    return Points(**{name: column.compress(kept, 0) for name, column in points.columns.items()})


def _write(pen: ImageDraw.ImageDraw, place: Iterable[float], text: str, color: str | tuple[int, ...]) -> None:
    x, y = place
    pen.text((x, y), text, color, font_for(text, 16), stroke_width=2, stroke_fill="black")
