"""The plane sweep of `sweep_cpu` in torch, for a GPU. It waits for the device only to fetch its results."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad, unfold

from cityvg_ros.fields.radiance.base import Shot, unproject
from cityvg_ros.fields.radiance.hole_filling import box_blur
from cityvg_ros.fields.radiance.sweep_cpu import (
    AGREE,
    BEYOND,
    DISTINCT,
    JUMP,
    MEDIAN,
    NEIGHBOURS,
    NOISE,
    SLANT,
    UNSEEN,
    WINDOW,
    centred_gray,
    homographies,
    projection,
)
from cityvg_ros.geometry.arrays import Array


def swept_depth(shot: Shot, sources: list[Shot], planes: Array, device: str) -> Array:
    """Return the (H, W) depth at which the sources match a shot best, among (D,) inverse depths; 0 where unsure."""
    costs = _costs(shot, sources, planes, device).clamp(min=0)
    total = _follow(costs) + _follow(costs.transpose(0, 1)).transpose(0, 1)
    return _best_depth(total, total.new_tensor(planes)).cpu().numpy()


def tally(shot: Shot, depth: Array, judges: list[tuple[Shot, Array]], device: str) -> Array:
    """Return (3, H, W): the judges that agree with a depth, those that see through it, and the sum of agreed ratios."""
    if not judges:
        return np.zeros((3, *depth.shape), np.float32)
    # The judges' depths get one size and a border of zeros, at which whatever they do not see ends.
    height, width = np.max([theirs.shape for _, theirs in judges], 0).tolist()
    bordered = np.zeros((len(judges), height + 2, width + 2), np.float32)
    for slot, (_, theirs) in zip(bordered, judges, strict=True):
        slot[1 : 1 + theirs.shape[0], 1 : 1 + theirs.shape[1]] = theirs
    points = unproject(shot.camera, torch.tensor(depth, device=device)).flatten(0, 1)  # (H W, 3)
    maps = points.new_tensor(np.stack([projection(shot, other) for other, _ in judges]))  # (J, 3, 4)
    x, y, z = (maps[..., :3] @ points.T + maps[..., 3:]).unbind(1)  # (J, H W)
    z = z.clamp(min=1e-6)
    rows, columns = ((each / z).round().clamp(-1, size).long() + 1 for each, size in ((y, height), (x, width)))
    ratio = torch.from_numpy(bordered).to(device).flatten(1).gather(1, rows * (width + 2) + columns) / z
    agrees = (ratio - 1).abs() < AGREE
    return torch.stack([agrees, ratio > 1 + BEYOND, ratio * agrees]).sum(1).view(3, *depth.shape).cpu().numpy()


def _costs(shot: Shot, sources: list[Shot], planes: Array, device: str) -> Tensor:
    """Return the (H, W, D) cost volume: one minus the normalised cross-correlation with the two best sources."""
    gray, *grays = (torch.from_numpy(centred_gray(each)).to(device)[None, None] for each in (shot, *sources))
    maps = gray.new_tensor(np.stack([homographies(shot, source, planes) for source in sources]))  # (S, D, 3, 3)
    y, x = (torch.arange(size, device=device) for size in gray.shape[2:])
    mean = box_blur(gray, WINDOW[0])  # (1, 1, H, W)
    variance = box_blur(gray * gray, WINDOW[0]) - mean * mean
    first = second = gray.new_full((1, len(planes), len(y), len(x)), UNSEEN)
    for picture, h in zip(grays, maps[..., None, None], strict=True):
        u, v, w = (h[:, :, 0] * x + h[:, :, 1] * y[:, None] + h[:, :, 2]).unbind(1)  # (D, H, W)
        bottom, right = picture.shape[2] - 1, picture.shape[3] - 1
        grid = (2 * torch.stack([u / right, v / bottom], 3) / w[..., None] - 1).nan_to_num().clamp(-1, 1)
        warped = grid_sample(picture, grid.flatten(0, 1)[None], align_corners=True).view_as(first)
        other, square, product = (box_blur(each, WINDOW[0]) for each in (warped, warped * warped, warped * gray))
        cost = 1 - (product - mean * other) * ((variance + NOISE**2) * (square - other * other + NOISE**2)).rsqrt()
        cost = torch.where((u >= 0) & (v >= 0) & (u <= right * w) & (v <= bottom * w), cost, UNSEEN)
        first, second = first.minimum(cost), second.minimum(first.maximum(cost))
    return ((first + second) / 2)[0].permute(1, 2, 0)


def _follow(costs: Tensor) -> Tensor:
    """Aggregate (L, N, D) costs by semi-global matching along the first axis, both ways at once."""
    paths = torch.stack([costs, costs.flip(0)], 1).contiguous()  # (L, 2, N, D)
    padded = pad(torch.zeros_like(paths[0]), (1, 1), value=torch.inf)
    lower, before, higher = padded[..., :-2], padded[..., 1:-1], padded[..., 2:]
    for now in paths:
        now.add_((lower.minimum(higher) + SLANT).minimum(before).clamp(max=JUMP))
        torch.sub(now, now.amin(2, keepdim=True), out=before)
    return paths[:, 0] + paths[:, 1].flip(0)


def _best_depth(total: Tensor, planes: Tensor) -> Tensor:
    """Refine the lowest cost by a parabola. Depth is 0 at either end of the range, and where another is as low."""
    lowest = total.argmin(2, keepdim=True)  # (H, W, 1)
    inner = lowest.clamp(1, len(planes) - 2)
    left, middle, right = (total.gather(2, inner + k) for k in (-1, 0, 1))
    place = (inner + (left - right) / (2 * (left + right - 2 * middle)).clamp(min=1e-6)).clamp(0, len(planes) - 1)
    below = place.long().clamp(max=len(planes) - 2)
    depth = 1 / planes[below].lerp(planes[below + 1], place - below)
    windows = unfold(pad(depth[None, None, ..., 0], (MEDIAN // 2,) * 4, "replicate"), MEDIAN)[0]  # (25, H W)
    is_neighbour = (torch.arange(len(planes), device=total.device) - inner).abs() <= NEIGHBOURS
    rival = total.masked_fill(is_neighbour, torch.inf).amin(2, keepdim=True)
    return (windows.median(0).values.view_as(depth) * ((lowest == inner) & (rival - middle >= DISTINCT)))[..., 0]
