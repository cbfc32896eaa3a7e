"""Builds the field from a map's keyframes: one at a time as they come, or all at once."""

from __future__ import annotations

import random
import sqlite3
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from cityvg_ros.config import FieldsConfig
from cityvg_ros.fields.heads import Heads
from cityvg_ros.fields.learning import Learner
from cityvg_ros.fields.lifting import Lifted
from cityvg_ros.fields.storage import read_heads, read_radiance, tensors
from cityvg_ros.fields.supervision import Lesson, read_meanings
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.radiance import Radiance, Shot, open_radiance
from cityvg_ros.radiance.base import ESTIMATED
from cityvg_ros.scene import history
from cityvg_ros.scene.field_store import read_arrays, read_field_info
from cityvg_ros.scene.frames import Frame

CPU_WIDTH, CUDA_WIDTH = 272, 640  # of a training view, in pixels
REPLAY, MAX_SHOTS = 48, 400  # views that are kept online, and that an offline fit uses
CPU_STEPS, CUDA_STEPS = 3000, 5000  # of the heads
RADIANCE_SHARE = 0.65  # of a budget of time
Report = Callable[[str, float], None]  # is told a stage, and the fraction of it that is done
_MEASURES = ("key", "scale", "center", "seen_from", "stamp_ns")  # what never changes of a mask


