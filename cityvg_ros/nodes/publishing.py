"""Publishing frames as a camera driver would."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np
from geometry_msgs.msg import Pose, PoseStamped, Quaternion
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import quaternion_of
from cityvg_ros.nodes.conversions import point
from cityvg_ros.scene.frames import Frame

OPTICAL_FRAME = "camera_optical"


def image_message(pixels: Array, encoding: str, header: Any) -> Any:
    data = array("B", pixels.tobytes())  # much faster to serialise than a numpy array
    return Image(
        header=header,
        height=len(pixels),
        width=pixels.shape[1],
        encoding=encoding,
        step=len(data) // len(pixels),
        data=data,
    )


def pose_message(matrix: Array) -> Any:
    x, y, z, w = quaternion_of(matrix).tolist()
    return Pose(position=point(matrix[:3, 3]), orientation=Quaternion(x=x, y=y, z=z, w=w))


class FramePublisher:
    def __init__(self, node: Any, map_frame: str = "map", qos: Any = 10, prefix: str = "") -> None:
        self._map_frame = map_frame
        self.color = node.create_publisher(Image, f"{prefix}color/image", qos)
        self.depth = node.create_publisher(Image, f"{prefix}depth/image", qos)
        self.info = node.create_publisher(CameraInfo, f"{prefix}color/camera_info", qos)
        self.pose = node.create_publisher(PoseStamped, f"{prefix}camera_pose", qos)

    @property
    def is_heard(self) -> bool:
        return all(topic.get_subscription_count() for topic in (self.color, self.depth, self.info, self.pose))

    def publish(self, frame: Frame, stamp: Any) -> None:
        header = Header(stamp=stamp, frame_id=OPTICAL_FRAME)
        self.pose.publish(
            PoseStamped(
                header=Header(stamp=stamp, frame_id=self._map_frame), pose=pose_message(frame.world_from_camera)
            )
        )
        self.publish_calibration(frame.camera, header)
        self.color.publish(image_message(frame.color, "rgb8", header))
        self.depth.publish(image_message(frame.depth.astype(np.float32), "32FC1", header))

    def publish_calibration(self, camera: Camera, header: Any) -> None:
        self.info.publish(
            CameraInfo(header=header, width=camera.width, height=camera.height, k=camera.matrix.ravel().tolist())
        )
