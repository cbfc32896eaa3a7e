"""What live mapping needs of the program that runs it, which is the mapper node."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Protocol

from cityvg_ros.config import Config

RETRY_SECONDS = 5.0  # before a step that has failed is tried again
MAPPING_NICENESS = 3  # of the mapping threads, so that answers come first


class Host(Protocol):
    config: Config
    stopping: threading.Event

    def start_thread(self, target: Callable[[], None], niceness: int = 0) -> threading.Thread:
        """Run `target`, which returns soon after `stopping` is set."""

    def report(self, topic: str, problem: object) -> None:
        """Tell the user of a problem. Any thread may call it."""
