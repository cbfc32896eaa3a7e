"""A frame near the map, for what is drawn. Clouds and RViz use float32, which at a UTM northing steps by 0.5 m."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from geometry_msgs.msg import TransformStamped
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.nodes.base import LATCHED, CityVGNode
from cityvg_ros.scene.scene import Scene

FAR = 10_000.0  # metres from the origin, at which float32 steps by 1 mm
GRID = 100.0  # metres to which a local origin is rounded


@dataclass(frozen=True, eq=False)
class Canvas:
    """Where things are drawn: the map frame itself, or one that is only shifted from it."""

    frame: str = ""  # empty for the map frame
    origin: Array = field(default_factory=lambda: np.zeros(3))  # in the map frame

    def header(self, in_map: Any) -> Any:
        return Header(stamp=in_map.stamp, frame_id=self.frame or in_map.frame_id)


class LocalFrame:
    def __init__(self, node: CityVGNode) -> None:
        self._node, self.canvas, self._parent = node, Canvas(), ""
        self._static: Any = None

    def fit(self, scene: Scene, header: Any) -> None:
        """The canvas stays as it is while it is near the scene."""
        places = scene.boxes.center if scene.objects else scene.cloud[:1]
        if not len(places):
            return
        middle = np.median(places[:: len(places) // 1000 + 1], 0)
        if np.abs(middle).max() < FAR:
            self.canvas = Canvas() if self.canvas.frame else self.canvas
        elif np.abs(middle - self.canvas.origin).max() >= FAR or header.frame_id != self._parent:
            # Robots that share one TF tree must not share this frame.
            name = "_".join(filter(None, (*self._node.get_namespace().split("/"), "cityvg_local")))
            self.canvas, self._parent = Canvas(name, np.round(middle / GRID) * GRID), header.frame_id
            self._announce(header)

    def _announce(self, header: Any) -> None:
        link = TransformStamped(header=header, child_frame_id=self.canvas.frame)
        shift = link.transform.translation
        shift.x, shift.y, shift.z = self.canvas.origin.tolist()
        self._static = self._static or self._node.create_publisher(TFMessage, "/tf_static", LATCHED)
        self._static.publish(TFMessage(transforms=[link]))
        self._node.get_logger().info(f"drawing in {self.canvas.frame!r}; make that the fixed frame in RViz")
