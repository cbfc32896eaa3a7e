"""What the viewer does. Browsers only queue jobs; one thread runs them, and follows the map in between."""

from __future__ import annotations

import logging
import math
import queue
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import viser

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.io.datasets.queries import Truth
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline.draw_relevance import RelevanceMap
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.viewer import cards
from cityvg_ros.viewer.level_of_detail import CloudSettings, PointStreamer
from cityvg_ros.viewer.panels import NO_EXAMPLE, Controls, Inspector
from cityvg_ros.viewer.scenes import Example, OpenScene, SceneLibrary
from cityvg_ros.viewer.stage import Stage

MAX_POINTS = 100_000  # of a heat map
MAX_OBJECTS = 2000  # of a heat map of objects
MAX_OUTLINED = 500  # objects whose outlines are on at first; more would hide the cloud
CONE = 0.008  # radians around a click's ray within which a point counts as hit
NEAR = 0.03  # metres by which that point may miss its object's box, plus a fifth of a percent of its distance
REFRESH_SECONDS = 0.5
logger = logging.getLogger(__name__)


def show_heat(stage: Stage, opened: OpenScene, answer: Answer) -> str:
    """Draw an answer's heat map, and return a sentence on what its colours mean."""
    grounder = opened.follower.grounder
    if answer.tree is None:
        stage.show_heat_of_objects([(match.object, match.confidence) for match in answer.matches])
        return "The confidence in each listed object, from blue to red."
    if opened.follower.field.search:
        stage.show_heat_of_points(*RelevanceMap(grounder, answer).points(MAX_POINTS), opened.levels.spacing)
        return f"The field's relevance to “{answer.tree}”, from blue to red; dimmed outside the answer."
    scored = grounder.kind_scores(answer.tree)
    stage.show_heat_of_objects(sorted(scored, key=lambda pair: -pair[1])[:MAX_OBJECTS])
    return f"Each object's chance of being of the kind “{answer.tree.target}”, from blue to red."


def pick(things: Sequence[SceneObject], points: Array, start: Array, direction: Array) -> SceneObject | None:
    """Pick the smallest object that holds the point under the cursor, or else the smallest in the ray's first box."""
    if not things:
        return None
    boxes, direction = Scene(list(things)).boxes, direction / np.linalg.norm(direction)
    offsets = points - start
    depth = offsets @ direction
    is_hit = (depth > 0) & (np.einsum("ij,ij->i", offsets, offsets) < depth**2 * (1 + CONE**2))
    if is_hit.any():
        hit = points[is_hit][depth[is_hit].argmin()]
        gaps = np.maximum(boxes.distance_to(hit[None, :2])[:, 0], np.maximum(boxes.bottom - hit[2], hit[2] - boxes.top))
        if len(rows := np.flatnonzero(gaps < NEAR + 0.002 * depth[is_hit].min())):
            return things[int(rows[boxes.volume[rows].argmin()])]

    local = np.column_stack([boxes.to_local(start[None, :2])[:, 0], start[2] - boxes.center[:, 2]])
    slope = np.column_stack([boxes.axes @ direction[:2], np.full(len(things), direction[2])])
    slope[np.abs(slope) < 1e-12] = 1e-12
    crossings = (np.array([-0.5, 0.5])[:, None, None] * boxes.size - local) / slope  # (2, N, 3)
    enter, leave = crossings.min(0).max(1), crossings.max(0).min(1)
    rows = np.flatnonzero((enter > 0) & (enter <= leave) & (enter < depth[is_hit].min(initial=np.inf)))
    if is_hit.any():  # the box of a road or a lawn holds much that is not it
        rows = rows[[not things[row].rings for row in rows.tolist()]]
    if not len(rows):
        return None
    rows = rows[enter[rows] <= leave[rows[enter[rows].argmin()]]]
    return things[int(rows[boxes.volume[rows].argmin()])]


