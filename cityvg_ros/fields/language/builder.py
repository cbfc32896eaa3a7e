"""Builds the field from a map's keyframes: all at once, or one at a time while another thread writes the map."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cityvg_ros.config import Config, FieldsConfig
from cityvg_ros.errors import MapError
from cityvg_ros.fields.language.field import Heads, read_heads, read_radiance, tensors
from cityvg_ros.fields.language.supervision import MaskSupervision, read_semantics
from cityvg_ros.fields.language.training import HeadTrainer, LiftedMasks
from cityvg_ros.fields.radiance.backends import open_radiance, radiance_device
from cityvg_ros.fields.radiance.base import ESTIMATED, Radiance, Shot
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import out_of_memory_explained
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.database import Connection, open_reader
from cityvg_ros.scene.storage.keyframe_store import RetiredError, list_ids, next_keyframe
from cityvg_ros.scene.storage.learned_store import read_field_arrays, read_field_info

CPU_WIDTH = 272  # pixels across a training view on a CPU
CUDA_WIDTH = 640  # the same on a GPU
REPLAY = 48  # views that are kept online
MAX_SHOTS = 400  # views that an offline fit uses
CPU_STEPS = 2000  # of training the heads on a CPU
CUDA_STEPS = 5000  # the same on a GPU
RADIANCE_SHARE = 0.65  # of the time, that goes to the scene representation and not to the heads
Report = Callable[[str, float], None]  # is told a stage, and the fraction of it that is done
_MEASURES = ("key", "scale", "center", "seen_from", "stamp_ns")  # what never changes of a mask
MIN_HEADS_SHARE = 0.1  # of the time, that the heads get even if it has run out
MIN_OPACITY = 0.3  # from which a rendered pixel has a depth


class FieldBuilder:
    """Builds a field while it only reads the map. `snapshot` gives what the map's writer should store."""

    def __init__(self, radiance: Radiance, config: FieldsConfig) -> None:
        self.radiance, self.keyframes = radiance, 0  # so many are in the field
        self._config, self._device = config, radiance.device
        self._lifted = LiftedMasks.empty(torch.empty(0, dtype=torch.int64, device=self._device))
        self._measures: list[tuple[Array, ...]] = []
        self._replay: list[Shot] = []
        self._random = random.Random(0)
        self._trainer: HeadTrainer | None = None
        self._is_trained = False

    @staticmethod
    def new(connection: Connection, config: FieldsConfig, device: str) -> FieldBuilder:
        """Start an empty field for a map, which must have a keyframe."""
        origin = keyframe_store.read_keyframe(connection, list_ids(connection)[0]).world_from_camera[:3, 3]
        return FieldBuilder(open_radiance(config.backend, device, origin, None, config.max_primitives), config)

    @staticmethod
    def resumed(connection: Connection, config: FieldsConfig, device: str) -> FieldBuilder:
        """Carry on from the map's field, with the back end that it has."""
        if read_field_info(connection) is None:
            return FieldBuilder.new(connection, config, device)
        own, table = read_field_arrays(connection, "field"), read_field_arrays(connection, "table")
        builder = FieldBuilder(read_radiance(connection, device, config.max_primitives), config)
        device, keys = builder._device, np.append(table["key"], np.int32(0))[own["slot"]]
        kept = tensors({"key": keys, "weight": own["weight"], "seen": own["seen"]}, device)
        shape = (len(keys), *builder._lifted.key.shape[1:])
        ids = builder.radiance.primitives().id
        builder._lifted = LiftedMasks(ids, kept["key"].view(shape), kept["weight"].view(shape), kept["seen"])
        builder._measures, builder.keyframes = [tuple(table[name] for name in _MEASURES)], int(own["keyframes"])
        if heads := read_heads(connection, device):
            builder._trainer, builder._is_trained = HeadTrainer(heads, device), True
        for id_ in _evenly(list_ids(connection, stop=builder.keyframes), REPLAY):  # or it would forget them
            with suppress(RetiredError):
                builder._replay.append(builder._shot(connection, id_))
                builder._supervise(connection, id_, lift=False)
        return builder

    def add(self, connection: Connection) -> None:
        """Take in the next keyframe. It can be asked about from then on."""
        id_ = list_ids(connection, self.keyframes)[0]
        with suppress(RetiredError):
            self.radiance.grow(shot := self._shot(connection, id_))
            if len(self._replay) == REPLAY:  # the latest views stay, and older ones thin out
                del self._replay[self._random.randrange(REPLAY * 3 // 4)]
            self._replay.append(shot)
            self._supervise(connection, id_)
        self.keyframes = id_ + 1

    def refine(self, connection: Connection, seconds: float) -> None:
        """Train the scene representation and the heads on the replay, for about that long."""
        self.radiance.refine(self._replay, 10**6, RADIANCE_SHARE * seconds)
        if self._trainer:
            self._trainer.refresh(partial(read_semantics, connection))
            self._is_trained |= bool(self._trainer.learn(10**6, (1 - RADIANCE_SHARE) * seconds))

    def fit(self, connection: Connection, report: Report) -> None:
        """Run the offline schedule over all keyframes, on a new builder."""
        config, started = self._config, time.monotonic()
        shots = [self._shot(connection, id_) for id_ in _evenly(list_ids(connection), MAX_SHOTS)]
        self.radiance.fit(shots, config.effort, RADIANCE_SHARE * config.seconds, partial(report, "Fitting the scene"))
        self.lift_all(connection, report)
        left = max(config.seconds - (time.monotonic() - started), MIN_HEADS_SHARE * config.seconds)
        self.train_heads(connection, left, report)

    def lift_all(self, connection: Connection, report: Report) -> None:
        """Take in all further keyframes, which the scene representation must already show."""
        ids, self.keyframes = list_ids(connection, self.keyframes), next_keyframe(connection)
        for done, id_ in enumerate(ids, 1):
            self._supervise(connection, id_)
            report("Lifting masks", done / len(ids))

    def train_heads(self, connection: Connection, seconds: float, report: Report) -> None:
        if self._trainer:
            steps = max(round(self._config.effort * (CPU_STEPS if self._device == "cpu" else CUDA_STEPS)), 1)
            self._trainer.refresh(partial(read_semantics, connection))
            self._is_trained |= bool(self._trainer.learn(steps, seconds, partial(report, "Training the field")))

    def snapshot(self, connection: Connection) -> dict[str, dict[str, Array]]:
        primitives = self.radiance.primitives()
        lifted = self._lifted = self._lifted.following(primitives.id)
        measures = dict(zip(_MEASURES, map(np.concatenate, zip(*self._measures, strict=True)), strict=True))
        keys, slots = torch.as_tensor(measures["key"], device=self._device), lifted.key.flatten(1)
        used = torch.isin(keys, slots[lifted.weight.flatten(1) > 0].unique())
        table = {name: values[used.cpu().numpy()] for name, values in measures.items()}
        self._measures = [tuple(table.values())]
        semantics = read_semantics(connection, table["key"])
        slots = torch.searchsorted(keys[used], slots, out_int32=True).clamp(max=max(len(table["key"]) - 1, 0))
        is_kept = torch.as_tensor(np.append(semantics.score, 0) > 0, device=self._device)[slots]
        points = torch.cat([primitives.position, primitives.opacity[:, None], primitives.color], 1)
        own = {
            "points": points,
            "seen": lifted.seen,
            "slot": slots,
            "weight": (lifted.weight.flatten(1) * is_kept).half(),
        }
        heads = self._trainer.heads.state_dict() if self._trainer and self._is_trained else {}
        return {
            "field": _arrays(own) | {"origin": self.radiance.origin, "keyframes": np.array(self.keyframes)},
            "table": table | {"embedding": semantics.embedding, "score": semantics.score},
            "heads": _arrays(heads),
            "radiance": self.radiance.state(),
        }

    def _shot(self, connection: Connection, id_: int) -> Shot:
        return shot_of(keyframe_store.read_frame(connection, id_), self._device)

    def _supervise(self, connection: Connection, id_: int, lift: bool = True) -> None:
        """Give a keyframe's masks to the heads' trainer, and with `lift` also lift them onto the primitives."""
        keyframe, origin = keyframe_store.read_keyframe(connection, id_), self.radiance.origin
        pose, primitives = keyframe.world_from_camera, self.radiance.primitives()
        weights, depth = self.radiance.weights(keyframe.camera, pose), np.zeros_like(keyframe.depth)
        if len(primitives):  # that of each pixel's strongest primitive, which never lies between two surfaces
            axis, eye = primitives.position.new_tensor(
                np.stack([pose[:3, 2], pose[:3, 3] - origin]), dtype=torch.float64
            )
            along = (primitives.position[weights.index[..., 0]] - eye) @ axis  # (h, w)
            depth = (along * (weights.weight.sum(-1) > MIN_OPACITY)).float().cpu().numpy()
        supervision = MaskSupervision.of(partial(read_semantics, connection), id_, keyframe, depth, origin)
        if lift:
            count = len(supervision.keys)
            seen_from = np.tile((pose[:3, 3] - origin).astype(np.float32), (count, 1))
            self._measures.append(
                (supervision.keys, supervision.scale, supervision.center, seen_from, np.full(count, keyframe.stamp_ns))
            )
        if not len(supervision.keys) or not len(primitives):
            return
        if lift:
            self._lifted = self._lifted.following(primitives.id)
            self._lifted.add(supervision, weights)
        if self._trainer is None:
            heads = Heads(supervision.semantics.embedding.shape[1], self._config.visual_properties)
            self._trainer = HeadTrainer(heads, self._device)
        self._trainer.add(supervision, weights, primitives)


def shot_of(frame: Frame, device: str) -> Shot:
    """Make a training view at the size that the device trains at. Depth that no sensor measured counts less."""
    width = CPU_WIDTH if device == "cpu" else CUDA_WIDTH
    shot = Shot.of(frame.color, frame.depth, frame.camera, frame.world_from_camera, width)
    return replace(shot, trust=np.float32(ESTIMATED) * shot.trust) if frame.is_estimated else shot


def _evenly(ids: list[int], most: int) -> list[int]:
    return [ids[row] for row in np.linspace(0, len(ids) - 1, min(len(ids), most)).round().astype(int)]


def _arrays(values: dict[str, torch.Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in values.items()}


BACKEND = "gaussians"
CPU_SECONDS = 3.0  # of refinement that a keyframe earns on a CPU
CUDA_SECONDS = 0.5  # the same on a GPU
SAVED_UP = 60  # keyframes whose refinement may be owed
HEADS_NEED = 30  # keyframes' worth of refinement that the heads need before they answer
SLICE_SECONDS = 0.5  # of refinement in one step


class GrowingField:
    """Builds the field online, on one thread. It only reads the map, and is idle while the map gains nothing."""

    def __init__(self, path: Path, config: Config) -> None:
        self._path, self._config = path, config.fields.model_copy(update={"backend": BACKEND})
        self._device = radiance_device(BACKEND, config.device)
        usual = CPU_SECONDS if self._device == "cpu" else CUDA_SECONDS
        self._earned, self._heads_need = config.fields.effort * usual, HEADS_NEED * usual
        self._untrained = self._heads_need
        self._builder: FieldBuilder | None = None
        self._owed = 0.0
        self.has_grown = False
        with self._reading() as connection:
            if (info := read_field_info(connection)) and info.backend != BACKEND:
                raise MapError(f"the map keeps its {info.backend} field, which only `cityvg fields` can renew")
            self._heads_are_ready = bool(read_field_arrays(connection, "heads"))
            self.basis = read_rewrite(connection, "poses")  # it starts anew when a loop closure moves keyframes

    @property
    def keyframes(self) -> int:
        return self._builder.keyframes if self._builder else 0

    def step(self) -> bool:
        """Take in a keyframe, or else refine briefly. Say whether there was anything to do."""
        with self._reading() as connection:
            count = next_keyframe(connection)
            if not count:
                return False
            if self.basis != (basis := read_rewrite(connection, "poses")):
                self.basis, self._builder, self._untrained = basis, None, self._heads_need
                self._heads_are_ready = self.has_grown = False
            builder = self._builder = self._builder or FieldBuilder.resumed(connection, self._config, self._device)
            if builder.keyframes < count:
                builder.add(connection)
                self._owed, self.has_grown = min(self._owed + self._earned, SAVED_UP * self._earned), True
            elif self._owed > 0:
                builder.refine(connection, SLICE_SECONDS)
                self._owed, self._untrained = self._owed - SLICE_SECONDS, self._untrained - SLICE_SECONDS
                self._heads_are_ready |= max(self._owed, self._untrained) <= 0
            else:
                return False
        return True

    def snapshot(self) -> dict[str, dict[str, Array]]:
        """Return the arrays to store. Heads that have hardly been trained would answer at random, so they wait."""
        assert self._builder
        with self._reading() as connection:
            groups = self._builder.snapshot(connection)
        return groups if self._heads_are_ready else groups | {"heads": {}}

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        """Read without a transaction, so that the writer's log is never pinned while the field trains."""
        with open_reader(self._path) as connection, out_of_memory_explained():
            yield connection
