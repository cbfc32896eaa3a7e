"""Loop closures and the check of the origin, through the running nodes."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2")

from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rgbd_maps import SLIP
from room import THINGS, orbit
from rooms import load_hypotheses, matches, strays
from running_nodes import count, link, says
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from cityvg_ros.geometry.transforms import invert
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.base import LATCHED
from cityvg_ros.nodes.conversions import FramePublisher, pose_message
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.srv import LoadMap, NameObject, SaveMap


def test_a_jump_and_a_path_correct_the_map_and_another_origin_is_refused(tmp_path):
    path, frames, sent = tmp_path / "map", orbit(4), []
    with closing(Harness()) as ros:
        ros.start("mapper", {"map": path, "device": "cpu"})
        ros.start("grounder", {"device": "cpu"})
        camera, paths = FramePublisher(ros.node, "odom"), ros.node.create_publisher(Path, "path", 1)
        tf = ros.node.create_publisher(TFMessage, "tf_static", LATCHED)
        tf.publish(TFMessage(transforms=[link("map", "odom", np.eye(4))]))

        def send(chosen, slip):
            ros.wait(lambda: camera.is_heard, "the mapper to subscribe")
            for frame in chosen:
                stamp, received = Time(sec=3 * len(sent) + 1), count(ros, "frames_received")
                sent.append(PoseStamped(header=Header(stamp=stamp), pose=pose_message(frame.world_from_camera)))
                camera.publish(replace(frame, world_from_camera=slip @ frame.world_from_camera), stamp)
                ros.wait(lambda before=received: count(ros, "frames_received") > before, "the frame")

        def is_right(keyframes, corrections):
            ros.wait(lambda: count(ros, "corrections") == corrections, "the correction")
            ros.wait_until_mapped(keyframes)
            return not strays(load_hypotheses(path), THINGS)

        send(frames[::2], np.eye(4))
        send(frames[1:2], SLIP)
        assert not is_right(3, 0)
        tf.publish(TFMessage(transforms=[link("map", "odom", invert(SLIP))]))
        assert is_right(3, 1)

        send(frames[3:], SLIP @ SLIP)
        assert not is_right(4, 1)
        paths.publish(Path(header=Header(frame_id="map"), poses=sent))
        assert is_right(4, 2)

        assert ros.call(
            "name_object", NameObject, name="Betty", id=matches(load_scene(path), THINGS["red"][0])[0]
        ).success
        path = tmp_path / "copy"
        assert ros.call("save_map", SaveMap, path=str(path)).success
        assert ros.call("load_map", LoadMap, path=str(path)).success
        ros.wait(lambda: "no sensor has confirmed" in ros.ask("Betty").result.grounding.reasoning, "the doubt")
        ros.wait(lambda: not count(ros, "frames_received") and count(ros, "keyframes") == 4, "the copy's diagnostics")
        ros.wait(lambda: count(ros, "revision") == load_scene(path).info.revision, "its graph")
        revision = load_scene(path).info.revision
        send(frames[1:2], np.eye(4))
        ros.wait(lambda: says(ros, "mapper", "not mapping: the origin no longer agrees"), "the diagnosis")
        ros.wait(lambda: "Places may be wrong" in ros.ask("Betty").result.grounding.reasoning, "the warning")
        answer = ros.ask("Betty").result.grounding
        assert (answer.status, answer.has_approach, load_scene(path).info.revision) == (
            Grounding.FOUND,
            False,
            revision,
        )

        send(frames, SLIP)
        ros.wait(lambda: ros.ask("Betty").result.grounding.has_approach, "the robot to be trusted again")
        paths.publish(Path(header=Header(frame_id="elsewhere"), poses=sent))
        ros.wait(lambda: says(ros, "mapper", "the path corrects nothing: it is in 'elsewhere'"), "the refusal")
