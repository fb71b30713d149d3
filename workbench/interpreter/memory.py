"""A launch's loads and stores, each held to the tensor that its pointer came from."""

import ctypes
import enum
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter.ir import Operation
from workbench.interpreter.observers import Observer, OutOfBounds
from workbench.schema.dtypes import Array

if TYPE_CHECKING:
    from workbench.interpreter.launching import Launch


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


class Kind(enum.StrEnum):
    READ = "reads"
    WRITE = "writes"
    ATOMIC = "atomically updates"


class Access(NamedTuple):
    kind: Kind
    operation: Operation
    buffer: Buffer
    #: In the buffer's view of that dtype.
    indices: Array
    dtype: np.dtype[Any]
    #: What a store writes.
    values: Array | None = None
    #: Whether an atomic is an addition, and whether the kernel looks at what it returns.
    adds: bool = False
    is_used: bool = False

    def before(self) -> Array:
        return np.asarray(self.buffer.view(self.dtype)[self.indices])


class Memory:
    """All that a running launch does beyond computing, which is what observers hear of."""

    def __init__(self, launch: "Launch", observers: Sequence[Observer]) -> None:
        self.launch, self._observers = launch, observers
        self._buffers, self._others = list(launch.buffers), launch.addressed

    def programs(self) -> Iterable[tuple[int, ...]]:
        return (each[::-1] for each in itertools.product(*map(range, reversed(self.launch.grid))))

    def begin_program(self, program: tuple[int, ...]) -> None:
        self.launch.program = program
        for each in self._observers:
            each.begin_program(self.launch)

    def turns(self, operation: Operation, indices: range) -> Sequence[int]:
        self.decide(operation, len(indices))
        return indices

    def decide(self, operation: Operation, outcome: int) -> None:
        for each in self._observers:
            each.decide(operation, outcome)

    def _announce(self, access: Access) -> None:
        for each in self._observers:
            each.access(self.launch, access)

    def _owner(self, address: int) -> Buffer:
        self._buffers += [Buffer("a tensor passed by address", each) for each in self._others]
        self._others = ()
        for buffer in self._buffers:
            if 0 <= address - buffer.start < buffer.bytes:
                return buffer
        raise UnsupportedError(
            f"Triton kernel {self.launch.kernel} uses an address in no tensor that is known here. "
            "Pass the tensor, or take its data_ptr() inside the op."
        )

    def _places(
        self, operation: Operation, verb: str, pointer: Pointer, mask: Any, dtype: np.dtype[Any]
    ) -> list[tuple[Buffer, Any, Array]]:
        """Each buffer, with the lanes that go to it and their indices in its view."""
        addresses, buffer = pointer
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
        if self._observers:
            self.decide(operation, (offsets.size > 0) + (offsets.size == np.size(addresses)))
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
        error = OutOfBounds(f"{self.launch.say(what, operation)}\n{advice}.")
        error.place = str(operation.line)
        raise error

    def load(
        self, operation: Operation, pointer: Pointer, mask: Any = None, other: Any = None
    ) -> Any:
        shape, dtype, is_pointer = operation.types[0]
        dtype = np.dtype(np.int64) if is_pointer else dtype
        result = np.zeros(shape, dtype) if other is None else np.array(other)
        if self._observers and mask is not None and other is None and not mask.all():
            name = repr(pointer.buffer.name) if pointer.buffer else "a pointer"
            for each in self._observers:
                each.undefined(self.launch, operation, name, result)
        for buffer, lanes, indices in self._places(operation, "loads", pointer, mask, dtype):
            if self._observers:
                self._announce(Access(Kind.READ, operation, buffer, indices, dtype))
            result[lanes] = buffer.view(dtype)[indices]
        return result

    def store(self, operation: Operation, pointer: Pointer, values: Any, mask: Any = None) -> None:
        values = np.asarray(values.addresses if isinstance(values, Pointer) else values)
        dtype = values.dtype
        for buffer, lanes, indices in self._places(operation, "stores", pointer, mask, dtype):
            if self._observers:
                self._announce(Access(Kind.WRITE, operation, buffer, indices, dtype, values[lanes]))
            buffer.view(dtype)[indices] = values[lanes]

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
        dtype, adds = operands[0].dtype, combine is np.add
        before = np.zeros(np.shape(operands[0]), dtype)
        for buffer, lanes, indices in self._places(operation, "updates", pointer, mask, dtype):
            view, places = buffer.view(dtype), np.reshape(indices, -1)
            given = [np.asarray(each)[lanes].reshape(-1) for each in operands]
            old, left = np.empty(places.shape, dtype), np.arange(places.size)
            self._announce(
                Access(Kind.ATOMIC, operation, buffer, places, dtype, None, adds, is_used)
            )
            while left.size:  # Lanes with one address take turns.
                now = left[np.unique(places[left], return_index=True)[1]]
                old[now] = view[places[now]]
                view[places[now]] = combine(old[now], *(each[now] for each in given))
                left = left[:0] if now.size == left.size else np.setdiff1d(left, now)
            before[lanes] = old.reshape(np.shape(indices))
        return before
