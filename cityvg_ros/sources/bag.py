"""A ROS 2 bag's topics and messages, streamed through `rosbags`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import Reader

from cityvg_ros.errors import InputError
from cityvg_ros.sources.cdr import deserialize
from cityvg_ros.sources.failures import reading

TRIES = 5  # at a topic's first message that can be read


class Bag:
    def __init__(self, path: Path) -> None:
        self.path, self._samples = path, dict[str, Any]()
        with reading(path):
            self._reader = Reader(path)
            self._reader.open()
        self._connections = [connection for connection in self._reader.connections if connection.msgcount]
        self.types: dict[str, str] = {each.topic: each.msgtype for each in self._connections}  # of topics not empty

    def close(self) -> None:
        self._reader.close()

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def count(self, topics: Collection[str]) -> int:
        return sum(each.msgcount for each in self._connections if each.topic in topics)

    def records(self, topics: Collection[str]) -> Iterator[tuple[str, float, bytes]]:
        """Topic, seconds and data, in the order in which they were recorded."""
        if connections := [each for each in self._connections if each.topic in topics]:
            with reading(self.path):
                records = self._reader.messages(connections)
            while True:
                with reading(self.path):
                    record = next(records, None)
                if record is None:
                    return
                yield record[0].topic, record[1] / 1e9, record[2]

    def message(self, topic: str, data: bytes) -> Any:
        return deserialize(data, self.types[topic])

    def sample(self, topic: str) -> Any:
        """Its first message."""
        if topic not in self._samples:
            for _, _, data in islice(self.records([topic]), TRIES):
                with suppress(InputError):
                    self._samples[topic] = self.message(topic, data)
                    break
            else:
                raise InputError(f"{topic} has no {self.types[topic]} that can be read")
        return self._samples[topic]
