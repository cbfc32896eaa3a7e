"""What `map`, `export` and `eval` make of repeated, sparse, misplaced and oddly given inputs."""

import numpy as np
import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.scene import store
from cityvg_ros.survey.progress import Progress

GEOMETRY = Config.of({"survey.looks": False})


def write_ply(path, xyz, color=(128, 128, 128)):
    vertices = np.empty(len(xyz), [("xyz", "<f8", 3), ("color", "u1", 3)])
    vertices["xyz"], vertices["color"] = xyz, color
    fields = [f"property double {a}" for a in "xyz"] + [f"property uchar {c}" for c in ("red", "green", "blue")]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(xyz)}", *fields, "end_header", ""]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())
    return path


def yard(corner=(100, 100)):
    """40 m of level ground, with a house in its middle."""
    xy = np.mgrid[0:40:0.4, 0:40:0.4].reshape(2, -1).T
    return np.c_[xy + corner, 6.0 * (np.abs(xy - 20) < 5).all(1)]


def labels(path):
    return sorted(thing.label for thing in store.load_scene(path).objects)


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_file_that_the_map_has_adds_nothing_in_any_company(tmp_path, monkeypatch):
    a, b, c = (write_ply(tmp_path / f"{x}.ply", yard((x, 100))) for x in (40, 110, 180))
    pipeline.map([a], tmp_path / "map", GEOMETRY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "finish", interrupt)
        pipeline.map([a, b, c], tmp_path / "map", GEOMETRY)
    with pytest.raises(InputError, match=r"110\.ply: is part of an unfinished survey"):
        pipeline.map([b], tmp_path / "map", GEOMETRY)
    for files in ([c, b, a], [b], [a, c]):
        pipeline.map(files, tmp_path / "map", GEOMETRY)
        assert labels(tmp_path / "map").count("house") == 3
    np.save(tmp_path / "40.instances.npy", np.where(yard()[:, 2] > 0, 1, -1))
    with pytest.raises(InputError, match=r"40\.instances\.npy: .*build a new map"):
        pipeline.map([a], tmp_path / "map", GEOMETRY)
