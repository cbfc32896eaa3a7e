"""The commands that answer queries."""

import atexit
import gc
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from cityvg_ros.cli.options import AsJson, BatchFile, ConfigFile, Landmarks, OtherScene, Settings, load_config
from cityvg_ros.cli.printing import print_json, readable_answer, readable_report
from cityvg_ros.errors import CityVGError, InputError

MAX_PICTURES = 4


def ground(
    scene: Annotated[Path | None, typer.Argument(help="A map or an objects file.")] = None,
    text: Annotated[str | None, typer.Argument(help="What to find.")] = None,
    as_json: AsJson = False,
    batch: BatchFile = None,
    other_scene: OtherScene = None,
    picture: Annotated[Path | None, typer.Option(help="Save six views of each object of the answer.")] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Find the object that a text describes."""
    if not batch:  # one answer leaves little garbage, and looking for it among torch's modules takes a second
        gc.disable()
        atexit.register(_skip_last_collection)
    from cityvg_ros import pipeline

    if batch and text is None and not (picture or (scene and other_scene)):
        for answer in pipeline.ground_batch(batch, other_scene or scene, load_config(config, settings)):
            print_json(answer.to_json())
        return
    if batch or other_scene or scene is None or text is None:
        raise InputError(
            "give either SCENE and TEXT with an optional --picture, or --batch QUERIES with an optional --scene"
        )
    answer = pipeline.ground(scene, text, load_config(config, settings))
    print(json.dumps(answer.to_json()) if as_json else readable_answer(answer))
    if picture and answer.matches:
        pipeline.picture(scene, [match.object for match in answer.matches[:MAX_PICTURES]], picture)
    raise typer.Exit(answer.status in (pipeline.Status.NOT_FOUND, pipeline.Status.NO_GOAL))


def parse(
    text: Annotated[str | None, typer.Argument(help="What to parse.")] = None,
    batch: BatchFile = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Print the query tree of a text as JSON."""
    from cityvg_ros.language.choice import open_parser
    from cityvg_ros.sources.queries import read_queries

    if (text is None) == (batch is None):
        raise InputError("give either TEXT or --batch QUERIES")
    parser = open_parser(load_config(config, settings))

    def show(text: str) -> None:
        parsed = parser(text, None)
        remarks = {"unused": parsed.unused, "corrections": parsed.corrections}
        print_json(parsed.query.to_json() | {key: value for key, value in remarks.items() if value})

    if text is not None:
        show(text)
    for line in read_queries(batch) if batch else ():
        try:
            show(line.question()[0])
        except CityVGError as error:
            print_json({"status": "error", "reasoning": str(error)})


def eval_(
    queries: Annotated[Path, typer.Argument(help="A queries file with targets, or LERF's labels.")],
    scene: OtherScene = None,
    landmarks: Landmarks = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Measure accuracy, calibration and latency. A capture or a cloud is mapped first."""
    from cityvg_ros import pipeline

    report = pipeline.evaluate(queries, scene, load_config(config, settings), True, landmarks)
    print(json.dumps(report) if as_json else readable_report(report))


def view(
    scenes: Annotated[list[Path], typer.Argument(metavar="MAP...", help="Maps or objects files to choose among.")],
    queries: Annotated[Path | None, typer.Option(help="A queries file, to pick from and to see true boxes.")] = None,
    host: Annotated[str, typer.Option(help="The address to serve on. Whoever can reach it can use it.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port to serve on.")] = 8080,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """See a map in the browser, ask it, and see why it answers as it does."""
    from cityvg_ros import viewer

    viewer.view(scenes, load_config(config, settings), queries, host, port)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would list its objects on stderr as leaks
        gc.freeze()
