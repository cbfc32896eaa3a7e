"""The panels: asking on the left, and the selected object's facts, views and name on the right."""

from __future__ import annotations

from typing import Any

import numpy as np
import viser
from PIL import Image

from cityvg_ros.errors import CityVGError
from cityvg_ros.pipeline.draw_objects import view_stacks
from cityvg_ros.pipeline.edit_map import give_name
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.viewer import cards
from cityvg_ros.viewer.level_of_detail import CloseUp
from cityvg_ros.viewer.scenes import OpenScene
from cityvg_ros.viewer.stage import Stage

NO_EXAMPLE = "Choose a query"
NO_OBJECT = "Click an object to inspect it."


class Controls:
    # mypy takes the `value` of viser's inputs for read-only.
    example: Any
    query: Any
    name: Any
    boxes: Any
    ceiling: Any

    def __init__(self, server: viser.ViserServer, scenes: list[str]) -> None:
        gui = server.gui
        gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False, brand_color=(30, 150, 90))
        gui.main_panel.dock_left()
        gui.main_panel.set_width(380)
        gui.add_html(cards.STYLE)
        self.scene = gui.add_dropdown("Scene", scenes)
        self.summary = gui.add_html("")
        self.example = gui.add_dropdown("Queries file", [NO_EXAMPLE], visible=False)
        with gui.add_form(None) as self.asking:
            self.query = gui.add_text("Query", "")
            gui.add_button("Find", icon=viser.Icon.SEARCH).on_click(lambda _: self.asking.submit())
        self.status = gui.add_html("")
        self.answer = gui.add_html("")

        panel = gui.add_panel()
        with panel.add_tab("Details"):
            with gui.add_folder("Show"):
                self.heat = gui.add_checkbox("Heat map", False, hint="How well each place fits the thing asked for")
                self.heat_note = gui.add_html("")
                self.boxes = gui.add_checkbox("Outlines", True, hint="Of the other objects")
                self.ceiling = gui.add_slider("Height, %", 0, 100, 1, 100, hint="Cuts the cloud, to see under a roof")
                self.overview = gui.add_button("Whole scene", color="gray", icon=viser.Icon.ZOOM_OUT)
                gui.add_html(cards.legend())
            self.thing = gui.add_html(cards.note(NO_OBJECT))
            with gui.add_form(None, visible=False) as self.naming:
                self.name = gui.add_text("Name", "", hint="Queries can then use it. Empty takes the name away")
                gui.add_button("Save name", color="gray").on_click(lambda _: self.naming.submit())
            self.named = gui.add_html("")
            self._stack = gui.add_image(np.zeros((1, 1, 3), np.uint8), format="jpeg", jpeg_quality=85, visible=False)
        panel.dock_right()
        panel.set_width(340)

    def show_stack(self, stack: Image.Image | None) -> None:
        """Show a stack's six views, two to a row."""
        if stack:
            side = stack.width
            self._stack.image = np.asarray(stack).reshape(3, 2, side, side, 3).swapaxes(1, 2).reshape(3 * side, -1, 3)
        self._stack.visible = stack is not None


class Inspector:
    def __init__(self, controls: Controls, stage: Stage) -> None:
        self._controls, self._stage = controls, stage
        self.thing: SceneObject | None = None
        self.close_up: CloseUp | None = None
        self._is_outlined = self.lacks_stack = False

    def select(self, opened: OpenScene, thing: SceneObject | None, outlined: bool = True) -> None:
        """Show an object's details. Pass `outlined=False` for an answer, which has an outline of its own."""
        controls, self._is_outlined = self._controls, outlined
        self._show(thing)
        controls.naming.visible = bool(thing and thing.id < FIRST_REGION_ID and opened.scene.info.uuid)
        controls.name.value, controls.named.content = cards.printable(thing.name) if thing else "", ""
        controls.show_stack(None)
        self.lacks_stack, self.close_up = thing is not None, CloseUp.of(opened.path, thing) if thing else None

    def follow(self, opened: OpenScene) -> None:
        """Update the details after a change of the map. A name that is being typed stays."""
        if self.thing and self.thing.id < FIRST_REGION_ID:
            if thing := opened.find(self.thing.id):
                self.close_up = CloseUp.of(opened.path, thing)
                self._show(thing)
            else:
                self.select(opened, None)

    def draw_stack(self, opened: OpenScene) -> None:
        self.lacks_stack = False
        if self.thing:
            self._controls.show_stack(view_stacks(opened.path, opened.scene, [self.thing])[0])

    def name(self, opened: OpenScene, thing: SceneObject | None, name: str) -> None:
        if thing is None:
            return
        self._controls.named.content = cards.note("Saving…")
        try:
            give_name(opened.path, opened.scene.info.uuid, thing.id, name)
            self._controls.named.content = cards.note("Saved in the map.", cards.FOUND)
        except CityVGError as error:
            self._controls.named.content = cards.note(f"Not saved: {error}", cards.FAILED)

    def _show(self, thing: SceneObject | None) -> None:
        self.thing = thing
        self._controls.thing.content = cards.thing(thing) if thing else cards.note(NO_OBJECT)
        self._stage.show_selected(thing if self._is_outlined else None)
