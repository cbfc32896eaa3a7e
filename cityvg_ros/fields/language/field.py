"""The hierarchical field's heads, and a snapshot of the field with all that queries need and no renderer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import skip_init

from cityvg_ros.errors import MapError
from cityvg_ros.fields.language.supervision import read_keys
from cityvg_ros.fields.radiance.backends import open_radiance
from cityvg_ros.fields.radiance.base import Radiance
from cityvg_ros.fields.radiance.networks import HashGrid
from cityvg_ros.geometry.arrays import Array

if TYPE_CHECKING:  # the storage is imported on use, since it needs shapely and the GPU's code must import without it
    from cityvg_ros.scene.storage.database import Connection

LEVELS = 8  # of the hash grid
FEATURES = 4  # at each level
LOG2_SIZE = 16  # of each level's table
COARSEST = 2.0  # metres across a cell of the first level
FINEST = 0.04  # metres across a cell of the last
WIDTH = 128  # of the language head's layers
INSTANCE_WIDTH = 64  # of the instance head's layers
INSTANCE_SIZE = 12  # of an instance feature
OCTAVES = 8  # of scale that are encoded
SMALLEST = 0.04  # metres, the scale at which they begin
MARGIN = 1.0  # between the instance features of different masks
PUSH = 2.0  # the weight of that margin; masks contradict each other, so at 1 the features of neighbours collapse


class Heads(nn.Module):
    """The language and instance heads. The language head's last layer is linear, so rendering works on its input."""

    def __init__(self, size: int, visual: bool = True) -> None:
        """Draw the same weights every time.

        `size` is an embedding's; without `visual`, colour and opacity are unused.
        """
        super().__init__()
        self.register_buffer("visual", torch.tensor(float(visual)))
        self.grid, inputs = HashGrid(LEVELS, FEATURES, LOG2_SIZE, COARSEST, FINEST), LEVELS * FEATURES + OCTAVES + 4
        self.language, self.instance = _network(inputs, WIDTH, WIDTH), _network(inputs, INSTANCE_WIDTH, INSTANCE_SIZE)
        self.embedding = skip_init(nn.Linear, WIDTH, size, bias=False)
        random = torch.Generator().manual_seed(0)  # as `nn.Linear` would draw them, but not from the global generator
        for layer in (each for each in self.modules() if isinstance(each, nn.Linear)):
            for values in layer.parameters():
                nn.init.uniform_(values, -(layer.in_features**-0.5), layer.in_features**-0.5, generator=random)

    def encode(self, points: Tensor) -> Tensor:
        """Encode (..., 7) position, opacity and colour as the (..., F) input that does not depend on scale."""
        place = self.grid(points[..., :3].reshape(-1, 3)).unflatten(0, points.shape[:-1])
        return torch.cat([place, (points[..., 3:] - 0.5) * self.visual], -1)

    @staticmethod
    def at_scale(encoded: Tensor, scale: Tensor) -> Tensor:
        """Append a scale in metres to encoded points. It broadcasts over the leading axes."""
        octave = torch.log2(scale / SMALLEST)[..., None] - torch.arange(OCTAVES, device=scale.device)
        return torch.cat([encoded, torch.tanh(octave).expand(*encoded.shape[:-1], -1)], -1)

    def losses(self, inside: Tensor, outside: Tensor, scale: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Return the paper's language loss and its instance loss (equation 5).

        `inside` and `outside` are (M, R, K, 8): for M masks, R rays in and around each, with K samples of position,
        opacity, colour and rendering weight. `scale` is (M,) and `embedding` (M, D).
        """
        rays, count = torch.cat([inside, outside], 1), inside.shape[1]
        inputs, weight = self.at_scale(self.encode(rays[..., :7]), scale[:, None, None]), rays[..., 7:]
        language = self.embedding((self.language(inputs[:, :count]) * weight[:, :count]).sum(2))  # (M, R, D)
        cosine = (normalize(language.float(), dim=-1) * embedding[:, None]).sum(-1)
        instance = (self.instance(inputs) * weight).sum(2).float()
        apart = ((instance[:, :count, None] - instance[:, None]).square().sum(-1) + 1e-6).sqrt()  # (M, R, 2 R)
        return -cosine.mean(), apart[..., :count].mean() + PUSH * (MARGIN - apart[..., count:]).relu().mean()


def _network(inputs: int, width: int, outputs: int) -> nn.Module:
    first, second, last = (skip_init(nn.Linear, *sizes) for sizes in pairwise((inputs, width, width, outputs)))
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)


LEAST_SEEN = 0.5  # keyframes' worth; what has less is hidden, or a haze


@dataclass(frozen=True, eq=False)
class Table:
    """The masks that some primitive keeps. Each embedding is stored once."""

    key: Tensor  # (M,) int32, ascending
    embedding: Tensor  # (M, D)
    scale: Tensor  # (M,) metres
    center: Tensor  # (M, 3)
    score: Tensor  # (M,)
    seen_from: Tensor  # (M, 3)
    stamp_ns: Tensor  # (M,) int64


@dataclass(frozen=True, eq=False)
class Field:
    """A snapshot of the field. Positions are relative to `origin`, and primitives in the renderer's order."""

    origin: Array  # (3,) float64
    points: Tensor  # (P, 7) position, opacity and colour
    seen: Tensor  # (P,)
    slot: Tensor  # (P, S) rows of the table
    weight: Tensor  # (P, S)
    table: Table
    heads: Heads | None  # None until they have been trained

    @cached_property
    def solid(self) -> Tensor:
        """The rows of the primitives that are on a surface which some mask covers."""
        return torch.nonzero((self.seen >= LEAST_SEEN) & (self.weight > 0).any(1))[:, 0]


def read_field(connection: Connection, device: str) -> Field:
    from cityvg_ros.scene.storage.learned_store import DAMAGED_FIELD, read_field_arrays

    arrays, heads = read_field_arrays(connection, "field"), read_heads(connection, device)
    own, table = tensors(arrays, device), tensors(read_field_arrays(connection, "table"), device)
    try:
        # The masks of things that have gone since the snapshot no longer count.
        is_kept = torch.isin(table["key"], torch.as_tensor(read_keys(connection), device=device))
        table["score"] = table["score"] * is_kept
        weight = own["weight"] * torch.cat([is_kept, is_kept.new_zeros(1)])[own["slot"]]
        columns = own["points"], own["seen"], own["slot"], weight
        return Field(arrays["origin"], *columns, Table(**table), heads and heads.requires_grad_(False))
    except (KeyError, TypeError) as error:
        raise MapError(DAMAGED_FIELD) from error


def read_radiance(connection: Connection, device: str, max_primitives: int = 0) -> Radiance:
    """Load the scene representation of the map's field, which it must have."""
    from cityvg_ros.scene.storage.learned_store import read_field_arrays, read_field_info

    info, state = read_field_info(connection), read_field_arrays(connection, "radiance")
    assert info
    return open_radiance(info.backend, device, state["origin"], state, max_primitives)


def read_heads(connection: Connection, device: str) -> Heads | None:
    from cityvg_ros.scene.storage.learned_store import read_field_arrays

    if not (state := tensors(read_field_arrays(connection, "heads"), device)):
        return None
    heads = Heads(len(state["embedding.weight"])).to(device)
    heads.load_state_dict(state)
    return heads


def tensors(arrays: dict[str, Array], device: str) -> dict[str, Tensor]:
    """Move arrays to a device. What is stored in half precision is computed with in full."""
    loaded = {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}
    return {name: tensor.float() if tensor.dtype == torch.float16 else tensor for name, tensor in loaded.items()}
