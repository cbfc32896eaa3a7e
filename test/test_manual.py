"""The README's commands run as they are written, and the manual's generated parts and links are current."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import warnings
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from write_settings import PAGE, current_page

from cityvg_ros.io.datasets.demo_scenes import Town

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall(r"```bash\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
COMMANDS = [shlex.split(line, comments=True) for block in BLOCKS for line in block.splitlines()]


def commands(program):
    return [command for command in COMMANDS if command[0] == program]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGTERM)  # a shell's background jobs ignore SIGINT


def test_each_command_has_a_test_below():
    assert {command[0] for command in COMMANDS} == {"make", "source", "cityvg", "ros2"}


def test_make_would_set_up_and_run_what_the_readme_says():
    """A dry run, since `make test` is what runs this. test_cli.py runs the demo, and opens the maps that it keeps."""
    demo, test = (subprocess.check_output([*command, "--dry-run"], cwd=ROOT, text=True) for command in commands("make"))
    assert "scripts/setup.sh" in demo
    assert "python -m cityvg_ros.demo out/demo.png" in demo
    assert [tool for tool in ("scripts/setup.sh", "ruff", "mypy", "pytest") if tool not in test] == []


def test_the_command_line_runs_as_shown(garage_capture, tmp_path):
    """The maps are built first, so that the garage can stand in for the one that the demo keeps."""
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "garage.cityvg").symlink_to(tmp_path / "room.cityvg")
    (tmp_path / "capture").symlink_to(garage_capture.parent)
    for path, name in zip(Town().write(tmp_path), ("survey.laz", "places.geojson"), strict=True):
        path.rename(tmp_path / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (source,) = commands("source")
    if not (tmp_path / source[1]).exists():
        warnings.warn("this venv is not `make setup`'s, so it is activated without ros.sh", stacklevel=1)
        source = ["source", ".venv/bin/activate"]

    def shell(command):
        return ["bash", "-ec", f"{shlex.join(source)}; exec {shlex.join(command)}"]

    said = {}
    for command in sorted(commands("cityvg"), key=lambda command: command[1] != "map"):
        if command[1] != "view":
            said[command[1]] = subprocess.check_output(shell(command), cwd=tmp_path, text=True, timeout=300)
            continue
        with socket.socket() as probe:
            elsewhere = [] if probe.connect_ex(("127.0.0.1", 8080)) else ["--port", "0"]
        with running(shell(command + elsewhere), cwd=tmp_path, stdout=subprocess.PIPE) as viewer:
            address = re.search(r"http://\S+", viewer.stdout.readline())[0]
            with build_opener(ProxyHandler({})).open(address, timeout=60) as page:
                assert b"<html" in page.read().lower()
    assert "problem" not in said["doctor"]
    assert re.match(r"found\n  #\d+ motorcycle", said["ground"])
    assert "Alder Clinic" in said["info"]


def test_the_nodes_answer_the_readmes_goal(tmp_path):
    pytest.importorskip("cityvg_ros.action", reason="there is no ROS here")
    from cityvg_ros.action import Ground
    from cityvg_ros.msg import Grounding
    from cityvg_ros.nodes.harness import Harness

    launch, goal = commands("ros2")
    if shutil.which("ros2"):
        # The README's names have no namespace, so they get a domain of their own.
        env = os.environ | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": "91", "ROS_HOME": tmp_path}
        with running(launch, env=env):
            assert "SUCCEEDED" in subprocess.check_output(goal, env=env, text=True, timeout=300)
        return
    warnings.warn("there is no `ros2`, so the launch file is not run; its nodes are started one by one", stacklevel=1)
    assert launch[1:3] + launch[4:] == ["launch", "cityvg_ros", "demo:=true"]
    assert '"demo": (' in (ROOT / "launch" / launch[3]).read_text()
    assert goal[1:-1] == ["action", "send_goal", "/ground", "cityvg_ros/action/Ground"]
    fields = yaml.safe_load(goal[-1])
    with closing(Harness()) as ros:
        ros.start("mapper", {"map": tmp_path / "map"})
        ros.start("grounder")
        ros.start("player")
        reply = ros.client.send(Ground.Goal(**fields), seconds=180).reply(180)
    assert reply.result.grounding.status == Grounding.FOUND


def test_the_page_of_settings_is_current():
    assert PAGE.read_text() == current_page(), "run `python scripts/write_settings.py`"


def test_every_link_and_page_is_reached():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages, broken = sorted(ROOT.glob("docs/*.md")), []
    for page in [ROOT / "README.md", *pages]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [page.name for page in pages if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()] == []


def test_the_papers_page_names_code_that_exists():
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", (ROOT / "docs/papers.md").read_text().partition("## ")[2])
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / "cityvg_ros" / path).exists()] == []
