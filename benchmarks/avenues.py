"""Seeded synthetic streets of convex solids, and spinning LiDARs that cast rays into them.

Vehicles park close to hedges, walls and each other. Glass and railings let rays through, dark paint swallows them, and
leaves stop them at a random depth.
"""

from itertools import product
from typing import NamedTuple

import numba
import numpy as np
from scipy.spatial import ConvexHull

from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.scene.model.sensor_data import Points


class Lidar(NamedTuple):
    beams: np.ndarray  # degrees of elevation
    step: float  # degrees of azimuth
    mount: float  # metres over the road
    noise: float = 0.02  # metres of range
    skew: float = 0.01  # metres by which each beam's ranges are off
    strays: float = 0.03  # the share of returns that are a decimetre off, as at edges
    scatter: bool = False  # whether its rays fall anywhere between its beams, as those that never repeat do


LIDARS = {
    "64 beams, downward": Lidar(np.r_[np.linspace(-24.8, -8.8, 32), np.linspace(-8.3, 2, 32)], 0.18, 1.73, 0.02, 0.02),
    "64 beams, level": Lidar(np.linspace(-16.6, 16.6, 64), 0.35, 1.9),
    "40 beams": Lidar(np.r_[-25, -19, np.arange(-14, -6), np.arange(-6, 2, 1 / 3), 2, 3, 5, 8, 11, 15], 0.2, 2.0),
    "32 beams": Lidar(np.linspace(-30.7, 10.7, 32), 0.33, 1.84),
}
CORNERS = np.array(list(product((-0.5, 0.5), repeat=2)))
OCTAGON = np.array([(np.cos(a), np.sin(a)) for a in np.arange(8) * np.pi / 4]) / 2


def block(x, y, length, width, bottom, top, plan=CORNERS, taper=1.0):
    """The vertices of an upright prism, whose top is `taper` times its base."""
    levels = ((bottom, 1), (top, taper))
    return np.concatenate([np.c_[plan * (length, width) * k + (x, y), np.full(len(plan), z)] for z, k in levels])


def blob(x, y, length, width, bottom, top):
    third = (top - bottom) / 3
    tiers = ((bottom + third, bottom), (top - third, top))
    return np.concatenate([block(x, y, length, width, *tier, OCTAGON, 0.5) for tier in tiers])


def rod(start, end, thickness):
    return np.concatenate([block(x, y, thickness, thickness, z, z + thickness) for x, y, z in (start, end)])


