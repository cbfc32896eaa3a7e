"""Every feature through every interface that it has, on small and large generated inputs. Prints a Markdown table.

Usage: table.py [starting] [camera] [lidar] [indoors] [survey] [fields] [adapting] [parsing] [grounding] [pictures]
It needs `pip install -e '.[benchmarks]'`, ROS and GNU time, and takes about ten minutes on two cores.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import trimesh
import wired
from cities import ANYWHERE, NEAR, city, write_map
from room import cast, sweep, write_capture
from rooms import MIDDLE, SECOND, furnished, lap
from scale import asked

from cityvg_ros.geometry.arrays import unit
from cityvg_ros.io.datasets.demo_scenes import Town

sys.path.append(str(Path(__file__).parents[1] / "test" / "support"))
import recording
import roadside

SEED = 7001  # that nothing was tuned on
SHORT_FIELDS, SHORT_ADAPT = {"fields.effort": 0.05}, {"adapt.epochs": 1}
_numbers = count()


def run(*command):
    """Seconds, peak bytes and stdout. `time` is the parent, since a child's peak starts at that of its parent."""
    with TemporaryFile() as peak:
        timer = ["/usr/bin/time", "-f", "%M", "-o", f"/proc/{os.getpid()}/fd/{peak.fileno()}"]
        started, done = (
            time.perf_counter(),
            subprocess.run([*timer, *map(str, command)], capture_output=True, text=True),
        )
        assert done.returncode < 2 and "Traceback" not in done.stderr, done.stderr
        return time.perf_counter() - started, 1024 * int(peak.read().split()[-1]), done.stdout


def cli(*arguments, settings=None):
    options = (f"--set={key}={value}" for key, value in (settings or {}).items())
    return run(Path(sys.executable).with_name("cityvg"), *arguments, *options)[:2]


def job(name, *arguments):
    encoded = (json.dumps(argument, default=str) for argument in arguments)
    _, peak, printed = run(sys.executable, Path(__file__).with_name("jobs.py"), name, *encoded)
    return float(printed.split()[-1]), peak


def api(verb, *arguments, settings=None, before=None, **options):
    return job("call", verb, arguments, options, settings, before)


def row(feature, given, python=None, command=None, topic=None, action=None, baseline=None):
    """The ratio is to the Python call."""

    def span(seconds):
        return f"{1000 * seconds:.1f} ms" if seconds < 0.1 else f"{seconds:.{2 if seconds < 10 else 0}f} s"

    cells = [f"{span(each[0])}, {each[1] / 1e9:.2f} GB" if each else "" for each in (python, command, topic, action)]
    against = f"{baseline[0]}, {span(baseline[1])}: {baseline[1] / python[0]:.1f}×" if baseline else ""  # noqa: RUF001
    print("|", " | ".join([feature, given, *cells, against]), "|", flush=True)


def new(suffix="", copy_of=None):
    path = folder / f"{next(_numbers)}{suffix}"
    return shutil.copy(copy_of, path) if copy_of else path


@cache
def room(views):
    """The frames, their capture, its map, and what that took."""
    frames, path = list(lap(furnished(SEED), views)), new()
    capture = write_capture(new(), frames)
    return frames, capture, path, api("map", [capture], path, before=([write_capture(new(), frames[:2])], new()))


@cache
def town(blocks):
    (where := new()).mkdir()
    (warm := new()).mkdir()
    (cloud, landmarks), path = Town(SEED, blocks).write(where), new()
    return (
        cloud,
        landmarks,
        path,
        api("map", [cloud], path, landmarks=[landmarks], before=([Town(SEED + 1).write(warm)[0]], new())),
    )


@cache
def boxes(objects):
    path = write_map(new(), city(objects, "boxes", SEED))
    return path, [text for _, text in asked(path, NEAR + ANYWHERE, SEED, 4)]


def starting():
    row("Start-up", "Import, and `--help`", job("importing"), cli("--help"))


def camera():
    stock = job("stock_sam", room(4)[1])[0] / 4
    for views in (4, 32):
        frames, capture, _, python = room(views)
        others = cli("map", capture, "-o", new()), wired.camera(new(), frames)
        row("Map RGB-D", f"{views} frames", python, *others, baseline=("Stock SAM", stock * views))
    document = json.loads(room(32)[1].read_text())
    document["frames"] = [{k: v for k, v in each.items() if "depth" not in k} for each in document["frames"]]
    for views in (8, 32):
        (capture := room(32)[1].with_name("color.json")).write_text(
            json.dumps(document | {"frames": document["frames"][:views]})
        )
        python = api("map", [capture], new(), settings=SHORT_FIELDS)
        row("Map colour alone", f"{views} frames", python, cli("map", capture, "-o", new(), settings=SHORT_FIELDS))


