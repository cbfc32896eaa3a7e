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

from cityvg_ros.config import Config
from cityvg_ros.fields.language import builder, training
from cityvg_ros.fields.language.field import read_field, read_radiance
from cityvg_ros.fields.language.search import FieldSearch
from cityvg_ros.fields.radiance import gaussians, occupancy, volume
from cityvg_ros.fields.radiance.backends import open_radiance
from cityvg_ros.fields.radiance.networks import HashGrid
from cityvg_ros.gpu_check import fixtures, networks, runner, scenes
from cityvg_ros.models.runtime import relative_error
from cityvg_ros.pipeline import draw_relevance
from cityvg_ros.scene.model.objects import Observation
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe, Masks
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import write_field

MOST = {
    "patches": Counts(waits=0, uploads=1, downloads=1),
    "crops": Counts(waits=0, uploads=2, downloads=1),
    "sam": Counts(waits=0, uploads=2, downloads=3),
    "seeding": Counts(waits=5, uploads=7, downloads=0),
    "lifting": Counts(waits=3, uploads=10, downloads=2),
    "a step of the Gaussians": Counts(waits=2, uploads=2, downloads=0),
    "a step of the heads": Counts(waits=0, uploads=3, downloads=0),
    "a new phrase": Counts(waits=2, uploads=2, downloads=3),
    "a relevance view": Counts(waits=1, uploads=2, downloads=1),
    "a step of NGP": Counts(waits=2, uploads=2, downloads=0),
    "stereo": Counts(waits=0, uploads=8, downloads=2),
}
CONFIG = Config.of({"fields.features": "combined"})


@pytest.fixture
def gpu(monkeypatch):
    """The GPU's batches and NGP's table are cut down, since a CPU computes them."""
    monkeypatch.setattr(training, "CUDA_MASKS", 16)
    monkeypatch.setattr(volume, "CUDA_RAYS", 16)
    monkeypatch.setattr(occupancy, "BAKED_WIDTH", 32)
    monkeypatch.setattr(
        "cityvg_ros.fields.radiance.networks.HashGrid",
        lambda levels, features, _, *sizes: HashGrid(levels, features, 14, *sizes),
    )
    with pretend_gpu(monkeypatch) as pretended:
        yield pretended


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return fixtures.Fixtures(tmp_path_factory.mktemp("networks"), "cuda", is_small=True)


@pytest.fixture
def file(bench, tmp_path):
    """A map of two keyframes side by side, with a hole in their depth, and the quarters of the view as masks."""
    shot = scenes.with_hole(scenes.made_up_shot(bench))
    masks = Masks(np.arange(4, dtype=np.uint16).reshape(2, 2).repeat(24, 0).repeat(32, 1), np.eye(4, dtype=bool))
    looks = np.round(127 * scenes.EMBEDDINGS).astype(np.int8)
    with closing(MapFile(tmp_path / "map.cityvg")) as opened:
        with opened.transaction():
            for id_ in (0, 1):
                pose = np.eye(4)
                pose[0, 3] = -id_
                views = (
                    Frame(shot.color, shot.depth, shot.camera, pose, id_),
                    Keyframe(shot.camera, pose, id_, shot.depth, masks, None),
                )
                seen = [(-1, Observation(id_, mask, id_, 1, (0, 0, 0), looks[mask])) for mask in range(4)]
                keyframe_store.put_observations(opened.connection, seen)
                keyframe_store.add_keyframe(
                    opened.connection, keyframe_store.keyframe_row(id_, *views, np.zeros(0), "")
                )
        yield opened


@pytest.fixture
def field(gpu, file):
    """The field after the first keyframe."""
    made = builder.FieldBuilder.new(file.connection, CONFIG.fields, "cuda")
    made.add(file.connection)
    return made


def assert_within_bounds(gpu, stage, found):
    assert any(found)
    assert all(np.less_equal(found, MOST[stage])), f"{stage} has {found}: {dict(gpu.events)}"
    print(f"\n{stage}: {found}", end=" ")


