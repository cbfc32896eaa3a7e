"""The failures that a user can fix. Each message names its cause in one line."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class CityVGError(Exception):
    """Base of every expected failure."""


class InputError(CityVGError):
    """A file, message, setting or query cannot be used."""


class MapError(CityVGError):
    """A map cannot be opened or written."""


class ModelError(CityVGError):
    """A pretrained model cannot be loaded."""


def first_problem(error: ValidationError) -> str:
    """Describe the first thing wrong with validated data, as `where: what`."""
    problem = error.errors()[0]
    where = ".".join(str(step) for step in problem["loc"])
    what = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what


def one_line(error: BaseException) -> str:
    """Return an error's message without its line breaks."""
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn errors inside into an InputError that names the file."""
    try:
        if path.stat().st_size == 0:
            raise InputError("the file is empty")
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or one_line(error)}") from error
    except ImportError:
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # Rust's, from lazrs
            raise
        raise InputError(f"{path}: truncated or corrupt: {one_line(error)[:200]}") from error


def describe_error(error: Exception) -> str:
    """Return the message of an expected failure. Any other is a bug, and is named as one."""
    if isinstance(error, CityVGError):
        return str(error)
    return f"internal error: {type(error).__name__}: {one_line(error)}"
