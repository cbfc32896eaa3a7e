"""Paths as callers give them, and reading and writing the small text files at them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from cityvg_ros.errors import InputError, first_problem


class Record(BaseModel):
    """A JSON object with checked fields. Unknown fields are allowed, since other tools add their own."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)


R = TypeVar("R", bound=Record)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text") from error


def read_bundled(package: str, name: str) -> dict[str, Any]:
    """Read one of the package's own YAML files. libyaml, where PyYAML has it, is ten times as fast."""
    text = files(package).joinpath(name).read_text("utf-8")
    return dict(yaml.load(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader))


def parse_json(text: str, where: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON: {error}") from error


def validate(record: type[R], data: object, where: str) -> R:
    if not isinstance(data, dict):
        raise InputError(f"{where}: expected a JSON object")
    try:
        return record.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{where}: {first_problem(error)}") from error


Paths = str | Path | Sequence[str | Path]  # one, or several


def as_path(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  # unlike Path's, it does not raise for an unknown user


def as_paths(paths: Paths) -> list[Path]:
    return [as_path(paths)] if isinstance(paths, str | os.PathLike) else [as_path(path) for path in paths]
