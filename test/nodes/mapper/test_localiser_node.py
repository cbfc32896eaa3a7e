"""A localiser's faults, a SLAM's path and a user's removal, through the mapper's executable with a LiDAR."""

from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("cityvg_ros.srv", reason="needs ROS 2")

from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped
from lidar_robot import Robot, car_at
from nav_msgs.msg import Path
from roadside import STREET, lidar_pose
from running_nodes import count, link
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from cityvg_ros import pipeline
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.nodes.conversions import pose_message
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.srv import RemoveObject

ROUGH, FAR, SHIFT = (rigid(at, (0, 0, 0, 1)) for at in ((0.5, 0.6, 0), (1e6, 0, 0), (0, 0.5, 0)))


def test_a_rough_pose_and_an_outlier_do_no_harm_a_path_corrects_and_a_user_removes(tmp_path):
    path, poses = tmp_path / "map", [lidar_pose(0.6 * step - 3, 0, 0.01 * step**2) for step in range(12)]
    with closing(Harness()) as ros:
        ros.start("mapper", {"map": path, "models.image_text": "no/model", "mapping.transform_wait": 60})
        robot, paths = Robot(ros, qos=20), ros.node.create_publisher(Path, "path", 1)

        def drive(seconds):
            """As AMCL does, it stamps `odom` a second ahead."""
            for second in seconds:
                estimate, pose = ROUGH if second >= 8 else np.eye(4), poses[second - 1]
                links = [link("map", "odom", estimate, Time(sec=second + 1))]
                links += [link("map", "odom", estimate, Time(sec=1))] if second == 1 else []
                links.append(link("odom", "lidar", FAR @ pose if second == 4 else pose, Time(sec=second)))
                robot.tf.publish(TFMessage(transforms=links))
                robot.sense(second, pose)
                if second % 3 == 0:  # the mapper's subscription holds only five
                    ros.wait(lambda sent=second: count(ros, "sweeps_received") == sent, "the burst")
            ros.wait(lambda: count(ros, "sweeps") + count(ros, "sweeps_rejected") == seconds[-1], "the sweeps")
            return load_scene(path)

        red = car_at(drive(range(1, 8)), STREET[0])
        scene = drive(range(8, 13))
        assert (count(ros, "sweeps_rejected"), count(ros, "corrections")) == (1, 0)
        assert np.abs(scene.bounds).max() < 100
        assert car_at(scene, STREET[0]).id == red.id
        assert np.allclose(car_at(scene, STREET[0]).bounds, red.bounds, atol=0.3)

        header = Header(frame_id="map", stamp=Time(sec=8))  # RTAB-Map gives it to every pose
        nodes = [PoseStamped(header=header, pose=pose_message(SHIFT @ poses[row])) for row in (0, 2, 4, 5, 7)]
        ros.wait(paths.get_subscription_count, "the mapper to subscribe")
        paths.publish(Path(header=header, poses=nodes))
        ros.wait(lambda: count(ros, "corrections"), "the correction")
        red = next(thing for thing in load_scene(path).objects if thing.id == red.id)
        assert red.box.center[1] == pytest.approx(STREET[0].y + 0.5, abs=0.25)

        other = next(thing.id for thing in scene.objects if thing.label == "building")
        assert ros.call("remove_object", RemoveObject, id=red.id).success
        assert "no object" in ros.call("remove_object", RemoveObject, id=red.id).message
        pipeline.remove(path, other, seconds=60)
        assert ros.stop("mapper") == 0
    assert not {red.id, other} & {thing.id for thing in load_scene(path).objects}
