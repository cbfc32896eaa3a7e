"""Usage: python -m cityvg_ros.demo PICTURE. It replaces garage.cityvg and town.cityvg beside the picture."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from cityvg_ros import pipeline
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.io.datasets.demo_scenes import Town, garage_frame
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.scene.storage.database import MapFile, take_place
from cityvg_ros.threads import configure_process
from cityvg_ros.views.photos import draw_answers

TOWN_QUERIES = (
    "the third car from the left in the row of nine closest to Alder Clinic",
    "the pond closest to Heron School",
    "the house closest to tern depo",
    "the car next to Wexford Library",
)


def show_town(picture: Path) -> None:
    print("\nMapping the aerial survey of a synthetic town.", flush=True)
    with TemporaryDirectory(dir=picture.parent) as folder:
        (survey, landmarks), path = Town(seed=7, blocks=2).write(Path(folder)), Path(folder, "town.cityvg")
        pipeline.map([survey], path, landmarks=[landmarks])
        answers = list(map(pipeline.open_scene(path).ground, TOWN_QUERIES))
        for answer in answers:
            print(
                f"\n> {answer.query}\n  {answer.status.value} in {1000 * answer.seconds:.0f} ms\n  {answer.reasoning}"
            )
        pipeline.picture(path, [answer.matches[0].object.id for answer in answers if answer.matches], picture)
        take_place(path, picture.with_name(path.name))
    print(f"\nWrote {picture} and {picture.with_name(path.name)}")


QUERIES = (
    "Go to the red motorcycle",
    "the cardboard boxes above the red storage bin",
    "Is there a piano in here?",
)


@dataclass(frozen=True)
class Reply:
    status: str
    box: Boxes | None
    reasoning: str


def over_ros(path: Path) -> Iterator[tuple[Reply, float]]:
    from cityvg_ros.nodes.conversions import STATUS_CODES
    from cityvg_ros.nodes.harness import Harness

    names = {code: status.value for status, code in STATUS_CODES.items()}
    with closing(Harness()) as ros:
        ros.start("mapper", {"map": path})
        ros.start("grounder")
        ros.start("player")
        ros.wait_until_mapped()
        ros.wait(ros.client.server_is_ready, "the ground action")
        for query in QUERIES:
            started = time.perf_counter()
            answer, box = ros.ask(query).result.grounding, None
            for best in answer.objects[:1]:
                at, turn, size = best.center.position, best.center.orientation, best.size
                box = Boxes.of((at.x, at.y, at.z), (size.x, size.y, size.z), 2 * math.atan2(turn.z, turn.w))
            yield Reply(names[answer.status], box, answer.reasoning), time.perf_counter() - started


def in_one_process(path: Path) -> Iterator[tuple[Reply, float]]:
    with closing(MapFile(path)) as file:
        map_frames(MapBuilder(file, pipeline.Config()), lambda: [garage_frame()], 1, progress=True)
    grounder = pipeline.open_scene(path)
    grounder.warm()
    for answer in map(grounder.ground, QUERIES):
        yield (
            Reply(answer.status.value, answer.matches[0].object.box if answer.matches else None, answer.reasoning),
            answer.seconds,
        )


def main(picture: Path) -> int:
    has_ros = bool(find_spec("rclpy") and find_spec("cityvg_ros.action"))
    print(
        "Starting the mapper, the grounder and a camera."
        if has_ros
        else "There is no ROS here, so this runs in one process.",
        flush=True,
    )
    picture.parent.mkdir(parents=True, exist_ok=True)
    kept = picture.with_name("garage.cityvg")
    with TemporaryDirectory(dir=picture.parent) as folder:
        replies = list((over_ros if has_ros else in_one_process)(Path(folder, kept.name)))
        take_place(Path(folder, kept.name), kept)
    for query, (reply, seconds) in zip(QUERIES, replies, strict=True):
        print(f"\n> {query}\n  {reply.status} in {1000 * seconds:.0f} ms")
        if reply.box:
            print(f"  centre {reply.box.center.round(2).tolist()}, size {reply.box.size.round(2).tolist()} m")
        print(f"  {reply.reasoning}")
    captions = [
        (f"{query}  [{reply.status.replace('_', ' ')}]", reply.box)
        for query, (reply, _) in zip(QUERIES, replies, strict=True)
    ]
    draw_answers(garage_frame(), captions).save(picture)
    print(f"\nWrote {picture} and {kept}")
    show_town(picture.with_stem(f"{picture.stem}-town"))
    print(f"\nTo ask them yourself: {Path(sys.executable).with_name('cityvg')} view {kept} {kept.with_stem('town')}")
    return int(any(reply.status == "error" for reply, _ in replies))


if __name__ == "__main__":
    configure_process()
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
