"""The browser viewer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.viewer.server import address_of, listen, serving


def view(
    scenes: Sequence[str | Path],
    config: Config | None = None,
    queries: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> None:
    """Serve maps or objects files until interrupted. Prints the address; port 0 takes any that is free."""
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        from cityvg_ros.viewer.scenes import SceneLibrary  # a taken port is reported before the slow imports
        from cityvg_ros.viewer.session import Session

        library = SceneLibrary(scenes, queries)
        with serving(listener, host) as server:
            session = Session(server, library, config or Config())
            print(f"Open {address_of(listener)} in a browser. Ctrl+C stops the viewer.", flush=True)
            session.run()
