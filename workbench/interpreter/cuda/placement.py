"""Keeping track of which tensors asked for CUDA. A mark on the storage covers all of its views."""

from typing import Any

import torch

_storage_of = torch._C.TensorBase.untyped_storage


class Allocation:
    """The mark, which also counts the bytes that are in use."""

    __slots__ = ("bytes",)
    in_use = most = 0

    def __init__(self, count: int) -> None:
        self.bytes = count
        Allocation.in_use += count
        if Allocation.in_use > Allocation.most:
            Allocation.most = Allocation.in_use

    def __del__(self) -> None:
        type(self).in_use -= self.bytes

    def __reduce__(self) -> Any:
        return Allocation, (self.bytes,)


def holder_of(tensor: Any) -> Any:
    """Return what has a tensor's mark: its storage, or else the tensor itself."""
    try:
        return _storage_of(tensor)
    except (RuntimeError, NotImplementedError):  # It is sparse, or belongs to a transform.
        is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        return holder_of(torch._C._functorch.get_unwrapped(tensor)) if is_wrapped else tensor


def is_on_gpu(tensor: Any) -> bool:
    return "_allocation" in holder_of(tensor).__dict__


def is_pinned(tensor: Any) -> bool:
    return "_is_pinned" in holder_of(tensor).__dict__


def pin(tensor: Any) -> Any:
    holder_of(tensor)._is_pinned = True
    return tensor


def mark_storage(holder: Any, *, on_gpu: bool = True) -> None:
    marks = holder.__dict__
    if not on_gpu:
        marks.pop("_allocation", None)
    elif "_allocation" not in marks:
        count = 0 if isinstance(holder, torch.Tensor) else holder.nbytes()
        marks["_allocation"] = Allocation(count if type(count) is int else 0)  # It may be symbolic.


def mark(value: Any, *, on_gpu: bool = True) -> Any:
    """Mark the tensors in a result, and return it."""
    if isinstance(value, torch.Tensor):
        mark_storage(holder_of(value), on_gpu=on_gpu)
    elif isinstance(value, list | tuple):
        for each in value:
            mark(each, on_gpu=on_gpu)
    return value
