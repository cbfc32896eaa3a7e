"""`relevance_cloud` and `relevance_image`. A thread of their own draws the latest answer, if anyone listens."""

from __future__ import annotations

import time
from collections import deque
from typing import TYPE_CHECKING, Any

import cv2
from sensor_msgs.msg import Image, PointCloud2

from cityvg_ros.errors import describe_error
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.nodes import conversions
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.conversions import image_message
from cityvg_ros.nodes.grounder.markers import LocalFrame
from cityvg_ros.pipeline.follow_map import MapFollower
from cityvg_ros.scene.storage.database import snapshot
from cityvg_ros.scene.storage.keyframe_store import list_ids, read_frame

if TYPE_CHECKING:
    from cityvg_ros.fields.radiance.base import Radiance
    from cityvg_ros.pipeline.draw_relevance import RelevanceMap

NICENESS = 5
MAX_POINTS = 100_000  # of `relevance_cloud`
MAX_WIDTH = 960  # pixels of `relevance_image`
CATCH_UP_SECONDS = 10.0  # for the grounder to load a snapshot that has just replaced its own


class RelevanceDisplay:
    def __init__(self, node: CityVGNode, follower: MapFollower, local: LocalFrame) -> None:
        self._node, self._follower, self._local = node, follower, local
        self._cloud = node.create_publisher(PointCloud2, "relevance_cloud", 1)
        self._image = node.create_publisher(Image, "relevance_image", 1)
        self._latest: deque[tuple[str, Answer, Any]] = deque(maxlen=1)  # with the map's identity
        node.start_thread(self._work, NICENESS)

    def show(self, answer: Answer, header: Any) -> None:
        if answer.tree:
            self._latest.append((self._follower.field.version[0], answer, header))

    def _work(self) -> None:
        """A subscriber that joins is shown the last answer too, unless that was about another map."""
        last, before = None, 0
        while not self._node.stopping.wait(0.02):
            try:
                listeners = self._cloud.get_subscription_count() + self._image.get_subscription_count()
                is_due, before = listeners > before, listeners
                if self._latest:
                    is_due, last = listeners > 0, self._latest.pop()
                if is_due and last and last[0] == self._follower.field.version[0]:
                    self._draw(*last[1:])
            except Exception as error:
                self._node.report("relevance", f"relevance not shown: {describe_error(error)}")

    def _draw(self, answer: Answer, header: Any) -> None:
        from cityvg_ros.pipeline.draw_relevance import RelevanceMap, heat_colors

        if self._follower.field.search is None:
            return
        grounder, datum = self._follower.grounder, self._node.config.datum
        shading, deadline = RelevanceMap(grounder, answer, datum), time.monotonic() + CATCH_UP_SECONDS
        if self._cloud.get_subscription_count():
            (points, shades), canvas = shading.points(MAX_POINTS), self._local.canvas
            self._cloud.publish(
                conversions.cloud(points - canvas.origin, heat_colors(shades), canvas.header(header), shades)
            )
        while self._image.get_subscription_count() and not self._latest and time.monotonic() < deadline:
            if radiance := self._follower.radiance(current := self._follower.grounder):
                self._paint(shading if current is grounder else RelevanceMap(current, answer, datum), radiance, header)
                return
            if self._node.stopping.wait(0.1):
                return

    def _paint(self, shading: RelevanceMap, radiance: Radiance, header: Any) -> None:
        from cityvg_ros.pipeline.draw_relevance import overlaid

        assert self._follower.path
        with snapshot(self._follower.path) as connection:
            frame = read_frame(connection, shading.best_keyframe(list_ids(connection)))
        width = min(frame.camera.width, MAX_WIDTH)
        size = width, round(frame.camera.height * width / frame.camera.width)
        heat = shading.view(radiance, frame.camera.resized(*size), frame.world_from_camera)
        picture = overlaid(cv2.resize(frame.color, size, interpolation=cv2.INTER_AREA), heat)
        self._image.publish(image_message(picture, "rgb8", header))
