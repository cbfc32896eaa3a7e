"""Results go to stdout, progress and logs to stderr. Exit 0: done; 1: not found; 2: bad input.

The commands import the pipeline only when they run, which keeps `--help` quick.
"""

import io
import logging
import signal
import sys

import typer

from cityvg_ros.cli import asking, building, upkeep
from cityvg_ros.errors import CityVGError, one_line

app = typer.Typer(
    help="Find things in 3D maps by describing them.", no_args_is_help=True, pretty_exceptions_enable=False
)

for command in (
    *(building.map_, asking.ground, asking.view, upkeep.info, building.export, asking.parse, asking.eval_),
    upkeep.remove,
    *(building.fields, building.adapt, building.train_parser, upkeep.doctor, upkeep.check_gpu, upkeep.download),
):
    app.command(command.__name__.rstrip("_").replace("_", "-"))(command)


def main() -> None:
    logging.basicConfig(format="cityvg: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except CityVGError as error:
        print(f"cityvg: {one_line(error)}", file=sys.stderr)
        sys.exit(2)
