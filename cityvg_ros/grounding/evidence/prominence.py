"""How likely people are to name each of a city's buildings, areas and woods: they name those that stand out."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.evidence.attributes import PLAIN, is_measure
from cityvg_ros.language.tree import DISTANCES, Query
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

PROMINENT_AREA = 1500.0  # square metres from which a thing stands out
MINOR_SLOPE = 0.8  # log prior per log area, that is added below that
AREA_SLOPE = 0.7  # log prior per log area
PLACED_AREA_SLOPE = 0.45  # the same, if the text says where it is
LARGE_AREA_SLOPE = 1.3  # the same, if the text says "large"
SMALL_AREA = 1400.0  # square metres of the likeliest building that is called "small" or "lone"
SMALL_GROUND = 3000.0  # the same for anything else
SMALL_SHARPNESS = 2.2  # log prior per log ratio by which a thing is far from that area
STREAMS = ("canal", "creek", "stream")  # which are rivers to the vocabulary
STREAM_WIDTH = 20.0  # metres, beyond which a river is less likely to be called so
STREAM_SHARPNESS = 4.0  # log prior per log ratio by which it is wider
LEADING = 5  # times either of those areas that the largest candidate has; in a small survey they shrink to suit
LANDMARK_ODDS = 1.2  # log prior that a name adds
COMPARED = 0.4  # factor on all that, if the text picks one by comparing, as "the tallest" and "the nearest" do


def prominence(query: Query, scene: Scene, rows: Array) -> Array:
    """Return (N,) the log prior that each of these objects is the one that a noun phrase means."""
    area, said = scene.boxes[rows].area + 1, set(query.attributes)
    if vocabulary().kind_of(query.target) in map(vocabulary().kind_of, ("house", "shed")):  # none of them stands out
        return np.zeros(len(rows))
    if said & {"small", "alone"} and "large" not in said:
        usual = np.minimum(np.where(scene.is_in(["building"], rows), SMALL_AREA, SMALL_GROUND), area.max() / LEADING)
        prior = -SMALL_SHARPNESS * np.log(area / usual + usual / area)
    else:
        slope = LARGE_AREA_SLOPE if "large" in said else PLACED_AREA_SLOPE if query.relations else AREA_SLOPE
        share = area / min(PROMINENT_AREA, area.max() / LEADING)
        prior = MINOR_SLOPE * np.log(share / (share + 1)) + slope * np.log(share)
    if query.target in STREAMS:
        prior -= STREAM_SHARPNESS * np.maximum(np.log(2 * area / scene.boxes[rows].perimeter / STREAM_WIDTH), 0)
    prior += LANDMARK_ODDS * (scene.table.column("name")[rows] != "")
    compares = any(is_measure(word) and word not in (*PLAIN, "alone") for word in said)
    compares |= any(relation.type in DISTANCES or not relation.anchors for relation in query.relations)
    return np.asarray(prior * COMPARED if compares else prior)
