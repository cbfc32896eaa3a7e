"""Adapting retrieval to a map: captions, clusters, fine-tuning, and the check."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.grounding.retrieval import clustering, fine_tuning
from cityvg_ros.grounding.retrieval.facts import Facts, gather
from cityvg_ros.grounding.retrieval.index import CaptionIndex, Retriever, open_retriever
from cityvg_ros.models.chat.client import open_chat
from cityvg_ros.models.encoders.sentences import SentenceEncoder
from cityvg_ros.models.runtime import out_of_memory_explained
from cityvg_ros.pipeline.caption_objects import Captioner, Edit
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.progress import stages
from cityvg_ros.scene.storage.database import MapFile, is_database
from cityvg_ros.scene.storage.learned_store import write_adaptation

HELD_OUT = 0.15  # share of the objects that no training query is about
CHECKS = 400  # queries about those, which decide whether the encoder is adopted
LEAST_OBJECTS = 4
LEAST_STEPS = 10  # for each epoch
CAPTION_SHARE = 0.7  # share of `adapt.vlm_seconds` for captions; the rest is for clustering
Report = Callable[[str, float], None]


@dataclass(frozen=True)
class AdaptSummary:
    objects: int
    captions: int  # that a VLM added
    clusters: int
    scores: int  # of pairs, that a language model gave
    failures: int  # calls to either that gave nothing usable
    before: float  # the mean reciprocal rank on queries kept aside, of the encoder that the map had
    after: float
    adopted: bool

    def __str__(self) -> str:
        calls = ""
        if self.captions or self.scores or self.failures:
            calls = (
                f" The VLM gave {self.captions} captions and {self.scores} scores, and failed {self.failures} times."
            )
        return (
            f"{self.objects} objects in {self.clusters} clusters.{calls} Mean reciprocal rank {self.before:.3f} before "
            f"and {self.after:.3f} after, so the new encoder is {'adopted' if self.adopted else 'not adopted'}."
        )


def adapt(path: Path, config: Config, progress: bool) -> AdaptSummary:
    if not is_database(path):
        raise InputError(f"{path}: is not a map; run `cityvg map` on it first")
    with closing(MapFile(path)) as file, stages(progress) as report:
        return adapt_open_map(path, config, lambda edit: edit(file), report)


def adapt_open_map(
    path: Path,
    config: Config,
    write: Callable[[Edit], None],
    report: Report,
    cancelled: Callable[[], bool] = lambda: False,
) -> AdaptSummary:
    """Caption, cluster, fine-tune and check.

    `write` has the map's writer make an edit, and returns when it is made. `report` may raise to stop it all.
    """
    scene, settings = load_scene(path), config.adapt
    if len(facts := gather(scene)) < LEAST_OBJECTS:
        raise InputError(f"{path}: has {len(facts)} objects, and adapting needs {LEAST_OBJECTS}")
    captioner = Captioner(path, config, write, cancelled)
    deadline = time.monotonic() + CAPTION_SHARE * settings.vlm_seconds
    captioner.catch_up(scene, facts, deadline, lambda done: report("Captioning", done))
    report("Indexing", 0)
    current = open_retriever(path, scene, config)
    report("Indexing", 1)
    documents = {row: current.caption(row) for row in facts}
    clusters, scores, failures = _clusters(facts, current, config, cancelled)

    rows = random.Random(0).sample([*facts], len(facts))
    aside = set(rows[: math.ceil(HELD_OUT * len(rows))])
    checks = fine_tuning.TripletSampler(facts, documents, [[row] for row in sorted(aside)], seed=1)
    questions = [checks.question() for _ in range(CHECKS)]
    kept = [members for cluster in clusters if (members := [row for row in cluster if row not in aside])]
    steps = settings.epochs * max(math.ceil(len(kept) / settings.batch_size), LEAST_STEPS)
    encoder = SentenceEncoder(config.models.sentences, config.device)
    pairs = fine_tuning.TripletSampler(facts, documents, kept, seed=0)
    with out_of_memory_explained():
        weights = fine_tuning.fine_tune(encoder, pairs, steps, settings, lambda done: report("Fine-tuning", done))
        report("Fine-tuning", 1)
        tuned = Retriever(scene, facts, documents, CaptionIndex(encoder))
        before, after = (fine_tuning.reciprocal_rank(retriever, questions) for retriever in (current, tuned))
    report("Checking", 1)
    if after > before:
        write(lambda file: write_adaptation(file, encoder.name, {"weights": weights, "index": tuned.index.arrays()}))
    failures += captioner.failed
    return AdaptSummary(len(facts), captioner.made, len(clusters), scores, failures, before, after, after > before)


def _clusters(
    facts: dict[int, Facts], current: Retriever, config: Config, cancelled: Callable[[], bool]
) -> tuple[list[list[int]], int, int]:
    """Return the clusters, and the numbers of scores that a language model gave and failed to give."""
    settings, local = config.adapt, clustering.FactScorer(facts)
    if settings.clustering == "graph" and (chat := open_chat(config)):
        documents = {row: current.caption(row) for row in facts}
        deadline = time.monotonic() + (1 - CAPTION_SHARE) * settings.vlm_seconds
        scorer = clustering.ModelScorer(chat, documents, local, deadline, cancelled)
        return clustering.graph_clusters(facts, scorer, settings.gate), scorer.scored, scorer.failed
    clusters = clustering.graph_clusters(facts, local, settings.gate)
    if settings.clustering == "kmeans":  # as many clusters, for a fair comparison
        clusters = clustering.kmeans_clusters([*facts], current.embeddings, len(clusters))
    return clusters, 0, 0
