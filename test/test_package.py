"""Rules for the package as a whole: where SQL lives, how modules import each other, and what a caller keeps."""

import ast
import graphlib
import json
import os
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
from room import orbit, write_capture
from threadpoolctl import threadpool_info, threadpool_limits

from cityvg_ros.gpu_check.fixtures import write_siglip
from cityvg_ros.threads import one_blas_thread

PACKAGE = Path(__file__).parents[1] / "cityvg_ros"
SQL = re.compile(
    r"\bSELECT\s.*\bFROM\b|\b(INSERT|REPLACE)\s.*\bINTO\b|\bUPDATE \S+ SET\b|\bDELETE FROM\b|\bPRAGMA\s"
    r"|\b(CREATE|ALTER|DROP) (TEMP )?(TABLE|VIEW|INDEX)\b|^(BEGIN|COMMIT|ROLLBACK)\b",
    re.DOTALL,
)
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
GENERATED = {"cityvg_ros.action", "cityvg_ros.msg", "cityvg_ros.srv"}


def syntax_nodes(module):
    return ast.walk(ast.parse(MODULES[module].read_text()))


def imported_by(module):
    """Return the package's modules that a module imports anywhere, also lazily or only for types."""
    package = module if MODULES[module].name == "__init__.py" else module.rpartition(".")[0]
    names = set()
    for node in syntax_nodes(module):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names |= {name if (name := f"{origin}.{alias.name}") in MODULES else origin for alias in node.names}
    return {name for name in names if name.split(".")[0] == "cityvg_ros"} - GENERATED - {module}


def test_only_the_storage_package_holds_sql():
    holders = {
        module
        for module in MODULES
        for node in syntax_nodes(module)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(node.value)
    }
    assert "cityvg_ros.scene.storage.database" in holders
    assert not {module for module in holders if not module.startswith("cityvg_ros.scene.storage.")}


def test_imported_modules_exist_and_form_no_cycle():
    assert set().union(*map(imported_by, MODULES)) <= MODULES.keys()
    graphlib.TopologicalSorter({module: imported_by(module) for module in MODULES}).prepare()


CALLER = """
import gc, hashlib, json, logging, os, signal, sys, threading
import cv2, numba, numpy as np, scipy.linalg, scipy.sparse, scipy.special, threadpoolctl, torch
from transformers.utils import logging as reports

def settings():
    in_new_thread = []
    (thread := threading.Thread(target=lambda: in_new_thread.append(torch.get_num_threads()))).start()
    thread.join()
    _, keys, position, *_ = np.random.get_state()
    states = torch.get_rng_state().tolist(), [*keys, position]
    return {
        "torch": [torch.get_num_threads(), *in_new_thread, torch.is_grad_enabled()],
        "pools": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "cv2": cv2.getNumThreads(),
        "environment": dict(os.environ),
        "random": [hashlib.sha256(repr(state).encode()).hexdigest()[:8] for state in states],
        "interpreter": [sys.getswitchinterval(), gc.isenabled(), repr(signal.getsignal(signal.SIGTERM)), np.geterr()],
        "logging": [logging.root.level, len(logging.root.handlers)],
        "transformers": [reports.get_verbosity(), reports.is_progress_bar_enabled()],
    }

threadpoolctl.threadpool_limits(3, "blas")
torch.set_num_threads(2)
before = settings()

from pathlib import Path
from cityvg_ros import pipeline
from cityvg_ros.fields.language.field import Heads
from cityvg_ros.models.runtime import load

folder = Path(sys.argv[1])
config = pipeline.Config.of({"device": "cpu", "lidar.files": "sweep", "models.image_text": sys.argv[2]})
pipeline.map([folder / "capture/transforms.json"], folder / "room.cityvg", config)
pipeline.ground(folder / "room.cityvg", "the red box", config)
pipeline.map([folder / "sweep.bin"], folder / "street.cityvg", config)
load("AutoTokenizer", sys.argv[2])
Heads(8)
print(json.dumps([before, settings()]))
"""


def test_mapping_and_grounding_leave_the_callers_process_as_it_was(tmp_path):
    write_siglip(tmp_path / "siglip", is_small=True)
    write_capture(tmp_path / "capture", orbit(2))
    reach, angle = np.meshgrid(np.linspace(3, 20, 16), np.linspace(-np.pi, np.pi, 900))
    ground = np.stack([reach * np.cos(angle), reach * np.sin(angle), 0 * reach - 1.8, 0 * reach + 0.5], -1)
    ground.astype("<f4").tofile(tmp_path / "sweep.bin")
    command = [sys.executable, "-c", CALLER, tmp_path, tmp_path / "siglip"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    run = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, env=environment)
    assert run.returncode == 0, run.stderr
    before, after = json.loads(run.stdout)
    after["pools"] = {path: after["pools"][path] for path in before["pools"]}  # others may have been loaded since
    assert after == before


def test_overlapping_limits_on_blas_end_with_the_last():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    with threadpool_limits(2, "blas"):
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
