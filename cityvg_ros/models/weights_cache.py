"""The models that some settings need, and their files in a Hugging Face cache."""

from __future__ import annotations

import shutil
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from safetensors import SafetensorError, safe_open

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError, one_line
from cityvg_ros.files import as_path
from cityvg_ros.models.runtime import CHECKPOINT_SUFFIXES, import_extra, is_for_open_clip, weight_files

_OLD_TORCH_START = b"\x80"  # of a file from before torch 1.6, which has no index; later ones are zip archives


def needed_models(config: Config) -> list[str]:
    """List the models to cache. SAM is among them even if it would stay idle."""
    local = ["" if config.vlm.url else config.vlm.model, config.parser.model if config.parser.kind == "tuned" else ""]
    return [config.models.image_text, config.models.sam, config.models.sentences, *filter(None, local)]


def own_path(name: str) -> Path | None:
    """Return the user's own folder or checkpoint that a name stands for, or None if it is a name on the hub."""
    path = as_path(name)
    return path if path.is_dir() or name.endswith(CHECKPOINT_SUFFIXES) else None


def check_weights(name: str, place: Path) -> None:
    """Raise unless a folder or checkpoint has whole weights. A file that was cut short is told by its index."""
    if not (paths := weight_files(place) if place.is_dir() else [place]):
        raise ModelError(f"{place}: has no model.safetensors or other weights, which model {name!r} needs")
    for path in paths:
        try:
            _read_index(path)
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror or one_line(error)}") from error
        except (BadZipFile, SafetensorError) as error:
            raise ModelError(f"{path}: is damaged: {one_line(error)[:200]}") from error


def check_library(name: str, place: Path) -> None:
    """Raise if a model's weights are for a library that cannot be imported."""
    if name.endswith(CHECKPOINT_SUFFIXES):
        import_extra("segment_anything", name)
    elif is_for_open_clip(place):
        import_extra("open_clip", name)


def size_of(place: Path) -> int:
    return sum(path.stat().st_size for path in (place, *place.rglob("*")) if path.is_file())


def _read_index(path: Path) -> None:
    if path.suffix == ".safetensors":
        with safe_open(path, "np"):
            return
    with path.open("rb") as file:
        if file.read(1) != _OLD_TORCH_START:
            ZipFile(file).close()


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
