"""Questions about the generated town, from its true objects. Each has one right answer."""

import json
from pathlib import Path

import numpy as np
from streets import ORDINALS

from cityvg_ros import pipeline
from cityvg_ros.geometry.boxes import gap
from cityvg_ros.io.datasets.demo_scenes import PAINT, Town

PER_BLOCK = 27  # objects


def questions(town, rng):
    """(kind, text, object)."""
    paint = {color: name for name, color in PAINT.items()}
    for first in range(0, len(town.objects), PER_BLOCK):
        lot, pond, hall, *rest = town.objects[first : first + PER_BLOCK]
        rows, houses, name = {"nine": rest[:9], "six": rest[9:15]}, rest[15:23:2], hall.name
        yield "name", rng.choice(["Take me to {}.", "where is {}?"]).format(name), hall
        yield "landmark", rng.choice(["the car park beside {}", "parking area next to {}"]).format(name), lot
        for noun, thing in (("pond", pond), ("house", min(houses, key=lambda house: gap(house.box, hall.box)))):
            alike = sorted(float(gap(other.box, hall.box)) for other in town.objects if other.label == thing.label)
            if np.isclose(alike[0], gap(thing.box, hall.box)) and alike[1] > alike[0] + 2:
                yield "landmark", f"the {noun} nearest to {name}", thing
        for length, row in rows.items():
            place = int(rng.integers(1, len(row) - 1))
            car, color = row[place], paint[row[place].color]
            text = f"This {color} car is {ORDINALS[place]} from the left in the row of {length} south of {name}."
            yield "ordinal", text, car
        trios = [
            (paint[b.color], {paint[a.color], paint[c.color]}, b)
            for r in rows.values()
            for a, b, c in zip(r, r[1:], r[2:], strict=False)
        ]
        alone = [trio for trio in trios if sum(trio[:2] == other[:2] for other in trios) == 1]
        for color, flanks, car in alone[:: max(len(alone) // 2, 1)][:2]:
            both = f"two {min(flanks)} cars" if len(flanks) == 1 else f"a {min(flanks)} car and a {max(flanks)} one"
            yield "neighbour", f"the {color} car parked between {both}, within 40 m of {name}", car


def write(folder, seed=5, blocks=2, config=None):
    """Maps the town from its raw survey. Returns the map and the queries file."""
    town, path, queries = Town(seed, blocks), Path(folder, "town.cityvg"), Path(folder, "town.jsonl")
    survey, landmarks = town.write(Path(folder))
    pipeline.map([survey], path, config, landmarks=[landmarks])
    lines = []
    for kind, text, thing in questions(town, np.random.default_rng(seed)):
        box = {"center": thing.box.center.tolist(), "size": thing.box.size.tolist(), "yaw": float(thing.box.yaw)}
        lines.append({"scene": path.name, "query": str(text), "kind": kind, "target": box, "match": "footprint"})
    queries.write_text("\n".join(map(json.dumps, lines)))
    return path, queries
