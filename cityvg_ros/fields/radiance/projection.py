"""3D Gaussians to ellipses in a picture and back, on the CPU, by the conventions of gsplat's classic mode.

A splat is a row of x, y, the conic's xx, xy and yy, and opacity. `lens` is fx, fy, cx, cy, width and height.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array

NEAR_M = 0.05  # the near plane
BLUR = 0.3  # square pixels added to each variance
MARGIN = 0.15  # of the picture's size: beyond it, the projection is linearised as at this border


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def project(means: Array, quats: Array, scales: Array, opacities: Array, view: Array, lens: Array) -> Array:
    """Project Gaussians in front of the camera to (N, 6) EWA splats. `view` is `camera_from_scene`."""
    splats = np.empty((len(means), 6), np.float32)
    axes, arms = np.empty((3, 3)), np.empty((2, 3))
    for n in range(len(means)):
        u, v, _, _, _ = _linearise(means, quats, scales, n, view, lens, axes, arms)
        splats[n, 0], splats[n, 1] = lens[0] * u + lens[2], lens[1] * v + lens[3]
        splats[n, 2], splats[n, 3], splats[n, 4] = _conic(arms)
        splats[n, 5] = opacities[n]
    return splats


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def project_backward(
    means: Array, quats: Array, scales: Array, view: Array, lens: Array, d_splats: Array
) -> tuple[Array, Array, Array]:
    """Return the gradients of means, quats and scales."""
    d_means, d_quats, d_scales = np.zeros_like(means), np.zeros_like(quats), np.zeros_like(scales)
    axes, arms, d = np.empty((3, 3)), np.empty((2, 3)), np.empty((3, 3))
    for n in range(len(means)):
        if d_splats[n, 5] == 0:  # hidden
            continue
        u, v, z, held_u, held_v = _linearise(means, quats, scales, n, view, lens, axes, arms)
        a, b, c = _conic(arms)
        d_a, d_b, d_c = d_splats[n, 2], d_splats[n, 3], d_splats[n, 4]
        d_xx = -(a * a * d_a + a * b * d_b + b * b * d_c)
        d_xy = -(2 * a * b * d_a + (a * c + b * b) * d_b + 2 * b * c * d_c)
        d_yy = -(b * b * d_a + b * c * d_b + c * c * d_c)
        d_u, d_v, d_z = d_splats[n, 0] * lens[0], d_splats[n, 1] * lens[1], 0.0
        for k in range(3):
            d_across, d_down = 2 * d_xx * arms[0, k] + d_xy * arms[1, k], 2 * d_yy * arms[1, k] + d_xy * arms[0, k]
            d_z -= (d_across * arms[0, k] + d_down * arms[1, k]) / z
            e0, e1 = d_across * lens[0] / z, d_down * lens[1] / z  # by the scaled axis, in the camera's frame
            e2 = -e0 * held_u - e1 * held_v
            d_u -= (held_u == u) * e0 * axes[2, k] * scales[n, k]
            d_v -= (held_v == v) * e1 * axes[2, k] * scales[n, k]
            d_scales[n, k] = e0 * axes[0, k] + e1 * axes[1, k] + e2 * axes[2, k]
            for i in range(3):
                d[i, k] = (view[0, i] * e0 + view[1, i] * e1 + view[2, i] * e2) * scales[n, k]  # by the rotation
        d_z -= (d_u * u + d_v * v) / z
        for i in range(3):
            d_means[n, i] = (view[0, i] * d_u + view[1, i] * d_v) / z + view[2, i] * d_z
        w, p, q, r = quats[n, 0], quats[n, 1], quats[n, 2], quats[n, 3]
        spin_p, spin_q, spin_r = d[2, 1] - d[1, 2], d[0, 2] - d[2, 0], d[1, 0] - d[0, 1]
        pq, pr, qr = d[0, 1] + d[1, 0], d[0, 2] + d[2, 0], d[1, 2] + d[2, 1]
        d_quats[n, 0] = 2 * (p * spin_p + q * spin_q + r * spin_r)
        d_quats[n, 1] = 2 * (w * spin_p + q * pq + r * pr - 2 * p * (d[1, 1] + d[2, 2]))
        d_quats[n, 2] = 2 * (w * spin_q + p * pq + r * qr - 2 * q * (d[0, 0] + d[2, 2]))
        d_quats[n, 3] = 2 * (w * spin_r + p * pr + q * qr - 2 * r * (d[0, 0] + d[1, 1]))
    return d_means, d_quats, d_scales


@njit(cache=True, nogil=True, inline="always")
def _linearise(
    means: Array, quats: Array, scales: Array, n: int, view: Array, lens: Array, axes: Array, arms: Array
) -> tuple[float, float, float, float, float]:
    """Fill in one Gaussian's unit `axes` in the camera's frame, and its scaled `arms` in pixels.

    Returns x / z, y / z, z, and the first two held within the margin.
    """
    x = view[0, 0] * means[n, 0] + view[0, 1] * means[n, 1] + view[0, 2] * means[n, 2] + view[0, 3]
    y = view[1, 0] * means[n, 0] + view[1, 1] * means[n, 1] + view[1, 2] * means[n, 2] + view[1, 3]
    z = view[2, 0] * means[n, 0] + view[2, 1] * means[n, 1] + view[2, 2] * means[n, 2] + view[2, 3]
    w, p, q, r = quats[n, 0], quats[n, 1], quats[n, 2], quats[n, 3]
    for i in range(3):
        a, b, c = view[i, 0], view[i, 1], view[i, 2]
        axes[i, 0] = a + 2 * (b * (p * q + w * r) + c * (p * r - w * q) - a * (q * q + r * r))
        axes[i, 1] = b + 2 * (a * (p * q - w * r) + c * (q * r + w * p) - b * (p * p + r * r))
        axes[i, 2] = c + 2 * (a * (p * r + w * q) + b * (q * r - w * p) - c * (p * p + q * q))
    u, v = x / z, y / z
    held_u = min(max(u, (-MARGIN * lens[4] - lens[2]) / lens[0]), ((1 + MARGIN) * lens[4] - lens[2]) / lens[0])
    held_v = min(max(v, (-MARGIN * lens[5] - lens[3]) / lens[1]), ((1 + MARGIN) * lens[5] - lens[3]) / lens[1])
    for k in range(3):
        arms[0, k] = lens[0] / z * scales[n, k] * (axes[0, k] - held_u * axes[2, k])
        arms[1, k] = lens[1] / z * scales[n, k] * (axes[1, k] - held_v * axes[2, k])
    return u, v, z, held_u, held_v


@njit(cache=True, nogil=True, inline="always")
def _conic(arms: Array) -> tuple[float, float, float]:
    xx, xy, yy = BLUR, 0.0, BLUR
    for k in range(3):
        xx += arms[0, k] * arms[0, k]
        xy += arms[0, k] * arms[1, k]
        yy += arms[1, k] * arms[1, k]
    determinant = xx * yy - xy * xy
    return yy / determinant, -xy / determinant, xx / determinant
