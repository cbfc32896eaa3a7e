"""Progress bars on stderr."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def shown(steps: Iterable[T], description: str, total: int, show: bool) -> Iterable[T]:
    return track(steps, description, total, console=Console(stderr=True, markup=False), disable=not show)
