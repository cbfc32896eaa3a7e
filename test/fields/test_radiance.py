import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from plyfile import PlyData
from room import look, render

from cityvg_ros.errors import InputError, MapError
from cityvg_ros.fields.radiance import base, compositing, ray_marching, splat_cpu, splat_cuda, sweep_cpu, sweep_cuda
from cityvg_ros.fields.radiance.backends import BACKENDS, open_radiance
from cityvg_ros.fields.radiance.base import Shot
from cityvg_ros.fields.radiance.gaussian_parameters import write_splat_ply
from cityvg_ros.fields.radiance.hole_filling import filled, filled_by_torch
from cityvg_ros.fields.radiance.networks import HashGrid, interpolate
from cityvg_ros.fields.radiance.projection import project
from cityvg_ros.fields.radiance.splat_cpu import Ellipsoids
from cityvg_ros.fields.radiance.stereo import estimate_depth
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply, invert

UTM = np.array([512345.678, 5412345.678, 310.0])
LENS = Camera(40, 36, 42.0, 45.0, 18.7, 17.2)
VIEW = invert(look((0.3, -0.2, 0.1), (2, 0.3, 0.4)))
STEPS = {"gaussians": 40, "ngp": 80, "nerf": 120}


def shot_from(angle, width=64, depth=True, **options):
    """The room, with a pattern fixed to its surfaces."""
    pose = look((2.6 - 2.3 * np.cos(angle), 2.3 * np.sin(angle), 1.4), (2.6, 0, 0.3))
    frame = render(pose, offset=UTM, **options)
    waves = np.random.default_rng(1).normal(0, 14, (3, 12))
    pattern = np.sin(apply(pose, frame.camera.unproject(frame.depth)) @ waves).sum(-1, keepdims=True)
    color = (frame.color * (0.8 + 0.06 * pattern)).clip(0, 255).astype(np.uint8)
    return Shot.of(color, frame.depth if depth else None, frame.camera, frame.world_from_camera, width)


def seen_by(scene, shot):
    return scene.render(shot.camera, shot.world_from_camera)


def depth_error(scene, shot):
    return np.abs(seen_by(scene, shot).depth.numpy() / shot.depth - 1)


def color_error(scene, shot):
    return np.abs(seen_by(scene, shot).color.numpy() - shot.color / 255).mean()


