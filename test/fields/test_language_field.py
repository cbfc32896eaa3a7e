"""The real image-text model runs here, on the real garage and on a synthetic room whose boxes are known."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import plyfile
import pytest
import torch
from rgbd_maps import extend
from room import orbit

from cityvg_ros import pipeline
from cityvg_ros.config import Config, FieldsConfig
from cityvg_ros.errors import InputError, MapError, ModelError
from cityvg_ros.fields.language.builder import FieldBuilder
from cityvg_ros.fields.language.field import Field, Table, read_field
from cityvg_ros.fields.language.regions import Voxels, find_groups, pooled
from cityvg_ros.fields.language.relevance import CANONICAL, KINDS_SHARE, LiftedFeatures, Rivals, TrainedFeatures
from cityvg_ros.fields.language.supervision import MaskSemantics, MaskSupervision
from cityvg_ros.fields.language.training import LEVELS, SLOTS, LiftedMasks
from cityvg_ros.fields.radiance.base import Weights
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, grown
from cityvg_ros.mapping.graph.scene_graph import SceneGraph
from cityvg_ros.pipeline.draw_relevance import highlight
from cityvg_ros.scene.model.objects import FIRST_REGION_ID
from cityvg_ros.scene.model.sensor_data import Masks
from cityvg_ros.scene.model.vocabulary import SHARPNESS
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.scene.storage.learned_store import read_field_info, write_field

THINGS = {
    "red": (Boxes.of((2.5, 0.32, 0.35), (0.6, 0.6, 0.7)), (200, 30, 30)),
    "blue": (Boxes.of((2.6, -0.32, 0.45), (0.5, 0.6, 0.9)), (30, 50, 200)),
}
FAR = np.array([500_000, 5_000_000, 300])
QUICK = {"device": "cpu", "fields.effort": 0.04}
PAPER = {"device": "cpu", "method": "spatial_reasoner"}


def read(path):
    with snapshot(path) as connection:
        return read_field(connection, "cpu")


def within(field, box, margin):
    low, high = grown(box.bounds + FAR - field.origin, margin)
    points = field.points[field.solid, :3].numpy()
    return torch.as_tensor(np.flatnonzero(((points > low) & (points < high)).all(1) & (points[:, 2] > low[2] + 0.1)))


@pytest.fixture(scope="module")
def room(tmp_path_factory, perception):
    path = tmp_path_factory.mktemp("fields") / "room.cityvg"
    extend(path, orbit(things=THINGS, offset=FAR), perception)
    return path


@pytest.fixture(scope="module")
def room_field(room):
    path = shutil.copy(room, room.with_name("trained.cityvg"))
    pipeline.fields(path, Config.of(QUICK))
    return read(path)


@pytest.fixture(scope="module")
def garage(garage_map, cityvg):
    path = shutil.copy(garage_map, garage_map.with_name("field.cityvg"))
    done = cityvg("fields", path, *(f"--set={key}={value}" for key, value in QUICK.items()))
    assert done.returncode == 0, done.stderr
    assert "1 keyframes" in done.stdout
    return path


@pytest.mark.parametrize("seed", range(4))
def test_each_primitive_keeps_its_best_masks_at_each_level(seed):
    rng, count, lifted, offers = np.random.default_rng(seed), 30, LiftedMasks.empty(torch.arange(30) * 2), {}
    for view in range(6):
        masks = Masks(rng.integers(5, size=(9, 8)).astype(np.uint16), rng.random((7, 5)) < 0.5)
        keys, scale = np.arange(7, dtype=np.int32) + 256 * view, np.exp(rng.uniform(-2, 1, 7)).astype(np.float32)
        semantics = MaskSemantics(np.zeros((7, 2)), *rng.uniform(0.1, 1, (2, 7)).astype(np.float32))
        index, weight = rng.integers(count, size=(9, 8, 2)), rng.random((9, 8, 2)).astype(np.float32)
        lifted.add(
            MaskSupervision(keys, masks, np.zeros((7, 3)), scale, semantics),
            Weights(*map(torch.tensor, (index, weight))),
        )
        for primitive in np.unique(index):
            own = (weight * (index == primitive)).sum(-1)
            share = np.array([own[masks[mask]].sum() for mask in range(7)]) / own.sum()
            merit = share**2 * min(2 * own.sum(), 1) * semantics.score * semantics.quality**0.5
            for level in set(levels := np.searchsorted(LEVELS, scale)):
                best = np.where(levels == level, merit, -1).argmax()
                offers.setdefault((primitive, level), []).append((merit[best], keys[best]))
    survivors = lifted.following(torch.cat([torch.arange(10, 30) * 2, torch.tensor([99])]))
    for (primitive, level), offered in offers.items():
        wanted = {key for merit, key in sorted(offered)[-SLOTS:] if merit > 0}
        assert {*lifted.key[primitive, level][lifted.weight[primitive, level] > 0].tolist()} == wanted
    assert torch.equal(survivors.key[:20], lifted.key[10:])
    assert not survivors.weight[20].any()


@pytest.mark.parametrize("kind", ["lifted", "trained"])
def test_log_odds_are_those_of_the_whole_embeddings(room_field, kind):
    field, rows = room_field, torch.arange(0, len(room_field.solid), 50)
    texts = 0.1 * field.table.embedding[: len(CANONICAL) + 4]

    def odds_of(embeddings):
        own, canonical, kinds = (SHARPNESS * embeddings @ texts.T).tensor_split([1, 1 + len(CANONICAL)], 1)
        return own[:, 0] - (1 - KINDS_SHARE) * canonical.amax(1) - KINDS_SHARE * kinds.exp().sum(1).log()

    if kind == "lifted":
        features = LiftedFeatures(field, Rivals(texts[1:]))
        expected = (odds_of(field.table.embedding)[features.slot[rows]] * features.shares(0.5, rows)).sum(1)
    else:
        features, heads = TrainedFeatures(field, field.heads, Rivals(texts[1:])), field.heads
        inputs = heads.at_scale(heads.encode(field.points[field.solid[rows]]), torch.tensor(0.5))
        expected = odds_of(torch.nn.functional.normalize(heads.embedding(heads.language(inputs)), dim=1))
    assert expected.max() - expected.min() > 0.4
    assert torch.allclose(features.odds(0.5, texts[0])[rows], expected, atol=0.1)  # bfloat16 has 8 bits


def groups_of(field, features, odds, is_completed=True):
    voxels = Voxels.of(field.points[field.solid, :3].numpy(), features.instances(0.5).numpy(), 0.5)
    return [group.rows for group in find_groups(voxels, odds.numpy(), is_completed)]


def iou_of(rows, others):
    return len(np.intersect1d(rows, others)) / len(np.union1d(rows, others))


def test_lifted_masks_part_two_things_that_touch():
    points = torch.cartesian_prod(torch.arange(-0.5, 0.5, 0.02), torch.arange(0, 0.5, 0.02), torch.zeros(1))
    slot, ones = (torch.arange(1250)[:, None] >= 625).int(), torch.ones(len(points))
    center = torch.tensor([[-0.25, 0.25, 0], [0.25, 0.25, 0]])
    table = Table(torch.arange(2), torch.eye(2), torch.full((2,), 0.4), center, torch.ones(2), center, torch.zeros(2))
    field = Field(FAR, points, ones, slot, ones[:, None], table, None)
    groups = groups_of(field, LiftedFeatures(field, Rivals(torch.eye(2))), ones)
    assert sorted(sorted(rows) for rows in groups) == [[*range(625)], [*range(625, 1250)]]


def test_the_trained_instance_field_parts_two_things_that_touch(room_field):
    features = TrainedFeatures(room_field, room_field.heads, Rivals(room_field.table.embedding))
    red, blue = (within(room_field, box, 0.03) for box, _ in THINGS.values())
    odds = torch.full((len(room_field.solid),), -9.0)
    odds[red] = odds[blue] = 5
    assert max(iou_of(rows, red) for rows in groups_of(room_field, features, odds)) > 0.7


@pytest.mark.parametrize("kind", ["lifted", "trained"])
def test_the_instance_graph_completes_a_thing_of_which_only_the_top_is_relevant(room_field, kind):
    field, rivals = room_field, Rivals(room_field.table.embedding)
    features = LiftedFeatures(field, rivals) if kind == "lifted" else TrainedFeatures(field, field.heads, rivals)
    red, odds = within(field, THINGS["red"][0], 0.03), torch.full((len(field.solid),), -9.0)
    height = field.points[field.solid[red], 2]
    odds[red[height > height.max() - 0.1]] = 5
    completed, alone = (max(iou_of(rows, red) for rows in groups_of(field, features, odds, on)) for on in (True, False))
    assert completed > 0.7
    assert alone < 0.5


def test_relevance_peaks_within_a_thing_and_not_on_a_brighter_speck_beside_it():
    points = np.mgrid[:40, :20, :1].reshape(3, -1).T * 0.03
    is_thing = points[:, 0] < 0.59
    odds = np.where(is_thing, 3.0, -6.0)
    odds[410] = 4
    voxels = Voxels.of(points, is_thing[:, None].astype(np.float32), 0.4)
    peak = points[pooled(odds, [*find_groups(voxels, odds, True)]).argmax()]
    assert not is_thing[odds.argmax()]
    assert np.linalg.norm(peak - points[is_thing].mean(0)) < 0.05


@pytest.mark.parametrize("backend", ["gaussians", "ngp", "nerf"])
def test_every_back_end_finds_the_motorcycle_and_refuses_a_giraffe(garage, tmp_path, backend):
    path = shutil.copy(garage, tmp_path / "map")
    if backend != "gaussians":
        pipeline.fields(path, Config.of(QUICK | {"fields.backend": backend}))
    truth = pipeline.ground(path, "the motorcycle").matches[0].object
    for kind in ("trained", "lifted", "combined"):
        grounder = pipeline.open_scene(path, Config.of(PAPER | {"fields.features": kind}))
        answer = grounder.ground("the motorcycle")
        assert answer.matches[0].object.id >= FIRST_REGION_ID
        # From one view, the floor that shows between its wheels looks like it too.
        assert bounds_iou(answer.matches[0].object.bounds, truth.bounds) > 0.1
        assert f"{kind} field" in answer.reasoning
        field = grounder.field().field
        # Many are equally bright, so no single one is the brightest.
        brightest = field.points[highlight(grounder.field(), answer).topk(20).indices, :3].numpy() + field.origin
        assert (truth.box.distance_to(brightest[:, :2]) < 0.3).mean() >= 0.8
        assert grounder.ground("the giraffe").status is pipeline.Status.NOT_FOUND


def test_the_default_method_asks_the_field_for_what_no_object_covers(garage, garage_map, tmp_path, cityvg):
    path, truth = shutil.copy(garage, tmp_path / "map"), pipeline.ground(garage, "the motorcycle").matches[0].object
    assert truth.id < FIRST_REGION_ID
    with closing(MapFile(path)) as file, file.transaction() as revision:
        objects = object_store.read_objects(file.connection, grown(truth.bounds[:, :2], 99))
        gone = [thing.id for thing in objects if bounds_iou(thing.bounds, truth.bounds) > 0.003]
        object_store.remove_objects(file.connection, revision, dict.fromkeys(gone))
    with closing(MapFile(path)) as file:
        SceneGraph(file.connection).update(file)
    done = cityvg("ground", path, "the motorcycle", "--json", "--picture", tmp_path / "views.png")
    found = json.loads(done.stdout)["objects"][0]
    assert found["id"] >= FIRST_REGION_ID
    assert bounds_iou(np.array([found["bounds"]["min"], found["bounds"]["max"]]), truth.bounds) > 0.25
    assert (tmp_path / "views.png").stat().st_size > 10_000


def test_keyframes_count_at_once_and_a_builder_carries_on_from_a_snapshot(room, tmp_path):
    path, config = shutil.copy(room, tmp_path / "map"), FieldsConfig(max_primitives=20_000)
    with closing(MapFile(path)) as file:
        for added in (2, 3):
            builder = FieldBuilder.resumed(file.connection, config, "cpu")
            for _ in range(added):
                builder.add(file.connection)
            write_field(file, "gaussians", builder.snapshot(file.connection))
            field = read(path)
            assert {*(field.table.key >> 8).tolist()} == {*range(builder.keyframes)}
            assert len(within(field, THINGS["red"][0], 0.03)) > 100
            assert (field.heads is None) == (added == 2)
            builder.refine(file.connection, 0.5)
            write_field(file, "gaussians", builder.snapshot(file.connection))
    assert builder.keyframes == 5
    assert len(read(path).points) <= 20_000


def test_gaussians_are_exported_as_a_splat_ply(garage, garage_map, tmp_path):
    pipeline.export(garage, tmp_path / "garage.splat.ply")
    vertices, field = plyfile.PlyData.read(tmp_path / "garage.splat.ply")["vertex"], read(garage)
    assert np.allclose(vertices["z"], field.points[:, 2].numpy() + field.origin[2], atol=1e-3)
    with pytest.raises(InputError, match="has no Gaussians"):
        pipeline.export(garage_map, tmp_path / "none.splat.ply")


def test_what_cannot_have_a_field_says_so(garage_map, office, tmp_path, cityvg):
    with pytest.raises(MapError, match="run `cityvg fields`"):
        pipeline.ground(garage_map, "the motorcycle", Config.of(PAPER))
    pipeline.map([office], tmp_path / "boxes")
    for path, cause in (
        (office, "not a map"),
        (tmp_path / "boxes", "no camera keyframes"),
        (tmp_path / "no", "No such"),
    ):
        done = cityvg("fields", path)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert cause in done.stderr
    assert not (tmp_path / "no").exists()


def test_running_out_of_gpu_memory_loses_nothing(garage, tmp_path, monkeypatch):
    def fail(*_):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory.\nTried to allocate")

    path = shutil.copy(garage, tmp_path / "map")
    monkeypatch.setattr(FieldBuilder, "fit", fail)
    with pytest.raises(ModelError, match="GPU is out of memory"):
        pipeline.fields(path, Config.of(QUICK))
    with snapshot(path) as copy, snapshot(garage) as original:
        assert read_field_info(copy) == read_field_info(original)
    monkeypatch.setattr(LiftedFeatures, "odds", fail)
    grounder = pipeline.open_scene(path)
    assert grounder.ground("the motorcycle").matches
    assert "The field was not asked: the GPU is out of memory" in grounder.ground("the giraffe").reasoning


@pytest.mark.parametrize("damage", ["UPDATE field_arrays SET npy = x'00'", "DELETE FROM field_arrays"])
def test_a_damaged_field_is_named(garage, tmp_path, damage):
    path = shutil.copy(garage, tmp_path / "map")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(damage)
    with pytest.raises(MapError, match="field in the map is damaged"):
        pipeline.ground(path, "the motorcycle", Config.of(PAPER))


def test_a_part_is_sought_on_its_whole(garage, garage_map):
    grounder = pipeline.open_scene(garage)
    whole = grounder.ground("the motorcycle").matches[0].object
    for text in ("the wheel of the motorcycle", "the engine of the motorcycle"):
        part = grounder.ground(text).matches[0].object
        assert part.box.volume < 0.5 * whole.box.volume
        assert whole.box.distance_to(part.box.center[None, :2]) < 0.1
    # With no field to look in, the whole must not pass for its part.
    answer = pipeline.ground(garage_map, "the chimney of the motorcycle")
    assert answer.status is pipeline.Status.AMBIGUOUS
    assert "does not show its 'chimney'" in answer.reasoning
