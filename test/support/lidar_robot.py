"""A simulated robot that publishes sweeps, pictures and TF. It needs ROS."""

from array import array

import numpy as np
from builtin_interfaces.msg import Time
from roadside import CAMERA, LIDAR_FROM_CAMERA, MOUNT, STREET, lidar_pose, picture, sweep
from running_nodes import link
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.nodes.base import LATCHED
from cityvg_ros.nodes.conversions import image_message
from cityvg_ros.srv import NameObject

BACKWARD = lidar_pose(0, yaw=np.pi) - np.outer((0, 0, MOUNT, 0), (0, 0, 0, 1))
MOUNTS = {"color": LIDAR_FROM_CAMERA, "rig/rear": BACKWARD @ LIDAR_FROM_CAMERA}


class Robot:
    def __init__(self, ros, cameras=(), qos=10):
        self.ros, make = ros, ros.node.create_publisher
        self.points, self.tf = make(PointCloud2, "points", qos), make(TFMessage, "tf", 100)
        self.cameras = {c: (make(Image, f"{c}/image", 10), make(CameraInfo, f"{c}/camera_info", 10)) for c in cameras}
        fixed = [link("lidar", name, MOUNTS[name]) for name in cameras] + [link("lidar", "base_link", np.eye(4))]
        make(TFMessage, "tf_static", LATCHED).publish(TFMessage(transforms=fixed))
        self.namer = ros.node.create_client(NameObject, "name_object")
        topics = [self.points, self.tf, *(topic for pair in self.cameras.values() for topic in pair)]
        ros.wait(lambda: all(topic.get_subscription_count() for topic in topics), "the mapper to subscribe")

    def sense(self, second, pose, frame="lidar", names="xyz"):
        xyz = sweep(STREET, pose, second).xyz.astype("<f4")
        fields = [PointField(name=name, offset=4 * i, datatype=7, count=1) for i, name in enumerate(names)]
        header, data = Header(stamp=Time(sec=second), frame_id=frame), array("B", xyz.tobytes())
        self.points.publish(
            PointCloud2(header=header, height=1, width=len(xyz), fields=fields, point_step=12, data=data)
        )
        for name, (images, infos) in self.cameras.items():
            header = Header(stamp=Time(sec=second), frame_id=name)
            k = CAMERA.matrix.ravel().tolist()
            infos.publish(CameraInfo(header=header, width=CAMERA.width, height=CAMERA.height, k=k))
            images.publish(image_message(picture(STREET, pose @ MOUNTS[name]).color, "rgb8", header))

    def locate(self, second, pose):
        self.tf.publish(TFMessage(transforms=[link("map", "lidar", pose, Time(sec=second))]))

    def name(self, name, **fields):
        self.ros.wait(self.namer.service_is_ready, "the service")
        return self.ros.finish(self.namer.call_async(NameObject.Request(name=name, **fields)))


def car_at(scene, truth):
    (car,) = [o for o in scene.objects if o.category == "vehicle" and bounds_iou(o.bounds, truth.box.bounds) > 0.4]
    return car
