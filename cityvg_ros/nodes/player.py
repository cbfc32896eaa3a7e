"""The `player` node: publishes the bundled garage view as a camera that stands still."""

from __future__ import annotations

from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.nodes.base import CityVGNode, run
from cityvg_ros.nodes.conversions import FramePublisher


class PlayerNode(CityVGNode):
    def __init__(self) -> None:
        super().__init__("player")
        frame, camera = garage_frame(), FramePublisher(self, self.config.map_frame)
        self.every(0.5, lambda: camera.publish(frame, self.get_clock().now().to_msg()))


def main() -> None:
    run(PlayerNode)
