"""Subscriptions that follow their publishers' quality of service and know why they are silent, and the TF listener."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image
from tf2_msgs.msg import TFMessage

from cityvg_ros.geometry.pose_buffer import PoseBuffer
from cityvg_ros.io.ros.image_encodings import TRANSPORTS
from cityvg_ros.io.ros.tf_lookup import add_transforms
from cityvg_ros.nodes.base import CityVGNode

FOLLOW_SECONDS = 0.25  # between two looks at a topic's publishers
SILENT_SECONDS = 5.0  # without a message, from which a topic is silent
Callback = Callable[[Any], None]


class Topic:
    """A subscription that is reliable and latched where every publisher is. Its owner calls `follow` regularly.

    No fixed choice works: a reliable subscriber never hears a best-effort camera, and a best-effort one
    loses large images that a reliable camera would have sent again.
    """

    def __init__(
        self,
        node: CityVGNode,
        message_type: Any,
        topic: str,
        callback: Callback,
        depth: int,
        is_open: bool = True,
        is_raw: bool = False,
    ) -> None:
        """With `is_raw`, the callback gets each message's serialised bytes."""
        self._is_raw = is_raw
        self._node, self._type, self._topic, self._callback = node, message_type, topic, callback
        self.type_name = f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}"
        self.name: str = node.resolve_topic_name(topic)
        self.offers: list[Any] = []  # the publishers' quality of service
        self.heard: float | None = None  # when the last message came
        self._qos, self._subscription = QoSProfile(depth=depth), None
        if is_open:
            self._open(self._qos)

    def is_published(self) -> bool:
        return bool(self._node.count_publishers(self.name))

    def follow(self, is_wanted: bool = True) -> None:
        publishers = self._node.get_publishers_info_by_topic(self.name)
        self.offers = [info.qos_profile for info in publishers if info.topic_type == self.type_name]
        if publishers and not self.offers:
            self._node.report(self.name, f"{self.name} carries {publishers[0].topic_type}, not {self.type_name}")
        if not is_wanted:
            self.close()
        elif self.offers:
            reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in self.offers)
            latched = all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in self.offers)
            qos = QoSProfile(
                depth=self._qos.depth,
                reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            if self._subscription is None or qos != self._qos:
                self.close()
                self._open(qos)

    @property
    def silence(self) -> str:
        """Why nothing comes. Empty while something does."""
        if self.heard is not None and time.monotonic() - self.heard < SILENT_SECONDS:
            return ""
        if not self.offers:
            return f"{self.name} has no publisher"
        if self.heard is None and self._qos.reliability == ReliabilityPolicy.BEST_EFFORT:
            return f"nothing has come on {self.name}, whose best-effort QoS can lose every large message"
        return f"{self.name} has a publisher, but is silent"

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _open(self, qos: Any) -> None:
        self._qos = qos
        self._subscription = self._node.create_subscription(self._type, self._topic, self._hear, qos, raw=self._is_raw)

    def _hear(self, message: Any) -> None:
        self.heard = time.monotonic()
        self._callback(message)


class ImageTopic:
    """Subscribes to raw images where they come, else to a compressed topic under the same remapped name.

    image_transport offers all of them at once, and compresses only while someone listens.
    """

    def __init__(self, node: CityVGNode, topic: str, transports: tuple[str, ...], callback: Callback) -> None:
        self.name: str = node.resolve_topic_name(topic)
        is_compressed = self.name.endswith(TRANSPORTS)
        self._topics = [Topic(node, CompressedImage if is_compressed else Image, topic, callback, 10)]
        for transport in () if is_compressed else transports:
            self._topics.append(Topic(node, CompressedImage, self.name + transport, callback, 10, is_open=False))

    def is_published(self) -> bool:
        return self._topics[0].is_published() or any(topic.offers for topic in self._topics[1:])

    def follow(self) -> None:
        is_served = False
        for topic in self._topics:
            topic.follow(not is_served)
            is_served |= bool(topic.offers) and topic.heard is not None

    @property
    def silence(self) -> str:
        causes = [topic.silence for topic in self._topics if topic.offers] or [self._topics[0].silence]
        return causes[0] if all(causes) else ""


def subscribe(node: CityVGNode, message_type: Any, topic: str, callback: Callback, depth: int) -> Callable[[], bool]:
    """Open a `Topic` that follows its publishers by itself, and return a test of whether it has one."""
    followed = Topic(node, message_type, topic, callback, depth)
    node.every(FOLLOW_SECONDS, followed.follow)
    return followed.is_published


def listen_to_tf(node: CityVGNode) -> PoseBuffer:
    buffer = PoseBuffer()

    def add(static: bool, message: Any) -> None:
        for problem in add_transforms(buffer, message, static):
            node.report("tf", problem)

    subscribe(node, TFMessage, "/tf", partial(add, False), 200)
    latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_subscription(TFMessage, "/tf_static", partial(add, True), latched)
    # A latched subscription never hears a publisher that is not, such as a bag played without its QoS.
    others = Topic(node, TFMessage, "/tf_static", partial(add, True), 100, is_open=False)
    node.every(FOLLOW_SECONDS, lambda: others.follow(not all(map(_is_latched, others.offers))))
    return buffer


def unlatched_static(node: CityVGNode) -> str:
    """Return the end of a message about a missing transform, if QoS may be the cause."""
    publishers = node.get_publishers_info_by_topic(node.resolve_topic_name("/tf_static"))
    names = [info.node_name for info in publishers if not _is_latched(info.qos_profile)]
    return f"; QoS mismatch: {names[0]!r} does not latch /tf_static, so what it sent earlier is lost" if names else ""


def _is_latched(qos: Any) -> bool:
    return bool(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL and qos.reliability == ReliabilityPolicy.RELIABLE)