def grown(backend, shots, **options):
    scene = open_radiance(backend, "cpu", UTM, **options)
    for shot in shots:
        scene.grow(shot)
    return scene


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """The tensors here are small, and threads that wait for each other are slow on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def shots():
    return [shot_from(angle) for angle in np.linspace(-0.5, 0.5, 5)]


@pytest.fixture(scope="module")
def held_out():
    return shot_from(0.12)


@pytest.fixture(scope="module", params=BACKENDS)
def scene(request, shots):
    scene = open_radiance(request.param, "cpu", UTM)
    scene.fit(shots, STEPS[request.param] / scene._fit_steps)
    return scene


@pytest.fixture
def blobs():
    """Large and small, faint and opaque, inside the picture and beyond its margin."""
    random = np.random.default_rng(0)
    local = np.column_stack([random.uniform(-0.8, 0.8, (300, 2)), np.ones(300)]) * random.uniform(1, 3, (300, 1))
    quats, opacities = random.normal(size=(300, 4)), random.uniform(-0.1, 1.2, 300).clip(0.002, 1)
    quats /= np.linalg.norm(quats, axis=1, keepdims=True)
    parts = apply(invert(VIEW), local), quats, np.exp(random.uniform(-5, -0.3, (300, 3))), opacities
    return Ellipsoids(*(torch.tensor(part, dtype=torch.float32, requires_grad=True) for part in parts))


def plain_weights(blobs):
    """(H, W, N) weights of every Gaussian in every pixel."""
    means, quats, scales, opacities = (part.double() for part in blobs)
    view, (w, v) = torch.tensor(VIEW), quats.split([1, 3], 1)
    cross = torch.linalg.cross(torch.eye(3).double()[None], v[:, None])
    axes = view[:3, :3] @ (torch.eye(3) + 2 * w[..., None] * cross + 2 * cross @ cross) * scales[:, None]
    local = means @ view[:3, :3].T + view[:3, 3]
    focal, centre = torch.tensor([LENS.fx, LENS.fy]), torch.tensor([LENS.cx, LENS.cy]).double()
    size, slope = torch.tensor([LENS.width, LENS.height]), local[:, :2] / local[:, 2:]
    held = slope.clamp((-0.15 * size - centre - 0.5) / focal, (1.15 * size - centre - 0.5) / focal)
    jacobian = torch.cat([torch.eye(2).expand(len(held), 2, 2), -held[..., None]], 2) * focal[:, None]
    arms = jacobian / local[:, 2, None, None] @ axes
    conic = torch.linalg.inv(arms @ arms.mT + 0.3 * torch.eye(2))
    pixels = torch.stack(torch.meshgrid(torch.arange(LENS.width), torch.arange(LENS.height), indexing="xy"), -1)
    offset = pixels[:, :, None] - (slope * focal + centre)  # (H, W, N, 2)
    alpha = (opacities * torch.exp(-0.5 * torch.einsum("hwni,nij,hwnj->hwn", offset, conic, offset))).clamp(max=0.999)
    order = local[:, 2].argsort()
    alpha = (alpha * (alpha >= 1 / 255))[..., order]
    after = (1 - alpha).cumprod(-1)
    return (alpha * after / (1 - alpha) * (after > 1e-4))[..., order.argsort()].float()


def assert_splats_as_plain(splatter, blobs, device):
    random = torch.Generator().manual_seed(0)
    values, pull = torch.rand(300, 5, generator=random).requires_grad_(), torch.randn(36, 40, 6, generator=random)
    weights, moved = plain_weights(blobs), Ellipsoids(*(part.to(device) for part in blobs))
    expected = torch.cat([weights @ values, weights.sum(-1, keepdim=True)], -1)
    picture, opacity = splatter.splat(moved, values.to(device), LENS, VIEW)
    found = torch.cat([picture, opacity[..., None]], -1).cpu()
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    ours, theirs = (torch.autograd.grad((each * pull).sum(), [*blobs, values]) for each in (found, expected))
    for mine, true in zip(ours, theirs, strict=True):
        if mine.shape[-1] == 4:  # only turns matter, not the length of a quaternion
            mine, true = (each - blobs.quats * (each * blobs.quats).sum(1, keepdim=True) for each in (mine, true))
        assert (mine - true).norm() < 2e-3 * true.norm()
    with torch.no_grad():
        strongest = splatter.strongest(moved, LENS, VIEW)
        torch.testing.assert_close(splatter.paint(moved, values.to(device), LENS, VIEW), picture)
    torch.testing.assert_close(strongest.weight.cpu(), weights.topk(4).values, atol=2e-3, rtol=0)
    torch.testing.assert_close(strongest.weight.cpu(), weights.gather(2, strongest.index.cpu()), atol=2e-3, rtol=0)


def projected(blobs):
    lens = np.array([LENS.fx, LENS.fy, LENS.cx + 0.5, LENS.cy + 0.5, LENS.width, LENS.height])
    return torch.from_numpy(project(*(part.detach().numpy() for part in blobs), VIEW, lens))


def test_the_cpu_splatter_matches_plain_torch_in_values_and_gradients(blobs):
    assert_splats_as_plain(splat_cpu, blobs, "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="gsplat's rasterizer needs CUDA")
def test_gsplat_matches_the_same_reference_and_the_cpu_splatter(blobs):
    assert not splat_cuda.gsplat_problem("cuda")
    assert_splats_as_plain(splat_cuda, blobs, "cuda")
    theirs = splat_cuda.paint(Ellipsoids(*(part.cuda() for part in blobs)), blobs.scales.cuda(), LENS, VIEW)
    torch.testing.assert_close(theirs.cpu(), splat_cpu.paint(blobs, blobs.scales, LENS, VIEW), atol=2e-3, rtol=0)


def test_the_projection_is_gsplats(blobs):
    reference = pytest.importorskip("gsplat.cuda._torch_impl")
    covariances, _ = reference._quat_scale_to_covar_preci(blobs.quats, blobs.scales, compute_preci=False)
    lens = torch.tensor(LENS.matrix + np.outer((0.5, 0.5, 0), (0, 0, 1))).float()
    _, centres, _, conics, _ = reference._fully_fused_projection(
        blobs.means, covariances, torch.tensor(VIEW).float()[None], lens[None], LENS.width, LENS.height
    )
    torch.testing.assert_close(projected(blobs)[:, :5], torch.cat([centres[0], conics[0]], 1), atol=1e-4, rtol=1e-3)


def test_the_fragments_that_gsplat_lists_are_ranked_by_their_true_weights(blobs):
    weights = plain_weights(blobs).detach()
    order = torch.tensor(apply(VIEW, blobs.means.detach().numpy())[:, 2]).argsort()
    pixels, places = weights.flatten(0, 1)[:, order].nonzero().T
    found = splat_cuda.rank(projected(blobs), order[places], pixels, LENS)
    torch.testing.assert_close(found.weight, weights.topk(4).values, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.weight, weights.gather(2, found.index), atol=1e-4, rtol=0)


@pytest.mark.parametrize("features", [2, 4])
def test_the_compiled_hash_grid_matches_plain_torch(features):
    grid, random = HashGrid(5, features, 10, 2.0, 0.05), torch.Generator().manual_seed(0)
    grid.table.data.normal_(generator=random)
    points, pull = torch.randn(500, 3, generator=random) * 3, torch.randn(500, grid.width, generator=random)
    ours, theirs = grid(points), interpolate(grid.table, grid.per_metre, points)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    gradients = (torch.autograd.grad((codes * pull).sum(), grid.table) for codes in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)
    assert (grid(points + 1e-4) - ours).abs().max() < 0.05
    assert grid(points[:0]).shape == (0, 5 * features)


def test_a_shot_keeps_sparse_depth_and_drops_what_is_not_finite():
    depth = np.zeros((36, 40), np.float32)
    depth[0, 0], depth[0, 1], depth[35, 39], depth[10, 10], depth[22, 22] = 3, 2, 5, np.nan, np.inf
    shot = Shot.of(np.zeros((36, 40, 3), np.uint8), depth, LENS, np.eye(4), 10)
    assert shot.color.shape == (9, 10, 3)
    assert (shot.depth[0, 0], shot.depth[8, 9], shot.depth.sum(), shot.trust.sum()) == (2, 5, 7, 2)
    estimated = shot.with_estimate(np.eye(9, 10))
    assert (estimated.depth[0, 0], estimated.trust[0, 0], estimated.depth[4, 4]) == (2, 1, 1)
    assert 0 < estimated.trust[4, 5] < estimated.trust[4, 4] < 1
    assert (estimated.depth[4, 5], estimated.on("cpu").sure_depth[4, 5]) == (1, 0)


@pytest.mark.parametrize("fill", [filled, filled_by_torch])
def test_a_hole_in_a_plane_is_filled_flat(fill):
    plane = 1 / (0.2 + 0.004 * np.indices((60, 80), np.float32).sum(0))
    holed = plane.copy()
    holed[15:45, 20:55] = 0
    np.testing.assert_allclose(fill(torch.from_numpy(holed)), plane, rtol=0.03)


def test_torch_fills_holes_as_opencv_does(held_out):
    depth = torch.from_numpy(held_out.depth[:47, :61].copy())  # sides that do not halve evenly
    assert torch.equal(filled_by_torch(depth), depth)
    assert not filled_by_torch(depth * 0).any()
    depth[10:35, 20:50] = depth[:, :5] = depth[40::2, ::3] = 0
    error = (filled_by_torch(depth) / filled(depth) - 1).abs()[depth == 0]
    assert error.median() < 0.005
    assert error.quantile(0.9) < 0.05  # of two neighbours that are as near, each may take another


@pytest.mark.parametrize(("step", "has_depth"), [(1.0, True), (1.0, False), (0.5, True), (0.5, False)])
def test_torch_marches_as_the_compiled_kernel_does(shots, held_out, step, has_depth, monkeypatch):
    monkeypatch.setattr(ray_marching, "CUDA_STEPS", 2**16)
    grid, random = grown("ngp", shots[:2])._occupancy, torch.Generator().manual_seed(0)
    pixels, row = (
        torch.arange(64 * 48),
        ray_marching.view_row(held_out.camera, base.local_pose(held_out.world_from_camera, UTM)),
    )
    depth = torch.from_numpy(held_out.depth).view(1, -1) * has_depth
    rays = ray_marching.Rays.of_views(torch.from_numpy(row)[None], pixels[None], depth)
    alphas = (1.4 * torch.rand(len(grid.opacity), generator=random) - 0.4).clamp(min=0)
    inputs = grid._grid, grid._low, grid.voxel_m, alphas, rays, torch.rand(len(pixels), generator=random), step
    tables = []
    for found in (ray_marching.march(*inputs), ray_marching.march_by_torch(*inputs)):
        assert len(found.ray) > 2 * len(pixels)
        assert (found.ray.diff() >= 0).all()
        tables.append(torch.zeros(len(pixels), ray_marching.MAX_SAMPLES, 3))
        tables[-1][found.ray, found.place] = torch.stack([found.voxel, found.distance, found.weight], 1)
    # In float32, a step on the very face of a voxel may fall on its other side.
    assert ((tables[0] - tables[1]).abs().amax((1, 2)) < 1e-4).float().mean() > 0.995


def test_torch_composites_and_ranks_as_the_compiled_kernels_do():
    random = torch.Generator().manual_seed(0)
    pixels, rows = (
        torch.randint(40 * 36, (5000,), generator=random).sort().values,
        torch.randint(50, (5000,), generator=random),
    )
    weights, values = torch.rand(5000, generator=random), torch.rand(50, 3, generator=random)
    tiles = [compositing.Fragments(pixels.numpy().astype(np.uint32), rows.numpy().astype(np.uint32), weights.numpy())]
    painted = compositing.composite_by_torch(pixels, rows, weights, values, LENS)
    np.testing.assert_allclose(painted, compositing.composite(tiles, values.numpy(), LENS), atol=1e-5)
    ranked = compositing.strongest_by_torch(pixels, rows, weights, LENS)
    torch.testing.assert_close(vars(ranked), vars(compositing.strongest(tiles, LENS)))


def test_torch_sweeps_as_the_compiled_kernels_do():
    left, shot, right = (shot_from(angle, 96) for angle in (-0.15, 0, 0.15))
    inputs = shot, [left, right], np.linspace(0.1, 0.8, 48)
    ours, theirs = sweep_cuda.swept_depth(*inputs, "cpu"), sweep_cpu.swept_depth(*inputs)
    assert np.mean(np.abs(ours / shot.depth - 1) < 0.05) > 0.5
    assert np.mean(np.isclose(ours, theirs, rtol=0.005)) > 0.98
    judges = [(each, each.depth) for each in (left, shot_from(0.3, 64, things={}))]
    ours, theirs = sweep_cuda.tally(shot, theirs, judges, "cpu"), sweep_cpu.tally(shot, theirs, judges)
    assert theirs.any((1, 2)).all()
    assert np.mean(np.isclose(ours, theirs, atol=1e-4)) > 0.999


def test_a_deadline_compresses_the_schedule_only_if_it_would_be_missed(monkeypatch):
    def run(deadline):
        fractions = []
        monkeypatch.setattr(base, "monotonic", lambda: len(fractions))  # a second a step
        for fraction in base.paced(100, deadline):
            fractions.append(fraction)
        return fractions

    assert run(100) == [step / 100 for step in range(100)]
    assert len(run(20)) == 20
    assert run(20)[-1] > 0.9


def test_a_new_view_has_the_true_depth_and_colour(scene, held_out):
    error = depth_error(scene, held_out)
    assert np.median(error) < 0.015
    assert np.mean(error < 0.05) > 0.85
    assert color_error(scene, held_out) < 0.1


def test_weights_point_at_the_surface_and_agree_with_paint(scene, held_out):
    primitives, view = scene.primitives(), (held_out.camera, held_out.world_from_camera)
    weights = scene.weights(*view)
    assert (primitives.id.diff() > 0).all()
    assert (weights.weight.diff(dim=2) <= 0).all()
    surface = apply(view[1], held_out.camera.unproject(held_out.depth))
    strongest = primitives.position[weights.index[..., 0]].numpy() + UTM
    assert np.median(np.linalg.norm(strongest - surface, axis=2)) < 0.08
    values = torch.cat([primitives.color, torch.ones(len(primitives), 38)], 1)
    painted, listed = scene.paint(values, *view), (values[weights.index] * weights.weight[..., None]).sum(2)
    assert (listed <= painted + 1e-5).all()
    assert listed.mean() > 0.75 * painted.mean()
    assert (painted[..., :3] - seen_by(scene, held_out).color).abs().median() < 0.04


def test_a_view_of_nothing_is_empty(scene, held_out):
    pose = look(np.add(UTM, (0, 0, 50)), np.add(UTM, (1, 0, 60)))
    for each in (scene, open_radiance(scene.name, "cpu", UTM)):
        rendering = each.render(LENS, pose)
        assert not (rendering.opacity.any() or rendering.depth.any() or each.weights(LENS, pose).weight.any())
        assert not each.paint(torch.ones(len(each.primitives()), 2), LENS, pose).any()
        open_radiance(each.name, "cpu", UTM, each.state()).refine([replace(held_out, world_from_camera=pose)], 2)


def test_a_restored_scene_is_the_same_and_trains_on(scene, held_out):
    file = io.BytesIO()
    np.savez(file, **scene.state())
    file.seek(0)
    restored = open_radiance(scene.name, "cpu", UTM, dict(np.load(file, allow_pickle=False)))
    torch.testing.assert_close(vars(restored.primitives()), vars(scene.primitives()), atol=0, rtol=0)
    torch.testing.assert_close(vars(seen_by(restored, held_out)), vars(seen_by(scene, held_out)))
    new = shot_from(1.3)
    restored.grow(new)
    restored.refine([new], 25)
    assert color_error(restored, new) < 0.7 * color_error(scene, new)
    before, after = scene.primitives(), restored.primitives()
    _, old, kept = np.intersect1d(before.id, after.id, return_indices=True)
    assert len(old) > 0.7 * len(before)
    assert (before.position[old] - after.position[kept]).norm(dim=1).quantile(0.9) < 0.15


def test_a_state_of_another_back_end_or_origin_is_refused(scene):
    for backend, origin in [(scene.name, UTM + 1), *((other, UTM) for other in BACKENDS if other != scene.name)]:
        with pytest.raises(MapError, match=backend):
            open_radiance(backend, "cpu", origin, scene.state())


@pytest.mark.parametrize("backend", BACKENDS)
def test_fitting_is_repeatable_on_a_background_thread(backend, shots):
    def fit(threads):
        torch.set_num_threads(threads)
        scene, reports = open_radiance(backend, "cpu", UTM), []
        scene.fit(shots[:2], 4 / scene._fit_steps, seconds=1e6, progress=reports.append)
        assert reports == sorted(reports)
        assert reports[-1] == 1
        return scene.state()

    with ThreadPoolExecutor(1) as background:
        np.testing.assert_equal(*background.map(fit, (2, 2)))
    torch.set_num_threads(1)


@pytest.mark.parametrize("backend", ["gaussians", "ngp"])
def test_the_cap_coarsens_the_scene_and_loses_no_surface(backend, shots, held_out):
    cap = 500 if backend == "gaussians" else 4000
    scene = grown(backend, shots, max_primitives=cap)
    scene.refine(shots, 40)
    assert 0 < len(scene.primitives()) <= cap
    assert np.mean(depth_error(scene, held_out) < 0.15) > 0.8


def test_gaussians_cover_holes_and_sparse_depth_and_do_not_pile_up(held_out):
    sparse = np.zeros_like(held_out.depth)
    sparse[::5, ::3] = held_out.depth[::5, ::3]
    sparse[30:42, 5:20] = 0
    scene = grown("gaussians", [Shot.of(held_out.color, sparse, held_out.camera, held_out.world_from_camera, 64)])
    assert seen_by(scene, held_out).depth[1:-1, 1:-1].all()
    assert np.median(depth_error(scene, held_out)) < 0.04
    count = len(scene.primitives())
    scene.grow(held_out)
    assert len(scene.primitives()) < 1.1 * count


def test_gaussians_follow_things_that_come_and_go():
    full, bare = shot_from(0, 128), shot_from(0, 128, things={})
    things = full.depth < 0.8 * bare.depth
    scene = grown("gaussians", [bare, full])
    assert np.median(depth_error(scene, full)[things]) < 0.02
    for _ in range(4):
        scene.grow(bare)
    assert np.median(depth_error(scene, bare)[things]) < 0.03


def test_a_guess_stays_out_of_space_that_was_seen_empty(held_out):
    """A camera looks up across the first one's view, with one depth to guess all others from."""
    depth = np.zeros_like(held_out.depth)
    depth[0, 0] = 0.8
    pose = look(np.add(UTM, (1.2, 0.1, 0.2)), np.add(UTM, (1.4, 0.1, 2)))
    scene = grown("gaussians", [held_out, Shot.of(held_out.color, depth, held_out.camera, pose, 64)])
    assert np.mean(depth_error(scene, held_out) > 0.3) < 0.1


