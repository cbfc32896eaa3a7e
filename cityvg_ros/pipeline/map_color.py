"""Mapping the images of a capture that have no depth: Gaussians are fitted to them, and give them one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from cityvg_ros.config import Config, MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.fields.language.builder import RADIANCE_SHARE, FieldBuilder, shot_of
from cityvg_ros.fields.radiance.backends import open_radiance, radiance_device
from cityvg_ros.fields.radiance.base import Radiance, Shot
from cityvg_ros.io.captures.capture import Capture, Entry
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.mapping.rgbd.depth_estimation import with_rendered_depth
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, same_view
from cityvg_ros.models.runtime import out_of_memory_explained
from cityvg_ros.progress import stages
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import read_field_info, write_field

LEAST_VIEWS = 32  # in one fit, so that stereo has partners
MOST_VIEWS = 200  # in one fit, which bounds its memory


class Reconstruction:
    """Only one stretch of a capture is in memory at a time, and only at the size that it is trained at."""

    def __init__(self, file: MapFile, config: Config, networks: Networks, progress: bool) -> None:
        self._file, self._config, self._networks, self._progress = file, config, networks, progress
        self._device = radiance_device("gaussians", config.device)
        self._radiance: Radiance | None = None  # of the latest stretch
        self._earlier = 0  # keyframes that the map had before it

    def add(self, capture: Capture) -> int:
        """Map the images without depth, and return the number of new keyframes. Those with depth only help the fit."""
        connection, keyframes = self._file.connection, 0
        for views, chosen in _stretches(capture, self._config.mapping):
            is_new = KeyframeSelector.of_map(self._config.mapping, connection).is_new
            entries = {i: capture.entries[i] for i in views}
            wanted = [i for i in chosen if not entries[i].depth_file and is_new(entries[i].image.world_from_camera)]
            if not wanted:
                continue
            shots = {i: shot_of(capture.read(entry), self._device) for i, entry in entries.items()}
            with out_of_memory_explained():
                self._radiance = radiance = self._fit(capture, list(shots.values()))
                self._earlier = keyframe_store.next_keyframe(connection)
                read = partial(_with_depth, capture, [(entries[i], shots[i]) for i in wanted], radiance)
                builder = MapBuilder(self._file, self._config, self._networks)
                keyframes += map_frames(builder, read, len(wanted), self._progress)
        return keyframes

    def keep_as_field(self) -> None:
        """Store the last fit as the field, with the masks lifted onto it, unless the map has a field already."""
        connection, radiance = self._file.connection, self._radiance
        if radiance is None or read_field_info(connection):
            return
        with out_of_memory_explained(), stages(self._progress) as report:
            for id_ in keyframe_store.list_ids(connection, stop=self._earlier):
                radiance.grow(shot_of(keyframe_store.read_frame(connection, id_), self._device))
                report("Adding the other keyframes", (id_ + 1) / self._earlier)
            builder = FieldBuilder(radiance, self._config.fields)
            builder.lift_all(connection, report)
            write_field(self._file, radiance.name, builder.snapshot(connection))

    def _fit(self, capture: Capture, shots: list[Shot]) -> Radiance:
        fields, origin = self._config.fields, shots[0].world_from_camera[:3, 3]
        radiance = open_radiance("gaussians", self._device, origin, None, fields.max_primitives)
        try:
            with stages(self._progress) as report:
                radiance.fit(shots, fields.effort, RADIANCE_SHARE * fields.seconds, partial(report, "Finding depth"))
        except InputError as error:
            raise InputError(f"{capture.path}: {error}") from error
        return radiance


def _with_depth(capture: Capture, views: list[tuple[Entry, Shot]], radiance: Radiance) -> Iterator[Frame]:
    return (with_rendered_depth(capture.read(entry), radiance, shot) for entry, shot in views)


def _stretches(capture: Capture, config: MappingConfig) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the entries to fit together, and those of them that are keyframes by their poses."""
    poses, is_chosen = capture.poses, np.zeros(len(capture), bool)
    for i in sorted(range(len(capture)), key=lambda i: not capture.entries[i].depth_file):
        is_chosen[i] = not same_view(poses[is_chosen], poses[i], config).any()
    chosen = np.flatnonzero(is_chosen)
    # Stereo needs partners, however little the camera moved.
    partners = np.linspace(0, len(capture) - 1, max(LEAST_VIEWS - len(chosen), 0)).round().astype(int)
    for stretch in np.array_split(chosen, math.ceil(len(chosen) / MOST_VIEWS)):
        yield np.union1d(stretch, partners).tolist(), stretch.tolist()
