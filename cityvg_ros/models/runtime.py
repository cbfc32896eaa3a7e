"""Where networks run and in what precision, checking that a GPU computes correctly, and where weights come from."""

from __future__ import annotations

import ctypes
import json
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.threads import shared_by_threads

if TYPE_CHECKING:
    import torch


PROBE_TOLERANCE = 0.05  # the relative error of the probe that a GPU may have; bfloat16 gives under 0.01
fallbacks: dict[str, str] = {}  # for each part that has stepped down: what it does instead, and why
logger = logging.getLogger(__name__)


def fall_back(part: str, instead: str, cause: object) -> None:
    """Log a step down once, and keep it for the diagnostics."""
    if part not in fallbacks:
        fallbacks[part] = f"{instead}: {one_line(cause) if isinstance(cause, Exception) else cause}"[:300]
        logger.warning("%s", fallbacks[part])


def relative_error(found: Array, expected: Array) -> float:
    """Return the norm of the difference over that of `expected`; infinity if a value is not finite or shapes differ."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape or not (np.isfinite(found).all() and np.isfinite(expected).all()):
        return math.inf
    return float(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), 1e-12))


def check_close(found: Array, expected: Array, tolerance: float, reference: str = "the CPU's") -> None:
    if (error := relative_error(found, expected)) > tolerance:
        how = "are not finite, or of another shape" if error == math.inf else f"differ from {reference} by {error:.0%}"
        raise RuntimeError(f"its results {how}")


@cache
def gpu_problem(device: str) -> str:
    """Say why a GPU cannot be used, or nothing if it can. torch also lists one that it has no kernels for."""
    import torch

    try:
        for found, expected in zip(probe(device, pick_precision(device)), probe("cpu", torch.float32), strict=True):
            check_close(found, expected, PROBE_TOLERANCE)
    except Exception as error:  # a driver, a library or a kernel may be missing, and each fails in its own way
        return one_line(error)
    return ""


def probe(device: str, dtype: torch.dtype) -> list[Array]:
    """Run one operation of each library that the networks need: cuDNN, cuBLAS, fused attention and torch's kernels."""
    import torch
    from torch.nn import functional

    random = torch.Generator().manual_seed(0)
    shapes = ((1, 3, 64, 64), (64, 3, 8, 8), (64, 64))
    image, kernel, weight = (torch.randn(shape, generator=random).to(device, dtype) for shape in shapes)
    tokens = functional.layer_norm(functional.conv2d(image, kernel, stride=8).flatten(2).mT, (64,))  # (1, 64, 64)
    heads = functional.gelu(functional.linear(tokens, weight / 8)).unflatten(2, (2, 32)).transpose(1, 2)
    mixed = functional.scaled_dot_product_attention(heads, heads, heads)
    outputs = (tokens, heads, mixed, mixed.float().flatten().sort().values.cumsum(0))
    return [output.float().cpu().numpy() for output in outputs]


_SETTINGS = ["*.json", "*.model", "*.txt", "*.jinja"]  # a model's files other than its weights
_EXTRAS = {"open_clip": "clip", "segment_anything": "sam"}  # the extra that installs each of these libraries
CHECKPOINT_SUFFIXES = (".pth", ".pt")  # of a model that is one file of torch's, as SAM's official ones are
# The files that hold a model's weights, the preferred first. torch reads a .bin as tensors alone.
_OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TRANSFORMERS_WEIGHTS = ("model.safetensors", "model*-of-*.safetensors", "pytorch_model.bin")
EMBEDDING_TOLERANCE = 0.25  # the relative error of an embedding on a GPU: a cosine of 0.97 with the CPU's
_picked: dict[str, str] = {}  # the latest device that each request got
T = TypeVar("T")


