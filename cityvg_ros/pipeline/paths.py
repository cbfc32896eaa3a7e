"""Paths as callers of the Python API give them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

Paths = str | Path | Sequence[str | Path]  # one, or several


def as_path(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  # unlike Path's, it does not raise for an unknown user


def as_paths(paths: Paths) -> list[Path]:
    return [as_path(paths)] if isinstance(paths, str | os.PathLike) else [as_path(path) for path in paths]
