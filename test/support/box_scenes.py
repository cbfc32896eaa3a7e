"""Scenes of given boxes, and sentences to ask of them."""

from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.language.words import lexicon
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage import object_store


def put(file, *objects):
    with file.transaction() as revision:
        object_store.put_objects(file.connection, revision, objects)


def ids(scene):
    return [o.id for o in scene.objects]


def outcome(answer):
    return answer.status.value, [match.object.id for match in answer.matches]


def thing(id_, label, center, size, **fields):
    box = Boxes.of(center, size)
    return SceneObject(id_, label, box, box.bounds, **fields)


def random_text(rng):
    sections = [
        entry for entry in lexicon().values() for entry in (entry.values() if isinstance(entry, dict) else [entry])
    ]
    pools = [
        *(str(entry).split(", ") for entry in sections),
        list(",.?()'\"{}%\0é中😀"),
        ["zorb", "Zorb", "it", "the", "one", "3", "0th", "20m", "9" * 30],
    ]
    nouns = ["chair", "tables", "cup", "plant", "floor", "wall", "sofa", "piano", "cars", "row", "road"]
    return " ".join(rng.choice(nouns if rng.random() < 0.3 else rng.choice(pools)) for _ in range(rng.randint(1, 25)))


CHAIR = thing(0, "chair'); DROP TABLE objects; --", (500_000.01, 5_000_000.02, 0.4), (0.5, 0.5, 0.8), color=(1, 2, 3))