def pick_device(requested: str) -> str:
    """Resolve a device. If a GPU fails its probe, `auto` takes the CPU, and a named GPU is an error."""
    if requested == "cpu":
        return "cpu"
    import torch

    if requested == "auto":
        if torch.cuda.is_available() and (problem := gpu_problem("cuda")):
            fall_back("device", "using the CPU, since the GPU failed its probe", problem)
        _picked[requested] = "cuda" if torch.cuda.is_available() and "device" not in fallbacks else "cpu"
        return _picked[requested]
    if int(requested.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise ModelError(f"device is {requested!r}, but torch sees {torch.cuda.device_count()} CUDA devices")
    if problem := gpu_problem(requested):
        raise ModelError(f"device is {requested!r}, but it failed its probe: {problem[:300]}")
    return requested


def may_use_gpu(requested: str) -> bool:
    """Say, without importing torch, whether a GPU was named, or is allowed and has NVIDIA's driver."""
    if requested != "auto":
        return requested != "cpu"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def describe_device(requested: str) -> str:
    """Say where the networks run, and which parts have stepped down and why. It never touches the GPU."""
    return "; ".join([_picked.get(requested, requested), *fallbacks.copy().values()])


def load_checked(what: str, load: Callable[[str], T], sample: Callable[[T], Array], requested: str) -> T:
    """Load a network on a device. On a GPU, a sample of its output must agree with that of its twin on the CPU."""
    if (device := pick_device(requested)) == "cpu":
        return load(device)
    twin = load("cpu")
    try:
        check_close(sample(network := load(device)), sample(twin), EMBEDDING_TOLERANCE)
    except RuntimeError as error:  # as all of CUDA's are, running out of memory too
        if requested != "auto":
            raise ModelError(f"device is {requested!r}, but {what} fails on it: {one_line(error)[:300]}") from error
        fall_back("device", f"using the CPU, since {what} fails on the GPU", error)
        _picked[requested] = "cpu"
        return twin
    return network


def pick_precision(device: str) -> torch.dtype:
    """Choose half precision only where the hardware has it, since emulated it is slower than float32."""
    import torch

    if device != "cpu":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if cpu_has("avx512_bf16") or cpu_has("amx_bf16") else torch.float32


def cpu_has(flag: str) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and flag in cpuinfo.read_text()


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    import torch

    try:
        yield
    except torch.cuda.OutOfMemoryError:
        torch.cuda.empty_cache()
        raise ModelError("the GPU is out of memory for the field; lower fields.max_primitives") from None


def limit_threads(count: int) -> None:
    """Set torch's number of threads for the whole process. Only a program that owns its process calls this."""
    import torch

    torch.set_num_threads(count)


def model_folder(name: str) -> Path:
    """Return the folder of a local or hub model. The network is used only if the model is not in the cache."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    try:
        if folder := cached_folder(name):
            return folder
        from huggingface_hub import snapshot_download  # slow to import

        # The weights come last, so their presence means that the download is whole.
        folder = Path(snapshot_download(name, allow_patterns=_SETTINGS))
        for pattern in _weight_patterns(folder):
            snapshot_download(name, allow_patterns=pattern)
            if any(folder.glob(pattern)):
                break
        return folder
    except Exception as error:
        raise ModelError(
            f"model {name!r} is no folder, is not cached, and cannot be downloaded: {one_line(error)[:200]}"
        ) from error


def cached_folder(name: str, cache: Path | None = None) -> Path | None:
    """Return the folder where a hub model lies whole in that cache, or in the user's."""
    from huggingface_hub import try_to_load_from_cache

    for file in (*_OPEN_CLIP_WEIGHTS, *_TRANSFORMERS_WEIGHTS):
        if "*" not in file and isinstance(weights := try_to_load_from_cache(name, file, cache_dir=cache), str):
            return Path(weights).parent
    index = try_to_load_from_cache(name, "model.safetensors.index.json", cache_dir=cache)
    return Path(index).parent if isinstance(index, str) and _has_shards(Path(index)) else None


def weight_files(folder: Path) -> list[Path]:
    """Return the files that a model's weights are read from; none if it has none."""
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _weight_patterns(folder))), [])


def is_for_open_clip(folder: Path) -> bool:
    return any(path.name in _OPEN_CLIP_WEIGHTS for path in weight_files(folder))


def model_type(name: str) -> str:
    """Return the architecture that a model's configuration for transformers names, or "" if it has none."""
    try:
        return str(json.loads((model_folder(name) / "config.json").read_text())["model_type"])
    except (OSError, ValueError, KeyError, TypeError):  # whatever then loads the model names the fault
        return ""


def _weight_patterns(folder: Path) -> tuple[str, ...]:
    if (folder / "open_clip_config.json").exists():
        return *_OPEN_CLIP_WEIGHTS, *_TRANSFORMERS_WEIGHTS
    return _TRANSFORMERS_WEIGHTS


def _has_shards(index: Path) -> bool:
    return all(index.with_name(shard).exists() for shard in json.loads(index.read_text())["weight_map"].values())


@shared_by_threads
@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' reports and progress bars, and restore the caller's settings afterwards."""
    from huggingface_hub import utils as hub
    from transformers.utils import logging as reports

    with ExitStack() as undo:
        undo.callback(reports.set_verbosity, reports.get_logger().level)
        reports.set_verbosity_error()
        if reports.is_progress_bar_enabled():
            if hub.are_progress_bars_disabled():  # transformers switches the hub's with its own
                undo.callback(hub.disable_progress_bars)
            undo.callback(reports.enable_progress_bar)
            reports.disable_progress_bar()
        yield


def import_extra(module: str, model: str) -> Any:
    """Import a library that only some models need, and that one of the package's extras installs."""
    try:
        return import_module(module)
    except (ImportError, OSError, RuntimeError) as error:  # a torchvision for another torch raises the last
        fix = f"`pip install '.[{_EXTRAS[module]}]'`"
        raise ModelError(f"model {model!r} needs {module}, which {fix} installs: {one_line(error)[:200]}") from error


def load(class_name: str, name: str, **options: Any) -> Any:
    """Call `transformers.<class_name>.from_pretrained` on local files only."""
    folder = model_folder(name)
    try:
        import transformers

        with quiet_transformers():
            return getattr(transformers, class_name).from_pretrained(folder, local_files_only=True, **options)
    except Exception as error:
        raise ModelError(f"model {name!r} cannot be loaded: {one_line(error)[:300]}") from error


def load_weights(class_name: str, name: str) -> Any:
    """Load a whole network, in float32 on the CPU."""
    import torch

    network, report = load(class_name, name, dtype=torch.float32, weights_only=True, output_loading_info=True)
    if report["missing_keys"]:
        # transformers would fill them with random numbers.
        raise ModelError(f"model {name!r} is not a {class_name}: {len(report['missing_keys'])} weights are missing")
    return network


def load_network(class_name: str, name: str, device: str) -> Any:
    device = pick_device(device)
    return load_weights(class_name, name).eval().requires_grad_(False).to(device, pick_precision(device))
