"""Crops of camera images around an object."""

from __future__ import annotations

import sqlite3

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene import history

RED = (255, 40, 40)


def read_photos(connection: sqlite3.Connection, id_: int) -> list[Array]:
    """The best first, each with the object in a red frame."""
    photos = []
    for keyframe, mask in history.read_witnesses(connection, id_)[:3]:
        image, pixels = (
            history.read_color(connection, keyframe),
            history.read_keyframe(connection, keyframe).masks[mask],
        )
        where = np.argwhere(pixels)[:, ::-1] * (image.shape[1] / pixels.shape[1])
        photos.append(framed(image, np.array([where.min(0), where.max(0)])))
    for (jpeg,) in connection.execute("SELECT jpeg FROM photos WHERE id = ?", (id_,)):
        photos.append(history.decode_color(jpeg))
    return photos


def framed(image: Array, bounds: Array) -> Array:
    """A square around (2, 2) pixel bounds, with some context, and those bounds drawn in."""
    half = 0.75 * np.ptp(bounds, axis=0).max() + 12
    left, top = np.maximum(bounds.mean(0) - half, 0).astype(int)
    right, bottom = (bounds.mean(0) + half).astype(int)
    crop = image[top:bottom, left:right].copy()
    low, high = (bounds - (left, top)).astype(int).tolist()
    return np.asarray(cv2.rectangle(crop, low, high, RED, max(round(half / 100), 1)))
