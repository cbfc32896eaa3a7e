"""Fits the classifier of a LiDAR's clusters to synthetic streets, and to no real sweep.

python benchmarks/fit_street.py [--streets N]    writes cityvg_ros/mapping/lidar/classifier.npz
"""

import argparse
from itertools import pairwise

import numpy as np
import torch
from avenues import LIDARS, Avenue, Lidar, PlainAvenue
from scipy.spatial.transform import Rotation

from cityvg_ros.config import LidarConfig
from cityvg_ros.mapping.lidar.classification import KINDS, MOVABLE, VEHICLES, WEIGHTS
from cityvg_ros.mapping.lidar.clustering import Standing, thinned
from cityvg_ros.mapping.lidar.proposals import propose
from cityvg_ros.mapping.lidar.shapes import Shapes
from cityvg_ros.mapping.lidar.stations import find_stations, fine_rows, station_sweeps
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.scene.model.sensor_data import Points

PURE = 0.8  # the share of a cluster's points that must be one movable thing's
WHOLE = 0.4  # the share of that thing's points that it must have
# What must show of it: voxels, metres that they reach up to, and metres of height that they span.
VEHICLE, WALKER = (10, 0.75, 0.3), (6, 1.15, 0.5)
HIDDEN = (128, 64)
CONFIG = LidarConfig(max_range=60)


def any_lidar(rng, is_plain):
    lidar = list(LIDARS.values())[rng.integers(len(LIDARS))]
    if rng.random() < (0.7 if is_plain else 0.3):
        beams = np.linspace(-rng.uniform(12, 25), rng.uniform(2, 22), rng.choice([16, 32, 48, 64, 96]))
        lidar = Lidar(beams, rng.uniform(0.2, 0.4), rng.uniform(0.7, 2.4))
    noise = {"noise": rng.uniform(0.005, 0.03), "skew": rng.uniform(0, 0.025), "strays": rng.uniform(0, 0.12)}
    if is_plain:
        noise = {"noise": rng.uniform(0, 0.02), "skew": 0, "strays": 0}
    return lidar._replace(mount=lidar.mount + rng.normal(0, 0.1), scatter=rng.random() < 0.15, **noise)


def examples(sweep, owners, avenue):
    """The descriptors of a sweep's clusters and their kinds. A movable thing's fragments and mixtures are of none."""
    points = Standing.of(sweep, thinned(sweep))
    if not len(clusters := propose(points)):
        return
    names = [{"bus": "truck", "clutter": ""}.get(label, label) for label, _ in avenue.things]
    kind_of, owners = np.array([KINDS.index(name) for name in ("", *names)]), owners[points.rows] + 1
    shown = np.bincount(owners)
    for own, descriptor in zip(clusters, Shapes.of(clusters, points, sweep).descriptors, strict=True):
        counts = np.bincount(owners[own])
        kind, most = np.bincount(kind_of[owners[own]]).argmax(), counts.argmax()
        if KINDS[kind] in MOVABLE:
            heights, (voxels, top, tall) = points.height[own], VEHICLE if KINDS[kind] in VEHICLES else WALKER
            is_telling = len(own) >= voxels and heights.max() > top and np.ptp(heights) > tall
            if not is_telling or counts[most] < max(PURE * len(own), WHOLE * shown[most]):
                kind = KINDS.index("")
        yield descriptor, kind


def street_examples(seed):
    is_plain, rng = seed % 6 == 0, np.random.default_rng(seed)
    avenue = (PlainAvenue if is_plain else Avenue)(seed)
    for step in range(5):
        points, _, owners = avenue.sweep(rng.uniform(-40, 40), any_lidar(rng, is_plain), step)
        kept = rng.random(len(points)) < rng.choice([1, 1, 1, rng.uniform(0.15, 1)])
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("z", rng.uniform(0, 7)).as_matrix()
        sweep = Sweep.of(Points(points.xyz[kept], intensity=owners[kept]), pose, CONFIG)  # intensity carries the truth
        yield from examples(sweep, sweep.intensity, avenue)
    if seed % 5 == 0:
        places = rng.uniform(-30, 0) + np.arange(rng.integers(2, 11)) * rng.uniform(1, 5)
        xyz, owners = avenue.merged(places, any_lidar(rng, is_plain), rng.uniform(0, 0.05))
        order = rng.permutation(len(xyz))
        kept = order[fine_rows(xyz[order])]
        for _, rows, sweep in station_sweeps(xyz[kept], find_stations(xyz[kept]), CONFIG.max_range):
            yield from examples(sweep, owners[kept[rows]], avenue)


def fit(descriptors, kinds, epochs):
    """Return the layers, with the standardisation folded into the first."""
    torch.manual_seed(0)
    mean, spread = descriptors.mean(0), descriptors.std(0) + 0.05
    inputs, targets = torch.tensor((descriptors - mean) / spread), torch.tensor(kinds)
    sizes = descriptors.shape[1], *HIDDEN, len(KINDS)
    layers = [torch.nn.Linear(*pair) for pair in pairwise(sizes)]
    network = torch.nn.Sequential(*[part for layer in layers for part in (layer, torch.nn.ReLU())][:-1])
    optimiser, steps = torch.optim.AdamW(network.parameters(), weight_decay=0.05), epochs * len(inputs) // 512
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(inputs), (512,))
        noisy = inputs[rows] + 0.15 * torch.randn(512, sizes[0])  # so that it leans on no fine trait of the simulator
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(noisy), targets[rows]).backward()
        optimiser.step()
        schedule.step()
    print(f"{len(inputs)} clusters, {(network(inputs).argmax(1) == targets).float().mean():.1%} of them fitted")
    weights = [torch.vstack([layer.weight.T, layer.bias]).detach().numpy() for layer in layers]
    weights[0][:-1] /= spread[:, None]
    weights[0][-1] -= mean @ weights[0][:-1]
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streets", type=int, default=360)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    streets = [[np.array(column) for column in zip(*street_examples(s), strict=True)] for s in range(options.streets)]
    descriptors, kinds = map(np.concatenate, zip(*streets, strict=True))
    print(dict(zip(KINDS, np.bincount(kinds).tolist(), strict=True)))
    np.savez_compressed(WEIGHTS, *(layer.astype(np.float16) for layer in fit(descriptors, kinds, options.epochs)))


if __name__ == "__main__":
    main()
