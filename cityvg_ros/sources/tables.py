"""A cloud file as a table that is read in blocks, and the two plain ways to store one."""

from __future__ import annotations

import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import Georeference, georeference
from cityvg_ros.sources.records import Columns, xyz_of

MAX_HEADER_BYTES = 1 << 20
_PLACING_POINTS = 10_000  # from the start of a file, which say where on Earth it lies


class Table(ABC):
    count: int
    georeference = Georeference()

    @abstractmethod
    def blocks(self, size: int) -> Iterator[Columns]:
        """Every point in file order, at most `size` at a time."""

    def georeference_in(self, crs: str, unit_m: float | None = None) -> Georeference:
        """How its coordinates become metres, if they are in `crs`."""
        return georeference(crs, np.nanmedian(xyz_of(next(iter(self.blocks(_PLACING_POINTS)))), 0), unit_m)

    def samples(self, size: int) -> Iterator[Columns]:
        """Points from all over the file, to judge it by."""
        return self.blocks(size)


def header_lines(path: Path, last: str) -> tuple[list[list[str]], int]:
    """The words of each line, up to the one that starts with `last`, and where the data begins."""
    with path.open("rb") as file:
        lines = []
        while line := file.readline(MAX_HEADER_BYTES - file.tell()):
            if words := line.decode("utf-8-sig", "replace").split():
                lines.append(words)
                if words[0].lower() == last.lower():
                    return lines, file.tell()
    raise InputError(f"the header has no {last!r} line")


def cut_short(count: int, found: int) -> InputError:
    return InputError(f"truncated: the header promises {count} points, but there are at most {max(found, 0)}")


def binary_rows(path: Path, offset: int, row: np.dtype, count: int, size: int) -> Iterator[Array]:
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, count, size):
            yield np.fromfile(file, row, min(size, count - start))


def text_rows(path: Path, offset: int, skip: int, width: int, count: int, size: int) -> Iterator[Array]:
    """(N, width) float64, after `skip` rows of something else."""
    with path.open("rb") as file:
        file.seek(offset)
        lines = itertools.islice((line for line in file if not line.isspace()), skip, None)
        for start in range(0, count, size):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of no rows, which is an error of our own
                try:
                    rows = np.loadtxt(itertools.islice(lines, min(size, count - start)), ndmin=2, comments=None)
                except ValueError as error:
                    cause = one_line(error).partition("; use `usecols`")[0]
                    raise InputError(f"in the points from number {start + 1} on, {cause}") from error
            if len(rows) and rows.shape[1] != width:
                raise InputError(f"the header promises {width} values a point, but there are {rows.shape[1]}")
            yield rows


def from_text(role: str, column: Array, kind: np.dtype) -> Array:
    """Give a column of text what its declared type implies."""
    if role == "packed":
        # Writers print either the integer or the float that has its bits, whichever type they declare.
        with np.errstate(invalid="ignore", over="ignore"):
            whole = (column == np.floor(column)) & (column >= -(2**31)) & (column < 2**32)
            return np.where(whole, column.astype(np.int64).astype(np.uint32), column.astype(np.float32).view(np.uint32))
    if role in "xyz" or kind.kind == "f":
        return column
    return np.nan_to_num(column).clip(-(2**62), 2**62).astype(np.int64)
