"""Text files of numbers and names, one record to a line."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.files import read_text
from cityvg_ros.geometry.arrays import Array


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Where each line is, for messages, and its text. Blank lines and comments are left out."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(f"{path}: line {number}", line) for number, line in lines if line and line[0] != "#"]


def numbers_of(where: str, text: str) -> list[float]:
    """Separated by spaces, or else by commas: a line with both may have decimal commas."""
    words = text.split()
    words = text.split(",") if all(word.endswith(",") for word in words[:-1]) else words
    try:
        # Old Windows programs print infinity and NaN as 1.#INF, 1.#IND or 1.#QNAN.
        return [np.nan if "1.#" in word else float(word) for word in words]
    except ValueError:
        raise InputError(f"{where}: expected numbers with decimal points, not {text[:60]!r}") from None


def read_numbers(path: Path) -> Array:
    return np.array([number for line in read_lines(path) for number in numbers_of(*line)])
