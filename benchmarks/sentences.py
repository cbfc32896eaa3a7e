"""Writes sentences about a building from its truth, in the form that `commands.py` scores.

    python benchmarks/sentences.py TRUTH > SENTENCES

They name a thing alone, by its neighbour or by its room, only where that singles it out clearly. Others ask for kinds
that the building lacks.
"""

import json
import sys
from pathlib import Path

import numpy as np
from inventory import MARGIN, Truth

from cityvg_ros.geometry.boxes import bounds_overlap, grown
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.vocabulary import vocabulary

BESIDE, APART = 0.4, 1.3  # metres between two boxes, under which they are beside each other and over which they are not
LEAD = 1.0  # metres by which the closest of a kind is closer than the next
SMALL = 0.45  # metres along the longest side of a kind that may lie in or on a true thing, which has no truth for it
ANCHORS = 3  # for each thing


def is_a(thing, noun):
    """Tell whether a true thing may be called by a noun."""
    words, names = vocabulary(), [noun_of(name) for name in (thing["label"], *thing.get("also", ()))]
    kinds = [words.kind_of(name if words.covered_by(name) else name.split()[-1]) for name in names]
    return noun in names or any(kind in words.covered_by(noun) for kind in kinds)


def present_nouns(truth):
    return sorted({noun_of(thing["label"]) for thing, seen in zip(truth.things, truth.is_seen, strict=True) if seen})


def absent_nouns(truth):
    """List the indoor kinds that no true thing is, is like or may hold."""
    words, nouns = vocabulary(), {noun_of(thing["label"]) for thing in truth.things}

    def is_absent(kind, name):
        marks = {other for key in ("is", "by", "part") for other in words.trait(name, key) or ()}
        is_plausible = words.categories[kind] in ("object", "vegetation") and words.trait(name, "where") != "outdoors"
        is_there = any(is_a(thing, other) for thing in truth.things for other in (name, *marks))
        return is_plausible and words.sizes[kind].max() > SMALL and not (is_there or marks & nouns)

    return [name for kind, name in enumerate(words.names) if is_absent(kind, name)]


def sentences(truth):
    bounds, things, rng = grown(truth.bounds, -MARGIN), truth.things, np.random.default_rng(0)
    gaps = np.linalg.norm(
        np.maximum(bounds[:, None, 0] - bounds[:, 1], bounds[:, 0] - bounds[:, None, 1]).clip(0), axis=2
    )
    kinds = {noun: [at for at, thing in enumerate(things) if is_a(thing, noun)] for noun in present_nouns(truth)}
    unique = {noun: rows[0] for noun, rows in kinds.items() if len(rows) == 1}

    def line(kind, query, *rows):
        return {"query": query, "kind": kind, "any_of": [things[row]["id"] for row in rows]}

    for noun, rows in kinds.items():
        own = [row for row in rows if truth.is_seen[row] and noun_of(things[row]["label"]) == noun]
        yield line("plain", f"the {noun}", *rows) if len(rows) == 1 else line("any", f"any {noun}", *rows)
        if len(own) > 1:
            yield {"query": f"the {noun}", "kind": "several", "ambiguous": [things[row]["id"] for row in rows]}
        for row in own:
            others, said = [other for other in rows if other != row], []
            for anchor, at in ((anchor, at) for anchor, at in unique.items() if at not in rows):
                rival = gaps[others, at].min(initial=np.inf)
                if gaps[row, at] < BESIDE and rival > APART:
                    said.insert(0, f"the {noun} {_relation(bounds[row], bounds[at])} the {anchor}")
                elif others and gaps[row, at] < min(rival - LEAD, 3 * APART):
                    said.append(f"the {noun} closest to the {anchor}")
            yield from (
                line("relation", query, row) for query in said[:1] + [*rng.permutation(said[1:])][: ANCHORS - 1]
            )
        for room in truth.rooms if len(truth.rooms) > 1 else ():
            inside = [row for row in rows if _depth_in(room, bounds[row]) > -BESIDE]
            if len(inside) < 2 and all(row in own and _depth_in(room, bounds[row]) > 0 for row in inside):
                yield line("room" if inside else "elsewhere", f"the {noun} in the {room['label']}", *inside)
    yield from (line("absent", f"the {noun}") for noun in absent_nouns(truth))


def _relation(own, other):
    flat = [np.column_stack([each[:, :2], (0, 1)]) for each in (own, other)]
    if bounds_overlap(*flat) < 0.5 * min(np.ptp(each, axis=0).prod() for each in flat):
        return "next to"
    if own[0, 2] > other[1, 2] - 0.1:
        return "on" if own[0, 2] < other[1, 2] + 0.1 else "above"
    return "under" if own[1, 2] < other[:, 2].mean() else "near"


def _depth_in(room, bounds):
    middle = bounds.mean(0)[:2]
    return min((middle - room["min"]).min(), (room["max"] - middle).min())


if __name__ == "__main__":
    print(*map(json.dumps, sentences(Truth(Path(sys.argv[1])))), sep="\n")
