"""A camera frame with boxes drawn on it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cityvg_ros.geometry.boxes import EDGES, Boxes
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.scene.frames import Frame

_COLORS = ("#00e5ff", "#ffea00", "#69f0ae", "#ff80ff", "#ffab40", "#b0b8ff")
_SCALE, _LINE = 2, 34


def draw_answers(frame: Frame, answers: Sequence[tuple[str, Boxes | None]]) -> Image.Image:
    """Each caption is listed below the picture, in the colour and with the number of its box."""
    camera = frame.camera.resized(_SCALE * frame.camera.width, _SCALE * frame.camera.height)
    photo = Image.fromarray(frame.color).resize((camera.width, camera.height), Image.Resampling.LANCZOS)
    page = Image.new("RGB", (camera.width, camera.height + _LINE * len(answers) + 16), "#15181c")
    font = ImageFont.load_default(24)
    on_photo, on_page = ImageDraw.Draw(photo), ImageDraw.Draw(page)
    for index, (caption, box) in enumerate(answers):
        color = _COLORS[index % len(_COLORS)] if box else "#c0c0c0"
        on_page.text((16, camera.height + 8 + _LINE * index), f"{index + 1}. {caption}", color, font)
        corners = apply(invert(frame.world_from_camera), box.corners) if box else None
        if corners is not None and (corners[:, 2] > 0).all():
            pixels = camera.project(corners)
            for edge in pixels[EDGES]:
                on_photo.line(edge.ravel().tolist(), color, 3)
            x, y = np.maximum(pixels[4:][pixels[4:, 0].argmin()] + 6, 0)
            on_photo.text((x, y), str(index + 1), color, font, stroke_width=3, stroke_fill="black")
    page.paste(photo)
    return page