class Avenue:
    """A street along x, with its `things` as labels and boxes. The lane along y = 0 is free."""

    def __init__(self, seed, length=110):
        self.rng = np.random.default_rng(seed)
        self.things, self._solids, self._placed = [], [], []
        self.u, self._half = self.rng.uniform, length / 2
        self._grade, self._wave = self.rng.normal(0, 0.015, 2), self.u(0, 0.25)
        for side in (1, -1):
            self._side(side)
        strewn = self._car, self._person, self._bush, self._tree, *[self._clutter, self._barrier] * 2, self._corner
        for _ in range(int(length * self.u(0.3, 0.8))):
            make = self._pick(*strewn, self._pick(self._rider, self._van, self._truck))
            make(self.u(-self._half, self._half), self.rng.normal(0, 18), self.u(0, 6.3))
        planes, material, owner, vertices = zip(*self._solids, strict=True)
        self._planes, self._ends = np.concatenate(planes), np.cumsum([0, *map(len, planes)])
        self._material, self._owner = np.array(material, float), np.array([*owner, -1])
        self._vertices, self._starts = np.concatenate(vertices), np.cumsum([0, *map(len, vertices)])[:-1]

    def ground(self, xy):
        return xy @ self._grade + self._wave * (np.sin(xy[..., 0] / 14) + np.sin(xy[..., 1] / 7))

    def sweep(self, x, lidar, seed=0):
        """Return the points around a LiDAR in the lane, its pose, and the index of each point's thing or -1."""
        rng, origin = np.random.default_rng(seed), np.array([x, 0, lidar.mount])
        columns = round(360 / lidar.step)
        around = (np.arange(columns)[:, None] + rng.random(len(lidar.beams))) * 2 * np.pi / columns
        up = np.radians(lidar.beams) + 0 * around
        if lidar.scatter:
            up = rng.uniform(up.min(), up.max(), up.shape)
        rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1)
        bearing = (self._vertices[:, :2] - origin[:2]) @ (1, 1j)
        first = np.repeat(bearing[self._starts], np.diff([*self._starts, len(bearing)]))
        turn = (np.angle(bearing / first) + np.angle(first)) * columns / (2 * np.pi)
        spans = np.floor([ufunc.reduceat(turn, self._starts) for ufunc in (np.minimum, np.maximum)]).astype(int).T
        ranges, solid = _cast(origin, rays, self._planes, self._ends, self._material, spans, seed)
        ranges += rng.normal(0, lidar.noise, ranges.shape) + rng.normal(0, lidar.skew, len(lidar.beams))
        ranges += rng.normal(0, 0.1, ranges.shape) * (rng.random(ranges.shape) < lidar.strays) * (solid >= 0)
        kept = (ranges < 80) & (rng.random(ranges.shape) > np.append(self._material[:, 2], 0.03)[solid])
        xyz, pose = rays[kept] * ranges[kept, None], np.eye(4)
        pose[:3, 3] = x, 0, lidar.mount + self.ground(origin[:2])
        xyz[:, 2] += self.ground(xyz[:, :2] + origin[:2]) - self.ground(origin[:2])
        return Points(xyz), pose, self._owner[solid[kept]]

    def merged(self, places, lidar, drift=0.02):
        """Return the sweeps from some places as one cloud, each `drift` metres off, and each point's thing."""
        sweeps = [self.sweep(x, lidar, seed) for seed, x in enumerate(places)]
        xyz = [points.xyz + pose[:3, 3] + self.rng.normal(0, drift, 3) for points, pose, _ in sweeps]
        return np.concatenate(xyz), np.concatenate([owners for *_, owners in sweeps])

    def _pick(self, *options):
        return options[self.rng.integers(len(options))]

    def _add(self, label, x, y, yaw, size, parts):
        """Place a thing unless it is in the lane or in another. A part is vertices, then its material: the metres that
        rays go into it on average, the share that pass it, and the share that it swallows."""
        box = Boxes.of((x, y, self.ground(np.array([x, y])) + size[2] / 2), size, yaw)
        outline, (low, high) = box.polygons.item(), box.bounds[:, 1]
        if (low < 1.3 and high > -1.3) or any(outline.intersects(other) for other in self._placed):
            return
        self._placed.append(outline)
        for vertices, *material in parts:
            self._solid(np.c_[vertices[:, :2] @ box.axes + (x, y), vertices[:, 2]], material, len(self.things))
        self.things.append((label, box))

    def _solid(self, vertices, material=(), owner=-1):
        planes = np.array(list({*map(tuple, ConvexHull(vertices).equations.round(5).tolist())}))
        self._solids.append((planes, (*material, 0, 0, 0)[:3], owner, vertices))

    def _side(self, side):
        u, lanes = self.u, self._pick(0, 0, 1, 2)
        if lanes and self.rng.random() < 0.3:  # a railing down the middle
            self._fence(u(-self._half, 0), u(20, self._half), u(1.6, 2), side, u(0.9, 1.3))
        for lane in range(lanes):
            self._queue(side * 3.2 * (lane + 1), 0, u(1.5, 60))
        is_across = self.rng.random() < 0.2
        kerb = 3.2 * lanes + u(2.2, 3) + (4.8 if is_across else 1.9)
        self._queue(side * (kerb - (2.5 if is_across else 1)), is_across * u(1, 1.6), self._pick(u(1, 9), u(9, 60)))
        edge, x = kerb + self._pick(u(0.05, 0.5), u(1, 3), u(2, 7)), -self._half
        self._solid(block(0, side * (kerb + 30), 4 * self._half, 60, -1, u(0.02, 0.16)))
        while x < self._half:
            length = self._pick(u(2, 7), u(6, 30), u(6, 30))
            self._pick(self._hedge, self._hedge, self._fence, self._fence, self._building)(x, length, edge, side)
            if self.rng.random() < 0.6:
                self._building(x, max(length - 2, 5), edge + u(3, 14), side)
            x += length + self._pick(0.05, u(1, 5), u(3, 15))
        for _ in range(int(self._half * u(0.4, 1.2))):
            make = self._pick(*[self._person, self._clutter, self._tree] * 2, self._pole, self._bush, self._group)
            make(u(-self._half, self._half), side * u(kerb, edge + self._pick(0, 6)), self._pick(0, u(0, 6.3)))

    def _queue(self, y, yaw, gap):
        x = -self._half
        while x < self._half:
            make = self._pick(*[self._car] * 12, self._van, self._van, self._truck, self._trailer, self._rider)
            make(x, y + self.u(-0.15, 0.15), yaw + self._pick(0, np.pi) + self.rng.normal(0, 0.04))
            x += (2.2 if yaw else 4.8) + self.u(0.1, gap)

    def _wheels(self, length, width, size=0.64):
        tyre = np.array([(x, y, z + size / 2) for x, z in OCTAGON * size for y in (-0.1, 0.1)])
        return [(tyre + np.array([x * length * 0.6, y * (width - 0.22), 0]), 0, 0, 0.3) for x, y in CORNERS]

    def _body(self, label, x, y, yaw, size, waist, cabin, rake):
        """A body up to `waist`, under a glazed cabin between two shares of its length, whose ends lean in by `rake`."""
        u, (length, width, height) = self.u, size
        dark, cut, sill = self._pick(0, 0, u(0, 0.3), u(0.3, 0.7)), u(0, 0.45), u(0.17, 0.32)
        rounded = ((length / 2, width / 2 - cut), (length / 2 - cut * u(0.5, 1.5), width / 2))
        plan = np.concatenate([2 * CORNERS * corner for corner in rounded])
        back, front = np.array(cabin) * length
        belt = [(at, side * width * 0.48, waist) for at in (back, front) for side in (-1, 1)]
        narrow = width * u(0.34, 0.44)
        roof = [(at, side * narrow, height - 0.06) for at in (back + rake[0], front - rake[1]) for side in (-1, 1)]
        nose = np.where(plan[:, 0] > 0, waist - u(0, 0.35), waist - u(0, 0.12))
        body = np.concatenate([block(0, 0, 0.97, 0.97, sill, 0.5, plan, 1.03), np.c_[plan * u(0.93, 1), nose], belt])
        clear = self._pick(0, u(0.3, 1), u(0.6, 1))
        parts = [(body, self._pick(0, u(0, 0.03)), 0, dark), (np.array(belt + roof), 0, clear, u(0, 0.9) * (clear > 0))]
        parts += [(np.concatenate([roof, np.multiply(roof, (0.9, 0.8, 0)) + np.array([0, 0, height])]), 0, 0, dark)]
        parts += [(rod(low, high, 0.07), 0, 0, dark) for low, high in zip(belt, roof, strict=True)]
        parts += [(block(at, side, 0.2, 0.4, waist, height - 0.2),) for at, side in CORNERS * (0.9, 0.75) - (0.4, 0)]
        if label == "van" and self.rng.random() < 0.7:
            parts.append((block(-0.17 * length, 0, 0.65 * length, 0.97 * width, waist, height, taper=0.93),))
        self._add(label, x, y, yaw, size, parts + self._wheels(length, width))

    def _car(self, x, y, yaw):
        u, height = self.u, self._pick(self.u(1.35, 1.55), self.u(1.4, 1.7), self.u(1.4, 2))
        size, is_saloon = (u(3.5, 5), u(1.6, 1.95), height), self.rng.random() < 0.45
        cabin, rake = (
            (-u(0.27, 0.38) if is_saloon else -0.48, u(0.18, 0.33)),
            (u(0.1, 0.4 + is_saloon / 2), u(0.4, 0.9)),
        )
        rake = self._pick(*[rake] * 7, (0, 0))
        self._body("car", x, y, yaw, size, height * u(0.58, 0.68), cabin, rake)

    def _van(self, x, y, yaw):
        u = self.u
        size = u(4.6, 6.4), u(1.8, 2.1), u(2.15, 2.8)
        self._body("van", x, y, yaw, size, u(1.1, 1.35), (-0.49, u(0.33, 0.49)), (0.05, u(0, 0.8)))

    def _truck(self, x, y, yaw):
        u, is_bus = self.u, self.rng.random() < 0.4
        length, width, height = u(9.6, 12.5) if is_bus else u(5.5, 9), u(2.2, 2.55), u(2.9, 3.7)
        parts = [(block(0, 0, length, width * u(0.9, 1), u(0.2, 0.5), 1.3),), *self._wheels(length, width, 0.95)]
        if is_bus:
            parts += [(block(0, 0, length, width, 1.3, 2.5), 0, u(0, 0.8), u(0, 0.7))]
            parts += [(block(0, 0, length, width, 2.5, height),), (block(0, 0, length - 1, 2, 1.3, 2), 1.5)]
        else:
            parts += [(block(-0.9, 0, length - 1.8, width, 1.1, height),)]
            parts += [(block(length / 2 - 0.9, 0, 1.8, width, 1.1, height - u(0, 1), taper=u(0.8, 1)),)]
        self._add("bus" if is_bus else "truck", x, y, yaw, (length, width, height), parts)

    def _trailer(self, x, y, yaw):
        u = self.u
        length, width, height = u(2, 3.4), u(1.4, 2), u(1.3, 2.3)
        parts = [(block(0, 0, length, width - 0.1, u(0.4, 0.55), height, taper=u(0.9, 1)),), *self._wheels(0, width)]
        parts.append((rod((0, 0, 0.4), (length / 2 + 0.9, 0, 0.4), 0.07),))
        self._add("trailer", x, y, yaw, (length, width, height), parts)

    def _figure(self, height, stride, lean=0.0):
        u, hip, neck = self.u, 0.5 * height, 0.86 * height
        wide, deep = u(0.38, 0.58), u(0.24, 0.42)
        parts = [
            block(lean / 2, 0, deep, wide, hip * u(0.6, 1), neck, OCTAGON),
            blob(lean, 0, 0.22, 0.19, neck, height),
        ]
        for side in (-1, 1):
            parts.append(rod((side * stride, side * 0.1, 0.05), (0, side * 0.09, hip), u(0.11, 0.17)))
            hand = 2 * lean - side * stride / 2, side * wide * 0.6, hip
            parts.append(rod(hand, (0, side * wide / 2, neck - 0.1), 0.08))
        if self.rng.random() < 0.3:
            parts.append(blob(-0.2, u(-0.3, 0.3), 0.3, 0.35, (bag := u(0.4, 1)), bag + 0.45))
        return [(part, folds, 0, 0.1) for folds in [u(0, 0.05)] for part in parts]

    def _person(self, x, y, yaw):
        height, stride = self.u(1.45, 1.95), self._pick(0, self.u(0, 0.38))
        coat = [(block(0, 0, self.u(0.3, 0.4), self.u(0.45, 0.55), 0, height),)]
        parts = coat if self.rng.random() < 0.08 else self._figure(height, stride)
        self._add("person", x, y, yaw, (0.4 + stride, 0.55, height), parts)

    def _group(self, x, y, yaw):
        for _ in range(self.rng.integers(2, 5)):
            self._person(x + self.u(-1, 1), y + self.u(-0.7, 0.7), yaw)

    def _cycle(self):
        u, bulk = self.u, self._pick(0.06, self.u(0.2, 0.5))
        length = u(1.6, 2)
        parts = [(blob(end * (length / 2 - 0.33), 0, 0.66, 0.1, 0, 0.66), 0, 0.5 * (bulk < 0.1)) for end in (-1, 1)]
        parts += [(blob(0, 0, length * 0.9, bulk, 0.25, u(0.8, 1)), 0.05, 0.6 * (bulk < 0.1))]
        return length, [*parts, (rod((0.45, -0.3, 1), (0.45, 0.3, 1), 0.06),), (blob(0.55, 0, 0.3, bulk, 0.4, 1.1),)]

    def _rider(self, x, y, yaw):
        (length, parts), height = self._cycle(), self.u(1.5, 1.85)
        self._add("motorcycle", x, y, yaw, (length, 0.7, height), parts + self._figure(height, 0.2, self.u(0, 0.25)))

    def _clutter(self, x, y, yaw):
        """Bins, cabinets, signs, benches, shelters, stacks, bollards, skips and parked cycles."""
        u, kind = self.u, self.rng.integers(11)
        if kind == 0:
            offsets = np.outer(range(self._pick(1, 2, 5)), (0, 0.7, 0))
            parts = [(vertices + offset, *rest) for offset in offsets for vertices, *rest in self._cycle()[1]]
        elif kind == 1:
            tall, wide = u(1.2, 2.6), u(0.3, 1.6)
            parts = [(block(0, 0, 0.08, 0.08, 0, tall),), (block(0, 0, wide, u(0.04, 0.3), tall * u(0, 0.8), tall),)]
        elif kind == 2:
            length, tall = u(2, 5), u(2, 2.8)
            parts = [
                (block(0, 0, length, 1.5, tall - 0.1, tall),),
                (block(0, 0.7, length, 0.05, 0.2, tall), 0, u(0, 1)),
            ]
            parts += [(block(end * length, 0, 0.1, 1.4, 0, tall), 0, u(0, 0.9)) for end in (-0.5, 0.5)]
        elif kind == 3:
            size = u(0.5, 1.3), u(0.5, 1.1), 0, u(0.9, 1.4)
            parts = [(block(i * (size[0] + 0.1), 0, *size, taper=1.1),) for i in range(self._pick(1, 2, 3, 4))]
        elif kind == 4:
            plan = self._pick(CORNERS, OCTAGON)
            parts = [(block(0, 0, u(0.15, 1.6), u(0.15, 0.8), 0, self._pick(u(0.6, 1.4), u(0.6, 2.4)), plan),)]
        elif kind == 5:
            parts = [(block(0, 0, u(1.5, 5), u(0.4, 2.5), 0, self._pick(u(0.5, 1.2), u(0.5, 3))),)]
        elif kind == 6:
            post, pitch = (u(0.08, 0.3), u(0.08, 0.3), 0, u(0.6, 1.6), OCTAGON), u(0.5, 1.6)
            parts = [(block(i * pitch, u(-0.2, 0.2), *post),) for i in range(self.rng.integers(2, 7))]
        elif kind == 7:
            parts = [(block(0, 0, u(0.35, 0.7), u(0.35, 0.6), 0, u(0.8, 1.3), self._pick(CORNERS, OCTAGON)), 0.02)]
        else:
            spread = u(0.3, 1.8)
            places = u(-spread, spread, (2 * kind - 14, 2)) * (1, 0.5)
            sizes = [(*place, u(0.1, 1.3), u(0.1, 0.8), 0, u(0.5, 2.2)) for place in places]
            parts = [(self._pick(block, blob)(*size), self._pick(0, 0, 0.1), self._pick(0, 0, 0.5)) for size in sizes]
        low, high = (ends(np.concatenate([part[0] for part in parts]), 0) for ends in (np.min, np.max))
        middle = np.append((low + high)[:2] / 2, 0)
        self._add("clutter", x, y, yaw, high - low, [(vertices - middle, *rest) for vertices, *rest in parts])

    def _barrier(self, x, y, yaw):
        """A short wall, gate, railing or clipped hedge, which may bend."""
        u, is_hedge = self.u, self.rng.random() < 0.3
        length, height, bend = u(1.5, 8), u(0.7, 2.4), self._pick(0, u(0, 0.6), u(0, 2))
        width = u(0.5, 1.5) if is_hedge else self._pick(0.05, u(0.05, 0.6))
        material = (self._leaves(),) if is_hedge else (self._pick(0, 0.03), self._pick(0, u(0.1, 0.7)))
        ends = (-length / 2, -bend / 2), (u(-0.5, 0.5) * length, bend / 2), (length / 2, self._pick(-bend, bend) / 2)
        posts = [block(*end, width, width, self._pick(0, 0, 0.3), height) for end in ends]
        parts = [(np.concatenate(posts[i : i + 2]), *material) for i in (0, 1)] + [
            (post, material[0]) for post in posts
        ]
        self._add("bush" if is_hedge else "fence", x, y, yaw, (length, bend + width, height), parts)

    def _corner(self, x, y, yaw):
        """A small building at any angle, whose upper floors may stand on pillars."""
        u = self.u
        length, depth, height, recess = u(4, 14), u(4, 9), u(3.2, 10), self._pick(0, u(1, 3))
        parts = [(block(0, 0, length - recess, depth - recess, 0, 3), self._pick(0, 0.05), 0, self._pick(0, 0.5))]
        parts += [(block(0, 0, length, depth, 3, height),)]
        pillar = u(0.4, 2), u(0.4, 1.2)
        parts += [(block(*at, *pillar, 0, 3),) for at in CORNERS * np.subtract((length, depth), pillar)]
        self._add("building", x, y, yaw, (length, depth, height), parts)

    def _leaves(self):
        return self._pick(self.u(0.04, 0.12), self.u(0.1, 0.4))

    def _bush(self, x, y, yaw):
        size = (width := self.u(0.5, 2.5)) * self.u(1, 2), width, self.u(0.6, 2.6)
        self._add("bush", x, y, yaw, size, [(blob(0, 0, *size[:2], -0.3, size[2]), self._leaves())])

    def _pole(self, x, y, yaw):
        tall, wide = self.u(2.5, 8), self.u(0.07, 0.3)
        self._add("pole", x, y, yaw, (wide, wide, tall), [(block(0, 0, wide, wide, 0, tall, OCTAGON),)])

    def _tree(self, x, y, yaw):
        u = self.u
        stem, base, wide = u(0.12, 0.7), u(1.7, 3.8), u(2, 7)
        parts = [(block(0, 0, stem, stem, 0, base + 1, OCTAGON),)]
        parts += [(blob(0, 0, wide, wide, base, base + wide), u(0.4, 2))]
        if self.rng.random() < 0.25:  # staked
            parts += [(rod((*foot, 0), (0, 0, u(1.4, 2)), 0.06),) for foot in CORNERS * u(1, 2.5)]
        self._add("tree", x, y, yaw, (stem, stem, base + wide), parts)

    def _hedge(self, x, length, edge, side):
        u, leaves = self.u, self._leaves()
        width, height = u(0.6, 2), self._pick(u(0.8, 2), u(1.5, 3.5))
        parts = [(block(0, 0, length, width, 0, height), leaves)]
        for at in u(-length / 2, length / 2, int(length * u(0, 0.5))):
            parts.append((blob(at, 0, u(1, 3), width + u(0, 0.6), 0.3, height + u(0, 1)), 2 * leaves))
        self._add("bush", x + length / 2, side * (edge + width / 2), 0, (length, width, height), parts)

    def _fence(self, x, length, edge, side, height=0.0):
        u = self.u
        height, width = height or u(0.8, 2.3), self._pick(0.05, u(0.1, 0.5))
        parts = [(block(0, 0, length, width, 0, height), 0, self._pick(0, u(0.2, 0.8)))]
        post = u(0.05, 0.5), u(0.05, 0.5), 0, height + u(0, 0.3)
        parts += [(block(at, 0, *post),) for at in np.arange(-length / 2, length / 2, u(2, 4))]
        parts += [(block(0, 0, length, width + 0.1, 0, u(0.1, 0.7)),)]
        parts += [(block(length / 2, side * (back := u(0.3, 3)), width, 2 * back, 0, height),)] * (edge > 2)
        self._add("fence", x + length / 2, side * (edge + width / 2), 0, (length, width, height), parts)

    def _building(self, x, length, edge, side):
        u, depth = self.u, self.u(6, 12)
        height, face = u(3.2, 14) if length < 7 else u(5, 14), -side * depth / 2
        parts = [(block(0, 0, length, depth, 0, height),)]
        pier = u(0.3, 1), u(0.05, 0.8), 0, height
        parts += [(block(at, face, *pier),) for at in np.arange(0.5 - length / 2, length / 2, u(2.5, 6))]
        for at in np.arange(1.5 - length / 2, length / 2 - 1, u(2.5, 5)):  # windows
            parts.append((block(at, face, u(1, 2), 0.04, 0.9, 2.4), 0, 0, u(0.3, 1)))
        self._add("building", x + length / 2, side * (edge + depth / 2), 0, (length, depth, height), parts)


