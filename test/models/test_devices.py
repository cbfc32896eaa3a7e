"""Stepping down from CUDA graphs to eager calls to the CPU, and the command that checks a GPU.

No GPU is needed: torch takes "cpu:0" for the CPU, and the product for a GPU, so faults can be put into that one.
"""

import subprocess
import sys
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from room import orbit

from cityvg_ros.errors import ModelError
from cityvg_ros.fields.radiance import backends, splat_cuda
from cityvg_ros.gpu_check import fixtures, runner
from cityvg_ros.mapping.rgbd.depth_estimation import SlidingWindow
from cityvg_ros.mapping.segmentation import sam_segmenter
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.models import acceleration, runtime
from cityvg_ros.models.acceleration import MOST_GRAPHS, CudaGraphed
from cityvg_ros.models.runtime import describe_device, load_checked, pick_device
from cityvg_ros.pipeline import Config, doctor, fields
from cityvg_ros.pipeline.download_models import compile_splatter

GPU = "cpu:0"


@pytest.fixture(autouse=True)
def forget_devices():
    yield
    for state in (runtime.fallbacks, runtime._picked):
        state.clear()
    for probe in (runtime.gpu_problem, splat_cuda.gsplat_problem):
        probe.cache_clear()


@pytest.fixture
def visible_gpu(monkeypatch):
    """torch lists a GPU. Returns a function that sets what is done to the results of its probe."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    probe = runtime.probe
    runtime.gpu_problem.cache_clear()

    def spoil(fault):
        def on_gpu(device, dtype):
            return probe("cpu", dtype) if device == "cpu" else list(map(fault, probe("cpu", dtype)))

        monkeypatch.setattr(runtime, "probe", on_gpu)

    return spoil


def no_kernels(*_, **__):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")


@pytest.mark.parametrize(
    ("fault", "cause"), [(no_kernels, "no kernel image"), (np.zeros_like, "by 100%"), (lambda x: x * np.nan, "finite")]
)
def test_a_gpu_that_fails_its_probe_is_left_alone(visible_gpu, fault, cause, caplog):
    visible_gpu(fault)
    assert pick_device("auto") == "cpu"
    assert describe_device("auto").startswith("cpu; using the CPU, since the GPU failed its probe")
    assert all(cause in text for text in (describe_device("auto"), caplog.text, doctor()["device"].detail))
    with pytest.raises(ModelError, match=cause):
        pick_device("cuda")


def test_half_precision_passes_the_probe_but_a_wrong_network_steps_down(visible_gpu):
    visible_gpu(lambda result: result)
    outputs = {"cpu": np.ones(4), "cuda": np.ones(4) * 1.05}
    assert (load_checked("it", str, outputs.get, "auto"), describe_device("auto")) == ("cuda", "cuda")
    outputs["cuda"] = np.arange(4)
    with pytest.raises(ModelError, match="it fails on it: its results differ"):
        load_checked("it", str, outputs.get, "cuda")
    assert (load_checked("it", str, outputs.get, "auto"), pick_device("auto")) == ("cpu", "cpu")


class Graph:
    """It has the fault of torch's: once one is destroyed, the others of its stream cannot be replayed."""

    spoilt = set()  # noqa: RUF012  # streams
    latest = None

    def replay(self):
        assert self.stream not in Graph.spoilt, "illegal memory access"
        self.run()

    def __del__(self):
        Graph.spoilt.add(self.stream)


@pytest.fixture
def doubling(monkeypatch):
    """Returns a maker of replayed functions. Each comes with a list of the sizes that its graphs have served."""

    @contextmanager
    def capture(graph, stream, **_):
        graph.stream, Graph.latest = stream, graph
        try:
            yield
        finally:
            Graph.latest = None

    streams = count()
    monkeypatch.setattr(acceleration.gc, "collect", lambda: None)
    monkeypatch.setattr(Graph, "spoilt", set())
    monkeypatch.setattr(torch.cuda, "Stream", lambda *_, **__: next(streams) % acceleration.POOLED_STREAMS)
    for name, fake in {"CUDAGraph": Graph, "graph": capture, "stream": nullcontext, "synchronize": str}.items():
        monkeypatch.setattr(torch.cuda, name, fake)

    def make(on_capture=lambda graph: None):
        replays = []

        def double(values):
            result = 2 * values
            if Graph.latest:
                Graph.latest.run = lambda: (replays.append(len(values)), result.copy_(2 * values))
                on_capture(Graph.latest)
            return [result]

        return CudaGraphed(double, GPU), replays

    return make


def doubles(function, sizes):
    return all(
        np.array_equal(function(np.full(size, i + 1.0))[0], np.full(size, 2 * i + 2)) for i, size in enumerate(sizes)
    )


