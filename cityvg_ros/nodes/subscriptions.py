"""Subscriptions that follow their publishers' quality of service, and the TF listener."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from tf2_msgs.msg import TFMessage

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.poses import PoseBuffer
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.sources.messages import pose_matrix, stamp_ns


def subscribe(
    node: CityVGNode, message_type: Any, topic: str, callback: Callable[[Any], None], depth: int
) -> Callable[[], bool]:
    """Reliable and latched where every publisher is. Returns a test of whether there is any.

    No fixed choice works: a reliable subscriber never hears a best-effort camera, and a best-effort one
    loses large images that a reliable camera would have sent again.
    """
    qos = QoSProfile(depth=depth)
    subscription = node.create_subscription(message_type, topic, callback, qos)

    def follow() -> None:
        nonlocal qos, subscription
        offers = [info.qos_profile for info in node.get_publishers_info_by_topic(subscription.topic_name)]
        if not offers:
            return
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        latched = all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        wanted = QoSProfile(
            depth=depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        if (wanted.reliability, wanted.durability) != (qos.reliability, qos.durability):
            node.destroy_subscription(subscription)
            qos, subscription = wanted, node.create_subscription(message_type, topic, callback, wanted)

    node.every(0.25, follow)
    return lambda: bool(node.count_publishers(subscription.topic_name))


def listen_to_tf(node: CityVGNode) -> PoseBuffer:
    buffer = PoseBuffer()

    def add(static: bool, message: Any) -> None:
        for link in message.transforms:
            try:
                matrix = pose_matrix(link.transform.translation, link.transform.rotation)
                buffer.add(link.header.frame_id, link.child_frame_id, stamp_ns(link.header), matrix, static)
            except InputError as error:
                node.report("tf", f"transform of {link.child_frame_id!r}: {error}")

    subscribe(node, TFMessage, "/tf", partial(add, False), 200)
    latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_subscription(TFMessage, "/tf_static", partial(add, True), latched)
    return buffer
