"""One kind of error for whatever a format's library makes of a bad file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cityvg_ros.errors import InputError, one_line


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Errors inside become an InputError that names the file."""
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
