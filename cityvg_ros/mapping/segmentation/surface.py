"""A frame at the working resolution, with the per-pixel geometry and patch embeddings that segmenters read."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.model.sensor_data import Frame, Masks
from cityvg_ros.threads import one_blas_thread

WORKING_PIXELS = 256 * 176  # the most pixels of a frame that is segmented
MIN_DEPTH = 0.1  # metres; nearer depth is ignored
BRIDGE_PIXELS = 4  # how far depth is carried into a hole
BRIDGE_COLOR = 12.0  # CIELAB units between a pixel and the one that lends it depth, at most
SMOOTH_METRES = 0.01  # of depth within which a neighbour is averaged in, at the camera
SMOOTH_GROWTH = 0.025  # more metres for each metre of depth
FAR_DEPTH = 3  # metres from which depth is noisy, so that neighbourhoods are wider
NORMAL_METRES = 0.02  # of depth within which a neighbour counts towards a normal, at the camera
NORMAL_GROWTH = 0.05  # more metres for each metre of depth


@dataclass(frozen=True, eq=False)
class Surface:
    camera: Camera
    world_from_optical: Array  # (3, 3) the rotation alone
    color: Array  # (h, w, 3) uint8 RGB
    lab: Array  # (h, w, 3) float32 CIELAB
    depth: Array  # (h, w) float32, 0 where unknown
    bridged: Array  # `depth` with narrow holes closed; the fields below follow it
    points: Array  # (h, w, 3) float32 in world axes, relative to the camera
    normals: Array  # (h, w, 3) float32 in world axes, towards the camera; 0 where unknown

    @staticmethod
    def of(frame: Frame, max_depth: float) -> Surface:
        camera = working_camera(frame.camera)
        color = cv2.resize(frame.color, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        depth = shrink_depth(frame.depth, camera, max_depth)
        world_from_optical = frame.world_from_camera[:3, :3].astype(np.float32)
        lab = cv2.cvtColor(color.astype(np.float32) / np.float32(255), cv2.COLOR_RGB2Lab)
        smooth = cv2.transform(camera.unproject(_smooth(depth)), world_from_optical)
        source = _bridge(depth, lab, BRIDGE_PIXELS, BRIDGE_COLOR)
        bridged = depth.ravel()[source]
        normals = _normals(smooth, depth).reshape(-1, 3).take(source, 0)
        points = cv2.transform(camera.unproject(bridged), world_from_optical)
        return Surface(camera, world_from_optical, color, lab, depth, bridged, points, normals)


def working_camera(camera: Camera) -> Camera:
    scale = min(1.0, (WORKING_PIXELS / (camera.width * camera.height)) ** 0.5)
    return camera.resized(round(camera.width * scale), round(camera.height * scale))


def shrink_depth(depth: Array, camera: Camera, max_depth: float) -> Array:
    """Resample to the camera's size without blending across edges or holes."""
    return np.asarray(_shrink(np.ascontiguousarray(depth, np.float32), camera.height, camera.width, max_depth))


@njit(cache=True, nogil=True)
def _shrink(depth: Array, height: int, width: int, max_depth: float) -> Array:
    rows, columns = depth.shape
    out = np.zeros((height, width), np.float32)
    for v in range(height):
        y = int((v + 0.5) * rows / height)
        for u in range(width):
            x = int((u + 0.5) * columns / width)
            # The centre sample, else a neighbour: registering depth to colour leaves one-pixel cracks.
            for dy, dx in ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, -1)):
                z = depth[min(max(y + dy, 0), rows - 1), min(max(x + dx, 0), columns - 1)]
                if MIN_DEPTH < z <= max_depth:
                    out[v, u] = z
                    break
    return out


@njit(cache=True, nogil=True, fastmath=True)
def _bridge(depth: Array, lab: Array, reach: int, limit: float) -> Array:
    """Return the (h, w) flat index of the pixel that lends each its depth: itself, or a near one of like colour.

    Sensors drop depth along edges and on dark parts, which would cut a plant or a chair to pieces.
    """
    height, width = depth.shape
    z, c = depth.ravel(), lab.reshape(-1, 3)
    source = np.arange(height * width).reshape(height, width)
    for _ in range(reach):
        before = source.copy()
        for v in range(1, height - 1):
            for u in range(1, width - 1):
                if z[before[v, u]] > 0:
                    continue
                best = limit * limit
                for q in (before[v, u - 1], before[v, u + 1], before[v - 1, u], before[v + 1, u]):
                    if z[q] > 0:
                        unlike = (
                            (lab[v, u, 0] - c[q, 0]) ** 2
                            + (lab[v, u, 1] - c[q, 1]) ** 2
                            + (lab[v, u, 2] - c[q, 2]) ** 2
                        )
                        if unlike < best:
                            best, source[v, u] = unlike, q
    return source


