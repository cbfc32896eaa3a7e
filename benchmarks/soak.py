"""The nodes under load for a long time: 30 frames a second, 10 goal clients, cancels, and a restart of the mapper.

    python benchmarks/soak.py DATA/lounge [--minutes 30]

Prints whether every goal got a result, and both nodes' resident memory over time. Exits with 1 if a goal got none, if
a frame was refused, or if a node grew by more than 5% over the last half of the time since the mapper caught up.
"""

import argparse
import itertools
import multiprocessing
import random
import re
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rclpy
from action_msgs.msg import GoalStatus
from common import resident_megabytes, spread, vga_frames

from cityvg_ros.action import Ground
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.client import GroundClient
from cityvg_ros.nodes.conversions import FramePublisher
from cityvg_ros.nodes.harness import Harness

CLIENTS, RATE, RESTART_AT, MAX_GROWTH = 10, 30, 1 / 3, 0.05
CANCELLED, STANDING = 0.1, 0.1  # shares of the goals: cancelled at once, and cancelled after they have waited
ENDS = {
    GoalStatus.STATUS_SUCCEEDED: "succeeded",
    GoalStatus.STATUS_ABORTED: "aborted",
    GoalStatus.STATUS_CANCELED: "cancelled",
}


def one_goal(client, query, rng):
    """How it ended, and the seconds that it took if it was left to run."""
    draw, started = rng.random(), time.perf_counter()
    goal = client.send(Ground.Goal(query="a giraffe", wait=True) if draw < STANDING else Ground.Goal(query=query))
    if draw < STANDING + CANCELLED:
        time.sleep(rng.uniform(0, 2 if draw < STANDING else 0.02))
        goal.cancel()
    reply = goal.reply()
    answer, end = reply.result.grounding, ENDS.get(reply.status, "LOST: an unknown status")
    if not answer.reasoning:
        end = "LOST: an empty result"
    elif end == "aborted" and answer.status == Grounding.ERROR:
        end = f"error: {answer.reasoning}"
    return end, None if draw < STANDING + CANCELLED else time.perf_counter() - started


def ask(seed, namespace, queries, pause, done, outcomes):
    """One client, in a process of its own."""
    rclpy.init(args=[])
    client, rng = GroundClient(rclpy.create_node(f"client_{seed}", namespace=namespace)), random.Random(seed)
    client.wait(client.server_is_ready, "the action", 180)
    while not done.wait(rng.uniform(0, 2 * pause)):
        try:
            outcomes.put(one_goal(client, rng.choice(queries), rng))
        except TimeoutError as error:
            outcomes.put((f"LOST: {re.sub('^.* for', 'no sign of', str(error))}", None))
    outcomes.put(None)


def stream(ros, frames, done, sent):
    camera, due = FramePublisher(ros.node), time.perf_counter()
    # The capture's frames lie far apart. Each is held for a second, so that no pose is faster than a robot.
    for frame in itertools.cycle([frame for frame in frames + frames[::-1] for _ in range(RATE)]):
        camera.publish(frame, ros.node.get_clock().now().to_msg())
        sent["frames"] += 1
        due = max(due + 1 / RATE, time.perf_counter() - 0.2)
        if done.wait(max(due - time.perf_counter(), 0)):
            return


def watch(ros, seconds, settings, collect):
    """Returns samples of the time, the mapper's and the grounder's memory, and whether the mapper had caught up."""
    samples, started, is_restarted = [], time.monotonic(), False
    print("minute  mapper MB  grounder MB  keyframes  queued  backlog  objects    goals")
    for due in np.linspace(0, seconds, 31)[1:]:
        ros.wait(lambda due=due: time.monotonic() - started >= due, "the next sample", seconds)
        mapper, grounder = ros.diagnostics.get("mapper", {}), ros.diagnostics["grounder"]
        work = [mapper.get(key, "-") for key in ("keyframes", "queued", "backlog")]
        is_known = is_restarted and work[0] not in ("0", "-") and work[1:] == ["0", "0"]
        samples.append(
            (due, *(resident_megabytes(ros.processes[name].pid) for name in ("mapper", "grounder")), is_known)
        )
        row = f"{due / 60:6.1f} {samples[-1][1]:10.0f} {samples[-1][2]:12.0f} {work[0]:>10} {work[1]:>7} {work[2]:>8}"
        print(f"{row} {grounder['objects']:>8} {collect():8}", flush=True)
        if not is_restarted and due >= RESTART_AT * seconds:
            print(f"restarting the mapper, which exited with {ros.stop('mapper')}", flush=True)
            ros.start("mapper", settings)
            is_restarted = True
    return np.array(samples)


def is_flat(samples):
    known = samples[np.argmax(samples[:, 3]) :] if samples[:, 3].any() else samples[:0]
    if len(late := known[len(known) // 2 :]) < 3:
        print("the mapper had not caught up for long enough, so the last third of the run counts")
        late = samples[-len(samples) // 3 :]
    growths = np.polyfit(late[:, 0], late[:, 1:3], 1)[0] * np.ptp(late[:, 0])
    for name, growth, level in zip(("mapper", "grounder"), growths, late[-1, 1:3], strict=True):
        print(f"{name}: {growth:+.0f} MB over the last {np.ptp(late[:, 0]) / 60:.1f} minutes, to {level:.0f} MB")
    return bool((growths < MAX_GROWTH * late[0, 1:3]).all())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", type=Path, help="a folder with transforms.json and queries.jsonl")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--pause", type=float, default=1, help="a client's mean seconds between two goals")
    options = parser.parse_args()
    frames, spawn = vga_frames(options.capture), multiprocessing.get_context("spawn")
    queries = [line.question()[0] for line in read_queries(options.capture / "queries.jsonl")]
    done, outcomes, ends, seconds, counts = spawn.Event(), spawn.Queue(), Counter(), [], Counter()

    def collect():
        while not outcomes.empty():
            if (outcome := outcomes.get()) is None:
                counts["finished"] += 1
            else:
                ends[outcome[0]] += 1
                seconds.extend(filter(None, outcome[1:]))
        return ends.total()

    with TemporaryDirectory() as folder, closing(Harness()) as ros:
        settings = {"map": Path(folder, "map")}
        ros.start("mapper", settings)
        ros.start("grounder", settings)
        ros.wait(lambda: ros.client.server_is_ready() and len(ros.diagnostics) == 2, "the nodes")
        for seed in range(CLIENTS):
            arguments = (seed, ros.namespace, queries, options.pause, done, outcomes)
            spawn.Process(target=ask, args=arguments, daemon=True).start()
        camera = threading.Thread(target=stream, args=(ros, frames, done, counts), daemon=True)
        camera.start()
        try:
            samples = watch(ros, 60 * options.minutes, settings, collect)
        finally:
            done.set()
            camera.join()
        ros.wait(lambda: collect() and counts["finished"] == CLIENTS, "the clients' last goals")
        print(f"mapper: {ros.diagnostics['mapper']}")
        refused = int(ros.diagnostics["mapper"]["frames_rejected"])
    lost = sum(count for end, count in ends.items() if end.startswith("LOST"))
    print(f"frames sent: {counts['frames'] / 60 / options.minutes:.1f} a second")
    print(f"goals: {ends.total()}, of which {lost} got no result; {dict(ends)}\ngoal to result: {spread(seconds)}")
    return int(not is_flat(samples) or lost > 0 or refused > 0)


if __name__ == "__main__":
    sys.exit(main())
