"""Seeded car parks, streets and rows of houses as objects files, with questions whose answers are known.

Each scene is turned at any angle and placed at UTM magnitudes.
"""

import json
from pathlib import Path

import numpy as np

PAINT = {
    "red": (175, 30, 35),
    "blue": (35, 70, 170),
    "white": (238, 238, 235),
    "black": (22, 22, 25),
    "green": (40, 125, 60),
}
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth", "eleventh")
# A name, and how someone might type it.
NAMES = {"Alder Clinic": "alder clinic", "St Brendan's Hall": "Saint Brendans Hall", "Tern Depot": "Tren Depot"}


class Site:
    def __init__(self, seed):
        self.rng, self.objects, self.rows, self.landmarks = np.random.default_rng(seed), [], [], []
        self.yaw, self.origin = self.rng.uniform(-np.pi, np.pi), self.rng.uniform((3e5, 4e6), (7e5, 6e6))
        counts = self.rng.choice(np.arange(5, 12), 4, replace=False)
        if seed % 2:  # two pairs of rows, back to back
            slant = self.rng.choice([0, 0.5])
            for count, y in zip(counts, (0, 5.2, 17, 22.2), strict=True):
                self._park(count, y, 2.7 / np.cos(slant), np.pi / 2 + slant)
        else:  # both kerbs of a street
            self._add("road", (35, 4), (110, 11, 0.1))
            for count, y in zip(counts[:2], (0, 8), strict=True):
                self._park(count, y, 6.2, 0)
        for name, place in zip(NAMES, ((5, -25), (45, 50), (-35, 10)), strict=True):
            self.landmarks.append(self._add("building", place, (18, 12, self.rng.uniform(6, 20)), name=name))

    def _park(self, count, y, pitch, yaw):
        bays = np.arange(count) + (np.arange(count) > self.rng.integers(1, 2 * count))  # at times one stays empty
        row = []
        for bay in bays:
            place, paint = np.array((bay * pitch, y)) + self.rng.normal(0, 0.08, 2), self.rng.choice(list(PAINT))
            color = np.clip(PAINT[paint] + self.rng.normal(0, 5, 3), 0, 255).tolist()
            row.append(
                self._add("car", place, (4.4, 1.8, 1.5), yaw + self.rng.normal(0, 0.03), color=color, paint=paint)
            )
        self.rows.append(row if np.cos(self.yaw) > 0 else row[::-1])  # from the west

    def _add(self, label, place, size, yaw=0.0, **fields):
        turned = complex(*place) * np.exp(1j * self.yaw)
        center = [self.origin[0] + turned.real, self.origin[1] + turned.imag, 30 + size[2] / 2]
        self.objects.append(
            {"id": len(self.objects), "label": label, "center": center, "size": list(size), "yaw": self.yaw + yaw}
            | fields
        )
        return self.objects[-1]

    def questions(self):
        """(kind, text, object or None)."""
        row = self.rows[self.rng.integers(len(self.rows))]
        place = int(self.rng.integers(1, len(row) - 1))
        car = row[place]
        if abs(np.cos(self.yaw)) > 0.3:  # a row that runs north has no clear left
            yield "ordinal", f"the {ORDINALS[place]} car from the left in the row of {len(row)}", car
            yield (
                "ordinal",
                f"In the row of {len(row)}, the {car['paint']} car {ORDINALS[len(row) - 1 - place]} from the right.",
                car,
            )
            yield "row", f"the car at the east end of the row of {len(row)}", row[-1]
        if len(row) % 2:
            yield "row", f"There is a row of {len(row)} cars. I mean the one in the middle.", row[len(row) // 2]
        trios = [
            (row[i], {row[i - 1]["paint"], row[i + 1]["paint"]}) for row in self.rows for i in range(1, len(row) - 1)
        ]
        for middle, paints in trios:
            if sum(other["paint"] == middle["paint"] and flanks == paints for other, flanks in trios) == 1:
                flanks = (
                    f"two {min(paints)} cars" if len(paints) == 1 else f"a {min(paints)} car and a {max(paints)} one"
                )
                yield "neighbour", f"the {middle['paint']} car between {flanks}", middle
                break
        landmark = self.landmarks[self.rng.integers(len(NAMES))]
        alike = [other for row in self.rows for other in row if other["paint"] == car["paint"]]
        distance = np.array([np.linalg.norm(np.subtract(other["center"], landmark["center"])) for other in alike])
        if len(alike) == 1 or np.diff(np.sort(distance))[0] > 4:
            yield "landmark", f"the {car['paint']} car closest to {NAMES[landmark['name']]}", alike[distance.argmin()]
        yield "absent", f"the {car['paint']} car next to Wexford Library", None


WALLS = {"brown": (125, 80, 50), "white": PAINT["white"], "gray": (128, 128, 130), "red": PAINT["red"]}
LAWNS = {"small": (6, 5, 0.1), "large": (10, 16, 0.1)}


class Houses(Site):
    """Two rows of houses that face each other over a road. Some have a lawn behind or in front."""

    def __init__(self, seed):
        self.rng, self.objects, self.rows = np.random.default_rng(seed), [], []
        self.yaw, self.origin = self.rng.uniform(-np.pi, np.pi), self.rng.uniform((3e5, 4e6), (7e5, 6e6))
        self._add("road", (55, 0), (150, 8, 0.1), name="Elm Street")
        label = self.rng.choice(["building", "house"])
        for side, count in zip((1, -1), self.rng.choice(np.arange(5, 9), 2, replace=False), strict=True):
            row = [self._house(label, 14 * at + self.rng.normal(0, 0.6), side) for at in range(count)]
            self.rows.append(row if np.cos(self.yaw) > 0 else row[::-1])

    def _house(self, label, x, side):
        paint, y, size = self.rng.choice(list(WALLS)), 18 + self.rng.normal(0, 0.8), self.rng.uniform(7, 11, 3)
        lawn = [None, None, None, ("small", "behind"), ("large", "behind"), ("small", "in front of")][
            self.rng.integers(6)
        ]
        if lawn:
            away = (size[1] + LAWNS[lawn[0]][1]) / 2 + 0.5
            self._add("lawn", (x, side * (y + away if lawn[1] == "behind" else y - away)), LAWNS[lawn[0]])
        return self._add(label, (x, side * y), size.tolist(), color=WALLS[paint], paint=paint, lawn=lawn)

    def questions(self):
        row, houses = self.rows[self.rng.integers(2)], [house for row in self.rows for house in row]
        place = int(self.rng.integers(1, len(row) - 1))
        if abs(np.cos(self.yaw)) > 0.3:
            yield "house ordinal", f"the {ORDINALS[place]} house from the left in the row of {len(row)}", row[place]
            yield "house row", f"the house at the west end of the row of {len(row)} houses", row[0]
            if abs(np.cos(self.yaw)) > 0.7:
                side = "north" if (row is self.rows[0]) == (np.cos(self.yaw) > 0) else "south"
                text = f"the {ORDINALS[place]} house from the left on the {side} side of Elm Street"
                yield "house ordinal", text, row[place]
        flanked = [
            (r[i], r[i - 1]["paint"])
            for r in self.rows
            for i in range(1, len(r) - 1)
            if r[i - 1]["paint"] == r[i + 1]["paint"]
        ]
        for house, paint in flanked:
            if sum(other == paint for _, other in flanked) == 1:
                yield "house neighbour", f"the house between two {paint} houses", house
        for house in houses:
            if house["lawn"] and sum(other["lawn"] == house["lawn"] for other in houses) == 1:
                yield "house lawn", "the house with a {} lawn {} it".format(*house["lawn"]), house


def write(folder, seeds, site_of=Site):
    """Returns the queries file."""
    lines = []
    for seed in seeds:
        site = site_of(seed)
        Path(folder, f"{seed}.json").write_text(json.dumps({"objects": site.objects}))
        for kind, text, thing in site.questions():
            lines.append(
                {"scene": f"{seed}.json", "query": text, "kind": kind, "target": thing and {"id": thing["id"]}}
            )
    path = Path(folder, "queries.jsonl")
    path.write_text("\n".join(map(json.dumps, lines)))
    return path
