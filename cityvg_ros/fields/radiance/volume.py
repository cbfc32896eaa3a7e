"""Instant-NGP and NeRF: a network that is sampled only in occupied voxels, and baked into them after training."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.fields.radiance.base import SOLID, Primitives, Rendering, Shot, Weights, duration, local_pose, unproject
from cityvg_ros.fields.radiance.hole_filling import filled
from cityvg_ros.fields.radiance.networks import UNIT_VOXEL_M, Network
from cityvg_ros.fields.radiance.occupancy import BakedSurface, Occupancy, baking_camera, mark_seen, stored_depth, trace
from cityvg_ros.fields.radiance.ray_marching import MAX_SAMPLES, Rays, Samples, view_row
from cityvg_ros.fields.radiance.training import Trainable, color_loss
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera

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
        start, direction, self._stretch, self._surface = rays
        self._ray, self._distance, self._voxel_m = samples.ray.long(), samples.distance, voxel_m  # (N,)
        # A GPU pads each ray to the most samples that it may have, which spares waiting for the true number.
        self._shape = (len(start), int(samples.place.numpy().max(initial=0)) + 1 if start.is_cpu else MAX_SAMPLES)
        self._slots = self._ray * self._shape[1] + samples.place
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
        self._occupancy = Occupancy(int(BRICKS_A_PRIMITIVE * max_primitives), device, state)
        self._surface: BakedSurface | None = None

    def primitives(self) -> Primitives:
        return self._baked().primitives

    @torch.no_grad()
    def render(self, camera: Camera, pose: Array) -> Rendering:
        pixels, alphas, parts = torch.arange(camera.width * camera.height, device=self.device), self._alphas(), []
        whole = Rays.through(camera, local_pose(pose, self.origin), pixels)
        for rays in map(Rays._make, zip(*(part.split(CHUNK) for part in whole), strict=True)):
            bundle = RayBundle(self._network, rays, self._occupancy.march(rays, alphas), self._occupancy.voxel_m, 1.0)
            parts.append((bundle.color, bundle.depth(), bundle.opacity))
        return Rendering(*(torch.cat(part).unflatten(0, (camera.height, -1)) for part in zip(*parts, strict=True)))

    def weights(self, camera: Camera, pose: Array) -> Weights:
        return self._baked().weights(camera, local_pose(pose, self.origin))

    def paint(self, values: Tensor, camera: Camera, pose: Array) -> Tensor:
        return self._baked().paint(values, camera, local_pose(pose, self.origin))

    def state(self) -> dict[str, Array]:
        network = {key: value.cpu().numpy().copy() for key, value in self._network.state_dict().items()}
        return {"origin": self.origin.copy(), "large": np.array(self._large), **network, **self._occupancy.state()}

    def _baked(self) -> BakedSurface:
        self._surface = self._surface or BakedSurface(self._occupancy, self._cap)
        return self._surface

    def _alphas(self) -> Tensor:
        """Return the opacities to sample by. They are lowered, since the network differs from what is stored."""
        opacity = self._occupancy.opacity.float()
        return SAMPLING_OPACITY * opacity * (opacity >= EMPTY)

    def _is_empty(self) -> bool:
        return not len(self._occupancy.cells)

    def _prepare(self, shots: Sequence[Shot]) -> None:
        if not self._occupancy.voxel_m:
            typical = np.median([np.median(shot.depth[shot.depth > 0]) for shot in shots])
            self._occupancy.voxel_m = float(typical) / VOXELS_TO_SURFACE
            self._network.scale.fill_(UNIT_VOXEL_M / self._occupancy.voxel_m)

    def _plant(self, shot: Shot, guess: bool) -> None:
        pictures, pose = shot.on(self.device), local_pose(shot.world_from_camera, self.origin)
        depth = pictures.sure_depth
        if not self._occupancy.voxel_m and depth.any():
            self._prepare([shot])
        if guess:
            drawn = stored_depth(self._occupancy, shot.camera, pose)
            depth = torch.where(drawn > 0, depth, filled(torch.where(pictures.depth > 0, pictures.depth, drawn)))
        points = unproject(shot.camera, depth).flatten(0, 1).index_select(0, depth.flatten().nonzero()[:, 0]).double()
        turn, shift = points.new_tensor(pose[:3]).split(3, 1)  # (3, 3), (3, 1)
        self._occupancy.occupy(points @ turn.T + shift.T)
        self._surface = None

    def _train(self, shots: Sequence[Shot], schedule: Iterable[float]) -> None:
        alphas, sampled = self._alphas(), torch.zeros_like(self._occupancy.cells[:, 0], dtype=torch.bool)
        for fraction in schedule:
            rays, offsets, seen, trust = self._draw(shots)
            samples = self._occupancy.march(rays, alphas, offsets)
            sampled.index_fill_(0, samples.voxel.long() >> 3, True)
            facing = torch.arange(len(trust), device=self.device)[:, None] % 2
            self._adam.param_groups[0]["lr"] = self._network.rate * math.cos(fraction * DECAY) ** 2
            self._adam.zero_grad()
            RayBundle(self._network, rays, samples, self._occupancy.voxel_m, facing).loss(seen, trust).backward()
            self._adam.step()
        self._refresh(sampled[:, None].expand(-1, 8).flatten().nonzero()[:, 0])

    def _draw(self, shots: Sequence[Shot]) -> tuple[Rays, Tensor, Tensor, Tensor]:
        """Draw random rays, with (R,) offsets of their steps, (S, R / S, 3) colours and (R,) trust in their depth.

        The pictures stay on the host, since hundreds of them would fill a small GPU. Only the drawn pixels are copied.
        """
        views, drawn = [], np.empty((7, SHOTS_A_STEP, self._rays_a_shot), np.float32)
        for row, shot in enumerate(shots[i] for i in self._random.integers(len(shots), size=SHOTS_A_STEP)):
            at = self._random.integers(shot.depth.size, size=self._rays_a_shot)
            views.append(view_row(shot.camera, local_pose(shot.world_from_camera, self.origin)))
            drawn[:6, row] = at, shot.depth.ravel()[at], shot.trust.ravel()[at], *shot.color.reshape(-1, 3)[at].T
        drawn[6] = self._random.random(drawn.shape[1:], np.float32)
        pixels, depth, trust, *color, offsets = torch.from_numpy(drawn).to(self.device)  # (S, R / S)
        rays = Rays.of_views(torch.from_numpy(np.stack(views)).to(self.device), pixels.long(), depth)
        return rays, offsets.flatten(), torch.stack(color, 2) / 255, trust.flatten()

    def _refresh(self, voxels: Tensor) -> None:
        """Store the network's values in the bricks that training reached. The others keep what they had."""
        for first in range(0, len(voxels), CHUNK):
            chunk = voxels[first : first + CHUNK]
            self._occupancy.opacity[chunk], self._occupancy.color[chunk] = self._evaluate(chunk)

    @torch.no_grad()
    def _evaluate(self, voxels: Tensor) -> tuple[Tensor, Tensor]:
        points = self._occupancy.centres(voxels)
        logit, color = self._network(points, torch.zeros_like(points))
        return logit.sigmoid().half(), (color * 255).round().byte()

    def _close(self, shots: Sequence[Shot]) -> None:
        chosen = shots[:: math.ceil(len(shots) / MAX_BAKED_SHOTS)]
        mark_seen(self._occupancy, [(s.camera, local_pose(s.world_from_camera, self.origin)) for s in chosen])
        self._surface = None

    def _closing_seconds(self, shots: Sequence[Shot]) -> float:
        """Time a trial of both parts of baking, and add half, since trained voxels take longer."""
        voxels, alphas = torch.arange(min(CHUNK, len(self._occupancy.seen)), device=self.device), self._alphas()
        view = baking_camera(shots[0].camera), local_pose(shots[0].world_from_camera, self.origin)
        network = duration(lambda: self._evaluate(voxels)[0].cpu()) * len(self._occupancy.seen) / len(voxels)
        tracing = duration(lambda: trace(self._occupancy, alphas, *view))
        return 1.5 * (network + tracing * min(len(shots), MAX_BAKED_SHOTS))
