"""What is over a stated limit is refused before memory is spent on it."""

import io
import json
import os
import resource
import struct
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from recording import cloud, image, info, packed
from room import CAMERA, orbit, write_capture

from cityvg_ros import pipeline
from cityvg_ros.config import Config, MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.camera import MAX_PIXELS
from cityvg_ros.io.ros.cdr import MAX_BYTES
from cityvg_ros.io.ros.feeds import WAITING_IMAGES, StampSynchroniser
from cityvg_ros.io.ros.messages import MAX_POINTS, decode_camera, decode_cloud, decode_color, decode_depth
from cityvg_ros.io.ros.tf_lookup import WAITING_MESSAGES, Backlog, NotYetError
from cityvg_ros.io.sources import open_source
from cityvg_ros.language.tree import MAX_CHARACTERS, MAX_DEPTH, MAX_THINGS
from cityvg_ros.threads import configure_process

SPARE_BYTES = 150 << 20


def png_claiming(side):
    Image.new("I;16", (16, 16)).save(file := io.BytesIO(), "PNG")
    data = file.getvalue()
    head = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + head + struct.pack(">I", zlib.crc32(head)) + data[33:]


def jpeg_claiming(side):
    Image.new("RGB", (16, 16)).save(file := io.BytesIO(), "JPEG")
    data = file.getvalue()
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


def flood():
    """2 GB through each queue: many small images, and fewer large ones."""

    def never(_):
        raise NotYetError

    pairer, backlog = StampSynchroniser(1), Backlog(MappingConfig(queue_megabytes=32), never, lambda _: None)
    for stamp in range(2000):
        pairer.add(0, stamp, bytearray(1 << 20))
    for _ in range(128):
        backlog.add(SimpleNamespace(data=bytearray(16 << 20)), 0)
    raise InputError(f"{pairer.waiting(0)} wait")


def refusals(folder):
    """Runs in a process of its own, which may hardly grow."""
    small, capture = image(np.zeros((16, 16, 3), np.uint8), "rgb8"), write_capture(folder, orbit(1))
    (folder / "0-depth.png").write_bytes(png_claiming(12_000))
    with (folder / "huge.cdr").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    (folder / "huge.ply").write_text(
        "ply\nformat binary_little_endian 1.0\nelement vertex 9000000000\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + "end_header\n"
    )
    query = "the chair next to " * 10**6
    cases = {
        "raw": lambda: decode_color(replace(small, width=60_000, height=60_000, step=180_000)),
        "jpeg": lambda: decode_color(packed(jpeg_claiming(12_000), "jpeg")),
        "png": lambda: decode_depth(packed(bytes(12) + png_claiming(10**6), "16UC1; compressedDepth png")),
        "info": lambda: decode_camera(replace(info(CAMERA), width=10**5, height=10**5)),
        "file": lambda: list(open_source(capture)),
        "cloud": lambda: decode_cloud(replace(cloud(np.ones((4, 3))), width=2**31, height=2**31)),
        "cdr": lambda: open_source(folder / "huge.cdr"),
        "ply": lambda: list(open_source(folder / "huge.ply").chunks()),
        "query": lambda: pipeline.parse(query),
        "setting": lambda: Config.of({"mapping.queue": 10**6}),
        "queues": flood,
    }
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    for name, case in cases.items():
        with pytest.raises(InputError) as refusal:
            case()
        yield name, str(refusal.value)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_limit_holds_under_a_memory_cap(tmp_path):
    command, env = [sys.executable, __file__, tmp_path], os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, check=False)
    assert (run.returncode, run.stderr) == (0, "")
    expected = dict.fromkeys(("raw", "jpeg", "png", "info", "file"), f"{MAX_PIXELS:,} pixels") | {
        "cloud": f"limit of {MAX_POINTS:,}",
        "cdr": f"limit of {MAX_BYTES:,}",
        "ply": "truncated",
        "query": f"limit is {MAX_CHARACTERS:,}",
        "setting": "1000",
        "queues": f"{WAITING_IMAGES} wait",
    }
    causes = json.loads(run.stdout)
    assert {name: causes[name] for name, part in expected.items() if part not in causes[name]} == {}


def test_the_manual_states_the_limits_as_they_are():
    table = (Path(__file__).parents[2] / "docs/sensors.md").read_text().partition("## Limits")[2]
    limits = MAX_PIXELS, MAX_POINTS, MAX_BYTES, MAX_CHARACTERS, MAX_THINGS, MAX_DEPTH, WAITING_IMAGES, WAITING_MESSAGES
    assert [limit for limit in limits if f" {limit:,} " not in table] == []


if __name__ == "__main__":
    configure_process()  # as the nodes and the command do
    print(json.dumps(dict(refusals(Path(sys.argv[1])))))