def test_no_graph_is_destroyed_while_another_of_its_stream_lives(doubling):
    (function, replays), sizes = doubling(), list(range(1, MOST_GRAPHS + 3))
    assert doubles(function, sizes)
    for _ in range(acceleration.POOLED_STREAMS):
        Graph.spoilt &= {0}  # a stream whose graphs have all gone gets a new workspace
        assert doubles(doubling()[0], [1])
    replays.clear()
    assert (doubles(function, sizes), replays, runtime.fallbacks) == (True, sizes[:MOST_GRAPHS], {})


@pytest.mark.parametrize(
    "fault", [no_kernels, lambda graph: setattr(graph, "run", lambda: None)], ids=["fails", "stale"]
)
def test_a_bad_graph_gives_way_to_eager_calls(doubling, fault):
    function, replays = doubling(fault)
    assert (doubles(function, [2, 2, 3]), replays) == (True, [])
    assert "running eagerly, since a CUDA graph failed" in describe_device("auto")


def test_sam_that_was_not_asked_for_gives_way_to_geometry(perception, monkeypatch):
    monkeypatch.setattr(sam_segmenter, "pick_device", lambda _: GPU)
    monkeypatch.setattr(sam_segmenter, "SamModel", no_kernels)
    optional, asked = (Perception(perception.model, sam_segmenter.SamSegmenter("", "auto", x)) for x in (True, False))
    assert len(optional.perceive(orbit()[0], 8).found.masks) > 0
    assert "segmenting by geometry alone" in describe_device("auto")
    with pytest.raises(RuntimeError):
        asked.perceive(orbit()[0], 8)


def test_without_nvcc_gaussians_are_fitted_on_the_cpu(garage_map, tmp_path, monkeypatch, caplog):
    for module in ("fields.radiance.backends", "pipeline.train_field"):
        monkeypatch.setattr(f"cityvg_ros.{module}.pick_device", lambda name: "cpu" if name == "cpu" else "cuda")
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", type(sys)("backend"))
    sys.modules["gsplat.cuda._backend"]._C = None  # as gsplat leaves it
    compile_splatter(Config())
    (path := tmp_path / "map").write_bytes(garage_map.read_bytes())
    assert fields(path, Config.of({"fields.effort": 0.001})).primitives > 1000
    assert (SlidingWindow(Config())._device, backends.radiance_device("ngp", "auto")) == ("cpu", "cuda")
    assert caplog.text.count("fitting Gaussians on the CPU, since gsplat cannot run: the CUDA toolkit's nvcc") == 1


def test_the_gpu_check_runs_from_a_checkout_with_few_libraries(tmp_path):
    script = """
import runpy, sys
sys.modules.update(dict.fromkeys("rclpy open3d open_clip pydantic shapely pyproj gsplat openai torchvision".split()))
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and __import__("os")._exit(9))
runpy.run_module("cityvg_ros.gpu_check", run_name="__main__")
"""
    command = [sys.executable, "-c", script, "--device", "cpu", "--small", "--seconds", "3000"]
    root, env = Path(__file__).parents[2], {"HF_HOME": str(tmp_path), "OMP_WAIT_POLICY": "PASSIVE"}
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"{len(runner.CHECKS)} ok, 0 skipped, 0 failed")


def test_the_gpu_check_catches_stale_results_errors_and_a_lack_of_time(monkeypatch):
    """The first network that is loaded is that of the device under test."""
    made, call = count(), CudaGraphed.__call__

    def stale(self, *arrays):
        if "is_spoilt" not in vars(self):
            self.is_spoilt, self.first = not next(made), call(self, *arrays)
        return (
            [np.resize(self.first[0], x.shape) for x in call(self, *arrays)] if self.is_spoilt else call(self, *arrays)
        )

    monkeypatch.setattr(CudaGraphed, "__call__", stale)
    monkeypatch.setattr("cityvg_ros.gpu_check.networks.spread", map)
    monkeypatch.setattr("cityvg_ros.gpu_check.networks.picture", lambda *size: fixtures.picture(200, 400, size[2]))
    monkeypatch.setattr("cityvg_ros.models.encoders.siglip_tower.TextTower.encode", no_kernels)
    shapes, text, lifting = runner.run_checks("cpu", ["shapes", "text", "lifting"], True, 3000)
    assert (shapes.status, text.status, lifting.status) == ("FAILED", "FAILED", "ok")
    assert ("allowed, in picture" in shapes.detail, "no kernel image" in text.detail) == (True, True)
    assert "out of time" in next(runner.run_checks("cpu", ["text"], True, 0)).detail
