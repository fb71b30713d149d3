"""Observers for faults that show only on a GPU, since the interpreter gets by without them."""

from collections.abc import Container
from typing import Any

import numpy as np

from workbench.interpreter import frontend
from workbench.interpreter.ir import Operation
from workbench.interpreter.launching import Launch, spell_program
from workbench.interpreter.memory import Access, Buffer, Kind
from workbench.interpreter.observers import Hazard, Observer

_BYTE = np.dtype(np.uint8)


class Tuning(Observer):
    """An autotuner times each configuration on the call's own tensors, so updates pile up."""

    def __init__(self, found: list[Hazard]) -> None:
        self._found = found

    def begin(self, launch: Launch) -> None:
        self._read: set[int] = set()
        self._stores: dict[Buffer, Operation] = {}
        self._additions: dict[Buffer, str] = {}

    def access(self, launch: Launch, access: Access) -> None:
        buffer = access.buffer
        if access.kind is Kind.READ:
            self._read.add(buffer.start)
        elif access.kind is Kind.WRITE:
            self._stores[buffer] = access.operation
        elif access.adds and buffer not in self._additions:
            self._additions[buffer] = launch.say(f"adds to {buffer.name!r}", access.operation)

    def end(self, launch: Launch) -> None:
        if not launch.tuner or (restored := frontend.restored(launch.tuner)) is None:
            return
        for buffer, words in self._additions.items():
            if buffer.name not in restored:
                return self._report(launch, words, f"reset_to_zero=[{buffer.name!r}]")
        if restored or not any(buffer.start in self._read for buffer in self._stores):
            return
        before = {each: each.view(_BYTE).copy() for each in (*self._stores, *self._additions)}
        launch.run()
        for buffer, store in self._stores.items():
            if buffer.start in self._read and (buffer.view(_BYTE) != before[buffer]).any():
                words = f"Triton kernel {launch.kernel} updates {buffer.name!r} in place"
                self._report(
                    launch, f"{words}, at {store.line}", f"restore_value=[{buffer.name!r}]"
                )
        for buffer, saved in before.items():
            buffer.view(_BYTE)[:] = saved

    def _report(self, launch: Launch, words: str, remedy: str) -> None:
        consequence = "On a GPU the autotuner runs it many times, and the changes pile up."
        message = f"{words}\n{consequence} Give it {remedy}."
        self._found.append(Hazard("memory", f"tuning of {launch.kernel}", message))


class Compiling(Observer):
    """Compiles each kernel all the way for a GPU."""

    def __init__(self, found: list[Hazard]) -> None:
        self._found = found

    def end(self, launch: Launch) -> None:
        kernel = f"Triton kernel {launch.kernel}"
        for each in launch.code.module.inside():
            is_single = each.name == "tt.dot" and "xf32> *" in each.text
            if is_single and each.attribute("inputPrecision") == "tf32":
                message = (
                    f"{kernel} is exact here, but a GPU rounds the float32 inputs of tl.dot to "
                    'TF32, which has 10 bits. For full precision pass input_precision="ieee", at '
                    f"{each.line}"
                )
                self._found.append(Hazard("precision", "TF32", message, is_fault=False))
        try:
            needed = frontend.shared_memory_on_a_gpu(launch.source)
        except Exception as error:
            message = f"{kernel} does not compile for a GPU: {error}"
            return self._found.append(Hazard("shape", kernel, message))
        if needed > frontend.SHARED_MEMORY and not launch.tuner:  # An autotuner passes over it.
            message = (
                f"{kernel} needs {needed:,} bytes of shared memory, and an H100 has "
                f"{frontend.SHARED_MEMORY:,}. Use smaller blocks or fewer stages"
            )
            self._found.append(Hazard("shape", kernel, message))


class UndefinedLanes(Observer):
    """Puts a value in the lanes that a masked load with no `other` leaves undefined."""

    def __init__(self, value: int, only: Operation | None = None) -> None:
        self._value, self._only = value, only
        #: By load, words for the first time that it left lanes undefined.
        self.loads: dict[Operation, str] = {}

    def undefined(self, launch: Launch, operation: Operation, name: str, lanes: Any) -> None:
        if operation not in self.loads:
            what = f"loads from {name} with a mask and no `other`"
            self.loads[operation] = launch.say(what, operation)
        if self._only in (None, operation):
            lanes[...] = np.array(self._value).astype(lanes.dtype)


class Unwritten(Observer):
    """Finds where `value` survives in the storages at the addresses `fresh`, which began as it."""

    def __init__(self, value: int, fresh: Container[int]) -> None:
        self._value, self._fresh = value, fresh
        self._partly_written: list[str] = []
        self._read: list[str] = []

    @property
    def words(self) -> str:
        return next(iter(self._partly_written + self._read), "")

    def _is_fresh(self, buffer: Buffer) -> bool:
        return buffer.tensor.untyped_storage().data_ptr() in self._fresh

    def begin(self, launch: Launch) -> None:
        self._stores: dict[Buffer, tuple[tuple[int, ...], Operation]] = {}

    def access(self, launch: Launch, access: Access) -> None:
        buffer = access.buffer
        if access.kind is Kind.WRITE:
            self._stores[buffer] = launch.program, access.operation
        elif not self._read and self._is_fresh(buffer) and np.any(access.before() == self._value):
            what = f"reads from {buffer.name!r} what nothing has written"
            self._read.append(launch.say(what, access.operation))

    def end(self, launch: Launch) -> None:
        for buffer, (program, store) in self._stores.items():
            left = buffer.tensor.float() == buffer.tensor.new_tensor(self._value).float()
            if self._is_fresh(buffer) and left.any():
                self._partly_written.append(
                    f"Triton kernel {launch.kernel} leaves {int(left.sum())} of the {buffer.size} "
                    f"elements of {buffer.name!r} unwritten, the first at "
                    f"{left.nonzero()[0].tolist()}. The last store to it is by program "
                    f"{spell_program(program)}, at {store.line}"
                )