class Session:
    """The viewer's state, which all browsers share, each with its own camera."""

    def __init__(self, server: viser.ViserServer, library: SceneLibrary, config: Config) -> None:
        self._library, self._config = library, config
        self._model = ImageTextModel(config.models.image_text, config.device)
        self._controls, self._stage = (controls := Controls(server, list(library.scenes))), Stage(server)
        self._detail, self._inspector = PointStreamer(server), Inspector(controls, self._stage)
        self._jobs: queue.Queue[Callable[[], None]] = queue.Queue()
        self._switch_to(controls.scene.value)

        def on(
            event: Any, job: Callable[..., None], arguments: Callable[[Any], tuple[Any, ...]] = lambda _: ()
        ) -> None:
            @event
            async def _(happened: Any) -> None:  # unlike plain functions, these are called in order
                self._jobs.put(partial(job, *arguments(happened)))

        on(controls.scene.on_update, self._switch_to, lambda _: (controls.scene.value,))
        on(controls.example.on_update, self._ask_example, lambda _: (controls.example.value,))
        on(controls.asking.on_submit, self._ask, lambda _: (controls.query.value,))
        on(controls.naming.on_submit, self._name, lambda _: (self._inspector.thing, controls.name.value))
        on(controls.heat.on_update, self._show_heat)
        on(controls.boxes.on_update, self._show_objects)
        on(controls.ceiling.on_update, self._show_cloud)
        on(controls.overview.on_click, self._look_at_all)
        on(server.scene.on_click(), self._click, lambda click: (click,))

    def run(self) -> None:
        """Run the jobs and follow the map, until interrupted."""
        due = 0.0
        with closing(self._detail):
            while True:
                if self._inspector.lacks_stack and self._jobs.empty():
                    self._jobs.put(lambda: self._inspector.draw_stack(self._opened))
                try:
                    self._try(self._jobs.get(timeout=max(due - time.monotonic(), 0)))
                except queue.Empty:
                    started = time.monotonic()
                    self._try(self._refresh)
                    due = time.monotonic() + REFRESH_SECONDS + 3 * (time.monotonic() - started)  # a mapper needs cores
                    due = min(due, time.monotonic() + 10 * REFRESH_SECONDS)

    def _try(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            if not isinstance(error, CityVGError):
                logger.exception("internal error")
            self._controls.status.content = cards.note(one_line(error), cards.FAILED)
            self._is_unread |= job == self._refresh

    def _switch_to(self, title: str) -> None:
        controls, path = self._controls, self._library.scenes[title]
        self._opened, self._examples = OpenScene(path, self._config, self._model), self._library.examples(path)
        controls.example.options, controls.example.visible = [NO_EXAMPLE, *self._examples], bool(self._examples)
        controls.summary.content, controls.status.content = "", cards.note("Reading the map…")
        self._is_unread = True
        self._forget()
        self._jobs.put(self._refresh)

    def _forget(self) -> None:
        self._answer: Answer | None = None
        self._example: Example | None = None
        self._framed: str | None = None  # the identity of the map that the origin and the cameras were set for
        self._controls.answer.content = self._controls.heat_note.content = ""
        self._inspector.select(self._opened, None)
        self._stage.clear()

    def _refresh(self) -> None:
        opened, controls = self._opened, self._controls
        changed = opened.refresh()
        if self._is_unread:
            self._is_unread, controls.status.content = False, ""
        if not changed:
            return
        if self._framed not in (None, opened.scene.info.uuid):
            self._forget()
        if self._framed is None and (bounds := opened.bounds) is not None:
            self._framed, self._stage.origin = opened.scene.info.uuid, bounds.mean(0).round()
            controls.boxes.value = len(opened.drawn) <= MAX_OUTLINED or not len(opened.levels.cloud)
            self._look_at_all()
            self._jobs.put(self._warm)
        has_field = opened.follower.field.search is not None
        controls.summary.content = cards.summary(opened.scene, len(opened.levels.cloud), has_field)
        self._inspector.follow(opened)
        self._show_cloud()
        self._show_objects()
        if self._answer is None:
            controls.answer.content = cards.welcome(opened.suggestions())
        elif self._config.vlm.model or self._config.parser.kind == "endpoint":  # those calls are slow, or cost money
            controls.status.content = cards.note("The map has changed since this answer.")
        else:
            self._show_answer(self._ground(self._answer.query))

    def _warm(self) -> None:
        self._controls.status.content = cards.note("Loading the models…")
        self._opened.follower.grounder.warm()
        self._controls.status.content = ""

    def _look_at_all(self) -> None:
        self._look_at(self._opened.bounds, [])

    def _look_at(self, bounds: Array | None, things: list[SceneObject]) -> None:
        opened = self._opened
        if bounds is not None and (whole := opened.bounds) is not None:
            self._stage.look_at(bounds, opened.heading(things[:1] or opened.drawn), float(np.ptp(whole, axis=0).max()))
            self._controls.ceiling.value = math.ceil(100 * opened.share_for(things))
            self._show_cloud()

    @property
    def _shows_heat(self) -> bool:
        return bool(self._controls.heat.value and self._answer and self._answer.status is not Status.ERROR)

    def _show_cloud(self) -> None:
        opened, controls = self._opened, self._controls
        ceiling = opened.height(controls.ceiling.value / 100)
        self._detail.wanted = CloudSettings(
            opened.levels, tuple(self._stage.origin), ceiling, self._shows_heat, self._inspector.close_up
        )
        controls.ceiling.visible = bool(len(opened.levels.cloud))

    def _show_objects(self) -> None:
        opened, is_asked = self._opened, bool(self._answer and self._answer.matches)
        is_bare, shows_heat = not len(opened.levels.cloud), self._shows_heat  # solid boxes would hide a heat map
        self._stage.show_objects(
            opened.drawn, self._controls.boxes.value or (is_bare and shows_heat), is_bare and not shows_heat
        )
        self._stage.show_names([] if is_asked else opened.drawn)
        self._stage.show_rooms(opened.rooms, is_labelled=not is_asked)

    @property
    def _truth(self) -> Truth | None:
        return self._example.truth if self._example else None

    def _ask_example(self, title: str) -> None:
        if example := self._examples.get(title):
            self._example, self._controls.query.value = example, example.text
            self._ask(example.text)

    def _ask(self, text: str) -> None:
        controls, opened, is_first = self._controls, self._opened, self._answer is None
        if not (self._example and self._example.text == text):
            self._example = next((each for each in self._examples.values() if each.text == text), None)
            controls.example.value = NO_EXAMPLE
        controls.status.content = cards.note("Searching…")
        controls.boxes.value &= not is_first  # around an answer, the other outlines distract
        self._show_answer(answer := self._ground(text))
        controls.status.content = ""
        best = [thing for match in answer.matches[:1] for thing in (match.object, *match.anchors)]
        self._inspector.select(opened, best[0] if best else None, outlined=False)
        self._look_at(opened.frame(answer, opened.true_box(self._truth)), best)
        self._show_cloud()

    def _ground(self, text: str) -> Answer:
        try:
            return self._opened.follower.grounder.ground(text)
        except CityVGError as error:
            return Answer.error(text, error)

    def _show_answer(self, answer: Answer) -> None:
        self._answer, truth = answer, self._truth
        self._controls.answer.content = cards.answer(answer, truth)
        self._stage.show_answer(answer, self._config.robot_radius)
        self._stage.show_truth(self._opened.true_box(truth))
        self._show_heat()

    def _show_heat(self) -> None:
        self._stage.clear("heat")
        meaning = "It shows once something has been asked." if self._controls.heat.value else ""
        if self._answer and self._shows_heat:
            meaning = show_heat(self._stage, self._opened, self._answer)
        self._controls.heat_note.content = cards.note(meaning)
        self._show_cloud()
        self._show_objects()

    def _click(self, click: viser.SceneClickEvent) -> None:
        matches, origin = self._answer.matches if self._answer else (), self._stage.origin
        things = [
            *self._opened.drawn,
            *self._opened.rooms,
            *(t for match in matches for t in (match.object, *match.anchors)),
        ]
        points = self._detail.shown_to(click.client_id) + origin
        self._inspector.select(
            self._opened, pick(things, points, origin + click.ray_origin, np.array(click.ray_direction))
        )
        self._show_cloud()

    def _name(self, thing: SceneObject | None, name: str) -> None:
        self._inspector.name(self._opened, thing, name)
        self._jobs.put(self._refresh)
