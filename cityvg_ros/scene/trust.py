"""The keyframes and pages of points that were mapped while the origin was unconfirmed. They can confirm no origin."""

from __future__ import annotations

from typing import Literal

from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.history import count_keyframes
from cityvg_ros.scene.paging import next_page


class OnTrust:
    """Stretches of one kind's numbers. The last is open while it is being mapped, so a crash leaves none out."""

    def __init__(self, file: MapFile, kind: Literal["keyframes", "pages"]) -> None:
        self._file, self._kind = file, kind
        query = "SELECT 1 FROM on_trust WHERE kind = ? AND stop IS NULL"
        self._is_open = file.connection.execute(query, (kind,)).fetchone() is not None

    def begin(self) -> None:
        """Call this before mapping something on trust."""
        if not self._is_open:
            self._write("INSERT INTO on_trust VALUES (:kind, :next, NULL)", is_open=True)

    def confirm(self) -> None:
        """Forget the open stretch, since its origin has turned out to be right."""
        if self._is_open:
            self._write("DELETE FROM on_trust WHERE kind = :kind AND stop IS NULL", is_open=False)

    def end(self) -> set[int]:
        """Close the open stretch, and return all numbers in the map that were not mapped on trust."""
        if self._is_open:
            self._write("UPDATE on_trust SET stop = :next WHERE kind = :kind AND stop IS NULL", is_open=False)
        stretches = self._file.connection.execute("SELECT first, stop FROM on_trust WHERE kind = ?", (self._kind,))
        return set(range(self._next())).difference(*(range(*stretch) for stretch in stretches))

    def _next(self) -> int:
        return (count_keyframes if self._kind == "keyframes" else next_page)(self._file.connection)

    def _write(self, statement: str, is_open: bool) -> None:
        with self._file.transaction():
            self._file.connection.execute(statement, {"kind": self._kind, "next": self._next()})
        self._is_open = is_open
