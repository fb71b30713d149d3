"""Keeping track of which launch, program and line last stored each element."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from workbench.interpreter.buffers import Buffer
from workbench.interpreter.execution import Execution
from workbench.interpreter.launching import Launch
from workbench.interpreter.observers import Observer, Place
from workbench.schema.dtypes import Array

# An *owner* is a store's launch plus one, its program and its site, in one integer. Zero is none.
_LAUNCH, _PROGRAM = 48, 16


def launches_of(owners: Array) -> Array:
    return (owners >> _LAUNCH) - 1


def programs_of(owners: Array) -> Array:
    return owners >> _PROGRAM & (1 << _LAUNCH - _PROGRAM) - 1


class _Written(NamedTuple):
    buffer: Buffer
    owners: Array
    #: The bits that the last launch left. If they have changed since, no kernel did that.
    left: Array


class Stores(Observer):
    """A record of stores.

    It keeps each launch's tensors alive, so that no address is used twice.
    """

    def __init__(self) -> None:
        self.executions: list[Execution] = []
        self._written: dict[tuple[int, int, int], _Written] = {}

    def prepare(self, execution: Execution) -> None:
        self.executions.append(execution)
        for buffer in filter(execution.may_write, execution.reached):
            if (key := _key(buffer)) not in self._written and buffer.size and buffer.itemsize <= 8:
                count = buffer.bytes // buffer.itemsize
                zeros = np.zeros(count, np.int64), np.zeros(count, _bits(buffer).dtype)
                self._written[key] = _Written(buffer, *zeros)
            elif written := self._written.get(key):
                written.owners[written.left != _bits(buffer)] = 0
            if written := self._written.get(key):
                execution.owners[buffer] = written.owners
        execution.owner = min(len(self.executions), 2**15 - 1) << _LAUNCH

    def end(self, execution: Execution) -> None:
        for buffer in execution.owners:
            self._written[_key(buffer)].left[:] = _bits(buffer)

    def owners_of(self, tensor: Any) -> Array:
        """Return the owners of a tensor's elements, or of the tensor that it is a cast of."""
        with torch._C.DisableTorchFunction():
            found = self._by_address(tensor)
            for each in () if found.any() else reversed(self._written.values()):
                source = each.buffer.tensor.detach()
                if source.numel() == tensor.numel() and source.dtype != tensor.dtype:
                    cast = source.reshape(tensor.shape).to(tensor.dtype)
                    if (cast.eq(tensor) | (cast.isnan() & tensor.isnan())).all():
                        return self._by_address(source).reshape(found.shape)
        return found

    def _by_address(self, tensor: Any) -> Array:
        whole, found = Buffer("", tensor), np.zeros(tuple(tensor.shape), np.int64)
        if not whole.size:
            return found
        flat = np.zeros(whole.bytes // whole.itemsize, np.int64)
        for buffer, owners, left in self._written.values():
            shift, rest = divmod(buffer.start - whole.start, whole.itemsize)
            first, last = max(shift, 0), min(shift + len(owners), len(flat))
            if buffer.itemsize == whole.itemsize and not rest and first < last:
                ours = slice(first - shift, last - shift)
                is_kept = left[ours] == _bits(buffer)[ours]
                np.maximum(flat[first:last], owners[ours], flat[first:last], where=is_kept)
        return as_strided(flat, found.shape, [8 * step for step in tensor.stride()])

    def place(self, owner: int) -> Place | None:
        if not owner:
            return None
        execution = self.executions[index := int(launches_of(np.asarray(owner)))]
        program = execution.launch.program_at(int(programs_of(np.asarray(owner))))
        return Place(execution.code.sites[owner % 2**_PROGRAM].line, index, program)

    def launch(self, index: int) -> Launch:
        return self.executions[index].launch


def _key(buffer: Buffer) -> tuple[int, int, int]:
    return buffer.start, buffer.bytes, buffer.itemsize


def _bits(buffer: Buffer) -> Array:
    return buffer.view(f"u{buffer.itemsize}")