@pytest.mark.parametrize("stage", ["patches", "crops", "sam"])
def test_a_network_takes_its_inputs_and_gives_its_outputs_without_waiting_between(gpu, bench, stage):
    assert_within_bounds(gpu, stage, gpu.count(getattr(networks, stage)(bench, "cuda")))


def seed(gpu, field, file):
    assert_within_bounds(gpu, "seeding", gpu.count(partial(field.radiance.grow, field._shot(file.connection, 1))))


def test_a_keyframe_of_the_field(gpu, field, file):
    seed(gpu, field, file)
    assert_within_bounds(gpu, "lifting", gpu.count(partial(field._supervise, file.connection, 1)))
    assert_within_bounds(gpu, "a step of the Gaussians", gpu.count(partial(field.radiance._train, field._replay, [0])))
    field._trainer.refresh(partial(builder.read_semantics, file.connection))
    assert_within_bounds(gpu, "a step of the heads", gpu.count(partial(field._trainer.learn, 1, np.inf)))


def test_seeding_fails_the_trace_if_it_goes_by_the_host(gpu, field, file, monkeypatch):
    filled = gaussians.filled
    monkeypatch.setattr(gaussians, "filled", lambda depth: filled(depth.cpu()).to(depth.device))
    with pytest.raises(AssertionError, match="downloads=1"):
        seed(gpu, field, file)
    monkeypatch.setattr(gaussians, "filled", lambda depth: filled(depth.cpu()))
    with pytest.raises(WrongDeviceError):
        seed(gpu, field, file)


def test_a_relevance_view_of_a_saved_field(gpu, field, file, monkeypatch):
    connection, shot = file.connection, field._replay[0]
    monkeypatch.setattr(builder, "CUDA_STEPS", 2)
    field.train_heads(connection, np.inf, lambda *_: None)
    write_field(file, "gaussians", field.snapshot(connection))
    assert builder.FieldBuilder.resumed(connection, CONFIG.fields, "cuda").keyframes == 1
    search = FieldSearch(read_field(connection, "cuda"), scenes.phrase_model(), CONFIG)
    monkeypatch.setattr(draw_relevance, "phrases", lambda tree: [tree])
    grounder = SimpleNamespace(field=lambda: search, stored=SimpleNamespace(info=SimpleNamespace(crs=None)))
    match = SimpleNamespace(object=SimpleNamespace(bounds=np.array([[-2, -2, 1], [0, 0, 4]])))
    shading = draw_relevance.RelevanceMap(grounder, SimpleNamespace(tree="the first", matches=[match]))
    assert_within_bounds(gpu, "a new phrase", gpu.count(partial(search.relevance, "the same")))
    view = partial(shading.view, read_radiance(connection, "cuda"), shot.camera, shot.world_from_camera)
    assert_within_bounds(gpu, "a relevance view", gpu.count(view))
    assert (view().max() > 0.5, len(shading.points(10)[0]), shading.best_keyframe([0, 1])) == (True, 10, 0)


def test_a_step_of_ngp_and_a_view_of_stereo(gpu, bench):
    shot, radiance = scenes.made_up_shot(bench), open_radiance("ngp", "cuda", scenes.ORIGIN)
    radiance.grow(shot)
    one, two = (gpu.count(partial(radiance._train, [shot], [0] * steps)) for steps in (1, 2))
    assert_within_bounds(gpu, "a step of NGP", Counts(*np.subtract(two, one).tolist()))
    assert_within_bounds(gpu, "stereo", gpu.count(scenes.stereo(bench, "cuda")))


@pytest.mark.parametrize("backend", ["gaussians", "nerf"])
def test_an_empty_scene_and_a_view_of_nothing(gpu, bench, backend):
    shot, radiance = scenes.made_up_shot(bench), open_radiance(backend, "cuda", scenes.ORIGIN)
    for pose in (shot.world_from_camera, np.diag([-1.0, 1, -1, 1])):
        painted = radiance.paint(radiance.primitives().color, shot.camera, pose)
        assert not (painted.any() or radiance.render(shot.camera, pose).opacity.any())
        assert not radiance.weights(shot.camera, pose).weight.any()
        radiance.fit([shot], effort=1e-9)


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
