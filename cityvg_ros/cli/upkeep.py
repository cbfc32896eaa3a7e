"""The commands that look at a map or edit it, look at this machine, and get the machine ready."""

import json
from pathlib import Path
from typing import Annotated

import typer

from cityvg_ros.cli.options import AsJson, ConfigFile, Settings, load_config
from cityvg_ros.cli.printing import readable_findings, readable_info
from cityvg_ros.errors import CityVGError, one_line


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
