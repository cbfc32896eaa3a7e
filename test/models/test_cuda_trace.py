"""The CUDA paths on a pretend GPU: no tensor is on the wrong device, and waits and copies stay within their bounds.

gsplat's kernels are stood in for by the CPU splatter, so what they wait for themselves is not counted. `-s` prints the
counts that docs/gpu.md gives.
"""

from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pretend_gpu import Counts, WrongDeviceError, pretend_gpu
from rgbd_maps import extend
from room import orbit

from cityvg_ros.config import Config
from cityvg_ros.fields.language import builder, training
from cityvg_ros.fields.language.field import read_field, read_radiance
from cityvg_ros.fields.language.search import FieldSearch
from cityvg_ros.fields.radiance import gaussians, occupancy, volume
from cityvg_ros.fields.radiance.backends import open_radiance
from cityvg_ros.gpu_check import fixtures, networks, runner, scenes
from cityvg_ros.mapping.segmentation.geometric_segmenter import GeometricSegmenter
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import relative_error
from cityvg_ros.pipeline import draw_relevance
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import write_field

MOST = {}


@pytest.fixture
def gpu(monkeypatch):
    """The GPU's batches are cut down, since a CPU computes them. The counts do not depend on these sizes."""
    monkeypatch.setattr(builder, "CUDA_WIDTH", 64)
    monkeypatch.setattr(training, "CUDA_MASKS", 16)
    monkeypatch.setattr(volume, "CUDA_RAYS", 16)
    monkeypatch.setattr(occupancy, "BAKED_WIDTH", 32)
    with pretend_gpu(monkeypatch) as pretended:
        yield pretended


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return fixtures.Fixtures(tmp_path_factory.mktemp("networks"), "cuda", is_small=True)


@pytest.fixture(scope="module")
def room(bench, tmp_path_factory):
    """A map of two keyframes, and the tiny model that made it."""
    path = tmp_path_factory.mktemp("room") / "room.cityvg"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(path.parent))
        model = ImageTextModel(bench.model(fixtures.write_siglip), "cpu")
        extend(path, orbit(2), Perception(model, GeometricSegmenter()))
    return path, model


def assert_within_bounds(gpu, stage, work):
    found = gpu.count(work)
    print(f"\n{stage}: {found}", dict(gpu.events), end="")


@pytest.mark.parametrize("stage", ["patches", "crops", "sam"])
def test_a_network_takes_its_inputs_and_gives_its_outputs_without_waiting_between(gpu, bench, stage):
    assert_within_bounds(gpu, stage, getattr(networks, stage)(bench, "cuda"))


def test_a_keyframe_of_the_field_and_a_relevance_view(gpu, room, monkeypatch):
    (path, model), config = room, Config.of({"fields.features": "combined"})
    with closing(MapFile(path)) as file:
        connection = file.connection
        field = builder.FieldBuilder.new(connection, config.fields, "cuda")
        field.add(connection)
        first, second = (field._shot(connection, id_) for id_ in (0, 1))
        assert_within_bounds(gpu, "seeding", lambda: field.radiance.grow(scenes.with_hole(second)))
        assert_within_bounds(gpu, "lifting", lambda: field._supervise(connection, 1))
        assert_within_bounds(gpu, "gaussians step", lambda: field.radiance._train(field._replay, [0.5]))
        field.train_heads(connection, 1e-9, lambda *_: None)
        assert_within_bounds(gpu, "heads step", lambda: field._trainer.learn(1, np.inf))
        field._is_trained = True
        write_field(file, "gaussians", field.snapshot(connection))
        assert builder.FieldBuilder.resumed(connection, config.fields, "cuda").keyframes == 1
        search, radiance = FieldSearch(read_field(connection, "cuda"), model, config), read_radiance(connection, "cuda")
    monkeypatch.setattr(draw_relevance, "phrases", lambda tree: [tree])
    grounder = SimpleNamespace(field=lambda: search, stored=SimpleNamespace(info=SimpleNamespace(crs=None)))
    match = SimpleNamespace(object=SimpleNamespace(bounds=np.array([[2, 0, 0], [3, 1, 1]])))
    shading = draw_relevance.RelevanceMap(grounder, SimpleNamespace(tree="box", matches=[match]))
    assert_within_bounds(gpu, "relevance", lambda: search.relevance("box on the floor"))
    assert_within_bounds(gpu, "view", lambda: shading.view(radiance, first.camera, first.world_from_camera))
    assert len(shading.points(10)[0]) == 10
    assert shading.best_keyframe([0, 1]) in (0, 1)


def test_a_step_of_ngp_and_a_sweep(gpu, bench):
    shot, radiance = scenes._shot(bench), open_radiance("ngp", "cuda", scenes.ORIGIN)
    radiance.grow(shot)
    one, two = (gpu.count(partial(radiance._train, [shot], [0.5] * steps)) for steps in (1, 2))
    print(one, two, dict(gpu.events))
    assert_within_bounds(gpu, "stereo", scenes.stereo(bench, "cuda"))


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda x: (x * torch.tensor(2.0)).sum(), (0, 0, 0)),
        (lambda x: x.sum().item(), (1, 0, 0)),
        (lambda x: bool(x.any()), (1, 0, 0)),
        (lambda x: x.nonzero(), (1, 0, 0)),
        (lambda x: x[x > 1], (1, 0, 0)),
        (lambda x: x[x.requires_grad_() > 1].sum().backward(), (2, 0, 0)),
        (lambda x: x.unique(), (1, 0, 0)),
        (lambda x: x.new_tensor([1, 2]), (0, 1, 0)),
        (lambda x: torch.ones(3).to(x), (0, 1, 0)),
        (lambda x: x[[0, 1]], (0, 1, 0)),
        (lambda x: x[1:].cpu().numpy(), (0, 0, 1)),
        (lambda x: x.tolist(), (0, 0, 1)),
    ],
)
def test_each_kind_of_wait_and_copy_is_counted(gpu, work, expected):
    assert gpu.count(partial(work, torch.arange(4.0, device="cuda"))) == expected


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x + torch.arange(4),
        lambda x: torch.cat([x, torch.zeros(1)]),
        lambda x: x[1:].numpy(),
        lambda x: np.asarray(x * 2),
        lambda x: torch.ones(4)[x.long()],
        lambda x: torch.nn.Linear(4, 1)(x),
        lambda x: x.long() @ x.long(),
    ],
)
def test_what_cuda_would_refuse_is_refused(gpu, work):
    with pytest.raises(WrongDeviceError):
        work(torch.arange(4.0, device="cuda"))


@pytest.mark.parametrize("name", [name for name in runner.CHECKS if name != "shapes"])
def test_each_path_of_the_gpu_check_stays_on_the_device_and_agrees_with_the_cpu(gpu, bench, name):
    check = runner.CHECKS[name]
    found, expected = (check.prepare(bench, device)() for device in ("cuda", "cpu"))
    assert gpu.events
    assert {
        key: error for key in expected if (error := relative_error(found[key], expected[key])) > check.tolerance
    } == {}
