"""Fits the weights of `mapping/graph/selection.py` to maps of simulated buildings, and prints them.

python benchmarks/fit_things.py MAP TRUTH [MAP TRUTH ...]

A logistic regression gives the start. An evolution strategy then raises the inventory F1 of the whole selection, on
copies of the maps that each lack a random fifth of their hypotheses and have noisier evidence, with a penalty for
leaving the start.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from inventory import LEAST_IOU, Truth
from scipy.optimize import minimize

from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.mapping.graph.hypotheses import Hypotheses
from cityvg_ros.mapping.graph.selection import BELIEF, Rules, select
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline.read_map import load_scene

COPIES, DROPPED = 4, 0.2
NOISE_MEAN, NOISE_SPREAD = (-0.1, -0.7), (0.1, 0.7)  # in a copy's log scores and likenesses, as blur would make them
RUNS = 3  # whose results are averaged
GOOD_IOU = 0.6  # from which a box counts fully
HELD_COST = 0.4  # of a wrong thing, for one that lies in a true thing and has no truth of its own
# Rendered pictures have no noise, so a score says less there than in a real room. Its weight is held at this or more.
LEAST_SCORE_WEIGHT = 3.0
LENIENCE = 0.7  # log-odds that are added to the fitted bias, since real rooms then lose fewer things
START = Rules(0.1, 0.25, 0.3, 0.45, 2.5, 0.5, 0.4, 0.4, -2.0)
STEPS = np.array([0.15, 0.05, 0.1, 0.15, 0.8, 0.6, 0.1, 0.2, 0.6])  # by which each rule is varied
WEIGHT_STEP = 0.35  # log-odds per standard deviation of a feature
PENALTY = 0.001  # of F1, per square step from the start
NO_THINGS = np.empty(0, np.intp), np.empty((0, 2, 3))


def copies(path, truth, rng):
    """Return a map's hypotheses and some thinned copies, each with its features and the truth."""
    scene = load_scene(path)
    whole = Hypotheses.of(scene.hypotheses, ImageTextModel(scene.info.image_text_model, "cpu").kinds)
    made = []
    for noise in (0, *[1] * COPIES):
        found = whole[np.flatnonzero(~whole.is_surface & (rng.random(len(whole)) >= noise * DROPPED))]
        found.own[:, :2] += noise * rng.normal(NOISE_MEAN, NOISE_SPREAD, (len(found), 2))
        made.append((found, found.features(np.ones(len(found), bool)), truth))
    return made


def regression(cases, mean, spread):
    """Return standardised weights and then the bias, fitted to how well each hypothesis overlaps a true thing."""
    features = np.vstack([np.column_stack([(x - mean) / spread, np.ones(len(x))]) for _, x, _ in cases])
    ious = np.concatenate([bounds_iou(found.bounds[:, None], truth.bounds[None]).max(1) for found, _, truth in cases])
    targets = np.clip((ious - 0.2) / (GOOD_IOU - 0.2), 0, 1)

    def loss(weights):
        odds = features @ weights
        value = (np.logaddexp(0, odds) - targets * odds).mean() + 0.001 * weights[:-1] @ weights[:-1]
        return value, features.T @ (1 / (1 + np.exp(-odds)) - targets) / len(odds) + 0.002 * np.append(weights[:-1], 0)

    limits = [(LEAST_SCORE_WEIGHT * spread[0], None)] + [(None, None)] * len(mean)
    weights = minimize(loss, np.ones(len(limits)), jac=True, bounds=limits).x
    return weights + np.eye(len(weights))[-1]  # a thing is worth listing from a chance of about a quarter


def soft_f1(case, weights, bias, rules):
    found, features, truth = case
    bounds = select(found, features @ weights + bias, np.arange(len(found)), NO_THINGS, rules=rules).bounds
    rows, columns, ious = truth.match(bounds)
    costs = np.where(truth.holders(bounds).any(1), HELD_COST, 1)
    costs[rows] = 1
    credit = np.interp(ious, (LEAST_IOU, GOOD_IOU), (0.7, 1))
    return 2 * credit[truth.is_seen[columns]].sum() / (costs.sum() + truth.is_seen.sum())


def fit(cases, generations=80, children=32):
    """Return the weights of the features, the bias and the rules."""
    rng, everything = np.random.default_rng(0), np.vstack([features for _, features, _ in cases])
    mean, spread = everything.mean(0), everything.std(0)
    start = np.append(regression(cases, mean, spread), START)
    steps, count = np.append(np.full(len(mean) + 1, WEIGHT_STEP), STEPS), len(mean)

    def unpacked(offset):
        values = start + offset * steps
        weights = values[:count] / spread
        weights[0] = max(weights[0], LEAST_SCORE_WEIGHT)
        return weights, values[count] - weights @ mean, Rules(*values[count + 1 :].tolist())

    offsets, ranks = np.zeros((RUNS, len(start))), np.log(children / 2 + 0.5) - np.log(np.arange(1, children // 2 + 1))
    for offset, generation in product(offsets, range(generations)):
        noise = rng.normal(0, 0.8 - 0.5 * generation / generations, (children // 2, len(start)))
        tried, batch = offset + np.vstack([noise, -noise]), [cases[at] for at in rng.permutation(len(cases))[:10]]
        merit = [np.mean([soft_f1(case, *unpacked(each)) for case in batch]) - PENALTY * each @ each for each in tried]
        offset[:] = ranks @ tried[np.argsort(merit)[::-1][: len(ranks)]] / ranks.sum()
    return unpacked(offsets.mean(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path, nargs="+", metavar="MAP TRUTH")
    paths, rng = parser.parse_args().pairs, np.random.default_rng(0)
    cases = [case for at in range(0, len(paths), 2) for case in copies(paths[at], Truth(paths[at + 1]), rng)]
    weights, bias, rules = fit(cases)
    print("BELIEF =", dict(zip(BELIEF, weights.round(2).tolist(), strict=True)))
    print(f"BIAS = {bias + LENIENCE:.2f}\nRULES = {Rules(*np.round(rules, 2).tolist())}")


if __name__ == "__main__":
    main()
