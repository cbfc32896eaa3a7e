"""Maps a capture from its raw frames, and scores its queries."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from common import arguments

from cityvg_ros import pipeline

capture, config = arguments(__doc__)
with TemporaryDirectory() as folder:
    path, started = Path(folder, "map"), time.perf_counter()
    summary = pipeline.map([capture], path, config)
    print(f"{summary} in {time.perf_counter() - started:.0f} s with loading; {path.stat().st_size / 1e6:.0f} MB")
    print(json.dumps(pipeline.evaluate(capture / "queries.jsonl", path, config), indent=1))