class PlainAvenue(Avenue):
    """A street of opaque boxes, as in a robot's simulator."""

    def _body(self, label, x, y, yaw, size, waist, *_):
        u, (length, width, height) = self.u, size
        parts = [(block(0, 0, length, width, self._pick(0, u(0.1, 0.3)), height if label == "van" else waist),)]
        parts += [(block(self._pick(0, -u(0, 0.5)), 0, u(0.45, 0.6) * length, u(0.8, 1) * width, waist, height),)]
        self._add(label, x, y, yaw, size, parts)

    def _person(self, x, y, yaw):
        size = self.u(0.3, 0.5), self.u(0.4, 0.6), self.u(1.55, 1.9)
        self._add("person", x, y, yaw, size, [(block(0, 0, *size[:2], 0, size[2], self._pick(CORNERS, OCTAGON)),)])

    def _clutter(self, x, y, yaw):
        size = self.u(0.4, 2.2), self.u(0.4, 1), self.u(0.5, 1.2)
        self._add("clutter", x, y, yaw, size, [(block(0, 0, *size[:2], 0, size[2]),)])

    def _fence(self, x, length, edge, side, height=0.0):
        size = length, self.u(0.05, 0.3), height or self.u(1, 2.3)
        self._add("fence", x + length / 2, side * (edge + 0.2), 0, size, [(block(0, 0, *size[:2], 0, size[2]),)])