@pytest.mark.parametrize("origin", [UTM, np.array([10.0, -20.0, 1.0])])
def test_the_splat_file_has_the_standard_fields(origin, held_out, tmp_path):
    pose = held_out.world_from_camera.copy()
    pose[:3, 3] += origin - UTM
    scene = open_radiance("gaussians", "cpu", origin)
    scene.grow(replace(held_out, world_from_camera=pose))
    write_splat_ply(scene, tmp_path / "splats.ply")
    ply, primitives = PlyData.read(tmp_path / "splats.ply"), scene.primitives()

    def columns(*names):
        return np.column_stack([ply["vertex"][name] for name in names])

    assert len(ply.comments) == (origin is UTM)
    shift = np.array(ply.comments[0].split()[1:], float) if ply.comments else 0
    np.testing.assert_allclose(columns(*"xyz") + shift, primitives.position.numpy() + origin, atol=1e-4, rtol=0)
    np.testing.assert_allclose(0.5 + 0.28209479 * columns("f_dc_0", "f_dc_1", "f_dc_2"), primitives.color, atol=1e-5)
    np.testing.assert_allclose(1 / (1 + np.exp(-ply["vertex"]["opacity"])), primitives.opacity, atol=1e-5)
    # A Gaussian on the floor is thinnest along its third axis, which is upright.
    floor = primitives.position[:, 2].abs().numpy() < 0.01
    _, x, y, _ = columns("rot_0", "rot_1", "rot_2", "rot_3")[floor].T
    assert np.median(np.abs(1 - 2 * (x * x + y * y))) > 0.99
    assert (columns("scale_0", "scale_1", "scale_2")[floor].argmin(1) == 2).all()
    with pytest.raises(InputError, match="only the gaussians"):
        write_splat_ply(open_radiance("ngp", "cpu", origin), tmp_path / "other.ply")


