"""Contrastive fine-tuning on pairs from the clusters, and the check that decides whether to keep the result."""

from __future__ import annotations

import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import torch
from sentence_transformers.sentence_transformer import losses

from cityvg_ros.config import AdaptConfig
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.retrieval.captions import CaptionWriter
from cityvg_ros.grounding.retrieval.facts import Facts
from cityvg_ros.grounding.retrieval.index import Retriever
from cityvg_ros.models.encoders.sentences import SentenceEncoder

WARM_UP = 0.05  # share of the training in which the learning rate rises
TRIPLET_MARGIN = 0.2  # cosine distance
KIND_BALANCE = 0.7  # an object's chance of being drawn falls with this power of the number of its kind
TRIES = 20  # draws to find a negative that the query does not describe too
CHECKED_RANKS = 8  # retrieved objects that count toward the reciprocal rank
Triplet = tuple[str, str, str]  # a query about an object, a caption from its cluster, and one from another


class TripletSampler:
    """Draws training triplets. Common kinds are drawn less often, or a town's trees would be all that is learned."""

    def __init__(
        self, facts: dict[int, Facts], documents: dict[int, str], clusters: list[list[int]], seed: int
    ) -> None:
        self._facts, self._documents, self._rng = facts, documents, random.Random(seed)
        self._writer, self._rows = CaptionWriter(facts, self._rng), [row for cluster in clusters for row in cluster]
        self._cluster = {row: cluster for cluster in clusters for row in cluster}
        self._claims = {row: self._writer.claims(thing) for row, thing in facts.items()}
        self._kinds = defaultdict(list)
        for row in self._rows:
            self._kinds[facts[row].noun].append(row)
        self._chances = np.cumsum([len(self._kinds[facts[row].noun]) ** -KIND_BALANCE for row in self._rows]).tolist()

    def question(self) -> tuple[str, int, Callable[[int], bool]]:
        """Draw a query, the object that it was made from, and a test of whether another is a right answer too."""
        row = self._rng.choices(self._rows, cum_weights=self._chances)[0]
        text, said = self._writer.query(self._facts[row])
        return text, row, lambda other: said <= self._claims[other]

    def batch(self, size: int) -> list[Triplet]:
        """Draw a batch in which no caption answers another triplet's query, since the loss takes it for a negative."""
        triplets: list[Triplet] = []
        shown: list[int] = []
        tests: list[Callable[[int], bool]] = []
        for _ in range(4 * size):
            text, row, fits = self.question()
            positive = self._rng.choice([other for other in self._cluster[row] if fits(other)])
            negatives = (
                other
                for other in self._rivals(row)
                if not fits(other) and self._cluster[other] is not self._cluster[row]
            )
            if (negative := next(negatives, None)) is None or any(map(fits, shown)):
                continue
            if not any(test(positive) or test(negative) for test in tests):
                triplets.append((text, self._documents[positive], self._documents[negative]))
                shown, tests = [*shown, positive, negative], [*tests, fits]
            if len(triplets) == size:
                break
        return triplets

    def _rivals(self, row: int) -> Iterator[int]:
        """Draw possible negatives, of the object's own kind first, since those are the hard ones."""
        for rows in (self._kinds[self._facts[row].noun], self._rows):
            yield from self._rng.choices(rows, k=TRIES)


def fine_tune(
    encoder: SentenceEncoder, pairs: TripletSampler, steps: int, config: AdaptConfig, report: Callable[[float], None]
) -> dict[str, Array]:
    """Train in place, until `steps` or `config.seconds`. Returns the weights that were trained, as float16."""
    network = encoder.network
    if config.loss == "infonce":
        loss = losses.MultipleNegativesRankingLoss(network, scale=1 / config.temperature)
    else:
        loss = losses.TripletLoss(network, losses.TripletDistanceMetric.COSINE, TRIPLET_MARGIN)
    # The table of words is half of a small model, and a scene uses few of them.
    trained = {name: weight for name, weight in network.named_parameters() if "word_embeddings" not in name}
    network.requires_grad_(False)
    optimizer = torch.optim.AdamW([weight.requires_grad_() for weight in trained.values()], fused=True)
    started = time.monotonic()
    for step in range(steps):
        if (done := max((step + 0.5) / steps, (time.monotonic() - started) / config.seconds)) >= 1:
            break
        report(done)
        if not (triplets := pairs.batch(config.batch_size)):
            continue
        optimizer.param_groups[0]["lr"] = config.learning_rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        with encoder.autocast():
            value = loss([encoder.inputs(texts) for texts in zip(*triplets, strict=True)], None)
        optimizer.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        optimizer.step()
    with torch.no_grad():  # so that the index is made by the very weights that are stored
        return {name: weight.copy_(weight.half()).half().cpu().numpy() for name, weight in trained.items()}


def reciprocal_rank(retriever: Retriever, questions: list[tuple[str, int, Callable[[int], bool]]]) -> float:
    """Compute the mean reciprocal rank of the first right answer to generated queries."""
    ranked = retriever.rank(retriever.index.encoder.embed([text for text, *_ in questions]), CHECKED_RANKS)[0]
    ranks = [
        next((rank for rank, row in enumerate(rows, 1) if fits(row)), math.inf)
        for rows, (*_, fits) in zip(ranked.tolist(), questions, strict=True)
    ]
    return float(np.mean(1 / np.array(ranks)))
