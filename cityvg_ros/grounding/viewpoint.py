"""Whose left and right? The text's, else the given pose's, else facing the anchor indoors and north outdoors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.grounding.answer import Pose
from cityvg_ros.grounding.relations import bearing
from cityvg_ros.scene.scene import Scene

SIDES = ("left", "right", "front", "behind")
NORTH = np.array([0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Viewpoint:
    description: str
    position: Array | None = None  # (2,): lines of sight start here
    heading: Array | None = None  # (2,): the one direction of view, when there is no position
    stated: bool = False  # by the text

    @staticmethod
    def default(scene: Scene, pose: Pose | None) -> Viewpoint:
        if pose:
            return Viewpoint("from the given pose", pose.position[:2], np.array([np.cos(pose.yaw), np.sin(pose.yaw)]))
        return (
            Viewpoint("facing north", heading=bearing("north", scene.east))
            if scene.is_outdoors
            else Viewpoint("facing it from the open side")
        )

    @property
    def is_guess(self) -> bool:
        return self.position is None and self.heading is None

    def sight(self, places: Array) -> Array:
        """(..., 2) the direction of view when looking at each place."""
        heading = np.broadcast_to(NORTH if self.heading is None else self.heading, places.shape)
        if self.position is None:
            return heading
        offset = places - self.position
        return np.where(np.linalg.norm(offset, axis=-1, keepdims=True) > 0.3, unit(offset), heading)


def facing_all(places: Array, fronts: Array, belief: Array) -> Array:
    """(2,) the direction in which a person faces several things: square to the line that they stand along."""
    belief = belief**2 + 1e-9
    sight = unit(1e-6 * NORTH - np.average(fronts, 0, belief))
    offset = places - np.average(places, 0, belief)
    spread, axes = np.linalg.eigh(offset.T * belief @ offset / belief.sum())
    in_line = spread[1] > 4 * spread[0] + 0.01
    return unit(sight + 2 * in_line * axes[:, 0] * np.tanh(5 * axes[:, 0] @ sight))


def side_direction(side: str, forward: Array) -> Array:
    """(..., 2) where left, right, front and behind point for someone who looks along `forward`."""
    right = forward[..., ::-1] * (1, -1)
    return {"right": right, "left": -right, "behind": forward, "front": -forward}[side]