@numba.njit(cache=True)
def _cast(origin, rays, planes, ends, material, spans, seed):
    """Clip (columns, beams, 3) rays by each solid's planes. Return their ranges, and the solid or -1 for the road."""
    np.random.seed(seed)  # noqa: NPY002
    ranges = np.where(rays[..., 2] < 0, -origin[2] / np.minimum(rays[..., 2], -1e-9), np.inf)
    hit = np.full(ranges.shape, -1)
    gaps = -(planes[:, 0] * origin[0] + planes[:, 1] * origin[1] + planes[:, 2] * origin[2] + planes[:, 3])
    for solid in range(len(material)):
        first, last = spans[solid]
        for turn in range(first, last + 1) if last - first < len(rays) // 2 else range(len(rays)):
            column = turn % len(rays)
            for beam in range(rays.shape[1]):
                x, y, z = rays[column, beam, 0], rays[column, beam, 1], rays[column, beam, 2]
                enter, leave = 0.0, ranges[column, beam]
                for p in range(ends[solid], ends[solid + 1]):
                    rate = planes[p, 0] * x + planes[p, 1] * y + planes[p, 2] * z + 1e-12
                    if rate < 0:
                        enter = max(enter, gaps[p] / rate)
                    else:
                        leave = min(leave, gaps[p] / rate)
                    if enter >= leave:
                        break
                if 0 < enter < leave and np.random.random() >= material[solid, 1]:  # noqa: NPY002
                    enter += material[solid, 0] * np.random.exponential()  # noqa: NPY002
                    if enter < leave:
                        ranges[column, beam], hit[column, beam] = enter, solid
    return ranges, hit
