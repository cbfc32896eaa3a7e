"""What table.py times through the running nodes. Each returns seconds and the node's peak memory in bytes."""

import re
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from geometry_msgs.msg import Transform, TransformStamped, Vector3
from jobs import median, timed
from rclpy.action import ActionClient
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header, String
from tf2_msgs.msg import TFMessage

from cityvg_ros.action import Adapt
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.conversions import FramePublisher, cloud, pose_message
from cityvg_ros.nodes.harness import Harness


def peak(process):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


@contextmanager
def running(node, settings):
    with closing(Harness(log=subprocess.DEVNULL)) as ros:
        ros.start(node, settings)
        yield ros


def said(ros, key):
    return ros.diagnostics.get("mapper", {}).get(key, "")


def stamp(ros):
    return ros.node.get_clock().now().to_msg()


def grounding(path, texts):
    """From the node's start to its first result; then a goal; then a query on the topic. No text is asked twice."""
    started, results = time.perf_counter(), []
    with running("grounder", {"map": path}) as ros:
        ros.ask("a tree")
        first, by_action = time.perf_counter() - started, median(ros.ask, texts[: len(texts) // 2])
        ros.node.create_subscription(Grounding, "result", results.append, 10)
        topic = ros.node.create_publisher(String, "query", 10)
        ros.wait(lambda: topic.get_subscription_count() and ros.ask("a tree") and results, "the topics")

        def ask(text):
            topic.publish(String(data=text))
            ros.wait(lambda: results[-1].query == text, "the result")

        by_topic = median(ask, texts[len(texts) // 2 :])
        return [(seconds, peak(ros.processes["grounder"])) for seconds in (first, by_action, by_topic)]


def camera(path, frames):
    """At 10 frames a second, until the mapper is idle. Its diagnostics come twice a second."""
    with running("mapper", {"map": path}) as ros:
        publisher = FramePublisher(ros.node)
        ros.wait(lambda: publisher.is_heard and "idle" in said(ros, "message"), "the mapper")
        started = time.perf_counter()
        for index, frame in enumerate(frames):
            publisher.publish(frame, stamp(ros))
            ros.wait(lambda index=index: time.perf_counter() > started + (index + 1) / 10, "the next frame")

        def is_mapped():
            dealt_with = sum(int(said(ros, key)) for key in ("keyframes", "frames_redundant"))
            return said(ros, "message") == "idle" and dealt_with == len(frames)

        ros.wait(is_mapped, "the map", 600)
        return time.perf_counter() - started, peak(ros.processes["mapper"])


def lidar(path, sweeps):
    """At 10 a second, until the mapper has them."""
    with running("mapper", {"map": path, "lidar.queue": len(sweeps)}) as ros:
        points, tf = (ros.node.create_publisher(*each, 100) for each in ((PointCloud2, "points"), (TFMessage, "tf")))
        ros.wait(lambda: points.get_subscription_count() and tf.get_subscription_count(), "the mapper")
        started = time.perf_counter()
        for index, (xyz, pose) in enumerate(sweeps):
            now, (x, y, z) = stamp(ros), pose[:3, 3].tolist()
            link = Transform(translation=Vector3(x=x, y=y, z=z), rotation=pose_message(pose).orientation)
            placed = TransformStamped(header=Header(stamp=now, frame_id="map"), child_frame_id="lidar", transform=link)
            tf.publish(TFMessage(transforms=[placed]))
            points.publish(cloud(xyz, np.zeros(xyz.shape, np.uint8), Header(stamp=now, frame_id="lidar")))
            time.sleep(max(started + (index + 1) / 10 - time.perf_counter(), 0))
        ros.wait(lambda: said(ros, "sweeps") == str(len(sweeps)), "the sweeps", 60)
        return time.perf_counter() - started, peak(ros.processes["mapper"])


def adapt(path, settings):
    with running("mapper", settings | {"map": path}) as ros:
        client = ActionClient(ros.node, Adapt, "adapt")
        ros.wait(lambda: client.server_is_ready() and "idle" in said(ros, "message"), "the mapper")
        result = ros.finish(client.send_goal_async(Adapt.Goal())).get_result_async()
        return timed(ros.wait, result.done, "the encoder", 600), peak(ros.processes["mapper"])
