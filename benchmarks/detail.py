"""The viewer's level of detail on a map: python benchmarks/detail.py MAP"""

import sys
import time
from pathlib import Path

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.viewer.scenes import OpenScene

VIEWS, NEAREST, FARTHEST = 40, 20.0, 1500.0


def main(path: Path) -> None:
    config, rng, started = Config(), np.random.default_rng(0), time.perf_counter()
    opened = OpenScene(path, config, ImageTextModel(config.models.image_text, "cpu"))
    opened.refresh()
    print(f"read in {time.perf_counter() - started:.2f} s")
    seconds, counts = [], []
    for _ in range(VIEWS):
        (x, y, _), distance = rng.uniform(*opened.bounds), np.exp(rng.uniform(np.log(NEAREST), np.log(FARTHEST)))
        started = time.perf_counter()
        counts.append(sum(len(points) for points, _ in opened.levels.around((x, y, distance))))
        seconds.append(time.perf_counter() - started)
    print(f"a view: {1000 * np.median(seconds):.0f} ms median, {1000 * max(seconds):.0f} ms at most")
    print(f"its points: {np.median(counts):,.0f} median, {max(counts):,} at most")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
