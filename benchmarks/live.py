"""The running nodes: goal to result while they map and while they idle, their memory, and the live map's accuracy.

Frames are published at 30 a second at 640x480, which is far more than the mapper can take on a CPU.
Each query is asked once under load and once of a fresh grounder, so that none of its phrases is cached.
"""

import itertools
import json
import threading
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from common import arguments, spread, vga_frames
from wired import peak

from cityvg_ros import pipeline
from cityvg_ros.config import flatten
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.nodes.conversions import FramePublisher
from cityvg_ros.nodes.harness import Harness


def timed(ros, queries, pause=0.0):
    ros.wait(ros.client.server_is_ready, "the action")
    seconds = []
    for query in queries:
        started = time.perf_counter()
        ros.ask(query)
        seconds.append(time.perf_counter() - started)
        ros.wait(lambda due=started + pause: time.perf_counter() > due, "the pause")
    return seconds


def stream(ros, camera, frames, done):
    started = time.perf_counter()
    for tick, frame in enumerate(itertools.cycle(frames)):
        camera.publish(frame, ros.node.get_clock().now().to_msg())
        if done.wait(max(started + (tick + 1) / 30 - time.perf_counter(), 0)):
            return


capture, config = arguments(__doc__)
frames, queries = vga_frames(capture), [line.question()[0] for line in read_queries(capture / "queries.jsonl")]
with TemporaryDirectory() as folder, closing(Harness()) as ros:
    settings = flatten(config.model_dump(exclude_defaults=True)) | {"map": Path(folder, "map")}
    ros.start("mapper", settings)
    ros.start("grounder", settings)
    camera, done = FramePublisher(ros.node), threading.Event()
    ros.wait(lambda: camera.is_heard and "idle" in ros.diagnostics.get("mapper", {}).get("message", ""), "the mapper")
    threading.Thread(target=stream, args=(ros, camera, frames, done), daemon=True).start()
    ros.wait(lambda: int(ros.diagnostics.get("grounder", {}).get("objects", 0)) > 20, "the first objects")
    print(f"goal to result, mapping: {spread(timed(ros, queries, pause=0.4))}")
    print(f"mapper: {ros.diagnostics['mapper']}", flush=True)
    ros.wait(lambda: int(ros.diagnostics["mapper"]["keyframes"]) > len(frames) // 2, "room in the queue", 600)
    done.set()
    ros.wait_until_mapped()
    print(f"peak memory, GB: { {name: round(peak(process) / 1e9, 2) for name, process in ros.processes.items()} }")

    ros.stop("grounder")
    ros.wait(lambda: not ros.client.server_is_ready(), "the grounder to leave")
    ros.start("grounder", settings)
    print(f"goal to result, idle:    {spread(timed(ros, queries))}")
    print(json.dumps(pipeline.evaluate(capture / "queries.jsonl", settings["map"], config)))