@njit(cache=True, nogil=True, fastmath=True)
def _smooth(depth: Array) -> Array:
    """Average each pixel with opposite pairs of neighbours on its surface, which keeps slopes unbiased."""
    height, width = depth.shape
    out = depth.copy()
    for v in range(2, height - 2):
        for u in range(2, width - 2):
            z = depth[v, u]
            if z == 0:
                continue
            total, count, limit = z, 1, SMOOTH_METRES + SMOOTH_GROWTH * z
            for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0), (2, 2), (2, -2)):
                a, b = depth[v + dy, u + dx], depth[v - dy, u - dx]
                if abs(a - z) < limit and abs(b - z) < limit:
                    total += a + b
                    count += 2
            out[v, u] = total / count
    return out


@njit(cache=True, nogil=True, fastmath=True)
def _normals(points: Array, depth: Array) -> Array:
    height, width = depth.shape
    out = np.zeros((height, width, 3), np.float32)
    for v in range(height):
        for u in range(width):
            z = depth[v, u]
            if z == 0:
                continue
            step, limit = (2 if z < FAR_DEPTH else 3), NORMAL_METRES + NORMAL_GROWTH * z
            # A side across a depth edge falls back to the pixel itself.
            u0, u1, v0, v1 = max(u - step, 0), min(u + step, width - 1), max(v - step, 0), min(v + step, height - 1)
            u0 = u0 if abs(depth[v, u0] - z) < limit else u
            u1 = u1 if abs(depth[v, u1] - z) < limit else u
            v0 = v0 if abs(depth[v0, u] - z) < limit else v
            v1 = v1 if abs(depth[v1, u] - z) < limit else v
            ax, ay, az = (
                points[v1, u, 0] - points[v0, u, 0],
                points[v1, u, 1] - points[v0, u, 1],
                points[v1, u, 2] - points[v0, u, 2],
            )
            bx, by, bz = (
                points[v, u1, 0] - points[v, u0, 0],
                points[v, u1, 1] - points[v, u0, 1],
                points[v, u1, 2] - points[v, u0, 2],
            )
            x, y, w = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
            length = np.sqrt(x * x + y * y + w * w)
            if length > 1e-12:
                out[v, u, 0], out[v, u, 1], out[v, u, 2] = x / length, y / length, w / length
    return out


class PatchEmbeddings:
    """Pools a frame's patch embeddings over superpixels and masks."""

    def __init__(self, embeddings: Array, kinds: Array) -> None:
        """Take (h, w, D) patch embeddings and the (K, D) embeddings of the vocabulary."""
        self._shape = embeddings.shape[:2]
        self._embeddings = embeddings.reshape(-1, embeddings.shape[-1])
        with one_blas_thread():
            self._likeness = self._embeddings @ kinds.T

    def likeness(self, superpixels: Array) -> Array:
        """Return the (A, K) mean cosine between each superpixel's pixels and each kind of thing."""
        cover = self._cover(superpixels)
        with one_blas_thread():
            return np.asarray(cover / cover.sum(1, keepdims=True) @ self._likeness)

    def pool(self, masks: Masks) -> Array:
        """Return (M, D) embeddings. Squared weights favour the patches that a mask fills over those it shares."""
        cover = self._cover(masks.superpixels)
        with one_blas_thread():
            return unit((masks.members.astype(np.float32) @ cover) ** 2 @ self._embeddings)

    def _cover(self, superpixels: Array) -> Array:
        """Count the (A, h * w) pixels of each superpixel in each patch."""
        (rows, columns), (height, width) = self._shape, superpixels.shape
        patch = (np.arange(height) * rows // height)[:, None] * columns + np.arange(width) * columns // width
        count = rows * columns
        pixels = np.bincount(
            (superpixels.astype(np.int64) * count + patch).ravel(), minlength=(int(superpixels.max()) + 1) * count
        )
        return pixels.reshape(-1, count).astype(np.float32)
