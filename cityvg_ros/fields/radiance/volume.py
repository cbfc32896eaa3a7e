"""Instant-NGP and NeRF: a network that is sampled only in occupied voxels, and baked into them after training."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.fields.radiance import base, compositing, ray_marching
from cityvg_ros.fields.radiance.base import SOLID, Primitives, Rendering, Shot, Weights, duration, local_pose
from cityvg_ros.fields.radiance.networks import UNIT_VOXEL_M, Network
from cityvg_ros.fields.radiance.ray_marching import Occupancy, Rays, Samples
from cityvg_ros.fields.radiance.training import Trainable, color_loss
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply

SHARPNESS = 3.0  # the logit's rise over one voxel at a surface
AT_SURFACE = 1.2  # the logit there, with which half of the light gets as far
SOLID_VOXELS = 1.5  # how far behind a surface is taken to be solid
OCCUPANCY_WEIGHT = 0.2  # in the loss, of the opacities that known depth implies
SPREAD_WEIGHT = 0.2  # of the spread of depth along a ray
COVER_WEIGHT = 0.05  # of the opacity that a ray lacks
MAX_SPREAD = 0.3  # the relative distance from a ray's depth beyond which a sample costs no more


class RayBundle:
    """Rays through a network, sampled once a voxel."""

    def __init__(self, network: Network, rays: Rays, samples: Samples, voxel_m: float, facing: Tensor | float) -> None:
        """`facing` is (R, 1), and 0 for rays whose colour must not depend on their direction."""
        device = network.scale.device
        start, direction, self._stretch, self._surface = (torch.from_numpy(part).to(device) for part in rays)
        self._ray, place, self._distance = (torch.from_numpy(part).to(device) for part in samples[:3])  # (N,)
        self._ray, self._voxel_m = self._ray.long(), voxel_m
        self._shape = (len(start), int(samples.place.max(initial=0)) + 1)
        self._slots = self._ray * self._shape[1] + place.long()
        points = start.index_select(0, self._ray) + direction.index_select(0, self._ray) * self._distance[:, None]
        self._logit, colors = network(points, (direction * facing).index_select(0, self._ray))
        self._density = self._padded(functional.softplus(self._logit))  # (R, S) optical depth of each step
        self._before = self._density.cumsum(1) - self._density
        self._weight = (-self._before).exp() * -torch.expm1(-self._density)  # (R, S)
        self.opacity = self._weight.sum(1)  # (R,)
        shares = self._weight.flatten().index_select(0, self._slots)[:, None] * colors  # (N, 3)
        self.color = colors.new_zeros(len(start), 3).index_add(0, self._ray, shares)  # (R, 3)

    def depth(self) -> Tensor:
        """Return the (R,) median depth along z, which unlike the mean never lies between two surfaces."""
        half = -torch.log1p(-self.opacity[:, None] / 2)
        step = ((self._before < half).sum(1, keepdim=True) - 1).clamp(min=0)  # (R, 1)
        within = (half - self._before.gather(1, step)) / self._density.gather(1, step).clamp(min=1e-6)
        distance = self._padded(self._distance).gather(1, step) + (within - 0.5) * self._voxel_m
        return distance[:, 0] / self._stretch * (self.opacity >= SOLID)

    def loss(self, seen: Tensor, trust: Tensor) -> Tensor:
        """Return the loss against the (S, R / S, 3) colours of rays from S shots, with (R,) trust in their depth."""
        # A known depth says that the ray is empty up to it and solid just behind.
        behind = (self._distance - self._surface[self._ray]) / self._voxel_m  # (N,)
        target = torch.sigmoid(SHARPNESS * behind + AT_SURFACE)
        weight = trust[self._ray] * (behind < SOLID_VOXELS)
        occupancy = functional.binary_cross_entropy_with_logits(self._logit, target, weight, reduction="sum")
        # Any ray should end on one surface.
        middle = (self.depth() * self._stretch).detach()[:, None]  # (R, 1)
        off = (self._padded(self._distance) - middle).abs() / middle.clamp(min=self._voxel_m) * (middle > 0)
        spread = (self._weight * off.clamp(max=MAX_SPREAD)).sum(1)
        geometry = (SPREAD_WEIGHT * spread + COVER_WEIGHT * (1 - self.opacity)).sum() + OCCUPANCY_WEIGHT * occupancy
        covered = (self.opacity > 0).view(*seen.shape[:2], 1)
        return color_loss(self.color.view(seen.shape), seen * covered) + geometry / len(trust)

    def _padded(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._shape).flatten().index_copy(0, self._slots, values).view(self._shape)


VOXELS_TO_SURFACE = 80  # from a camera to the median depth: voxels are 3 cm at 2.4 m
EMPTY = 0.01  # the opacity below which a voxel is skipped
SHOTS_A_STEP = 8
MAX_BAKED_SHOTS = 300
BRICKS_A_PRIMITIVE = 0.6  # with more bricks than this for the cap, voxels that matter would not fit in it
CHUNK = 8192  # points or rays at once
_CPU_STEPS = {"ngp": 10_000, "nerf": 6500}
SAMPLING_OPACITY = 0.9  # the share of the stored opacity by which rays are stopped
DECAY = 1.45  # radians of a squared cosine that the learning rate falls along
CPU_RAYS = 192  # of each shot in a step on a CPU
CUDA_RAYS = 1024  # the same on a GPU


class Volume(Trainable):
    _regrows = False  # guesses made beside earlier guesses become floaters

    def __init__(
        self, name: str, device: str, origin: Array, max_primitives: int, state: Mapping[str, Array] | None
    ) -> None:
        on_cpu = device == "cpu"
        super().__init__(device, origin, max_primitives, _CPU_STEPS[name] if on_cpu else 10_000)
        self.name, self._rays_a_shot = name, CPU_RAYS if on_cpu else CUDA_RAYS
        self._large = bool(state["large"]) if state else not on_cpu
        self._network = Network(name, device, self._large)
        if state:
            self._network.load_state_dict({key: torch.tensor(state[key]) for key in self._network.state_dict()})
        self._adam = torch.optim.Adam(self._network.parameters(), betas=(0.9, 0.99), eps=1e-15, fused=True)
        self._occupancy = Occupancy(int(BRICKS_A_PRIMITIVE * max_primitives), state)
        self._surface: ray_marching.BakedSurface | None = None

    def primitives(self) -> Primitives:
        return self._baked().primitives

    @torch.no_grad()
    def render(self, camera: Camera, pose: Array) -> Rendering:
        pose, alphas, parts = local_pose(pose, self.origin), self._alphas(), []
        for first in range(0, camera.width * camera.height, CHUNK):
            rays = Rays.through(camera, pose, np.arange(first, min(first + CHUNK, camera.width * camera.height)))
            bundle = RayBundle(self._network, rays, self._occupancy.march(rays, alphas), self._occupancy.voxel_m, 1.0)
            parts.append((bundle.color, bundle.depth(), bundle.opacity))
        return Rendering(*(torch.cat(part).unflatten(0, (camera.height, -1)) for part in zip(*parts, strict=True)))

    def weights(self, camera: Camera, pose: Array) -> Weights:
        found = compositing.strongest(self._baked().fragments(camera, local_pose(pose, self.origin)), camera)
        return Weights(found.index.to(self.device), found.weight.to(self.device))

    def paint(self, values: Tensor, camera: Camera, pose: Array) -> Tensor:
        tiles = self._baked().fragments(camera, local_pose(pose, self.origin))
        picture = compositing.composite(tiles, values.detach().float().contiguous().cpu().numpy(), camera)
        return torch.from_numpy(picture).to(self.device)

    def state(self) -> dict[str, Array]:
        network = {key: value.cpu().numpy().copy() for key, value in self._network.state_dict().items()}
        return {"origin": self.origin.copy(), "large": np.array(self._large), **network, **self._occupancy.state()}

    def _baked(self) -> ray_marching.BakedSurface:
        self._surface = self._surface or ray_marching.BakedSurface(self._occupancy, self._cap, self.device)
        return self._surface

    def _alphas(self) -> Array:
        """Return the opacities to sample by. They are lowered, since the network differs from what is stored."""
        opacity = self._occupancy.opacity.astype(np.float32)
        return SAMPLING_OPACITY * opacity * (opacity >= EMPTY)

    def _is_empty(self) -> bool:
        return not len(self._occupancy.cells)

    def _prepare(self, shots: Sequence[Shot]) -> None:
        if not self._occupancy.voxel_m:
            typical = np.median([np.median(shot.depth[shot.depth > 0]) for shot in shots])
            self._occupancy.voxel_m = float(typical) / VOXELS_TO_SURFACE
            self._network.scale.fill_(UNIT_VOXEL_M / self._occupancy.voxel_m)

    def _plant(self, shot: Shot, guess: bool) -> None:
        depth, pose = shot.sure_depth, local_pose(shot.world_from_camera, self.origin)
        if depth.any():
            self._prepare([shot])
        if guess:
            drawn = ray_marching.stored_depth(self._occupancy, shot.camera, pose)
            depth = np.where(drawn > 0, depth, base.filled(np.where(shot.depth > 0, shot.depth, drawn)))
        self._occupancy.occupy(apply(pose, shot.camera.unproject(depth)[depth > 0]))
        self._surface = None

    def _train(self, shots: Sequence[Shot], schedule: Iterable[float]) -> None:
        alphas, sampled = self._alphas(), np.zeros(len(self._occupancy.cells), bool)
        for fraction in schedule:
            rays, seen, trust = self._draw(shots)
            samples = self._occupancy.march(rays, alphas, self._random.random(len(trust), np.float32))
            sampled[samples.voxel >> 3] = True
            facing = torch.arange(len(trust), device=self.device)[:, None] % 2
            self._adam.param_groups[0]["lr"] = self._network.rate * math.cos(fraction * DECAY) ** 2
            self._adam.zero_grad()
            RayBundle(self._network, rays, samples, self._occupancy.voxel_m, facing).loss(seen, trust).backward()
            self._adam.step()
        self._refresh(np.flatnonzero(sampled.repeat(8)))

    def _draw(self, shots: Sequence[Shot]) -> tuple[Rays, Tensor, Tensor]:
        """Draw random rays, with their (S, R / S, 3) colours and the (R,) trust in their depth."""
        rays, colors, trusts = [], [], []
        for shot in (shots[i] for i in self._random.integers(len(shots), size=SHOTS_A_STEP)):
            pixels = self._random.integers(shot.depth.size, size=self._rays_a_shot)
            pose = local_pose(shot.world_from_camera, self.origin)
            rays.append(Rays.through(shot.camera, pose, pixels, shot.depth.ravel()[pixels]))
            colors.append(shot.color.reshape(-1, 3)[pixels])
            trusts.append(shot.trust.ravel()[pixels])
        seen, trust = (torch.from_numpy(each).to(self.device) for each in (np.stack(colors), np.concatenate(trusts)))
        return Rays(*map(np.concatenate, zip(*rays, strict=True))), seen / 255, trust

    def _refresh(self, voxels: Array) -> None:
        """Store the network's values in the bricks that training reached. The others keep what they had."""
        for first in range(0, len(voxels), CHUNK):
            chunk = voxels[first : first + CHUNK]
            self._occupancy.opacity[chunk], self._occupancy.color[chunk] = self._evaluate(chunk)

    @torch.no_grad()
    def _evaluate(self, voxels: Array) -> tuple[Array, Array]:
        points = torch.from_numpy(self._occupancy.centres(voxels)).to(self.device)
        logit, color = self._network(points, torch.zeros_like(points))
        return logit.sigmoid().cpu().numpy(), (color * 255).round().cpu().numpy()

    def _close(self, shots: Sequence[Shot]) -> None:
        chosen = shots[:: math.ceil(len(shots) / MAX_BAKED_SHOTS)]
        ray_marching.mark_seen(
            self._occupancy, [(s.camera, local_pose(s.world_from_camera, self.origin)) for s in chosen]
        )
        self._surface = None

    def _closing_seconds(self, shots: Sequence[Shot]) -> float:
        """Time a trial of both parts of baking, and add half, since trained voxels take longer."""
        voxels, alphas = np.arange(min(CHUNK, len(self._occupancy.seen))), self._alphas()
        view = ray_marching.baking_camera(shots[0].camera), local_pose(shots[0].world_from_camera, self.origin)
        network = duration(lambda: self._evaluate(voxels)) * len(self._occupancy.seen) / len(voxels)
        tracing = duration(lambda: ray_marching.trace(self._occupancy, alphas, *view))
        return 1.5 * (network + tracing * min(len(shots), MAX_BAKED_SHOTS))