def lidar():
    for length in (2, 100):
        poses = [roadside.lidar_pose(0.3 * step - 15) for step in range(length)]
        sweeps = [roadside.sweep(roadside.STREET, pose, SEED + step).xyz for step, pose in enumerate(poses)]
        stamps, records = SECOND + np.arange(length) * SECOND // 10, []
        for stamp, xyz, pose in zip(stamps.tolist(), sweeps, poses, strict=True):
            records += [("/tf", recording.tf(stamp, ("map", "lidar", pose))), ("/points", recording.cloud(xyz, stamp))]
        bag, plain = recording.write_bag(new(), records), new(".npz")
        np.savez(plain, *sweeps)
        ours = (
            api("map", [bag], new(), before=([recording.write_bag(new(), records[:4])], new())),
            cli("map", bag, "-o", new()),
            wired.lidar(new(), [*zip(sweeps, poses, strict=True)]),
        )
        row("Map a LiDAR", f"{length} sweeps", *ours, baseline=("Open3D", job("open3d_sweeps", plain)[0]))


def indoors():
    """A LiDAR with a plain camera, and a coloured scan of what that camera saw."""
    for views in (4, 32):
        frames, records = list(lap(furnished(SEED), views)), []
        for frame in frames:
            points, pose = sweep((*frame.world_from_camera[:2, 3], 0.7), furnished(SEED))
            links = ("map", "lidar", pose), ("map", "optical", frame.world_from_camera)
            records += [("/tf", recording.tf(frame.stamp_ns, *links))]
            records += [("/points", recording.cloud(points.xyz, frame.stamp_ns))]
        bag = recording.write_bag(new(), records + [r for r in recording.camera_records(frames) if "depth" not in r[0]])
        row("Map a LiDAR and a camera", f"{views} of each", api("map", [bag], new()), cli("map", bag, "-o", new()))
    rays = unit(np.random.default_rng(SEED).normal(size=(1_000_000, 3)))
    ranges, colors = cast(MIDDLE + np.array([0, 0, 1.5]), rays, furnished(SEED))
    trimesh.PointCloud(rays * ranges[:, None], colors.astype(np.uint8)).export(scan := new(".ply"))
    row("Map a scan", "72 m², 1,000,000 points", command=cli("map", scan, "-o", new()))


def survey():
    """Open3D only finds clusters, so the ratio is to a map without the image-text model."""
    for blocks in (1, 6):
        (cloud, landmarks, _, python), given, plain = (
            town(blocks),
            f"{blocks} by {blocks} blocks",
            {"survey.looks": False},
        )
        row("Map a survey", given, python, cli("map", cloud, "--landmarks", landmarks, "-o", new()))
        python = api("map", [cloud], new(), settings=plain, before=([town(1)[0]], new()))
        command, theirs = cli("map", cloud, "-o", new(), settings=plain), job("open3d_survey", cloud)[0]
        row("Its geometry alone", given, python, command, baseline=("Open3D", theirs))


def fields():
    for views in (4, 32):
        python = api("fields", new(copy_of=room(views)[2]), settings=SHORT_FIELDS)
        row("Fields", f"{views} keyframes", python, cli("fields", new(copy_of=room(views)[2]), settings=SHORT_FIELDS))


def adapting():
    for blocks in (1, 6):
        first, second, third = (new(copy_of=town(blocks)[2]) for _ in range(3))
        offline = api("adapt", first, settings=SHORT_ADAPT), cli("adapt", second, settings=SHORT_ADAPT)
        row("Adapt", f"{blocks} by {blocks} blocks", *offline, action=wired.adapt(third, SHORT_ADAPT))


def parsing():
    for lines in (1, 1000):
        texts, batch = [text for _, text in asked(boxes(1000)[0], NEAR + ANYWHERE, SEED, 40)][:lines], new(".jsonl")
        batch.write_text("".join(json.dumps({"query": text}) + "\n" for text in texts))
        row("Parse", f"{lines:,} in a batch", job("parse", texts), cli("parse", "--batch", batch))


def grounding():
    for objects in (1000, 100_000):
        (path, texts), given = boxes(objects), f"{objects:,} objects"
        first, action, topic = wired.grounding(path, texts)
        row("Open a map", given, api("open_scene", path, before=[boxes(1000)[0]]), cli("info", path), action=first)
        row("Ground", given, job("ground", path, texts), cli("ground", path, texts[0]), topic, action)


def pictures():
    for blocks in (1, 6):
        path, given, cloud = town(blocks)[2], f"{blocks} by {blocks} blocks", new(".ply")
        command = cli("ground", path, "Alder Clinic", "--picture", new(".png"))
        row("View stack", given, api("picture", path, [1], new(".png"), before=(path, [2], new(".png"))), command)
        row("Export objects", given, api("export", path, new(".json")), cli("export", path, new(".json")))
        ours = api("export", path, cloud), cli("export", path, new(".ply"))
        row("Export the cloud", given, *ours, baseline=("Open3D", job("open3d_export", cloud)[0]))


if __name__ == "__main__":
    print("| Feature | Input | Python | Command | Topic | Action | Baseline |\n" + "|---" * 7 + "|")
    with TemporaryDirectory() as name:
        folder, parts = (
            Path(name),
            (starting, camera, lidar, indoors, survey, fields, adapting, parsing, grounding, pictures),
        )
        for part in [globals()[word] for word in sys.argv[1:]] or parts:
            part()
