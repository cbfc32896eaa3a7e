"""Scoring answers against a queries file."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.files import Paths, as_path, as_paths
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import bounds_iou, grown
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.io.datasets.lerf import read_labels
from cityvg_ros.io.datasets.queries import DescriptionLine, Truth, read_queries
from cityvg_ros.io.objects_file import BoxRecord
from cityvg_ros.language.words import lexicon
from cityvg_ros.pipeline.query_map import Batch
from cityvg_ros.progress import shown

LEAST_IOU = 0.25  # IoU with the target from which an answer is right
LOOSE_MARGIN = 0.05  # metres by which both boxes are grown for a loose match
BANDS = 5  # bands of confidence in the reliability table
RECALLS = (1, 5, 8)  # ranks at which recall is reported


def evaluate(
    queries: str | Path,
    scene: str | Path | None = None,
    config: Config | None = None,
    progress: bool = False,
    landmarks: Paths | None = None,
) -> dict[str, Any]:
    """Report accuracy, calibration, latency and failures. A raw scene is mapped first; an unreadable file is an error.

    For a city benchmark's descriptions, `scene` may be a folder of clouds that are named after the scene ids.
    `landmarks` are added to each scene, which must be raw.
    LERF's labels, a folder or one file, are scored in their images.
    """
    config, queries, scene = config or Config(), as_path(queries), as_path(scene) if scene else None
    if labelled := read_labels(queries):
        if not scene:
            raise InputError(f"{queries}: labels on images need --scene: their capture, or its map")
        if landmarks:
            raise InputError(f"{queries}: labels on images take no --landmarks")
        from cityvg_ros.pipeline.evaluate_labels import evaluate_labels  # torch takes seconds to import

        return evaluate_labels(labelled, scene, config, progress)
    lines = read_queries(queries)
    if not lines:
        raise InputError(f"{queries}: has no queries")
    truths = [line.truth() for line in lines]
    if scene and scene.is_dir() and isinstance(lines[0], DescriptionLine):
        lines, scene = [replace(line, clouds=scene) for line in lines if isinstance(line, DescriptionLine)], None
        for line in lines:
            line.question()  # a missing cloud is reported before the others are mapped
    batch = Batch(scene, config, map_captures=True, progress=progress, landmarks=as_paths(landmarks or ()))
    batch.grounder(lines[0])  # mapping shows progress of its own
    answers = []
    for line in shown(lines, "Answering", len(lines), progress):
        batch.grounder(line).warm()
        answers.append(batch.answer(line))

    overlap = np.array([score(answer, truth) for answer, truth in zip(answers, truths, strict=True)])
    present = np.array([truth.target is not None for truth in truths])
    ranks = np.array([_rank(answer, truth) for answer, truth in zip(answers, truths, strict=True)])
    kinds = np.array([_kind(answer, truth) for answer, truth in zip(answers, truths, strict=True)])
    is_right, is_found = overlap >= LEAST_IOU, np.array([answer.status is Status.FOUND for answer in answers])
    reliability = _reliability(answers, is_right)
    gaps = [band["answers"] * abs(band["mean_confidence"] - band["accuracy"]) for band in reliability]
    milliseconds = [1000 * answer.seconds for answer in answers]

    def share(right: Any) -> float | None:
        return round(float(right.mean()), 4) if len(right) else None

    return {
        "queries": len(lines),
        "success": share((is_found & is_right)[present]),
        "wrong_of_found": share(~is_right[is_found]),
        "accuracy": share(is_right),
        "present": int(present.sum()),
        "acc@0.25": share(overlap[present] >= 0.25),
        "acc@0.5": share(overlap[present] >= 0.5),
        **{f"recall@{k}": share(ranks[present] <= k) for k in RECALLS if 1 < config.max_results >= k},
        "absent": int((~present).sum()),
        "absent_refused": share(overlap[~present] > 0),
        "found_precision": share(is_right[is_found]),
        "statuses": dict(Counter(answer.status.value for answer in answers)),
        "median_ms": round(float(np.median(milliseconds)), 2),
        "p95_ms": round(float(np.percentile(milliseconds, 95)), 2),
        "calibration_error": round(sum(gaps) / sum(band["answers"] for band in reliability), 4) if gaps else None,
        "kinds": {
            kind: {"queries": count, "accuracy": share(is_right[kinds == kind])}
            for kind, count in Counter(kinds.tolist()).most_common()
        },
        "reliability": reliability,
        "failures": [
            {
                "line": lines[i].number,
                "kind": str(kinds[i]),
                "query": answers[i].query,
                "status": answers[i].status.value,
                "reasoning": answers[i].reasoning,
            }
            for i in np.flatnonzero(overlap < LEAST_IOU)
        ],
    }


def _rank(answer: Answer, truth: Truth) -> float:
    """Return the place of the first listed object that is the target, from 1; infinite if none is."""
    hits = (score(replace(answer, matches=(match,)), truth) >= LEAST_IOU for match in answer.matches)
    return next((place for place, hit in enumerate(hits, 1) if hit), np.inf)


def _kind(answer: Answer, truth: Truth) -> str:
    """Return the kind that a query is reported under: its line's own, else its first relation."""
    if truth.kind is not None:
        return str(truth.kind)
    if truth.target is None or answer.tree is None:
        return "absent" if truth.target is None else "error"
    relations = [r.type for r in answer.tree.relations if r.type not in lexicon()["viewpoints"]]
    return relations[0] if relations else "no relation"


def _reliability(answers: list[Answer], right: Array) -> list[dict[str, Any]]:
    """Tabulate how often the first object is right, in each band of its confidence."""
    confidence = np.array([answer.matches[0].confidence if answer.matches else -1 for answer in answers])
    bands = np.minimum(np.floor(confidence * BANDS), BANDS - 1)
    return [
        {
            "confidence": f"{band / BANDS:.1f}-{(band + 1) / BANDS:.1f}",
            "answers": int((bands == band).sum()),
            "mean_confidence": round(float(confidence[bands == band].mean()), 4),
            "accuracy": round(float(right[bands == band].mean()), 4),
        }
        for band in range(BANDS)
        if (bands == band).any()
    ]


def score(answer: Answer, truth: Truth) -> float:
    """Return the first object's IoU with the target; 1 or 0 where the target is an id, or is absent."""
    target = truth.target
    if target is None:
        return float(answer.status is Status.NOT_FOUND)
    if not answer.matches:
        return 0.0
    first = answer.matches[0].object
    if not isinstance(target, BoxRecord) or target.id is not None:
        return float(first.id == target.id)
    pair = np.array([first.bounds, target.geometry()[1]])
    if truth.match == "footprint":
        pair = pair[..., :2]
    elif truth.match == "loose":
        pair = grown(pair, LOOSE_MARGIN)
    return float(bounds_iou(*pair))
