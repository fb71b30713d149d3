"""A launch's loads and stores, each held to the tensor that its pointer came from."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter.inspection import GARBAGE, Inspection, OutOfBounds
from workbench.interpreter.ir import Operation
from workbench.interpreter.races import Races
from workbench.schema.dtypes import Array


class Buffer:
    """One tensor's memory."""

    def __init__(self, name: str, tensor: Any) -> None:
        self.name, self.tensor, self.start = name, tensor, tensor.data_ptr()
        self.size, self.itemsize = tensor.numel(), tensor.element_size()
        axes = sorted(
            p for p in zip(tensor.stride(), tensor.shape, strict=True) if p[0] and p[1] > 1
        )
        reaches = [0, *itertools.accumulate(stride * (size - 1) for stride, size in axes)]
        self.bytes = (reaches[-1] + 1) * self.itemsize * bool(self.size)
        steps = [stride - reach for (stride, _), reach in zip(axes, reaches, strict=False)]
        #: Strides and sizes, the longest stride first, if it has gaps and does not overlap itself.
        self._axes = axes[::-1] if steps and min(steps) >= 1 and max(steps) > 1 else []
        self._views: dict[Any, Array] = {}

    def view(self, dtype: np.dtype[Any]) -> Array:
        if dtype not in self._views:
            memory = (ctypes.c_char * self.bytes).from_address(self.start)
            self._views[dtype] = np.frombuffer(memory, dtype, self.bytes // dtype.itemsize)
        return self._views[dtype]

    def gaps(self, offsets: Array) -> Array | None:
        """Which of these offsets in bytes fall between its elements."""
        if not self._axes:
            return None
        rest, beyond = offsets // self.itemsize, np.zeros(offsets.shape, bool)
        for stride, size in self._axes:
            index, rest = np.divmod(rest, stride)
            beyond |= index >= size
        return np.asarray(beyond | (rest != 0))

    def __str__(self) -> str:
        tensor = self.tensor
        strides = f" and strides {tensor.stride()}" if not tensor.is_contiguous() else ""
        return f"{self.name!r}, which has shape {tuple(tensor.shape)}{strides}"


class Pointer(NamedTuple):
    addresses: Any
    #: None if that was lost, as through an integer.
    buffer: Buffer | None


class Memory:
    def __init__(
        self,
        kernel: str,
        buffers: Sequence[Buffer],
        others: Sequence[Any],
        watch: Inspection | None,
    ) -> None:
        """`others` are tensors whose addresses the caller has taken."""
        self.kernel, self.buffers, self.watch = kernel, list(buffers), watch
        self._others = others
        #: The running program's id on each of the grid's axes.
        self.program: tuple[int, ...] = ()
        self.accesses = 0
        self.races = Races(self, watch) if watch and watch.finds_races else None
        #: Who stored to each buffer last, and words for its first atomic addition.
        self._stores: dict[Buffer, tuple[tuple[int, ...], Operation]] = {}
        self.accumulated: dict[Buffer, str] = {}
        self._loaded: set[Buffer] = set()

    def say(self, what: str, operation: Operation) -> str:
        who = f"program {spell_program(self.program)}"
        return f"Triton kernel {self.kernel}, {who}, {what}, at {operation.line}"

    def _owner(self, address: int) -> Buffer:
        self.buffers += [Buffer("a tensor passed by address", each) for each in self._others]
        self._others = ()
        for buffer in self.buffers:
            if 0 <= address - buffer.start < buffer.bytes:
                return buffer
        raise UnsupportedError(
            f"Triton kernel {self.kernel} uses an address in no tensor that is known here. "
            "Pass the tensor, or take its data_ptr() inside the op."
        )

    def _places(
        self, operation: Operation, verb: str, pointer: Pointer, mask: Any, dtype: np.dtype[Any]
    ) -> list[tuple[Buffer, Any, Array]]:
        """Each buffer, with the lanes that go to it and their indices in its view."""
        addresses, buffer = pointer
        self.accesses += 1
        if self.watch and self.accesses > self.watch.most_accesses:
            self.watch.is_cut_short = True
            raise UnsupportedError(f"Triton kernel {self.kernel} takes too long to interpret.")
        if buffer is None:
            left, found = np.ones(np.shape(addresses), bool) & (mask is None or mask), []
            while np.any(left):
                buffer = self._owner(int(np.asarray(addresses)[left][0]))
                mine = (
                    left & (buffer.start <= addresses) & (addresses < buffer.start + buffer.bytes)
                )
                found += self._places(operation, verb, Pointer(addresses, buffer), mine, dtype)
                left = left & ~mine
            return found
        lanes = ... if mask is None else mask
        offsets = np.asarray(addresses)[lanes] - buffer.start
        if not offsets.size:
            return []
        last = buffer.bytes - dtype.itemsize
        if last < 0 or np.maximum.reduce(offsets.view(np.uint64), None) > last:  # Or negative.
            wrong, where = (offsets < 0) | (offsets > last), "outside"
        elif (gaps := buffer.gaps(offsets)) is not None and gaps.any():
            wrong, where = gaps, "between the elements of"
        else:
            return [(buffer, lanes, offsets // dtype.itemsize)]
        offset = int(np.asarray(offsets)[wrong][0]) // buffer.itemsize
        advice = "Use its strides, or make it contiguous" if "between" in where else "Mask it"
        advice = (
            "Check the mask and the offsets" if mask is not None and where == "outside" else advice
        )
        advice = "An offset has wrapped in 32 bits. Use tl.int64" if offset < -(2**30) else advice
        what = f"{verb} {where} {buffer}: at offset {offset}"
        raise OutOfBounds(f"{self.say(what, operation)}\n{advice}.")

    def load(
        self, operation: Operation, pointer: Pointer, mask: Any = None, other: Any = None
    ) -> Any:
        (shape, dtype, _), watch = operation.types[0], self.watch
        dtype = np.dtype(np.int64) if operation.types[0].is_pointer else dtype
        result = np.zeros(shape, dtype) if other is None else np.array(other)
        if watch and mask is not None and other is None and not mask.all():
            if operation not in watch.undefined:
                name = repr(pointer.buffer.name) if pointer.buffer else "a pointer"
                what = f"loads from {name} with a mask and no `other`"
                watch.undefined[operation] = self.say(what, operation)
            if watch.lanes and watch.only_at in (None, operation):
                result[...] = np.array(watch.lanes).astype(dtype)
        for buffer, lanes, indices in self._places(operation, "loads", pointer, mask, dtype):
            result[lanes] = values = buffer.view(dtype)[indices]
            if watch:
                self._loaded.add(buffer)
                self._note_read(operation, buffer, values)
            if self.races:
                self.races.read(operation, buffer, indices, dtype)
        return result

    def _is_fresh(self, buffer: Buffer) -> bool:
        watch = self.watch
        filled = watch is not None and watch.fill == GARBAGE and len(watch.unwritten) < 4
        return bool(filled and watch and buffer.tensor.untyped_storage().data_ptr() in watch.fresh)

    def _note_read(self, operation: Operation, buffer: Buffer, values: Array) -> None:
        if self.watch and self._is_fresh(buffer) and np.any(values == GARBAGE):
            what = f"reads from {buffer.name!r} what nothing has written"
            self.watch.unwritten.append(self.say(what, operation))

    def store(self, operation: Operation, pointer: Pointer, values: Any, mask: Any = None) -> None:
        values = np.asarray(values.addresses if isinstance(values, Pointer) else values)
        for buffer, lanes, indices in self._places(
            operation, "stores", pointer, mask, values.dtype
        ):
            if self.races:
                self.races.write(operation, buffer, indices, values[lanes])
            buffer.view(values.dtype)[indices] = values[lanes]
            self._stores[buffer] = self.program, operation

    def atomic(
        self,
        operation: Operation,
        combine: Callable[..., Any],
        pointer: Pointer,
        operands: Sequence[Any],
        mask: Any,
        is_used: bool,
    ) -> Array:
        """Return what was there before. `is_used` says whether the kernel looks at that."""
        dtype = operands[0].dtype
        before = np.zeros(np.shape(operands[0]), dtype)
        for buffer, lanes, indices in self._places(operation, "updates", pointer, mask, dtype):
            view, places = buffer.view(dtype), np.reshape(indices, -1)
            given = [np.asarray(each)[lanes].reshape(-1) for each in operands]
            old, left = np.empty(places.shape, dtype), np.arange(places.size)
            if self.races:
                self.races.atomic(operation, buffer, places, dtype, synchronizes=is_used)
            while left.size:  # Lanes with one address take turns.
                now = left[np.unique(places[left], return_index=True)[1]]
                old[now] = view[places[now]]
                view[places[now]] = combine(old[now], *(each[now] for each in given))
                left = left[:0] if now.size == left.size else np.setdiff1d(left, now)
            before[lanes] = old.reshape(np.shape(indices))
            self._note_read(operation, buffer, old)
            if self.watch and combine is np.add and buffer not in self.accumulated:
                self.accumulated[buffer] = self.say(f"adds to {buffer.name!r}", operation)
        return before

    def written(self) -> list[Buffer]:
        return list(self._stores)

    def updated(self) -> dict[Buffer, str]:
        """Those that the launch both read and stored to, perhaps under two names, with words."""
        starts = {buffer.start for buffer in self._loaded}
        return {
            buffer: f"Triton kernel {self.kernel} updates {buffer.name!r} in place, at {store.line}"
            for buffer, (_, store) in self._stores.items()
            if buffer.start in starts
        }

    def note_unwritten(self) -> None:
        """After the launch."""
        for buffer in filter(self._is_fresh, self.buffers):
            assert self.watch
            left = buffer.tensor.float() == buffer.tensor.new_tensor(GARBAGE).float()
            if not left.any():
                continue
            first = f"the first at {left.nonzero()[0].tolist()}"
            what = f"{int(left.sum())} of the {buffer.size} elements of {buffer.name!r} unwritten"
            words = f"Triton kernel {self.kernel} leaves {what}, {first}"
            if buffer in self._stores:
                program, operation = self._stores[buffer]
                who = f"program {spell_program(program)}"
                words += f". The last store to it is by {who}, at {operation.line}"
            self.watch.unwritten.insert(0 if buffer in self._stores else 4, words)


def spell_program(program: Sequence[int]) -> str:
    return str(program[0]) if len(program) == 1 else str(tuple(program))
