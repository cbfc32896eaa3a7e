"""Reading the field's latest snapshot from the map onto a device."""

from __future__ import annotations

import sqlite3

import torch
from torch import Tensor

from cityvg_ros.errors import MapError
from cityvg_ros.fields.field import Field, Table
from cityvg_ros.fields.heads import Heads
from cityvg_ros.fields.supervision import read_keys
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.radiance import Radiance, open_radiance
from cityvg_ros.scene.field_store import DAMAGED, read_arrays, read_field_info


def read_field(connection: sqlite3.Connection, device: str) -> Field:
    arrays, heads = read_arrays(connection, "field"), read_heads(connection, device)
    own, table = tensors(arrays, device), tensors(read_arrays(connection, "table"), device)
    try:
        # The masks of things that have gone since the snapshot no longer count.
        is_kept = torch.isin(table["key"], torch.as_tensor(read_keys(connection), device=device))
        table["score"] = table["score"] * is_kept
        weight = own["weight"] * torch.cat([is_kept, is_kept.new_zeros(1)])[own["slot"]]
        columns = own["points"], own["seen"], own["slot"], weight
        return Field(arrays["origin"], *columns, Table(**table), heads and heads.requires_grad_(False))
    except (KeyError, TypeError) as error:
        raise MapError(DAMAGED) from error


def read_radiance(connection: sqlite3.Connection, device: str, max_primitives: int = 0) -> Radiance:
    """The scene representation of the map's field, which must have one."""
    info, state = read_field_info(connection), read_arrays(connection, "radiance")
    assert info
    return open_radiance(info.backend, device, state["origin"], state, max_primitives)


def read_heads(connection: sqlite3.Connection, device: str) -> Heads | None:
    if not (state := tensors(read_arrays(connection, "heads"), device)):
        return None
    heads = Heads(len(state["embedding.weight"])).to(device)
    heads.load_state_dict(state)
    return heads


def tensors(arrays: dict[str, Array], device: str) -> dict[str, Tensor]:
    """What is stored in half precision is computed with in full."""
    loaded = {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}
    return {name: tensor.float() if tensor.dtype == torch.float16 else tensor for name, tensor in loaded.items()}
