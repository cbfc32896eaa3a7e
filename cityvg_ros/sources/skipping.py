"""Refusing a recording of which too little can be used."""

from __future__ import annotations

from pathlib import Path

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError


def check_skipped(path: Path, skipped: int, total: int, noun: str, cause: str, config: MappingConfig) -> None:
    """Raise `InputError` if more than `mapping.skip_limit` of a recording's frames or clouds cannot be used."""
    if skipped > config.skip_limit * total:
        rest = " (mapping.skip_limit=1 maps the rest)" if skipped < total else ""
        raise InputError(f"{path}: {skipped} of its {total} {noun} cannot be used: {cause}{rest}")
