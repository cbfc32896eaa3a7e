"""Named arrays in a table of the map file, as `.npy` under `group.name`."""

from __future__ import annotations

import io
import sqlite3
from collections.abc import Mapping
from typing import Literal

import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array

Table = Literal["field_arrays", "retrieval_arrays"]
Groups = Mapping[str, Mapping[str, Array]]


def read_group(
    connection: sqlite3.Connection, table: Table, group: str, if_damaged: str, only: str = "*"
) -> dict[str, Array]:
    rows = connection.execute(f"SELECT name, npy FROM {table} WHERE name GLOB ?", (f"{group}.{only}",))
    try:
        return {name.partition(".")[2]: np.load(io.BytesIO(npy), allow_pickle=False) for name, npy in rows}
    except (ValueError, EOFError) as error:
        raise MapError(if_damaged) from error


def replace_groups(connection: sqlite3.Connection, table: Table, groups: Groups) -> None:
    """All that the table held goes."""
    connection.execute(f"DELETE FROM {table}")
    for group, arrays in groups.items():
        for name, array in arrays.items():
            np.save(npy := io.BytesIO(), array, allow_pickle=False)
            connection.execute(f"INSERT INTO {table} VALUES (?, ?)", (f"{group}.{name}", npy.getbuffer()))
