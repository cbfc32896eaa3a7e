"""Opening encoded images, whose size is checked before any pixel is read."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import MAX_PIXELS, check_size


@contextmanager
def open_picture(source: Path | IO[bytes], formats: tuple[str, ...] | None = None) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit is lower
            picture = Image.open(source, formats=formats)
        with picture:
            check_size(*picture.size)
            yield picture
    except Image.DecompressionBombError as error:
        raise InputError(f"the image claims far more than the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"not a {' or '.join(formats or ('known kind of',))} image") from error
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises the last for a broken PNG
        raise InputError(f"the image cannot be read: {one_line(error)}") from error


def color_of(picture: Image.Image) -> Array:
    """(H, W, 3) uint8 RGB."""
    if _is_deep(picture):
        raise InputError("the colour image has 16-bit or float pixels, as depth does")
    return np.asarray(picture.convert("RGB"))


def depth_of(picture: Image.Image) -> Array:
    """(H, W), in the image's own unit."""
    if not _is_deep(picture):
        raise InputError("the depth is an 8-bit picture, not a 16-bit or float depth image")
    return np.asarray(picture)


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode[0] in "IF"
