"""The 8-bit products, on this CPU and on one that is held to AVX2."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from cityvg_ros.models.encoders import int8
from cityvg_ros.models.runtime import relative_error

pytestmark = pytest.mark.skipif(not int8.is_quick("cpu"), reason="this CPU has no quick 8-bit products")


def worst_error():
    """Compare a layer with float32 on one row and on many, with a huge channel such as SigLIP has."""
    random = np.random.default_rng(0)
    weight, bias, rows = (random.standard_normal(shape, np.float32) for shape in ((96, 768), 96, (50, 768)))
    rows[:, 5] *= 30
    layer = int8._Linear({"fc.weight": torch.from_numpy(weight), "fc.bias": torch.from_numpy(bias)}, "fc")
    return max(
        relative_error(int8._restored(*layer(int8.quantise(some, int8.LARGEST))), some @ weight.T + bias)
        for some in (rows[:1], rows)
    )


def test_a_layer_agrees_with_float32():
    assert worst_error() < 0.03


def test_no_sum_saturates_without_vnni():
    held = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], env=held, capture_output=True, text=True, check=True)
    largest, error = map(float, done.stdout.split())
    assert largest == 63 and error < 0.03


if __name__ == "__main__":
    print(int8.largest_weight(), worst_error())
