"""Query time among more and more parked cars, given as boxes."""

import time

import numpy as np
from streets import PAINT

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.scene import Scene

QUERIES = (
    "the red car closest to Alder Clinic",
    "the red car third from the left, south of Alder Clinic",
    "the white car between two blue cars",
    "the black car next to a green car within 20 m of Alder Clinic",
)


def city(count):
    rng, paints, objects = np.random.default_rng(0), list(PAINT.values()), []
    for i in range(count):
        row, side = i // 10, round((count / 10) ** 0.5)
        box = Boxes.of(
            (5e5 + 45 * (row % side) + 2.7 * (i % 10), 5e6 + 12 * (row // side), 0.75), (4.4, 1.8, 1.5), np.pi / 2
        )
        objects.append(
            SceneObject(i, "car", box, box.bounds, category="vehicle", color=paints[rng.integers(len(paints))])
        )
    box = Boxes.of((5e5 + 37, 5e6 + 30, 5), (8, 8, 10))
    return Scene([*objects, SceneObject(count, "building", box, box.bounds, category="building", name="Alder Clinic")])


if __name__ == "__main__":
    for count in (1_000, 10_000, 100_000):
        grounder = Grounder(city(count), Config())
        for text in QUERIES:
            seconds = []
            for _ in range(4):
                started = time.perf_counter()
                grounder.ground(text)
                seconds.append(time.perf_counter() - started)
            print(
                f"{count} cars: first {1000 * seconds[0]:.0f} ms, then {1000 * np.median(seconds[1:]):.0f} ms: {text}"
            )
