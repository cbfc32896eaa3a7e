"""`python -m cityvg_ros.gpu_check`, for a checkout that is not installed. `cityvg check-gpu` does the same."""

import argparse

from cityvg_ros.gpu_check.runner import BUDGET_SECONDS, main
from cityvg_ros.threads import configure_process

parser = argparse.ArgumentParser(prog="python -m cityvg_ros.gpu_check", description="Test a GPU against the CPU.")
parser.add_argument("checks", nargs="*", help="run only these; by default, all")
parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to test the checks themselves")
parser.add_argument("--small", action="store_true", help="use tiny networks, whose times mean little")
parser.add_argument("--seconds", type=float, default=BUDGET_SECONDS, help="the time that all checks may take")
arguments = parser.parse_args()
configure_process()
main(arguments.device, arguments.checks, arguments.small, arguments.seconds)
