"""Scoring the field's relevance views against labels that were drawn on images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from posixpath import commonprefix, splitext
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.fields.language.field import read_radiance
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.io.captures.capture import Capture
from cityvg_ros.io.datasets.lerf import LabelledImage, Mark
from cityvg_ros.io.sources import open_source
from cityvg_ros.models.runtime import out_of_memory_explained, pick_device
from cityvg_ros.pipeline.build_map import build_map
from cityvg_ros.pipeline.draw_relevance import BRIGHT, RelevanceMap
from cityvg_ros.pipeline.query_map import open_scene
from cityvg_ros.pipeline.train_field import train_field
from cityvg_ros.progress import shown
from cityvg_ros.scene.model.sensor_data import PosedImage
from cityvg_ros.scene.storage.database import is_database, snapshot
from cityvg_ros.scene.storage.keyframe_store import read_images
from cityvg_ros.scene.storage.learned_store import read_field_info


@dataclass(frozen=True)
class Score:
    is_localised: bool
    iou: float | None  # None where a label is only a box


def evaluate_labels(labelled: list[LabelledImage], scene: Path, config: Config, progress: bool) -> dict[str, Any]:
    """Report localisation and mean IoU. Each text on each image is one query, asked from where that was taken."""
    config = config.model_copy(update={"datum": ()})  # labels know nothing of a robot's frame
    if not (asked := [(image, text) for image in labelled for text in image.marks]):
        raise InputError(f"{labelled[0].path}: has no labels")
    with _with_field(scene, labelled, config, progress) as path:
        with snapshot(path) as connection, out_of_memory_explained():
            if read_field_info(connection) is None:
                raise InputError(f"{path}: has no field; run `cityvg fields` on it")
            known = read_images(connection)
            posed = {image: _find(image, known, scene) for image in labelled}
            radiance = read_radiance(connection, pick_device(config.device))
        grounder, scores, failures = open_scene(path, config), [], []
        for image, text in shown(asked, "Answering", len(asked), progress):
            camera, pose = posed[image].camera.resized(*image.size), posed[image].world_from_camera
            answer = _ask(grounder, text, pose)
            heat = RelevanceMap(grounder, answer).view(radiance, camera, pose)
            scores.append(score(heat, [_straightened(m, camera, posed[image].distortion) for m in image.marks[text]]))
            if not scores[-1].is_localised:
                failure = {"image": image.name, "query": text, "status": answer.status.value}
                failures.append(failure | {"reasoning": answer.reasoning})
    ious = [each.iou for each in scores if each.iou is not None]
    return {
        "images": len(labelled),
        "queries": len(asked),
        "localisation": round(1 - len(failures) / len(asked), 4),
        "with_polygons": len(ious),
        "miou": round(float(np.mean(ious)), 4) if ious else None,
        "failures": failures,
    }


def score(heat: Array, marks: list[Mark]) -> Score:
    """Score whether the peak of (H, W) heat is in any mark's box, and how its bright part fits all their outlines."""
    peak = np.array(np.unravel_index(heat.argmax(), heat.shape)[::-1])
    is_boxed = any((mark.corners.min(0) <= peak).all() and (peak <= mark.corners.max(0)).all() for mark in marks)
    is_localised = bool(is_boxed and heat.any())
    truth, bright = np.zeros(heat.shape, np.uint8), heat > BRIGHT * heat.max()
    for mark in marks:
        if mark.outline is None:
            return Score(is_localised, None)
        cv2.fillPoly(truth, [mark.outline.astype(np.int32)], 1)  # together, overlaps would cancel
    return Score(is_localised, float((bright & truth).sum() / max((bright | truth).sum(), 1)))


@contextmanager
def _with_field(scene: Path, labelled: list[LabelledImage], config: Config, progress: bool) -> Iterator[Path]:
    if scene.is_file() and is_database(scene):
        yield scene
        return
    if not isinstance(capture := open_source(scene), Capture):
        raise InputError(f"{scene}: labels on images need a capture, or a map that was made from one")
    for image in labelled:  # before minutes of training
        _find(image, [entry.image for entry in capture.entries], scene)
    with TemporaryDirectory() as folder:
        build_map([scene], path := Path(folder, "map"), config, progress)
        train_field(path, config, progress)
        yield path


def _find(image: LabelledImage, known: list[PosedImage], scene: Path) -> PosedImage:
    """Find a labelled image's pose by its name without the extension. Folders count only where names repeat."""
    shared = [len(commonprefix([_backwards(image.name), _backwards(each.name)])) for each in known]
    most = max([1, *shared])
    found = [each for each, count in zip(known, shared, strict=True) if count == most]
    if len(found) != 1:
        advice = "" if known else "; run `cityvg map` on its capture again"
        raise InputError(f"{image.path}: {scene} has {len(found) or 'no'} posed images named {image.name!r}{advice}")
    camera, (width, height) = found[0].camera, image.size
    if abs(width * camera.height / (height * camera.width) - 1) > 0.02:
        raise InputError(f"{image.path}: is for {width}x{height}, but its image is {camera.width}x{camera.height}")
    return found[0]


def _backwards(name: str) -> list[str]:
    return splitext(name)[0].split("/")[::-1]


def _ask(grounder: Grounder, text: str, pose: Array) -> Answer:
    try:
        return grounder.ground(text, Pose(pose[:3, 3], math.atan2(pose[1, 2], pose[0, 2])))
    except InputError as error:
        return Answer.error(text, error)


def _straightened(mark: Mark, camera: Camera, distortion: tuple[float, ...]) -> Mark:
    """Undistort a mark. Labels are drawn on the image as it was taken, but views are rendered without distortion."""
    if not any(distortion):
        return mark

    def moved(pixels: Array) -> Array:
        return np.asarray(cv2.undistortPoints(pixels[:, None], camera.matrix, np.array(distortion), P=camera.matrix))

    return Mark(moved(mark.corners)[:, 0], None if mark.outline is None else moved(mark.outline)[:, 0])
