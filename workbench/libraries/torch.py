"""PyTorch. A CPU tensor and its array are on the same memory."""

import contextlib
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from workbench.errors import UnsupportedError
from workbench.schema.arrays import map_nested
from workbench.schema.dtypes import Array, as_dtype

# What neither side will pass to the other crosses as integers of its size.
_CARRIERS = {1: (torch.uint8, np.uint8), 2: (torch.int16, np.int16)}
_MOST_IN_FRONT = 2**20


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        found = as_dtype(str(dtype).removeprefix("torch."))
        if torch_dtype(found) == dtype:
            return found
    except (TypeError, UnsupportedError):
        pass
    raise UnsupportedError(f"Ops cannot take {dtype}, which NumPy has nothing like. Convert it.")


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    found = getattr(torch, dtype.name, None)
    is_packed = dtype.type.__module__ == "ml_dtypes" and "int" in dtype.name
    if not isinstance(found, torch.dtype) or is_packed:
        raise UnsupportedError(f"PyTorch has no {dtype}. Have the op use another dtype.")
    return found


def owns(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def in_backward() -> bool:
    """Whether this thread is running a backward pass."""
    return bool(torch._C._current_graph_task_id() != -1)


def latest_node() -> int:
    """Return the number of the autograd node that this thread made last."""
    return int(torch._C._autograd._get_sequence_nr()) - 1


def running_node() -> int:
    """Return the number of the autograd node whose backward is running, or -1."""
    node = torch._C._current_autograd_node()
    return int(node._sequence_nr()) if node else -1


#: Whether this thread is inside `vmap`, `grad` or the like.
in_transform = torch._C._are_functorch_transforms_active


def has_no_values(tensor: Any) -> bool:
    """Whether it belongs to a transform or a compiler."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return not is_plain or in_transform()


def near_offsets(views: Sequence[Any]) -> list[int]:
    """Return the storage offsets for copies of views of one storage, with no long gap in front."""
    least = min(each.storage_offset() for each in views)
    skipped = 0 if least < _MOST_IN_FRONT else (least // 1024 - 1) * 1024
    return [each.storage_offset() - skipped for each in views]


def copies(tensors: Sequence[Any]) -> list[Any]:
    """Copy tensors with their strides, offsets and shared storages, and with no history."""
    groups, made = defaultdict(list), {}
    with torch.inference_mode(False), torch.no_grad():
        for each in tensors:
            if each.layout is not torch.strided or not each.numel() or has_no_values(each):
                made[id(each)] = each.detach().clone()
            else:
                groups[each.untyped_storage().data_ptr(), each.dtype].append(each)
        for views in groups.values():
            made |= zip(map(id, views), _copy_views(views), strict=True)
        return [
            torch.nn.Parameter(made[id(each)], each.requires_grad)
            if isinstance(each, torch.nn.Parameter)
            else made[id(each)].requires_grad_(each.requires_grad)
            for each in tensors
        ]


def _copy_views(views: list[Any]) -> list[Any]:
    offsets = near_offsets(views)
    reaches = (
        sum((n - 1) * step for n, step in zip(v.shape, v.stride(), strict=True)) for v in views
    )
    span = max(map(operator.add, offsets, reaches)) + 1
    if span > _MOST_IN_FRONT + 8 * sum(each.numel() for each in views) and views[1:]:
        return [_copy_views([each])[0] for each in views]  # They lie far apart.
    memory, made = views[0].new_empty(span), []
    if views[0].numel() < span < _MOST_IN_FRONT:
        memory.untyped_storage().fill_(0x47)  # What lies between the elements is nothing like them.
    for each, offset in zip(views, offsets, strict=True):
        made.append(memory.as_strided(each.shape, each.stride(), offset).detach())
        once = tuple(slice(None if step else 1) for step in each.stride())
        made[-1][once] = each[once]
    return made


def to_host(tensor: Any) -> Array:
    try:
        array: Array = tensor.numpy()  # Even one that requires grad, while grad mode is off.
        return array
    except (TypeError, RuntimeError):
        pass
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise UnsupportedError("Ops take dense tensors, not sparse or nested ones. Convert it.")
    dtype, plain = numpy_dtype(tensor.dtype), tensor.detach().cpu().resolve_conj().resolve_neg()
    if dtype.type.__module__ == "ml_dtypes" and dtype.itemsize in _CARRIERS:
        plain = plain.view(_CARRIERS[dtype.itemsize][0])
    viewed: Array = plain.numpy(force=True).view(dtype)
    return viewed


def from_host(array: Array) -> Any:
    try:
        return torch.from_numpy(array)
    except ValueError:  # Its strides are negative.
        return from_host(array.copy())
    except TypeError:
        dtype = torch_dtype(array.dtype)
    if array.itemsize not in _CARRIERS:
        return torch.from_numpy(array.view(array.dtype.name))
    return from_host(array.view(_CARRIERS[array.itemsize][1])).view(dtype)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch has no read-only tensors, so a write to a read-only array is raised afterwards."""
    lent: dict[int, tuple[Any, Array]] = {}

    def lend(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        view = value.view()
        with contextlib.suppress(ValueError):  # Its memory may really be read-only.
            view.flags.writeable = True
        tensor = from_host(view if view.flags.writeable else view.copy())
        lent[id(tensor)] = tensor, value
        return tensor

    def take(value: Any) -> Any:
        return lent[id(value)][1] if id(value) in lent else to_host(value) if owns(value) else value

    with torch.inference_mode(False):  # Or the tensors would not count their writes.
        args, kwargs = map_nested(lend, (args, kwargs))
    result = function(*args, **kwargs)
    for tensor, array in lent.values():
        if tensor._version and not array.flags.writeable:
            raise ValueError("the kernel wrote to a read-only input. Name it in mutates=(...).")
        if tensor._version and tensor.data_ptr() != array.ctypes.data:
            array[...] = to_host(tensor)
    return map_nested(take, tuple(result) if isinstance(result, tuple) else result)
