"""Getting a machine ready to work with no network, by download or from a folder that was carried to it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.files import as_path
from cityvg_ros.models.runtime import cached_folder, model_folder
from cityvg_ros.models.weights_cache import check_weights, copy_model, needed_models, own_path
from cityvg_ros.progress import shown

log = logging.getLogger(__name__)


def download(
    config: Config | None = None,
    progress: bool = False,
    models: Sequence[str] = (),
    to: str | Path | None = None,
    source: str | Path | None = None,
) -> dict[str, Path]:
    """Cache the models of `config` and any further `models`, and compile the kernels. Returns each model's folder.

    With `to`, they are copied into that folder, and nothing is compiled. With `source`, they come from such a folder.
    """
    config = config or Config()
    if source is not None and not as_path(source).is_dir():
        raise InputError(f"{source}: is not a folder")
    names, folders = list(dict.fromkeys([*needed_models(config), *models])), {}
    for name in shown(names, "Models", len(names), progress):
        own = own_path(name)
        folder = own or (model_folder(name) if source is None else _take(name, as_path(source)))
        check_weights(name, folder)
        if to is not None and own:
            log.warning("%s is your own, and is not copied; carry it over yourself", name)
        folders[name] = folder if to is None or own else copy_model(folder, as_path(to))
    if to is None:
        from cityvg_ros.pipeline.warm_up import warm_up  # numba takes a second to import

        for step in shown([warm_up, compile_splatter], "Kernels", 2, progress):
            step(config)
    return folders


def compile_splatter(config: Config) -> None:
    """Compile gsplat now, or the first field would take minutes. If it cannot run, that is logged."""
    from cityvg_ros.fields.radiance.backends import radiance_device

    radiance_device("gaussians", config.device)


def _take(name: str, source: Path) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    try:
        snapshot = cached_folder(name, source)
    except (OSError, ValueError, KeyError):  # a name that no model can have, or a damaged index of shards
        snapshot = None
    if snapshot is None:
        raise InputError(f"{source}: lacks model {name!r}; fill it by `cityvg download --to`, with the same settings")
    check_weights(name, snapshot)
    return copy_model(snapshot, Path(HF_HUB_CACHE))
