"""Running each check on a device and on the CPU, comparing the results, and printing a line for each."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple, NoReturn

import torch

from cityvg_ros.errors import CityVGError, InputError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.gpu_check import networks, scenes
from cityvg_ros.gpu_check.fixtures import Fixtures, Run, UnavailableError
from cityvg_ros.models.runtime import fallbacks, pick_device, pick_precision, quiet_transformers, relative_error

BUDGET_SECONDS = 280.0  # for all checks, so that the command ends within five minutes


class Check(NamedTuple):
    prepare: Callable[[Fixtures, str], Run]  # loads what it needs on a device
    tolerance: float  # the relative error that each of its results may have


class Outcome(NamedTuple):
    name: str
    status: Literal["ok", "skipped", "FAILED"]
    detail: str


# gsplat comes last, since it may have to be compiled first.
CHECKS = {
    "crops": Check(networks.crops, 0.15),
    "patches": Check(networks.patches, 0.15),
    "shapes": Check(networks.shapes, 0.15),
    "text": Check(networks.text, 0.1),
    "clip": Check(networks.clip, 0.15),
    "sam": Check(networks.sam, 0.1),
    "sam2": Check(networks.sam2, 0.1),
    "sentences": Check(networks.sentences, 0.1),
    "parser": Check(networks.parser, 0.1),
    "vlm": Check(networks.vlm, 0.1),
    "seeding": Check(scenes.seeding, 0.02),
    "stereo": Check(scenes.stereo, 0.05),
    "occupancy": Check(scenes.occupancy, 0.02),
    "ngp": Check(scenes.ngp, 0.05),
    "nerf": Check(scenes.nerf, 0.05),
    "lifting": Check(scenes.lifting, 0.01),
    "search": Check(scenes.search, 0.1),
    "gaussians": Check(scenes.gaussians, 0.05),
}


def main(device: str, names: Sequence[str], is_small: bool, seconds: float) -> NoReturn:
    """Exit with 0 if no check failed, with 1 if one did, and with 2 if the device cannot be used at all."""
    try:
        if unknown := [name for name in names if name not in CHECKS]:
            raise InputError(f"there is no check {unknown[0]!r}; there are {', '.join(CHECKS)}")
        device = pick_device("cuda" if device == "auto" else device)
    except (CityVGError, ValueError) as error:
        print(f"cityvg: {one_line(error)}", file=sys.stderr)
        sys.exit(2)
    hardware = "the CPU against itself" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{device}: {hardware}, {pick_precision(device)}, torch {torch.__version__}; random weights", flush=True)
    statuses = []
    for name, status, detail in run_checks(device, names or list(CHECKS), is_small, seconds):
        print(f"{name:<10} {status:<8} {detail}", flush=True)
        statuses.append(status)
    print(", ".join(f"{statuses.count(status)} {status.lower()}" for status in ("ok", "skipped", "FAILED")), flush=True)
    os._exit(int("FAILED" in statuses))  # a check that ran out of time is still at work


def run_checks(device: str, names: Sequence[str], is_small: bool, seconds: float) -> Iterator[Outcome]:
    deadline = time.monotonic() + seconds
    with TemporaryDirectory(prefix="cityvg-", ignore_cleanup_errors=True) as folder, quiet_transformers():
        bench = Fixtures(Path(folder), device, is_small)
        for name in names:
            yield _in_time(bench, name, deadline)


def _in_time(bench: Fixtures, name: str, deadline: float) -> Outcome:
    outcomes = [Outcome(name, "FAILED", "out of time; run it alone, by its name, or with more --seconds")]
    if (left := deadline - time.monotonic()) > 0:
        thread = threading.Thread(target=lambda: outcomes.append(_outcome(bench, name)), daemon=True)
        thread.start()
        thread.join(left)
    return outcomes[-1]


def _outcome(bench: Fixtures, name: str) -> Outcome:
    """Each side runs twice. The device's first run captures its graphs, and the second replays them and is timed."""
    check = CHECKS[name]
    fallbacks.clear()
    try:
        run = check.prepare(bench, bench.device)
        first, (second, seconds) = run(), _timed(run)
        twin = check.prepare(bench, "cpu")
        twin()
        expected, cpu_seconds = _timed(twin)
    except (UnavailableError, ModuleNotFoundError) as error:
        return Outcome(name, "skipped", one_line(error)[:300])
    except Exception as error:  # whatever a GPU does wrong is the finding
        return Outcome(name, "FAILED", f"{type(error).__name__}: {one_line(error)[:300]}")
    error_, worst = max(
        (relative_error(found[key], expected[key]), key) for found in (first, second) for key in expected
    )
    times = f"{1000 * seconds:8.1f} ms, CPU {1000 * cpu_seconds:8.1f} ms"
    detail = "; ".join([f"{times}; error {error_:.4f} of {check.tolerance} allowed, in {worst}", *fallbacks.values()])
    return Outcome(name, "FAILED" if fallbacks or error_ > check.tolerance else "ok", detail)


def _timed(run: Run) -> tuple[dict[str, Array], float]:
    """A run's results are arrays on the host, so the device has finished."""
    started = time.perf_counter()
    return run(), time.perf_counter() - started
