"""The `cityvg` command. Results go to stdout, progress and logs to stderr. Exit 0: done; 1: not found; 2: bad input.

The commands import the pipeline only when they run, which keeps `--help` quick.
"""

from __future__ import annotations

import atexit
import gc
import io
import json
import logging
import math
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cityvg_ros.cli.printing import (
    print_json,
    print_summary,
    readable_answer,
    readable_findings,
    readable_info,
    readable_report,
)
from cityvg_ros.errors import CityVGError, InputError, one_line
from cityvg_ros.presets import presets, settings_file
from cityvg_ros.threads import configure_process

if TYPE_CHECKING:
    from cityvg_ros.config import Config


def _complete_preset(incomplete: str) -> list[str]:
    return [name for name in presets() if name.startswith(incomplete)]


def _complete_setting(incomplete: str) -> list[str]:
    from cityvg_ros.config import describe

    defaults = {key: default for key, (default, _) in describe().items() if key.startswith(incomplete)}
    # A shell puts a space after a lone match, so that one is offered with its default too.
    extra = [f"{key}={json.dumps(default)}" for key, default in defaults.items() if len(defaults) == 1]
    return [*(f"{key}=" for key in defaults), *extra]


ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        help=f"A YAML file of settings, a ROS parameter file, or a preset: {', '.join(presets())}.",
        autocompletion=_complete_preset,
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.", autocompletion=_complete_setting),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
BatchFile = Annotated[
    Path | None, typer.Option("--batch", help="A queries file; prints one JSON line for each of its lines.")
]
Landmarks = Annotated[list[Path] | None, typer.Option(help="GeoJSON or OpenStreetMap; may be repeated.")]
OtherScene = Annotated[Path | None, typer.Option("--scene", help="Replaces the scene of each line.")]


def load_config(path: Path | None, settings: list[str] | None) -> Config:
    from cityvg_ros.config import Config

    for setting in settings or ():
        if "=" not in setting:
            raise InputError(f"--set {setting!r}: expected KEY=VALUE")
    return Config.load(settings_file(path) if path else None, dict(setting.split("=", 1) for setting in settings or ()))


MAX_PICTURES = 4


