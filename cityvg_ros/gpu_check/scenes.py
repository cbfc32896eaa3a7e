"""The checks of the scene representations and the field, on one made-up view of a box before a wall."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cityvg_ros.fields.language.field import Field, Heads, Table
from cityvg_ros.fields.language.relevance import CANONICAL
from cityvg_ros.fields.language.search import FieldSearch
from cityvg_ros.fields.language.supervision import MaskSemantics, MaskSupervision
from cityvg_ros.fields.language.training import HeadTrainer, LiftedMasks
from cityvg_ros.fields.radiance import sweep_cpu, sweep_cuda
from cityvg_ros.fields.radiance.backends import open_radiance
from cityvg_ros.fields.radiance.base import Primitives, Radiance, Shot, Weights, unproject
from cityvg_ros.fields.radiance.gaussian_parameters import MEAN, GaussianTable
from cityvg_ros.fields.radiance.gaussians import VisibleGaussians
from cityvg_ros.fields.radiance.hole_filling import filled
from cityvg_ros.fields.radiance.occupancy import Occupancy, stored_depth
from cityvg_ros.fields.radiance.seeding import FreeSpace, seed_pixels, seeds
from cityvg_ros.fields.radiance.splat_cuda import gsplat_problem
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.gpu_check.fixtures import Fixtures, Run, UnavailableError, picture
from cityvg_ros.scene.model.sensor_data import Keyframe, Masks

STEPS = 10  # of training, which must lower the error
NERF_STEPS = 30  # the same for NeRF, whose network on a GPU overshoots at first
MASKS = 4  # the quarters of the view
EMBEDDINGS = unit(np.random.default_rng(0).normal(size=(2 * MASKS, 64))).astype(np.float32)  # masks', then rivals'
ORIGIN = np.zeros(3)


def gaussians(bench: Fixtures, device: str) -> Run:
    """Compare gsplat with the CPU splatter: pictures, weights and gradients, and the scene after training."""
    if device != "cpu" and (problem := gsplat_problem(device)):
        if problem.startswith("its results"):
            raise RuntimeError(f"gsplat: {problem}")
        raise UnavailableError(f"gsplat cannot run, so Gaussians are fitted on the CPU: {problem}")
    shot, state = made_up_shot(bench), _grown(bench).state()

    def run() -> dict[str, Array]:
        shown = VisibleGaussians(torch.tensor(state["gaussians"], device=device), shot.camera, shot.world_from_camera)
        shown.table.requires_grad_()
        (gradient,) = torch.autograd.grad(shown.moments()[0].square().sum(), shown.table)
        radiance = open_radiance("gaussians", device, ORIGIN, state)
        results = _pictures(radiance, shot) | _arrays({"gradient": gradient})
        _train(radiance, shot)
        (grown := open_radiance("gaussians", device, ORIGIN)).grow(with_hole(shot))
        return results | {
            "colour after training": _pictures(radiance, shot)["colour"],
            "colour after growing": _pictures(grown, shot)["colour"],
        }

    return run


def seeding(bench: Fixtures, device: str) -> Run:
    """Fill a view's hole, seed Gaussians on it, test them against free space, and thin them. It needs no gsplat."""
    shot = with_hole(made_up_shot(bench))
    camera, pose = shot.camera, shot.world_from_camera

    def run() -> dict[str, Array]:
        pictures, free, table = shot.on(device), FreeSpace(), GaussianTable(device, None)
        pictures = pictures._replace(depth=filled(pictures.depth))
        allowed, strides = seed_pixels(camera, pictures.depth, 0.0)
        table.add(new := seeds(camera, pose, pictures, allowed.flatten().nonzero()[:, 0], strides))
        table.prune(len(new) // 2)
        free.add(camera, pose, torch.full_like(pictures.depth, 2.5))  # through the box, and not to the wall
        results = {"depth": pictures.depth, "seeds": new, "in free space": free.holds(new[:, MEAN])}
        return _arrays(results | {"thinned": table.table.mean(0)})

    return run


def occupancy(bench: Fixtures, device: str) -> Run:
    """Give bricks to a view's points, too many for their first size, and march through them."""
    shot = made_up_shot(bench)

    def run() -> dict[str, Array]:
        grid = Occupancy(1000, device, None)
        grid.voxel_m = 0.037
        grid.occupy(unproject(shot.camera, shot.on(device).depth).flatten(0, 1).double())
        return _arrays({"depth": stored_depth(grid, shot.camera, shot.world_from_camera)})

    return run


def stereo(bench: Fixtures, device: str) -> Run:
    """Sweep a speckled wall, 2 m away, against a view from either side, and let those views judge a depth."""
    shot, planes = made_up_shot(bench), np.linspace(0.2, 1, 32 if bench.is_small else 96)
    speckles, sources = np.random.default_rng(0).integers(256, size=shot.color.shape, dtype=np.uint8), []
    for pixels in (-8, 8):
        pose = np.eye(4)
        pose[0, 3] = 2 * pixels / shot.camera.fx
        sources.append(replace(shot, color=np.roll(speckles, -pixels, 1), world_from_camera=pose))
    sweep = sweep_cpu.swept_depth if device == "cpu" else partial(sweep_cuda.swept_depth, device=device)
    tally = sweep_cpu.tally if device == "cpu" else partial(sweep_cuda.tally, device=device)
    return lambda: {
        "depth": sweep(replace(shot, color=speckles), sources, planes),
        "votes": tally(shot, shot.depth, [(source, shot.depth) for source in sources]),
    }


def _volume(backend: str, bench: Fixtures, device: str) -> Run:
    """The devices train on different numbers of rays, so both render what the device under test has trained."""
    shot = made_up_shot(bench)

    def trained() -> dict[str, Array]:
        radiance = open_radiance(backend, bench.device, ORIGIN)
        radiance.grow(shot)
        _train(radiance, shot)
        return radiance.state()

    return partial(_pictures, open_radiance(backend, device, ORIGIN, bench.once(backend, trained)), shot)


ngp = partial(_volume, "ngp")
nerf = partial(_volume, "nerf")


def lifting(bench: Fixtures, device: str) -> Run:
    """Lift a view's masks onto the primitives."""
    supervision, weights, primitives = _supervised(bench, device)

    def run() -> dict[str, Array]:
        lifted = LiftedMasks.empty(primitives.id[::2].clone()).following(primitives.id)
        lifted.add(supervision, weights)
        return _arrays({"weights": lifted.weight, "seen": lifted.seen})

    return run


def search(bench: Fixtures, device: str) -> Run:
    """Train the field's heads on the device under test, and ask both kinds of features for the first mask."""
    supervision, weights, primitives = _supervised(bench, device)
    heads = deepcopy(bench.once("heads", partial(_trained_heads, bench))).to(device).requires_grad_(False)
    (lifted := LiftedMasks.empty(primitives.id)).add(supervision, weights)
    columns = (
        supervision.keys,
        EMBEDDINGS[:MASKS],
        supervision.scale,
        supervision.center,
        supervision.semantics.score,
        supervision.center * 0,
    )
    table = Table(*(torch.as_tensor(column, device=device) for column in (*columns, np.zeros(MASKS, np.int64))))
    points = torch.cat([primitives.position, primitives.opacity[:, None], primitives.color], 1)
    field = Field(ORIGIN, points, lifted.seen, lifted.key.flatten(1), lifted.weight.flatten(1), table, heads)

    def run() -> dict[str, Array]:
        results = {}
        for kind in ("lifted", "trained"):
            config: Any = SimpleNamespace(
                fields=SimpleNamespace(features=kind, instance_field=True, instance_graph=True)
            )
            found = FieldSearch(field, phrase_model(), config)
            results[f"{kind} relevance"] = found.relevance("the first").cpu().numpy()
            regions = found.regions("the first")
            if kind == "lifted":
                results["region"] = regions[0].points.mean(0)
        return results

    return run


def phrase_model() -> Any:
    """Stand in for an image-text model to which every phrase means the first mask."""
    return SimpleNamespace(
        embed_phrases=lambda phrases: EMBEDDINGS[[MASKS if phrase in CANONICAL else 0 for phrase in phrases]],
        kinds=EMBEDDINGS[MASKS:],
    )


def _trained_heads(bench: Fixtures) -> Heads:
    trainer = HeadTrainer(Heads(EMBEDDINGS.shape[1]), bench.device)
    supervision, weights, primitives = _supervised(bench, bench.device)
    trainer.add(supervision, weights, primitives)
    trainer.refresh(_semantics)
    trainer.learn(3 * STEPS, np.inf)
    with torch.no_grad():
        first = primitives.position[weights.index[supervision.masks[0]][:, 0]]
        points = torch.cat([first, first.new_full((len(first), 4), 0.5)], 1)
        heads, scale = trainer.heads, first.new_tensor(supervision.scale[0])
        feature = heads.embedding(heads.language(heads.at_scale(heads.encode(points), scale))).mean(0).cpu().numpy()
    if not (EMBEDDINGS @ feature).argmax() == 0:
        raise RuntimeError("training did not teach the heads the first mask")
    return heads.cpu()


def made_up_shot(bench: Fixtures) -> Shot:
    width, height = (64, 48) if bench.is_small else (256, 192)
    depth = np.full((height, width), 3, np.float32)
    depth[height // 3 : -height // 3, width // 3 : -width // 3] = 2
    camera = Camera(width, height, width, width, (width - 1) / 2, (height - 1) / 2)
    return Shot.of(picture(width, height), depth, camera, np.eye(4), width)


def with_hole(shot: Shot) -> Shot:
    """Take away the depth of a part of the wall."""
    is_known, (height, width) = np.ones_like(shot.depth), shot.depth.shape
    is_known[2 : height // 4, 2 : width // 2] = 0
    return replace(shot, depth=shot.depth * is_known, trust=is_known)


def _grown(bench: Fixtures) -> Radiance:
    radiance = open_radiance("gaussians", "cpu", ORIGIN)
    radiance.grow(made_up_shot(bench))
    return radiance


def _supervised(bench: Fixtures, device: str) -> tuple[MaskSupervision, Weights, Primitives]:
    """The CPU's Gaussians are moved to the device, so that the field is checked also where gsplat cannot run."""
    shot, radiance = made_up_shot(bench), _grown(bench)
    quarters = np.arange(MASKS, dtype=np.uint16).reshape(2, 2)
    superpixels = quarters.repeat(shot.camera.height // 2, 0).repeat(shot.camera.width // 2, 1)
    keyframe = Keyframe(
        shot.camera, shot.world_from_camera, 0, shot.depth, Masks(superpixels, np.eye(MASKS, dtype=bool)), None
    )
    supervision = MaskSupervision.of(_semantics, 0, keyframe, shot.depth, ORIGIN)
    weights, primitives = radiance.weights(shot.camera, shot.world_from_camera), radiance.primitives()
    moved = [[tensor.to(device) for tensor in vars(each).values()] for each in (weights, primitives)]
    return supervision, Weights(*moved[0]), Primitives(*moved[1])


def _semantics(keys: Array) -> MaskSemantics:
    """Stand in for a map in which each mask is a confirmed object."""
    ones = np.ones(len(keys), np.float32)
    return MaskSemantics(EMBEDDINGS[keys].astype(np.float16), ones, ones)


def _train(radiance: Radiance, shot: Shot) -> None:
    def error() -> float:
        return float(np.abs(_pictures(radiance, shot)["colour"] - shot.color / 255).mean())

    before = error()
    radiance.refine([shot], NERF_STEPS if radiance.name == "nerf" else STEPS)
    if not (after := error()) < before:
        raise RuntimeError(f"training took the error of colour from {before:.3f} to {after:.3f}")


def _pictures(radiance: Radiance, shot: Shot) -> dict[str, Array]:
    view = shot.camera, shot.world_from_camera
    rendering, painted = radiance.render(*view), radiance.paint(radiance.primitives().position, *view)
    weights = radiance.weights(*view).weight
    return _arrays({"colour": rendering.color, "opacity": rendering.opacity, "paint": painted, "weights": weights})


def _arrays(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().float().cpu().numpy() for name, tensor in tensors.items()}
