"""Quick looks at a call's arrays, in any library, that leave no trace in it."""

import math
import sys
from typing import Any

import numpy as np

from workbench import _native, libraries
from workbench.calls.numbers import differences, magnitude
from workbench.code.digests import is_tensor, torch_module
from workbench.hosted import trees
from workbench.schema.dtypes import is_inexact

PLAIN = (type(None), bool, int, float, str)
#: Past this many elements, PyTorch's threads and wider vectors make up for its slow start.
_SMALL = 2**16


def arrays_in(value: Any) -> list[Any]:
    if is_tensor(value):
        return [value]
    return list(trees.split(value, libraries.name_of, "")[1].values())


def signature(value: Any, arrays: list[Any]) -> Any:
    """Return a key for a value, and add its arrays to the list."""
    kind = type(value)
    if kind in PLAIN:
        return value if value == value else "nan"
    if is_tensor(value):
        arrays.append(value)
        return (
            (value.shape, value.dtype, value.stride(), value.device) if _is_dense(value) else kind
        )
    if isinstance(value, torch_module()):
        return settings(value)
    if isinstance(value, (tuple, list)):
        return tuple([signature(each, arrays) for each in value])
    if isinstance(value, dict):
        return tuple([(key, signature(each, arrays)) for key, each in value.items()])
    if libraries.name_of(value):
        arrays.append(value)
        return value.shape, value.dtype, getattr(value, "strides", None)
    return value if "dtype" in kind.__name__.lower() or hasattr(value, "_value_") else kind


def settings(module: Any) -> tuple[Any, ...]:
    """Return all that tells a module from others of its class, but for its arrays' values."""
    members = vars(module)
    hooks = (*members["_forward_pre_hooks"].values(), *members["_forward_hooks"].values())
    return (
        type(module),
        *[_setting(v) for k, v in members.items() if k[0] != "_"],
        *[signature(each, []) for each in members["_parameters"].values()],
        *[getattr(each, "__code__", type(each)) for each in hooks],
        *[each if each is None else settings(each) for each in members["_modules"].values()],
    )


def _setting(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_setting, value))
    is_plain = type(value) in PLAIN or hasattr(value, "_value_")
    return signature(value, []) if is_plain else getattr(value, "__qualname__", type(value))


def _torch() -> Any:
    return libraries.named("torch")


def _is_dense(tensor: Any) -> bool:
    return tensor.layout is sys.modules["torch"].strided and not tensor.is_nested


def has_no_values(array: Any) -> bool:
    """True if the array belongs to a transform or a compiler."""
    if is_tensor(array):
        return bool(_torch().has_no_values(array))
    return "Tracer" in type(array).__name__


def is_recomputation() -> bool:
    """True if a backward pass is running, as when a checkpoint runs its forward pass again."""
    return "torch" in sys.modules and _torch().in_backward()


def extent(array: Any) -> tuple[float, float] | None:
    """Return the least and the greatest of real floats, or NaN if there is one among them."""
    if is_tensor(array):
        return tensor_extent(array)
    if not (isinstance(array.dtype, np.dtype) and is_inexact(array.dtype) and array.size):
        return None
    host = np.asarray(array)
    return None if host.dtype.kind == "c" else (float(host.min()), float(host.max()))


def has_extent(tensor: Any) -> bool:
    dtype = tensor.dtype
    return bool(
        dtype.is_floating_point and dtype.itemsize > 1 and _is_dense(tensor) and tensor.numel()
    )


def tensor_extent(tensor: Any) -> tuple[float, float] | None:
    """Return a tensor's extent, without NumPy: a tensor that it has viewed can never be resized."""
    torch, dtype, count = sys.modules["torch"], tensor.dtype, tensor.numel()
    if not has_extent(tensor):
        return None
    is_usual = type(tensor) is torch.Tensor and dtype is torch.float32 and tensor.is_cpu
    is_quick = is_usual and count <= _SMALL and tensor.is_contiguous()
    if is_quick and (ends := _native.float_extent(tensor.data_ptr(), count)):
        return ends
    low, high = tensor.detach().aminmax()
    return low.item(), high.item()


def is_finite(ends: tuple[float, float] | None) -> bool:
    return ends is None or (math.isfinite(ends[0]) and math.isfinite(ends[1]))


def size(array: Any) -> int:
    """Return an array's bytes, with the gaps between its elements."""
    strides = array.stride() if is_tensor(array) else getattr(array, "strides", None)
    if strides is None:
        return int(array.nbytes)
    span = 1 + sum(abs(step) * max(n - 1, 0) for step, n in zip(strides, array.shape, strict=True))
    return int(span * (array.element_size() if is_tensor(array) else 1))


def error(actual: list[Any], expected: list[Any]) -> float:
    """Return the largest difference in any output, as a share of the largest expected value."""
    if len(actual) != len(expected):
        return math.inf
    worst = 0.0
    for pair in (pair for pair in zip(actual, expected, strict=True) if pair[1] is not None):
        got, want = map(libraries.to_host, pair)
        if got.shape != want.shape:
            return math.inf
        with np.errstate(all="ignore"):
            worst = max(
                worst, float(differences(got, want).max(initial=0)) / (magnitude([want]) or 1)
            )
    return worst


def layer_name() -> str:
    """Return the name of the innermost running PyTorch module, in the outermost."""
    base: Any = torch_module()
    frame: Any = sys._getframe() if base else None
    running = []
    while frame:
        if frame.f_code.co_name in ("_call_impl", "forward"):
            running += [each for each in [frame.f_locals.get("self")] if isinstance(each, base)]
        frame = frame.f_back
    for outer in reversed(running):
        for name, each in outer.named_modules():
            if each is running[0] and name:
                return str(name)
    return ""