def ground(
    scene: Annotated[Path | None, typer.Argument(help="A map or an objects file.")] = None,
    text: Annotated[str | None, typer.Argument(help="What to find.")] = None,
    as_json: AsJson = False,
    batch: BatchFile = None,
    other_scene: OtherScene = None,
    picture: Annotated[Path | None, typer.Option(help="Save six views of each object of the answer.")] = None,
    exclude: Annotated[list[int] | None, typer.Option(metavar="ID", help="Is not meant; may be repeated.")] = None,
    viewpoint: Annotated[
        tuple[float, float, float] | None, typer.Option(metavar="X Y YAW", help="Where the speaker stands and looks.")
    ] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Find the object that a text describes."""
    if not batch:  # one answer leaves little garbage, and looking for it among torch's modules takes a second
        gc.disable()
        atexit.register(_skip_last_collection)
    import numpy as np

    from cityvg_ros import pipeline

    if viewpoint and not all(map(math.isfinite, viewpoint)):
        raise InputError("--viewpoint needs finite numbers")
    pose = pipeline.Pose(np.array([*viewpoint[:2], 0]), viewpoint[2]) if viewpoint else None
    if batch and text is None and not (picture or (scene and other_scene)):
        for answer in pipeline.ground_batch(
            batch, other_scene or scene, load_config(config, settings), pose, exclude or ()
        ):
            print_json(answer.to_json())
        return
    if batch or other_scene or scene is None or text is None:
        raise InputError(
            "give either SCENE and TEXT with an optional --picture, or --batch QUERIES with an optional --scene"
        )
    answer = pipeline.ground(scene, text, load_config(config, settings), pose, exclude or ())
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
    from cityvg_ros.io.datasets.queries import read_queries
    from cityvg_ros.language.parser import open_parser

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


def map_(
    output: Annotated[Path, typer.Option("-o", "--output", help="The map to create or extend.")],
    sources: Annotated[
        list[Path] | None, typer.Argument(help="Point clouds, captures, bags and objects files.")
    ] = None,
    landmarks: Landmarks = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the tiles over a Ray cluster.")] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Build a map, or extend one."""
    from cityvg_ros import pipeline

    summary = pipeline.map(sources or (), output, load_config(config, settings), True, landmarks or (), ray)
    print_summary(output, summary)


def fields(
    scene: Annotated[Path, typer.Argument(metavar="MAP")],
    backend: Annotated[str | None, typer.Option(help="gaussians (the default), ngp or nerf.")] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Train the language and instance field on a map's keyframes, and save it in the map."""
    from cityvg_ros import pipeline

    print_summary(scene, pipeline.fields(scene, load_config(config, settings), True, backend))


def adapt(
    scene: Annotated[Path, typer.Argument(metavar="MAP")], config: ConfigFile = None, settings: Settings = None
) -> None:
    """Caption a map's objects, cluster them, and fine-tune the encoder that method=cityvg retrieves with."""
    from cityvg_ros import pipeline

    print(f"{scene}: {pipeline.adapt(scene, load_config(config, settings), True)}")


def export(
    scene: Annotated[Path, typer.Argument(metavar="MAP")],
    output: Annotated[
        Path, typer.Argument(help=".json (an objects file), .txt (an outline), .geojson, .ply or .splat.ply.")
    ],
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Write a map's objects or its cloud."""
    from cityvg_ros import pipeline

    load_config(config, settings)
    pipeline.export(scene, output)


def train_parser(
    output: Annotated[Path, typer.Option("-o", "--output", help="A new or empty folder, or an earlier output.")],
    sr3d: Annotated[
        list[Path] | None, typer.Option(help="An Sr3D CSV file, in place of generated sentences; may be repeated.")
    ] = None,
    steps: Annotated[int, typer.Option(help="Batches to train on.")] = 2000,
    batch_size: Annotated[int, typer.Option(help="Sentences in a batch.")] = 16,
    learning_rate: Annotated[
        float | None, typer.Option(help="At its peak. Default: 1e-3, or 1e-4 for a causal model.")
    ] = None,
    hold_out: Annotated[float, typer.Option(help="The share of nouns and phrases kept for tests alone.")] = 0.0,
    tests: Annotated[int, typer.Option(help="Sentences in each test.")] = 300,
    seed: Annotated[int, typer.Option(help="Of the sentences and their order.")] = 0,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Fine-tune models.parser_base to parse, and print its exact match on sentences that it did not see."""
    from cityvg_ros import pipeline

    scores = pipeline.train_parser(
        output, sr3d or (), load_config(config, settings), steps=steps, batch_size=batch_size,
        learning_rate=learning_rate, hold_out=hold_out, tests=tests, seed=seed, progress=True,
    )  # fmt: skip
    print(f"{output}: exact match " + ", ".join(f"{score:.1%} {name}" for name, score in scores.items()))


def info(
    scene: Annotated[Path, typer.Argument(metavar="MAP", help="A map or an objects file.")],
    as_json: AsJson = False,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Say what a map holds."""
    from cityvg_ros import pipeline

    about = pipeline.info(scene, load_config(config, settings))
    print(json.dumps(about) if as_json else readable_info(about))


def remove(
    scene: Annotated[Path, typer.Argument(metavar="MAP", help="A map. It may be open in a mapper.")],
    id_: Annotated[int, typer.Argument(metavar="ID", help="The object's id, as answers and exports give it.")],
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Take an object out of a map, with its parts and its points."""
    from cityvg_ros import pipeline

    load_config(config, settings)  # no setting bears on it, but a wrong one is refused as by every command
    pipeline.remove(scene, id_)
    print(f"{scene}: removed object {id_}")


def doctor(as_json: AsJson = False, config: ConfigFile = None, settings: Settings = None) -> None:
    """Check the devices, models and ROS, and say what to fix. It uses no network."""
    try:
        from cityvg_ros import pipeline
    except ImportError as error:
        raise CityVGError(f"a library is missing or broken, so install the package again: {one_line(error)}") from error

    findings = pipeline.doctor(load_config(config, settings))
    plain = {subject: finding._asdict() for subject, finding in findings.items()}
    print(json.dumps(plain) if as_json else readable_findings(findings))


def check_gpu(
    checks: Annotated[list[str] | None, typer.Argument(metavar="[CHECK]...", help="Run only these.")] = None,
    small: Annotated[bool, typer.Option("--small", help="Use tiny networks, whose times mean little.")] = False,
    seconds: Annotated[float | None, typer.Option(help="The time that all checks may take; 280 by default.")] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Run every CUDA path against its CPU twin, and print the times. It needs no network and no models."""
    from cityvg_ros.gpu_check.runner import BUDGET_SECONDS, main

    main(load_config(config, settings).device, checks or (), small, seconds or BUDGET_SECONDS)


def download(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", help="Further models of the hub.")] = None,
    to: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Copy them here, to carry to a robot.")] = None,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FOLDER", help="Take them from such a folder, with no network.")
    ] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Cache the models and compile the kernels, so that nothing later needs the network."""
    from cityvg_ros import pipeline

    for name, folder in pipeline.download(load_config(config, settings), True, models or (), to, source).items():
        print(f"{name}: {folder}")


app = typer.Typer(
    help="Find things in 3D maps by describing them.", no_args_is_help=True, pretty_exceptions_enable=False
)

for command in (
    *(map_, ground, view, info, export, parse, eval_),
    remove,
    *(fields, adapt, train_parser, doctor, check_gpu, download),
):
    app.command(command.__name__.rstrip("_").replace("_", "-"))(command)


def main() -> None:
    configure_process()
    logging.basicConfig(format="cityvg: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except CityVGError as error:
        print(f"cityvg: {one_line(error)}", file=sys.stderr)
        sys.exit(2)