@pytest.mark.parametrize("device", ["cpu", "cpu:0"], ids=["compiled", "torch"])
def test_stereo_finds_depth_in_a_short_window_at_any_scale(device):
    angles = (-0.15, 0, 0.15)
    for scale in (1, 30):
        window = [shot_from(angle, 128, depth=False) for angle in angles]
        for shot in window:
            shot.world_from_camera[:3, 3] *= scale
        found, true = estimate_depth(window, device=device)[1], scale * shot_from(0, 128).depth
        assert np.mean(found > 0) > 0.5
        assert np.mean(np.abs(found / true - 1)[found > 0] < 0.05) > 0.85


def test_colour_alone_gives_depth():
    scene = open_radiance("gaussians", "cpu", UTM)
    scene.fit([shot_from(angle, 128, depth=False) for angle in np.linspace(-0.3, 0.3, 4)], 20 / scene._fit_steps)
    assert np.median(depth_error(scene, shot_from(0, 128))) < 0.03


@pytest.mark.parametrize("backend", BACKENDS)
def test_fitting_with_no_time_still_gives_a_scene(backend, shots):
    scene, reports = open_radiance(backend, "cpu", UTM), []
    scene.fit(shots, seconds=0, progress=reports.append)
    assert len(reports) == 3  # the start, one step and the end
    assert len(scene.primitives())


def test_colour_from_one_place_is_refused():
    still = [shot_from(0, depth=False)] * 3
    assert not np.any(estimate_depth(still))
    with pytest.raises(InputError, match="stereo found none"):
        open_radiance("gaussians", "cpu", UTM).fit(still)
