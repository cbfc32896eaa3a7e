"""A synthetic building of two storeys. Each has a corridor with three closed rooms on one side and two on the other."""

import json

import numpy as np

from cityvg_ros.geometry.arrays import unit
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.vocabulary import vocabulary
from cityvg_ros.scene.storage import object_store

STOREY, WALL_HEIGHT, DOOR, DOOR_HEIGHT = 3.0, 2.6, 0.9, 2.0
# West, south, east and north.
CORRIDOR = (0, 4, 12, 5.8)
PLOTS = [(0, 0, 4, 4), (4, 0, 8, 4), (8, 0, 12, 4), (0, 5.8, 6, 10), (6, 5.8, 12, 10)]
LABELS = [
    ["kitchen", "bathroom", "office", "living room", "bedroom"],
    ["bedroom", "bathroom", "room", "office", "living room"],
]
# A label, the place of its middle from the room's south-west corner, and the height of its underside.
FURNITURE = {
    "kitchen": [("refrigerator", 0.6, 0.6, 0), ("stove", 2.0, 0.55, 0), ("trash can", 3.4, 0.6, 0)],
    "bathroom": [("toilet", 0.7, 0.6, 0), ("bathtub", 2.8, 0.6, 0)],
    "office": [("desk", 1.2, 1.2, 0), ("monitor", 1.2, 1.2, 0.75), ("office chair", 2.8, 2.0, 0)],
    "living room": [("sofa", 1.6, 3.4, 0), ("coffee table", 4.4, 2.6, 0), ("cup", 4.4, 2.6, 0.45)],
    "bedroom": [("bed", 1.4, 1.7, 0), ("trash can", 3.4, 3.0, 0)],
    "room": [("plant", 1.0, 1.0, 0)],
}
HEIGHTS = {"desk": 0.75, "coffee table": 0.45}


def rooms():
    """Yield each room's storey, label and plot."""
    for storey, labels in enumerate(LABELS):
        yield from (
            (storey, label, plot) for label, plot in zip(["corridor", *labels], [CORRIDOR, *PLOTS], strict=True)
        )


def box_of(label, x, y, bottom):
    size = vocabulary().sizes[vocabulary().kind_of(label)].copy()
    size[2] = HEIGHTS.get(label, size[2])
    return Boxes.of((x, y, bottom + size[2] / 2), size)


def furniture():
    """Yield each thing's label, box and floor."""
    for storey, room, (west, south, _, _) in rooms():
        for label, x, y, bottom in FURNITURE.get(room, ()):
            yield label, box_of(label, west + x, south + y, STOREY * storey + bottom), STOREY * storey


def shell():
    """Yield the label and box of each wall and door."""

    def upright(label, floor, height, x0, y0, x1, y1):
        return label, Boxes.of(
            ((x0 + x1) / 2, (y0 + y1) / 2, floor + height / 2), (x1 - x0 or 0.1, y1 - y0 or 0.1, height)
        )

    for floor in STOREY * np.arange(len(LABELS)):
        ends = [
            (0, 0, 12, 0),
            (0, 10, 12, 10),
            (0, 0, 0, 10),
            (12, 0, 12, 10),
            (4, 0, 4, 4),
            (8, 0, 8, 4),
            (6, 5.8, 6, 10),
        ]
        for west, south, east, north in PLOTS:
            y, left = south or north, (west + east - DOOR) / 2
            ends += [(west, y, left, y), (left + DOOR, y, east, y)]
            yield upright("door", floor, DOOR_HEIGHT, left, y, left + DOOR, y)
        yield from (upright("wall", floor, WALL_HEIGHT, *each) for each in ends)


def write_boxes(path):
    """Write the building as an objects file with its doors shut."""
    boxes = [*((label, box) for label, box, _ in furniture()), *shell()]
    objects = [{"label": label, "center": box.center.tolist(), "size": box.size.tolist()} for label, box in boxes]
    path.write_text(json.dumps({"objects": objects}))
    return path


def points(yaw=0.0):
    """Return points on the floors and in the walls, with the doors open."""
    floors = [Boxes.of((6, 5, STOREY * storey), (12, 10, 0)) for storey in range(len(LABELS))]
    clouds = []
    for box in [*floors, *(box for label, box in shell() if label == "wall")]:
        axes = [np.arange(low, high + 0.01, 0.08) for low, high in box.bounds.T]
        clouds.append(np.stack(np.meshgrid(*axes), -1).reshape(-1, 3))
    return np.concatenate(clouds) @ turn(yaw)[:3, :3].T


def turn(yaw):
    transform = np.eye(4)
    transform[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    return transform


class Camera:
    """Writes hypotheses as a camera's mapper would. Each embedding leans towards the real model's one of its label."""

    def __init__(self, file, model):
        self.file, self._kinds, self._rng = file, model.kinds, np.random.default_rng(0)
        with file.transaction():
            object_store.write_model_name(file.connection, model.name)

    def guesses(self, label, box, floor=0.0, views=4):
        """Return hypotheses of one thing, without ids yet: boxes that scatter about its own, and one of a piece."""
        noise = self._rng.normal(size=self._kinds.shape[1])
        noise -= np.linalg.lstsq(self._kinds.T, noise)[0] @ self._kinds
        lean = self._kinds[vocabulary().kind_of(label)] - self._kinds.mean(0)
        look = unit(0.14 * lean / (lean @ self._kinds[vocabulary().kind_of(label)]) + 0.9 * unit(noise)).astype(
            np.float32
        )
        boxes = [Boxes.of(box.center, box.size * self._rng.uniform(0.93, 1.03, 3), box.yaw) for _ in range(views)]
        boxes.append(Boxes.of(box.center + box.size * (0.2, 0, 0), box.size * (0.5, 0.8, 0.6), box.yaw))
        return [
            SceneObject(0, label, each, each.bounds, 0.8, embedding=look, floor=floor, source="camera")
            for each in boxes
        ]

    def see(self, guesses, cloud=()):
        """Store hypotheses and points, and return the former with their ids."""
        with self.file.transaction() as revision:
            if len(cloud):
                object_store.add_cloud(self.file.connection, revision, None, cloud, np.zeros(cloud.shape, np.uint8))
            return object_store.add_objects(self.file.connection, revision, guesses)

    def revise(self, changed=(), removed=()):
        with self.file.transaction() as revision:
            object_store.put_objects(self.file.connection, revision, changed)
            object_store.remove_objects(self.file.connection, revision, dict.fromkeys(each.id for each in removed))

    def tour(self, yaw=0.0):
        guesses = [guess.moved(turn(yaw)) for thing in furniture() for guess in self.guesses(*thing)]
        return self.see(guesses, points(yaw))
