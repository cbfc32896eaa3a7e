"""What this machine has for some settings, and what to fix. It uses no network, and compiles nothing."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.models.runtime import cached_folder, fallbacks, pick_device, pick_precision
from cityvg_ros.models.weights_cache import check_library, check_weights, needed_models, own_path, size_of

ENOUGH_SHARED_BYTES = 256 * 2**20  # a segment of 64 MB each for a driver, the two nodes and RViz
_LIBRARIES = ("numpy", "scipy", "numba", "cv2", "torch", "transformers", "viser")
_REINSTALL = "Run `make setup`, or `pip install .` in the checkout, again."
_OPEN3D = "Run `pip install '.[icp]'`, and install the system's libusb-1.0, libGL and libEGL."
_TOOLKIT = "Install the CUDA {} toolkit, set CUDA_HOME, and run `cityvg download`. Until then Gaussians use the CPU."


class Finding(NamedTuple):
    status: Literal["ok", "warning", "problem"]  # a warning costs a feature or speed; a problem stops something
    detail: str
    fix: str = ""


def doctor(config: Config | None = None) -> dict[str, Finding]:
    """Check this machine, and return a finding for each subject."""
    config = config or Config()
    checks: dict[str, tuple[Callable[[], Finding], str]] = {
        "python": (_libraries, _REINSTALL),
        "device": (partial(_device, config.device), "Set device=auto, or install a torch for this GPU."),
        "precision": (partial(_precision, config.device), "Fix the device first."),
        "gsplat": (lambda: check_gsplat(pick_device(config.device)), "Fix the device first."),
        **{
            f"model {name}": (partial(_model, name), "Correct its name, or delete its folder and download it again.")
            for name in needed_models(config)
        },
        "open3d": (_open3d, _OPEN3D),
        "ros": (_ros, "Use the Python that this ROS was built for, and its numpy: source ROS, then `make setup`."),
        "/dev/shm": (partial(check_shared_memory, Path("/dev/shm")), ""),
    }
    return {subject: _tried(*check) for subject, check in checks.items()}


def check_gsplat(device: str) -> Finding:
    if device == "cpu":
        return Finding("ok", "not needed: a CPU has a splatter of its own")
    import torch
    from torch.utils import cpp_extension

    if not (spec := find_spec("gsplat")) or not spec.origin:
        return Finding("warning", "is not installed", _REINSTALL)
    if any(Path(spec.origin).parent.glob("csrc*.so")):
        return Finding("ok", "came compiled")
    wanted, nvcc = str(torch.version.cuda), Path(cpp_extension._find_cuda_home() or "/usr/local/cuda", "bin", "nvcc")
    if not nvcc.is_file():
        return Finding("warning", f"there is no {nvcc}", _TOOLKIT.format(wanted))
    said = subprocess.run([nvcc, "--version"], capture_output=True, text=True, timeout=30, check=False).stdout
    release = "".join(re.findall(r"release (\d+\.\d+)", said)[:1])
    if release.partition(".")[0] != wanted.partition(".")[0]:
        return Finding(
            "warning", f"{nvcc} is for CUDA {release or '?'}, and torch for {wanted}", _TOOLKIT.format(wanted)
        )
    if not shutil.which("ninja"):
        return Finding("warning", "ninja is not on PATH", "Activate the venv, which has it.")
    if not Path(cpp_extension._get_build_directory("gsplat_cuda", False), "gsplat_cuda.so").is_file():
        return Finding("warning", "is not compiled, so the first field would take minutes", "Run `cityvg download`.")
    return Finding("ok", f"compiled, with nvcc {release}")


def check_shared_memory(folder: Path) -> Finding:
    free = shutil.disk_usage(folder).free if folder.is_dir() else 0
    if free < ENOUGH_SHARED_BYTES:
        fix = "In Docker, pass --ipc=host or --shm-size=512m. Only the nodes use it."
        return Finding("warning", f"{free / 2**20:,.0f} MB free, which is little for DDS to carry images in", fix)
    return Finding("ok", f"{free / 2**20:,.0f} MB free")


def _tried(check: Callable[[], Finding], fix: str) -> Finding:
    try:
        return check()
    except Exception as error:  # a broken library may raise anything, and the other checks must still run
        return Finding("problem", one_line(error)[:300], fix)


def _libraries() -> Finding:
    versions = ", ".join(f"{name} {import_module(name).__version__}" for name in _LIBRARIES)
    return Finding("ok", f"{platform.python_version()} on {platform.machine()}, with {versions}")


def _device(requested: str) -> Finding:
    import torch

    if (device := pick_device(requested)) != "cpu":
        gpu = torch.cuda.get_device_properties(device)
        return Finding("ok", f"{device}: {gpu.name}, {gpu.total_memory / 2**30:.0f} GB; `cityvg check-gpu` tests it")
    detail = f"cpu, {os.cpu_count()} cores"
    if cause := fallbacks.get("device"):
        return Finding("warning", f"{detail}; {cause}", "Install a torch that fits this GPU and its driver.")
    if requested == "auto" and any(Path(name).exists() for name in ("/dev/nvidia0", "/etc/nv_tegra_release")):
        fix = "Install a torch that fits the driver; on a Jetson, the one for its JetPack."
        return Finding("warning", f"{detail}; there is an NVIDIA GPU, but torch {torch.__version__} cannot use it", fix)
    return Finding("ok", detail)


def _precision(requested: str) -> Finding:
    from cityvg_ros.models.encoders import int8  # torch may be what is broken

    device = pick_device(requested)
    name = str(pick_precision(device)).removeprefix("torch.")
    if int8.is_quick(device):
        return Finding("ok", f"{name}, and 8 bits for pictures")
    if name == "float32":
        return Finding("ok", "float32, since this CPU has neither bfloat16 nor AVX2; mapping is much slower")
    return Finding("ok", name)


def _model(name: str) -> Finding:
    folder = own_path(name) or cached_folder(name)
    if folder is None:
        fix = "Run `cityvg download`, with the same settings. With no network, add --from FOLDER."
        return Finding("warning", "is not cached, so its first use needs the network", fix)
    check_weights(name, folder)
    try:
        check_library(name, folder)
    except ModelError as error:
        return Finding("problem", one_line(error)[:300], "Install that extra, in the checkout.")
    return Finding("ok", f"{size_of(folder) / 1e6:,.0f} MB on disk")


def _open3d() -> Finding:
    from cityvg_ros.mapping.rgbd.icp import open3d_problem  # numba may be what is broken

    if cause := open3d_problem():
        return Finding("warning", f"{cause[:200]}; without ICP, a pose's slip is found only within 0.8 m", _OPEN3D)
    return Finding("ok", "ICP realigns poses that have slipped")


def _ros() -> Finding:
    if not find_spec("rclpy"):
        return Finding("warning", "none is sourced; only the nodes need it", "Source .venv/ros.sh, or your workspace.")
    import_module("rclpy.node")
    if missing := [name for name in ("cityvg_ros.action", "tf2_msgs") if not find_spec(name)]:
        fix = "Run `make setup` and source .venv/ros.sh; or build your workspace and source it."
        return Finding("warning", f"rclpy is there, but not {' or '.join(missing)}", fix)
    distro, reach = os.environ.get("ROS_DISTRO", "rclpy"), os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
    detail = f"{distro} and this package's interfaces; discovery range {reach}"
    if not shutil.which("ros2"):
        fix = "The demo and the tests work without. For `ros2 launch`, source Jazzy, then `make clean setup`."
        return Finding("warning", f"{detail}; no `ros2` command", fix)
    return Finding("ok", detail)
