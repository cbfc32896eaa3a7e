"""Camera images for people and VLMs: crops around an object, boxes drawn on a frame, and fonts for their names."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import EDGES, Boxes
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.scene.model.objects import FIRST_REGION_ID
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import Connection


@lru_cache(256)
def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return a font that has a text's letters. Pillow's own has little more than ASCII, so fontconfig is asked."""
    if not text.isascii():
        charset = " ".join(f"{ord(letter):x}" for letter in set(text))
        with suppress(OSError, subprocess.SubprocessError):
            command = ["fc-match", "--format=%{file}", f"sans:charset={charset}"]
            found = subprocess.run(command, capture_output=True, check=True, timeout=10)
            return ImageFont.truetype(found.stdout, size)
    return ImageFont.load_default(size)


RED = (255, 40, 40)
MAX_PHOTOS = 3  # of an object, from keyframes
CROP_REACH = 0.75  # from a photo's middle to its edge, as a share of the object's longer side
CROP_MARGIN = 12  # pixels that are added to that


def read_photos(connection: Connection, id_: int) -> list[Array]:
    """Return camera images of an object, the best first, each with the object in a red frame."""
    photos = []
    for keyframe, mask in keyframe_store.read_best_views(connection, id_)[:MAX_PHOTOS]:
        image, pixels = (
            keyframe_store.read_color(connection, keyframe),
            keyframe_store.read_keyframe(connection, keyframe).masks[mask],
        )
        where = np.argwhere(pixels)[:, ::-1] * (image.shape[1] / pixels.shape[1])
        photos.append(framed(image, np.array([where.min(0), where.max(0)])))
    if id_ < FIRST_REGION_ID and (jpeg := object_store.read_photo(connection, id_)):
        photos.append(keyframe_store.decode_color(jpeg))
    return photos


def framed(image: Array, bounds: Array) -> Array:
    """Crop a square around (2, 2) pixel bounds, with some context, and draw the bounds in."""
    half = CROP_REACH * np.ptp(bounds, axis=0).max() + CROP_MARGIN
    left, top = np.maximum(bounds.mean(0) - half, 0).astype(int)
    right, bottom = (bounds.mean(0) + half).astype(int)
    crop = image[top:bottom, left:right].copy()
    low, high = (bounds - (left, top)).astype(int).tolist()
    return np.asarray(cv2.rectangle(crop, low, high, RED, max(round(half / 100), 1)))


_COLORS = ("#00e5ff", "#ffea00", "#69f0ae", "#ff80ff", "#ffab40", "#b0b8ff")
_SCALE = 2  # by which the frame is enlarged
_LINE = 34  # pixels between two captions


def draw_answers(frame: Frame, answers: Sequence[tuple[str, Boxes | None]]) -> Image.Image:
    """Draw boxes on a frame, and list each caption below it with the colour and number of its box."""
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
