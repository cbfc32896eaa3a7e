"""One mapper with the cameras that robots really have, over real DDS. It has no model, so keyframes stay queued."""

import importlib
from contextlib import closing
from dataclasses import replace

import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2, which `make setup` installs on x86_64 Linux")

import recording as made
from rclpy.qos import qos_profile_sensor_data
from replays import turn
from room import CAMERA, look, orbit, render
from running_nodes import count, says

from cityvg_ros.geometry.transforms import invert
from cityvg_ros.nodes.base import LATCHED
from cityvg_ros.nodes.harness import Harness

FRAMES = orbit(6)
SECOND = made.SECOND


class Drivers:
    def __init__(self, ros):
        self.ros, self.publishers, self.queued = ros, {}, 0

    def send(self, records, qos=10, wait=True):
        """Returns once they have been published, each to a subscriber."""
        records = [(topic.lstrip("/"), message) for topic, message in records]
        for topic, message in records:
            if topic not in self.publishers:
                package, _, name = message.__msgtype__.split("/")
                kind = getattr(importlib.import_module(f"{package}.msg"), name)
                self.publishers[topic] = self.ros.node.create_publisher(kind, topic, qos)
        for topic, message in records:
            self.ros.wait(lambda topic=topic: not wait or self.publishers[topic].get_subscription_count(), topic)
            self.publishers[topic].publish(bytes(made.STORE.serialize_cdr(message, message.__msgtype__)))

    def repeat(self, records, condition, what, qos=10):
        """As a driver does, since a message is lost while the subscription adapts."""

        def has_worked():
            self.send(records, qos)
            for _ in range(4):
                self.ros.spin(0.05)
            return condition()

        self.ros.wait(has_worked, what)

    def until_queued(self, records, qos=10):
        self.queued += 1
        self.repeat(records, lambda: count(self.ros, "queued") == self.queued, "a keyframe", qos)

    def until_said(self, records, text):
        self.repeat(records, lambda: says(self.ros, "mapper", text), text)


def rear(frame, second, name="rear", tf_second=None):
    at = second * SECOND, name
    return [
        ("rear/color/image", made.image(frame.color[..., 0], "mono8", *at)),
        ("rear/depth/image", made.image(made.millimetres(frame.depth), "mono16", *at)),
        ("rear/color/camera_info", made.info(CAMERA, *at)),
        ("tf", made.tf((tf_second or second) * SECOND, ("map", "rear", frame.world_from_camera))),
    ]


def test_real_sensors_are_mapped_or_explained(tmp_path):
    with closing(Harness()) as ros:
        drivers, (depth, depth_camera) = Drivers(ros), made.own_depth(FRAMES[0])
        drivers.send([("tf_static", made.tf(0, ("optical", "ir", made.COLOR_FROM_DEPTH)))], LATCHED, wait=False)
        settings = {"map": tmp_path / "map", "models.image_text": "no/model", "cameras": "[rear, side]"}
        settings |= {
            "use_sim_time": True,
            "mapping.transform_wait": 0.3,
            "mapping.queue": 5,
            "mapping.keyframe_views": 0,
        }
        ros.start("mapper", settings, ["color/image:=driver/rgb", "depth/image:=driver/depth"])
        ros.wait(lambda: says(ros, "mapper", "driver/rgb has no publisher"), "why nothing comes")

        compressed = [
            ("driver/rgb/compressed", made.packed(*made.jpeg(FRAMES[0].color), SECOND)),
            ("driver/depth/compressedDepth", made.packed(*made.compressed_depth(depth), SECOND, "ir")),
            ("color/camera_info", made.info(CAMERA, SECOND)),
            ("depth/camera_info", made.info(depth_camera, SECOND, "ir")),
            ("camera_pose", made.pose(FRAMES[0].world_from_camera, SECOND)),
        ]
        drivers.until_queued(compressed, qos_profile_sensor_data)

        drivers.until_queued(rear(FRAMES[1], 100))
        drivers.until_queued(rear(FRAMES[2], 3))  # the bag has looped
        drivers.until_said(rear(FRAMES[2], 1_800_000_000, tf_second=3), "clock mismatch")

        body = FRAMES[3].world_from_camera @ invert(made.BODY_FROM_OPTICAL)
        side = [(topic.replace("rear", "side"), message) for topic, message in rear(FRAMES[3], 3, "side")[:3]]
        drivers.until_said([*side, ("side/camera_pose", made.pose(body, 3 * SECOND))], "body frame")

        del drivers.publishers["tf_static"]  # the next does not latch
        cloud = made.cloud(CAMERA.unproject(FRAMES[4].depth), frame="arm", color=FRAMES[4].color)
        drivers.until_said([("points", cloud), ("tf_static", made.tf(0))], "QoS mismatch")
        drivers.until_queued(
            [("points", cloud), ("tf_static", made.tf(0, ("map", "arm", FRAMES[4].world_from_camera)))]
        )

        drivers.until_queued(rear(FRAMES[5], 4))
        drivers.repeat(rear(FRAMES[3], 5), lambda: count(ros, "frames_skipped"), "a full queue")
        assert "rear" not in ros.diagnostics["mapper"]["silent"]
        drivers.send([("side/image", made.info(CAMERA))], wait=False)
        ros.wait(lambda: says(ros, "mapper", "side/image carries sensor_msgs/msg/CameraInfo"), "the wrong type")
        assert ros.stop("mapper") == 0


def test_a_tilted_world_is_not_mapped_until_it_is_put_right(tmp_path):
    def tilted(frame):
        return replace(frame, world_from_camera=turn("y", 15) @ frame.world_from_camera)

    floor_alone = render(look((0.2, 0, 1.4), (1.2, 0, 0)), {})  # which might be a ramp
    with closing(Harness()) as ros:
        drivers = Drivers(ros)
        ros.start("mapper", {"map": tmp_path / "map", "models.image_text": "no/model", "cameras": "[rear]"})
        ros.wait(lambda: says(ros, "mapper", "has no publisher"), "the mapper")
        drivers.repeat(rear(tilted(floor_alone), 1), lambda: count(ros, "frames_received"), "a frame")
        drivers.until_said(rear(tilted(FRAMES[2]), 2), "15 degrees from z")
        assert count(ros, "queued") == 0
        drivers.until_queued(rear(FRAMES[2], 3))
        assert ros.stop("mapper") == 0