class FieldBuilder:
    """It only reads the map. `snapshot` gives what the map's writer should store."""

    def __init__(self, radiance: Radiance, config: FieldsConfig) -> None:
        self.radiance, self.keyframes = radiance, 0  # so many are in the field
        self._config, self._device = config, radiance.device
        self._lifted = Lifted.empty(torch.empty(0, dtype=torch.int64, device=self._device))
        self._measures: list[tuple[Array, ...]] = []
        self._replay: list[Shot] = []
        self._random = random.Random(0)
        self._learner: Learner | None = None
        self._is_trained = False

    @staticmethod
    def new(connection: sqlite3.Connection, config: FieldsConfig, device: str) -> FieldBuilder:
        """The map must have a keyframe."""
        origin = history.read_keyframe(connection, 0).world_from_camera[:3, 3]
        return FieldBuilder(open_radiance(config.backend, device, origin, None, config.max_primitives), config)

    @staticmethod
    def resumed(connection: sqlite3.Connection, config: FieldsConfig, device: str) -> FieldBuilder:
        """Carries on from the map's field, with the back end that it has."""
        if read_field_info(connection) is None:
            return FieldBuilder.new(connection, config, device)
        own, table = read_arrays(connection, "field"), read_arrays(connection, "table")
        builder = FieldBuilder(read_radiance(connection, device, config.max_primitives), config)
        device, keys = builder._device, np.append(table["key"], np.int32(0))[own["slot"]]
        kept = tensors({"key": keys, "weight": own["weight"], "seen": own["seen"]}, device)
        shape = (len(keys), *builder._lifted.key.shape[1:])
        ids = builder.radiance.primitives().id
        builder._lifted = Lifted(ids, kept["key"].view(shape), kept["weight"].view(shape), kept["seen"])
        builder._measures, builder.keyframes = [tuple(table[name] for name in _MEASURES)], int(own["keyframes"])
        if heads := read_heads(connection, device):
            builder._learner, builder._is_trained = Learner(heads, device), True
        for id_ in _spread(builder.keyframes, REPLAY):  # or what comes next would make it forget
            builder._replay.append(builder._shot(connection, id_))
            builder._teach(connection, id_, lift=False)
        return builder

    def add(self, connection: sqlite3.Connection) -> None:
        """Take in the next keyframe. It can be asked about from then on."""
        shot = self._shot(connection, self.keyframes)
        self.radiance.grow(shot)
        if len(self._replay) == REPLAY:  # the latest views stay, and older ones thin out
            del self._replay[self._random.randrange(REPLAY * 3 // 4)]
        self._replay.append(shot)
        self._teach(connection, self.keyframes)
        self.keyframes += 1

    def refine(self, connection: sqlite3.Connection, seconds: float) -> None:
        """Train the scene representation and the heads on the replay, for about that long."""
        self.radiance.refine(self._replay, 10**6, RADIANCE_SHARE * seconds)
        if self._learner:
            self._learner.refresh(connection)
            self._is_trained |= bool(self._learner.learn(10**6, (1 - RADIANCE_SHARE) * seconds))

    def fit(self, connection: sqlite3.Connection, report: Report) -> None:
        """The offline schedule over all keyframes, for a new builder."""
        config, started = self._config, time.monotonic()
        shots = [self._shot(connection, id_) for id_ in _spread(history.count_keyframes(connection), MAX_SHOTS)]
        self.radiance.fit(shots, config.effort, RADIANCE_SHARE * config.seconds, partial(report, "Fitting the scene"))
        self.lift_all(connection, report)
        left = max(config.seconds - (time.monotonic() - started), 0.1 * config.seconds)
        self.train_heads(connection, left, report)

    def lift_all(self, connection: sqlite3.Connection, report: Report) -> None:
        """Take in all further keyframes, which the scene representation must already show."""
        first, self.keyframes = self.keyframes, history.count_keyframes(connection)
        for id_ in range(first, self.keyframes):
            self._teach(connection, id_)
            report("Lifting masks", (id_ + 1 - first) / (self.keyframes - first))

    def train_heads(self, connection: sqlite3.Connection, seconds: float, report: Report) -> None:
        if self._learner:
            steps = max(round(self._config.effort * (CPU_STEPS if self._device == "cpu" else CUDA_STEPS)), 1)
            self._learner.refresh(connection)
            self._is_trained |= bool(self._learner.learn(steps, seconds, partial(report, "Training the field")))

    def snapshot(self, connection: sqlite3.Connection) -> dict[str, dict[str, Array]]:
        primitives = self.radiance.primitives()
        lifted = self._lifted = self._lifted.following(primitives.id)
        measures = dict(zip(_MEASURES, map(np.concatenate, zip(*self._measures, strict=True)), strict=True))
        keys, slots = torch.as_tensor(measures["key"], device=self._device), lifted.key.flatten(1)
        used = torch.isin(keys, slots[lifted.weight.flatten(1) > 0].unique())
        table = {name: values[used.cpu().numpy()] for name, values in measures.items()}
        self._measures = [tuple(table.values())]
        meanings = read_meanings(connection, table["key"])
        slots = torch.searchsorted(keys[used], slots, out_int32=True).clamp(max=max(len(table["key"]) - 1, 0))
        is_kept = torch.as_tensor(np.append(meanings.score, 0) > 0, device=self._device)[slots]
        points = torch.cat([primitives.position, primitives.opacity[:, None], primitives.color], 1)
        own = {
            "points": points,
            "seen": lifted.seen,
            "slot": slots,
            "weight": (lifted.weight.flatten(1) * is_kept).half(),
        }
        heads = self._learner.heads.state_dict() if self._learner and self._is_trained else {}
        return {
            "field": _arrays(own) | {"origin": self.radiance.origin, "keyframes": np.array(self.keyframes)},
            "table": table | {"embedding": meanings.embedding, "score": meanings.score},
            "heads": _arrays(heads),
            "radiance": self.radiance.state(),
        }

    def _shot(self, connection: sqlite3.Connection, id_: int) -> Shot:
        return shot_of(history.read_frame(connection, id_), self._device)

    def _teach(self, connection: sqlite3.Connection, id_: int, lift: bool = True) -> None:
        keyframe, origin = history.read_keyframe(connection, id_), self.radiance.origin
        pose, primitives = keyframe.world_from_camera, self.radiance.primitives()
        weights, depth = self.radiance.weights(keyframe.camera, pose), np.zeros_like(keyframe.depth)
        if len(primitives):  # that of each pixel's strongest primitive, which never lies between two surfaces
            nearest = primitives.position[weights.index[..., 0]].cpu().numpy() - (pose[:3, 3] - origin)
            depth = (nearest @ pose[:3, 2] * (weights.weight.sum(-1) > 0.3).cpu().numpy()).astype(np.float32)
        lesson = Lesson.of(connection, id_, keyframe, depth, origin)
        if lift:
            count = len(lesson.keys)
            seen_from = np.tile((pose[:3, 3] - origin).astype(np.float32), (count, 1))
            self._measures.append(
                (lesson.keys, lesson.scale, lesson.center, seen_from, np.full(count, keyframe.stamp_ns))
            )
        if not len(lesson.keys) or not len(primitives):
            return
        if lift:
            self._lifted = self._lifted.following(primitives.id)
            self._lifted.add(lesson, weights)
        if self._learner is None:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                heads = Heads(lesson.meanings.embedding.shape[1], self._config.visual_properties)
            self._learner = Learner(heads, self._device)
        self._learner.add(lesson, weights, primitives)


def shot_of(frame: Frame, device: str) -> Shot:
    """At the size that the device trains at. Depth that no sensor measured supervises weakly."""
    width = CPU_WIDTH if device == "cpu" else CUDA_WIDTH
    shot = Shot.of(frame.color, frame.depth, frame.camera, frame.world_from_camera, width)
    return replace(shot, trust=np.float32(ESTIMATED) * shot.trust) if frame.is_estimated else shot


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _arrays(values: dict[str, torch.Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in values.items()}
