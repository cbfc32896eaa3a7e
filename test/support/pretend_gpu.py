"""A GPU that exists only as bookkeeping: tensors hold real numbers on the CPU, and say that they are on `cuda:0`.

torch's own fake tensors have no values, so they stop at the first `nonzero` or `.cpu().numpy()` whose result decides
what runs next. Here a tensor is on the device if its storage is marked, which its views share.
"""

import sys
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cityvg_ros.fields.radiance import backends, splat_cpu
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.models import acceleration, runtime

CUDA = torch.device("cuda", 0)
_ANSWERS = {"device": CUDA, "is_cpu": False, "is_cuda": True}
_PRODUCTS = {"mm", "bmm", "addmm", "mv", "dot"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class WrongDeviceError(AssertionError):
    """CUDA would refuse this. It is no RuntimeError, which the product would catch in order to step down."""


class Counts(NamedTuple):
    waits: int  # for a number or a size that the device computes
    uploads: int
    downloads: int


def is_on_device(value):
    return isinstance(value, Tensor) and not value.is_mkldnn and hasattr(value.untyped_storage(), "is_on_device")


def _mark(values):
    for value in tree_leaves(values):
        if isinstance(value, Tensor):
            value.untyped_storage().is_on_device = True
    return values


def _is_cuda(device):
    return str(device).startswith("cuda")


class PretendGpu(TorchFunctionMode):
    """Follows the device of each tensor through torch's functions, and notes waits and copies."""

    def __init__(self):
        super().__init__()
        self.events = Counter()  # by kind, and by the line that caused them
        self.is_computing = False  # the current function runs on the device

    def count(self, work):
        """Run some work, and return what it cost. `events` then says where."""
        self.events.clear()
        work()
        return Counts(*(sum(n for (its, _), n in self.events.items() if its == kind) for kind in Counts._fields))

    def note(self, kind):
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        frame = next((each for each in frames if each.f_globals["__name__"].startswith("cityvg_ros")), None)
        self.events[kind, f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""] += 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in _ANSWERS and is_on_device(args[0]):
                return _ANSWERS[attribute]
        if name in ("__set__", "device", "_parse_to", "_has_compatible_shallow_copy_type", "untyped_storage"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            return self._make(function, args, kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if kwargs.get("device") is not None:
            self.is_computing = _is_cuda(kwargs["device"])
            kwargs["device"] = "cpu" if self.is_computing else kwargs["device"]
        else:
            self.is_computing = any(map(is_on_device, tensors))
            if self.is_computing:
                self._check(name, args, tensors)
        result = function(*args, **kwargs)
        return _mark(result) if self.is_computing else result

    def _check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise WrongDeviceError("a tensor on the device is read as an array")
        on_host = [each for each in tensors if each.ndim and not is_on_device(each)]
        if name == "tolist":
            self.note("downloads")
        elif name in ("__getitem__", "__setitem__"):
            if not is_on_device(args[0]):
                raise WrongDeviceError("a tensor on the host is indexed or filled from the device")
            for index in args[1] if isinstance(args[1], tuple) else args[1:2]:
                if isinstance(index, list | np.ndarray) or any(index is each for each in on_host):
                    self.note("uploads")
            if name == "__setitem__" and any(args[2] is each for each in on_host):
                raise WrongDeviceError("a tensor on the device is filled from the host")
        elif name == "copy_":
            if on_host:
                self.is_computing = is_on_device(args[0])
                self.note("uploads" if self.is_computing else "downloads")
        elif on_host:
            raise WrongDeviceError(
                f"{name} gets a tensor of {tuple(on_host[0].shape)} on the host, and one on the device"
            )

    def _move(self, name, tensor, *args, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        if args and isinstance(args[0], Tensor):
            args = (CUDA if is_on_device(args[0]) else "cpu", args[0].dtype)
        copies, kwargs = kwargs.pop("copy", False), {k: v for k, v in kwargs.items() if v is not None}
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        was, will_be = is_on_device(tensor), is_on_device(tensor) if device is None else _is_cuda(device)
        if was != will_be and tensor.numel():
            self.note("uploads" if will_be else "downloads")
        moved = tensor.to("cpu" if will_be else device, dtype, copy=copies or was != will_be)
        return _mark(moved) if will_be else moved

    def _make(self, function, args, kwargs):
        is_method = function.__name__ == "new_tensor"
        data, device = args[is_method], kwargs.pop("device", None)
        self.is_computing = False
        made = function(*args, **kwargs)
        if is_on_device(data):
            _mark(made)
        if device is None:
            device = CUDA if is_on_device(args[0]) else "cpu"
        return self._move("to", made, device)


class _Operators(TorchDispatchMode):
    """Sees the operators under each function, those of backward passes too."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and importing the compiler takes seconds

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if self._gpu.is_computing:
            if name in _PRODUCTS and not args[0].is_floating_point():
                raise WrongDeviceError("CUDA has no product of integer matrices")
            if name in _INDEXING:
                waits = any(index is not None and index.dtype == torch.bool for index in args[1])
            elif name == "equal":
                waits = args[0].shape == args[1].shape
            else:
                waits = not _READING.isdisjoint(operator.tags)
            if waits:
                self._gpu.note("waits")
        return operator(*args, **(kwargs or {}))


def _rasterization(means, quats, scales, opacities, values, views, lenses, width, height, **_):
    """Stand in for gsplat's kernel with the CPU splatter, and return what the product reads of its results."""
    (fx, _, cx), (_, fy, cy), _ = lenses.detach().numpy()[0].tolist()
    view = Camera(width, height, fx, fy, cx - 0.5, cy - 0.5), views.detach().numpy()[0].astype(np.float64)
    ellipsoids = splat_cpu.Ellipsoids(means, quats, scales, opacities)
    picture, opacity = splat_cpu.splat(ellipsoids, values, *view)
    raster = splat_cpu._Raster(ellipsoids, *view)
    centres, conics, opacities = torch.from_numpy(raster.splats)[None].split([2, 3, 1], 2)
    meta = {"means2d": centres, "conics": conics, "opacities": opacities[..., 0], "tile_size": 16}
    return picture[None], opacity[None, ..., None], meta | {"isect_offsets": None, "flatten_ids": raster}


def _rasterize_to_indices_in_range(*args):
    pixels, rows, _ = map(np.concatenate, zip(*args[-1].tiles, strict=True))
    order = np.argsort(pixels, kind="stable")
    return *(torch.from_numpy(each[order].astype(np.int64)) for each in (rows, pixels)), None


def _as_kernel(function):
    """Make a function one operation: its inputs' devices are checked, and its inside is not seen."""
    return lambda *args, **kwargs: handle_torch_function(function, (), *args, **kwargs)


class _Autocast(torch.autocast):
    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu", *args, **kwargs)


@contextmanager
def pretend_gpu(patch):
    """Offer "cuda" to this thread. Functions run eagerly, which takes the same copies as the replay of a graph."""
    kernels = {"rasterization": _rasterization, "rasterize_to_indices_in_range": _rasterize_to_indices_in_range}
    patch.setitem(sys.modules, "gsplat", SimpleNamespace(**{name: _as_kernel(each) for name, each in kernels.items()}))
    patch.setattr(backends.splat_cuda, "gsplat_problem", lambda _: "")
    patch.setattr("cityvg_ros.gpu_check.scenes.gsplat_problem", lambda _: "")
    patch.setattr(runtime, "gpu_problem", lambda _: "")
    patch.setattr(acceleration.CudaGraphed, "_own_stream", lambda _: None)
    patch.setattr(torch.cuda, "device_count", lambda: 1)
    patch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    patch.setattr(torch, "autocast", _Autocast)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # so that no work goes to the pool, whose threads are not followed
    try:
        with PretendGpu() as gpu, _Operators(gpu):
            yield gpu
    finally:
        torch.set_num_threads(threads)
