"""Generated cities of any size, as given boxes, or as a survey or a camera finds them; and sentences about them."""

from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np
from streets import PAINT

from cityvg_ros.geometry.arrays import unit
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.vocabulary import vocabulary
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile

KINDS = ("boxes", "survey", "camera")
PER_BLOCK, SIDE = 100, 100.0
SIZES = {
    "road": (100, 8, 0.1),
    "parking lot": (60, 26, 0.1),
    "lawn": (90, 30, 0.2),
    "building": (15, 11, 9),
    "car": (4.4, 1.8, 1.5),
    "van": (5.2, 2, 2.2),
    "tree": (5, 5, 9),
    "bush": (1.5, 1.5, 1.2),
    "pole": (0.3, 0.3, 6),
}
_SYLLABLES = ("al", "ber", "cor", "dun", "fen", "gal", "har", "kel", "lor", "mar", "nor", "pen", "ros", "tav", "wyn")
NAMES = [
    f"{''.join(parts).title()} {ending}"
    for parts in product(_SYLLABLES, repeat=3)
    for ending in ("Clinic", "Depot", "Library")
]
NEAR = (
    "the {color} car closest to {name}",
    "the tree next to {name}",
    "the tallest tree near {name}",
    "the {color} car within 40 m of {name}",
    "the car next to a {color} car within 40 m of {name}",
    "the pole closest to the van nearest to {name}",
    "the second closest car to {name}",
    "the bush closest to {misspelt}",
    "the {unseen} building next to {name}",
)
ANYWHERE = (
    "a tree",
    "the {color} van",
    "the tallest building",
    "the northernmost {color} car",
    "the {color} car between two {other} cars",
    "the {color} car next to a {other} van",
    "the tree next to a building",
    "the pole on a road near a {color} van",
    "the {color} car third from the left",
    "the row of nine cars",
    "the bush within 3 m of a pole",
    "the parking lot with the most cars",
    "the {color} car third from the left, south of {name}",
    "the {unseen} building",
    "the {absent}",
    "the {absent} next to a tree",
)
UNSEEN = ("ivy covered", "brick", "timber", "derelict", "glazed", "concrete", "thatched", "ornate", "tiled", "stucco")
ABSENT = ("giraffe", "gondola", "windmill", "harp", "submarine", "canoe", "igloo", "zeppelin", "anvil", "tuba")


def _block(rng):
    """Label, x, y and yaw of 100 things."""
    things = [("road", 50, 4, 0), ("parking lot", 35, 25, 0), ("lawn", 50, 80, 0)]
    things += [("building", 12 + 19 * i, 52 + rng.normal(), rng.normal(0, 0.1)) for i in range(5)]
    for y in (17, 32):
        for bay in rng.choice(21, 18, replace=False):
            label = "van" if rng.random() < 0.1 else "car"
            things.append((label, *rng.normal((8 + 2.7 * bay, y), 0.08), np.pi / 2 + rng.normal(0, 0.03)))
    things += [("pole", rng.uniform(0, SIDE), rng.uniform(7, 10), 0) for _ in range(6)]
    things += [("bush", rng.uniform(66, SIDE), rng.uniform(10, 44), 0) for _ in range(10)]
    return things + [("tree", rng.uniform(0, SIDE), rng.uniform(61, 98), 0) for _ in range(PER_BLOCK - len(things))]


def city(count, kind, seed, model=None):
    """Three of each block's buildings are landmarks. Without a `model`, a survey has no looks."""
    rng, blocks, paints = np.random.default_rng(seed), count // PER_BLOCK, list(PAINT.values())
    labels, x, y, yaw = zip(*(thing for _ in range(blocks) for thing in _block(rng)), strict=True)
    block, size = np.arange(count) // PER_BLOCK, np.array([SIZES[label] for label in labels], float)
    size *= np.exp(rng.normal(0, 1, size.shape) * np.where(np.isin(labels, ("tree", "building")), 0.15, 0.02)[:, None])
    east, north = SIDE * np.array(np.divmod(block, int(np.ceil(blocks**0.5))))
    boxes = Boxes.of(np.column_stack([5e5 + east + x, 5e6 + north + y, size[:, 2] / 2]), size, yaw)
    names, bounds, footprints = iter(rng.permutation(NAMES).tolist()), boxes.bounds, boxes.footprint
    looks, colors = _looks(labels, model, rng) if model and kind != "boxes" else None, rng.choice(paints, count)
    for row, label in enumerate(labels):
        category, name = vocabulary().category_of(label), next(names) if 3 <= row % PER_BLOCK < 6 else ""
        color = (60, 100, 50) if category == "vegetation" else tuple(colors[row].tolist())
        facts = {"category": category, "name": name, "color": color}
        if kind == "survey":
            facts |= {"score": 0.9, "floor": 0.0, "source": "survey"}
            if category in ("building", "ground"):
                facts |= {"rings": (_ragged(footprints[row], rng),), "look": None if looks is None else looks[row]}
        elif kind == "camera":
            facts |= {"score": rng.uniform(0.4, 0.9), "floor": 0.0, "embedding": looks[row], "source": "camera"}
        thing = SceneObject(row, label, boxes[row], bounds[row], **facts)
        yield replace(thing, seen_from=boxes.center[row] - (0, 9, 0)) if kind == "camera" else thing


def _ragged(corners, rng):
    """28 points just inside a footprint, as many as the outlines of a real survey have on average."""
    shares = np.linspace(0, 1, 7, endpoint=False)[:, None, None]
    ring = (corners + shares * (np.roll(corners, -1, 0) - corners)).swapaxes(0, 1).reshape(-1, 2)
    return ring + (corners.mean(0) - ring) * rng.uniform(0, 0.05, (len(ring), 1))


def _looks(labels, model, rng):
    """As with pictures, the cosine with the own kind is about 0.13, and with the others much less."""
    kinds = model.kinds
    own = unit(kinds - 0.7 * kinds.mean(0))[[vocabulary().kind_of(label) for label in labels]]
    noise, basis = rng.standard_normal((997, kinds.shape[1]), np.float32), np.linalg.qr(kinds.T)[0]
    noise = unit(noise - 0.9 * noise @ basis @ basis.T)
    return unit(0.22 * own + noise[rng.integers(len(noise), size=len(labels))]).astype(np.float16)


def write_map(path, objects, model_name=""):
    with closing(MapFile(path)) as file, file.transaction() as revision:
        object_store.put_objects(file.connection, revision, objects)
        object_store.write_model_name(file.connection, model_name)
    return path


def sentences(templates, names, rng, rounds):
    """Each template once a round, filled anew, with the template."""
    for turn, template in product(range(rounds), templates):
        name, (color, other) = rng.choice(names), rng.choice(list(PAINT), 2, replace=False)
        words = {"name": name, "misspelt": name[:3] + name[4] + name[3] + name[5:], "color": color, "other": other}
        unseen = " ".join(rng.choice(UNSEEN, 3, replace=False))
        yield template, template.format(**words, unseen=unseen, absent=ABSENT[turn % len(ABSENT)])
