"""The memory that a kernel's pointers may reach."""

import ctypes
import weakref
from typing import Any

import numpy as np
import torch

from workbench.schema.dtypes import Array

#: A pointer has its buffer's number, from 1, above these bits. See `native/executor/machine.h`.
OFFSET_BITS = 48
OFFSET_ZERO = 1 << OFFSET_BITS - 1
#: By address, the storages whose addresses the program has taken, as for a table of pointers.
addressed: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Buffer:
    """One tensor's memory."""

    def __init__(self, name: str, tensor: Any) -> None:
        self.name, self.tensor, self.start = name, tensor, tensor.data_ptr()
        self.size, self.itemsize = tensor.numel(), tensor.element_size()
        self.bytes = self.dense = self.size * self.itemsize
        #: If it has gaps and does not overlap itself, the stride and size of each axis that is
        #: outside its `dense` bytes, the longest stride first.
        self.axes: list[tuple[int, int]] = []
        if self.size and not tensor.is_contiguous():
            self._measure()

    def _measure(self) -> None:
        pairs = zip(self.tensor.stride(), self.tensor.shape, strict=True)
        self.bytes = self.dense = self.itemsize
        overlaps = False
        for stride, size in sorted((s * self.itemsize, n) for s, n in pairs if s and n > 1):
            overlaps |= stride < self.bytes
            if self.axes or stride > self.bytes:
                self.axes.insert(0, (stride, size))
            else:
                self.dense += stride * (size - 1)
            self.bytes += stride * (size - 1)
        self.axes = [] if overlaps else self.axes

    @staticmethod
    def of_storage(name: str, storage: Any, dtype: Any = torch.uint8) -> "Buffer":
        return Buffer(name, torch.empty(0, dtype=dtype, device=storage.device).set_(storage))

    @staticmethod
    def at(address: int) -> "Buffer | None":
        for storage in list(addressed.values()):
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                return Buffer.of_storage("a tensor passed by address", storage)
        return None

    def lacks(self, offsets: Array) -> Array:
        """Return which of those offsets, in bytes, are outside it or in a gap."""
        found: Array = (offsets < 0) | (offsets >= self.bytes)
        for stride, size in self.axes:
            found, offsets = found | (offsets // stride >= size), offsets % stride
        return found | (offsets >= self.dense) if self.axes else found

    def view(self, dtype: Any = np.uint8) -> Array:
        memory = (ctypes.c_char * self.bytes).from_address(self.start)
        return np.frombuffer(memory, dtype, self.bytes // np.dtype(dtype).itemsize)

    def __str__(self) -> str:
        tensor = self.tensor
        strides = f" and strides {tensor.stride()}" if not tensor.is_contiguous() else ""
        return f"{self.name!r}, which has shape {tuple(tensor.shape)}{strides}"


def split(pointers: Array) -> tuple[Array, Array]:
    """Return each pointer's buffer, as an index from 0, and its offset there in bytes."""
    return (pointers >> OFFSET_BITS) - 1, (pointers & (1 << OFFSET_BITS) - 1) - OFFSET_ZERO
