"""Running networks faster: each device's quickest attention, and replay as one CUDA graph.

All graphs of a stream share its cuBLAS workspace, and destroying one frees it for all
(https://github.com/pytorch/pytorch/issues/193402). So a function has a stream to itself, and its graphs end together.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import check_close, fall_back

CPU_QUERIES = 512  # queries that attend at a time on a CPU
CPU_SCORES = 2**18  # attention scores at a time on a CPU, which stay in one core's cache


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None = None) -> Tensor:
    """Apply attention to (N, L, heads, d) inputs, giving (N, L, heads * d). Values may be narrower than keys."""
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    scale, width = scale or query.shape[-1] ** -0.5, value.shape[-1]
    if query.is_cpu and query.dtype == torch.bfloat16:  # the fused kernel does not use the CPU's bfloat16 units
        mixed = _attend_in_blocks(*(x.flatten(0, 1).contiguous() for x in (query * scale, key, value)))
        mixed = mixed.unflatten(0, query.shape[:2])
    else:
        value = value if width == key.shape[-1] else functional.pad(value, (0, key.shape[-1] - width))
        mixed = functional.scaled_dot_product_attention(query, key, value, scale=scale)[..., :width]
    return mixed.transpose(1, 2).flatten(2)


def _attend_in_blocks(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Apply unscaled attention to (heads, L, d) inputs, a few heads and queries at a time."""
    heads = max(CPU_SCORES * torch.get_num_threads() // (min(query.shape[1], CPU_QUERIES) * key.shape[1]), 1)
    blocks = zip(query.split(heads), key.mT.split(heads), value.split(heads), strict=True)
    return torch.cat([torch.cat([(x @ k).softmax(-1) @ v for x in q.split(CPU_QUERIES, 1)], 1) for q, k, v in blocks])


MOST_GRAPHS = 8  # of one function, since each holds its memory; further shapes run eagerly
POOLED_STREAMS = 32  # torch hands out this many streams of a priority in turn
REPLAY_TOLERANCE = 0.05  # the relative error of a replay against an eager call
_Graph = tuple[torch.cuda.CUDAGraph, list[Tensor], Sequence[Tensor]]  # with its inputs and outputs
_capturing = Lock()  # one capture begins by waiting for the whole device, which would spoil another
_streams: WeakKeyDictionary[CudaGraphed, torch.cuda.Stream] = WeakKeyDictionary()  # of the functions that are alive


class CudaGraphed:
    """A function of tensors, called with arrays from any thread. On CUDA, each set of shapes gets its graph.

    If a graph cannot be captured, or does not give what an eager call gives, the function runs eagerly from then on.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: str, is_capturable: bool = True) -> None:
        """Wrap a function. It is capturable if it neither reads a tensor on the host nor makes one from the host's."""
        self._function, self._device, self._lock = function, device, Lock()
        self._graphs: dict[tuple[tuple[int, ...], ...], _Graph] = {}
        self._kept: list[torch.cuda.CUDAGraph] = []  # all that were made, failed ones too
        self._stream = self._own_stream() if is_capturable and device != "cpu" else None
        self._uses_graphs = self._stream is not None

    @torch.no_grad()
    def __call__(self, *arrays: Array) -> list[Array]:
        given = [torch.from_numpy(np.require(array, requirements=["C", "W"])) for array in arrays]
        if self._stream is None:
            return self._eagerly(given)
        shapes = tuple(array.shape for array in arrays)
        with self._lock, torch.cuda.stream(self._stream):
            if self._uses_graphs and shapes in self._graphs:
                return _replay(self._graphs[shapes], given)
            if not self._uses_graphs or len(self._graphs) == MOST_GRAPHS:
                return self._eagerly(given)
            with _capturing:
                torch.cuda.synchronize(self._device)  # the weights came by another stream
                outputs = self._eagerly(given)  # libraries also choose their kernels on a first call
                try:
                    self._graphs[shapes] = self._capture(given, outputs)
                except RuntimeError as error:
                    self._uses_graphs = False
                    fall_back("graphs", "running eagerly, since a CUDA graph failed", error)
            return outputs

    def _own_stream(self) -> torch.cuda.Stream | None:
        with _capturing:
            for _ in range(POOLED_STREAMS):
                if (stream := torch.cuda.Stream(self._device, priority=-1)) not in list(_streams.values()):
                    _streams[self] = stream
                    return stream
        fall_back("graphs", "running eagerly", "every CUDA stream has graphs already")
        return None

    def _eagerly(self, given: list[Tensor]) -> list[Array]:
        return [output.cpu().numpy() for output in self._function(*(values.to(self._device) for values in given))]

    def _capture(self, given: list[Tensor], expected: list[Array]) -> _Graph:
        """Capture on zeros and check on the real inputs, which shows a graph that ignores them."""
        gc.collect()  # or another function's graphs might be destroyed in the middle of this capture
        self._kept.append(graph := torch.cuda.CUDAGraph())
        inputs = [torch.zeros_like(values, device=self._device) for values in given]
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            captured = graph, inputs, self._function(*inputs)
        for found, wanted in zip(_replay(captured, given), expected, strict=True):
            check_close(found, wanted, REPLAY_TOLERANCE, "an eager call's")
        return captured


def _replay(captured: _Graph, given: list[Tensor]) -> list[Array]:
    graph, inputs, outputs = captured
    for slot, values in zip(inputs, given, strict=True):
        slot.copy_(values)
    graph.replay()
    return [output.to("cpu", copy=True).numpy() for output in outputs]


def padded(array: Array, count: int) -> Array:
    """Repeat an array's last row up to `count` rows, so that few shapes serve all calls."""
    return array.take(np.arange(count), 0, mode="clip")
