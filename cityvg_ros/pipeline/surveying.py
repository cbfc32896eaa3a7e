"""Mapping point cloud files, tile by tile."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.crs import is_fit_for
from cityvg_ros.geometry.outlines import polygons_of
from cityvg_ros.language.words import noun_of
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.pipeline.progress import shown
from cityvg_ros.pipeline.workers import segment_all, workers
from cityvg_ros.scene import store
from cityvg_ros.scene.database import MapFile, snapshot
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.points import Points
from cityvg_ros.scene.vocabulary import vocabulary
from cityvg_ros.sources.clouds import Cloud
from cityvg_ros.sources.landmarks import Landmark
from cityvg_ros.survey import describing
from cityvg_ros.survey.identity import distinct, lacking
from cityvg_ros.survey.instances import Body, add_bodies
from cityvg_ros.survey.progress import Progress
from cityvg_ros.survey.spill import MAX_COORDINATE, Spill
from cityvg_ros.survey.stitching import stitch
from cityvg_ros.survey.tiles import Piece

LOOK_BATCH = 8
INSTANCE_BITS = 40  # each file's instance ids get a range of their own
logger = logging.getLogger(__name__)


class Survey:
    """Reads every file to its end when it is made, so that damage shows before the map is touched."""

    def __init__(
        self, clouds: list[Cloud], output: Path, crs: str, folder: Path, config: Config, progress: bool = False
    ) -> None:
        self._files, self._bodies = distinct(clouds), dict[int, Body]()
        self._crs, self._config, self._progress, self.spill = crs, config, progress, Spill(folder)
        if output.is_file() and output.stat().st_size:
            with snapshot(output) as connection:
                self._files = lacking(connection, self._files, output)
        self._clouds = [file.cloud for file in self._files]
        if not self._clouds:
            return
        try:
            steps = shown(self._clouds, "Reading points", len(self._clouds), progress)
            sparse = [cloud for n, cloud in enumerate(steps) if not self.spill.add_file(self._read(n, cloud))]
        except OSError as error:
            raise InputError(f"{folder}: cannot hold the sorted points: {error.strerror}") from error
        if not self.spill.keys:
            raise InputError(f"{self._clouds[0].path}: has no points within {MAX_COORDINATE:g} m of the origin")
        if poor := self._clouds if self.spill.is_narrow else sparse:
            logger.warning(
                "%s%s: too %s to find objects in, so the map gains only the points and any given instances.",
                poor[0].path,
                f" and {len(poor) - 1} more" * (len(poor) > 1),
                "small" if self.spill.is_narrow else "sparse",
            )

    def add_to(self, file: MapFile, landmarks: list[Landmark], ray: str | None = None) -> None:
        if not self._clouds:
            return
        model = ImageTextModel(self._config.models.image_text, self._config.device)
        model.check_made(file.info.image_text_model if self._config.survey.looks else "")
        with workers(ray) as pool:
            with file.transaction():
                store.write_crs(file.connection, self._crs)
            state = Progress(file, self._files)
            keys = sorted({*self.spill.keys} - {*state.tiles()})
            for found in shown(
                segment_all(map(self.spill.tile, keys), pool), "Mapping tiles", len(keys), self._progress
            ):
                state.add(found)
        roads = [shape for landmark in landmarks if landmark.label == "road" for shape in polygons_of(landmark.shape)]
        objects = self._describe(file, list(stitch(state.pieces(), sorted(self.spill.searchable), roads)), model)
        if any(thing.look is not None for thing in objects):
            with file.transaction():
                store.write_model_name(file.connection, model.name)
        state.finish(objects)

    def _read(self, number: int, cloud: Cloud) -> Iterator[Points]:
        for index, points in enumerate(cloud.chunks(self._crs)):
            if index == 0:
                self._check_place(cloud, points)
            if not self._config.survey.use_classes:
                points = replace(points, classes=None, instances=None)
            elif (ids := points.instances) is not None:
                points = replace(points, instances=np.where(ids < 0, -1, ids + (number << INSTANCE_BITS)))
                add_bodies(self._bodies, points)
            yield points

    def _check_place(self, cloud: Cloud, points: Points) -> None:
        if cloud.crs not in ("", self._crs) and not is_fit_for(self._crs, np.median(points.xyz[:, :2], 0)):
            raise InputError(
                f"{cloud.path}: lies far outside the area of the map's {self._crs[:60]}; map it on its own"
            )

    def _describe(self, file: MapFile, pieces: list[Piece], model: ImageTextModel) -> list[SceneObject]:
        objects, waiting = [], []
        for piece in shown(pieces, "Describing objects", len(pieces), self._progress):
            view = describing.view_of(file.connection, piece.shape)
            if body := self._bodies.get(piece.instance):
                thing: SceneObject | None = describing.measure_instance(piece.kind, piece.shape, view, body)
            else:
                thing = describing.measure(piece.kind, piece.shape, view)
            if thing:
                label, score = self._given(piece)
                thing = replace(thing, score=min(max(score or thing.score, 0.0), 1.0))
                if label:
                    thing = replace(thing, label=label, category=vocabulary().category_of(noun_of(label)))
                if self._config.survey.looks and describing.is_worth_a_look(thing, view):
                    waiting.append(("" if label else piece.kind, thing, view))
                else:
                    objects.append(thing)
            if len(waiting) == LOOK_BATCH or (waiting and piece is pieces[-1]):
                objects += describing.look_at(model, waiting)
                waiting = []
        return objects

    def _given(self, piece: Piece) -> tuple[str | None, float | None]:
        """The label and score that a segmenter gave."""
        number, id_ = divmod(piece.instance, 1 << INSTANCE_BITS)
        if not 0 <= number < len(self._clouds):
            return None, None
        return self._clouds[number].instance_labels.get(id_), self._clouds[number].instance_scores.get(id_)
