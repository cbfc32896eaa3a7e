"""The models that some settings need, and their files in a Hugging Face cache."""

from __future__ import annotations

import shutil
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError, one_line


def needed_models(config: Config) -> list[str]:
    """List the models to cache. SAM is among them even if it would stay idle."""
    local = ["" if config.vlm.url else config.vlm.model, config.parser.model if config.parser.kind == "tuned" else ""]
    return [config.models.image_text, config.models.sam, config.models.sentences, *filter(None, local)]


def check_weights(name: str, folder: Path) -> None:
    """Raise unless the folder has whole weight files. One that was cut short is told by its header."""
    paths = sorted(folder.glob("model*.safetensors"))
    if not paths:
        raise ModelError(f"{folder}: has no model.safetensors, which model {name!r} needs")
    for path in paths:
        try:
            with safe_open(path, "np"):
                pass
        except (OSError, SafetensorError) as error:
            raise ModelError(f"{path}: is damaged: {one_line(error)[:200]}") from error


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def copy_model(snapshot: Path, cache: Path) -> Path:
    """Copy a model to another cache as plain files, which any disk can carry. Return the new snapshot."""
    model = cache / snapshot.parents[1].name
    target, draft = model / "snapshots" / snapshot.name, model / "incomplete"
    if target.resolve() == snapshot.resolve():
        return target
    try:
        shutil.rmtree(draft, ignore_errors=True)
        for file in filter(Path.is_file, snapshot.rglob("*")):  # copytree would also set modes, which FAT refuses
            (copy := draft / file.relative_to(snapshot)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(exist_ok=True)
        draft.rename(target)
        (model / "refs").mkdir(exist_ok=True)
        (model / "refs" / "main").write_text(snapshot.name)
    except OSError as error:
        raise InputError(f"{cache}: cannot be written: {error.strerror or one_line(error)}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target
