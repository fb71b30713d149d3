"""One launch of a Triton kernel on tensors in the host's memory."""

import operator
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from workbench.errors import UnsupportedError
from workbench.interpreter import buffers, frontend, observers
from workbench.interpreter.buffers import Buffer
from workbench.interpreter.building import Builder
from workbench.interpreter.execution import Execution
from workbench.interpreter.ir import Line
from workbench.interpreter.observers import Hazard, KernelFault
from workbench.interpreter.registers import dtype_of

if TYPE_CHECKING:
    from workbench.interpreter.compiled import Compiled

MOST_ON_AN_AXIS = (2**31 - 1, 65535, 65535)
_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64"}


class Choice(NamedTuple):
    """What an autotuner with several configurations is launching."""

    tuner: Any
    words: str
    #: Yields the kernel of each configuration that compiles.
    rivals: Callable[[], Any]


choice: ContextVar[Choice | None] = ContextVar("choice", default=None)
#: A simulation of CUDA replaces it. It is true for a tensor that a GPU could not reach.
is_on_host: Callable[[Any], bool] = lambda _: False  # noqa: E731


class Launch:
    """What observers are told about."""

    def __init__(self, compiled: "Compiled", grid: Sequence[Any], args: Sequence[Any]) -> None:
        self.compiled, self.source, self.choice = compiled, compiled.source, choice.get()
        self.grid = tuple(map(operator.index, grid))
        self.kernel = str(self.source.kernel.__name__)
        if len(args) != len(signature := self.source.signature):
            raise TypeError(
                f"Kernel {self.kernel} takes {len(signature)} arguments, and got {len(args)}."
            )
        #: As the caller gave them.
        self.named = dict(zip(signature, args, strict=True))
        self.builder = Builder
        #: The bits of each argument of the lowered code, and its buffer by its place among those.
        self.arguments: list[int] = []
        self.places: dict[int, Buffer] = {}
        for index, (name, kind) in enumerate(signature.items()):
            self._add(name, (index,), kind, args[index])

    @property
    def buffers(self) -> list[Buffer]:
        return list(self.places.values())

    def _add(self, name: str, path: tuple[int, ...], kind: Any, value: Any) -> None:
        if kind == "constexpr" or path in self.source.constants:
            return
        if isinstance(kind, tuple):
            for index, pair in enumerate(zip(kind, value, strict=True)):
                self._add(f"{name}[{index}]", (*path, index), *pair)
        elif frontend.is_descriptor(value):
            self._add_pointer(name, value.base)
            self.arguments += [value.padding == "nan", *value.shape, *value.strides]
        elif kind[0] == "*":
            self._add_pointer(name, value)
        elif kind in _FLOATS:
            with np.errstate(over="ignore"):
                number = np.asarray(value, dtype_of(_FLOATS[kind]))
            self.arguments.append(int(number.view(f"i{number.itemsize}")))
        else:
            self.arguments.append((int(value) + 2**63) % 2**64 - 2**63)

    def _add_pointer(self, name: str, value: Any) -> None:
        """Add a tensor, an address, or a library's own object with a `data_ptr`."""
        if isinstance(value, torch.Tensor):
            buffer: Buffer | None = Buffer(name, value)
            address = value.data_ptr()
        else:
            address = int(value or 0) if isinstance(value, int | None) else value.data_ptr()
            inside = (
                x for x in getattr(value, "__dict__", {}).values() if isinstance(x, torch.Tensor)
            )
            base = next(inside, None)
            buffer = (
                None
                if base is None
                else Buffer.of_storage(name, base.untyped_storage(), base.dtype)
            )
        if buffer is None:
            return self.arguments.append(address)
        if is_on_host(buffer.tensor):
            raise ValueError(
                f"Pointer argument {name!r} of {self.kernel} cannot be accessed from Triton "
                "(cpu tensor?)"
            )
        self.places[len(self.arguments)] = buffer
        offset = buffers.OFFSET_ZERO + address - buffer.start
        return self.arguments.append((len(self.places) << buffers.OFFSET_BITS) + offset)

    @property
    def fits_a_grid(self) -> bool:
        return all(0 <= n <= most for n, most in zip(self.grid, MOST_ON_AN_AXIS, strict=False))

    @property
    def line(self) -> Line:
        return next(iter(self.source.functions.values())).line

    def program_at(self, index: int) -> tuple[int, ...]:
        """Return a program's id on each of the grid's axes."""
        return tuple(map(int, np.unravel_index(index, self.grid, order="F")))

    def say(self, what: str, line: Line, program: int | None = None) -> str:
        who = "" if program is None else f", program {spell_program(self.program_at(program))},"
        return f"Triton kernel {self.kernel}{who} {what}, at {line}"

    def hazard(
        self, check: str, message: str, line: Line, place: str = "", *, is_fault: bool = True
    ) -> Hazard:
        return Hazard(check, place or str(line), message, is_fault, self.kernel, line)


def spell_program(program: Sequence[int]) -> str:
    return str(program[0]) if len(program) == 1 else str(tuple(program))


def launch(
    compiled: "Compiled", grid: Any, args: Sequence[Any], *, is_direct: bool = False
) -> None:
    """Run a kernel. A direct launch is of one that was compiled for other arguments."""
    watching = observers.active()
    tracer = sys.gettrace() if watching else None
    if tracer:  # A check traces the wrapper's Python, which would halve the speed of this.
        sys.settrace(None)
    try:
        grid = [each.item() if isinstance(each, torch.Tensor) else each for each in grid]
        with torch._C.DisableTorchFunction():
            _run(Launch(compiled, grid, args), watching, is_direct)
    finally:
        if tracer:
            sys.settrace(tracer)


def _run(launch: Launch, watching: Sequence[observers.Observer], is_direct: bool) -> None:
    for each in watching:
        each.begin(launch)
    has_values = not any(buffer.tensor.is_meta for buffer in launch.buffers)
    if not (has_values and all(each.wants_results for each in watching)):
        return
    execution = Execution(launch, watching)
    launch.compiled._init_handles()
    if not launch.fits_a_grid:
        raise UnsupportedError(
            f"Triton kernel {launch.kernel} has the grid {launch.grid}. A GPU takes at most "
            f"{MOST_ON_AN_AXIS}."
        )
    for each in watching:
        each.prepare(execution)
    if unmet := _unmet_need(launch, execution, is_direct):
        execution.error = KernelFault.of(launch.hazard("memory", launch.say(*unmet), unmet[1]))
    execution.run()
    for each in watching:
        each.end(execution)


def _unmet_need(launch: Launch, execution: Execution, is_direct: bool) -> tuple[str, Line] | None:
    gpu, made = launch.source.gpu, execution.code.descriptor
    if made and not gpu.is_amd and gpu.capability >= (9, 0) and not frontend.allocator():
        return "makes a descriptor, which needs an allocator. Call triton.set_allocator first", made
    values = list(launch.named.items())
    for (index, *inner), claims in launch.compiled.src.attrs.items() if is_direct else ():
        name, value = values[index]
        number = value.data_ptr() if hasattr(value, "data_ptr") else value
        if (
            not inner
            and ["tt.divisibility", 16] in map(list, claims)
            and type(number) is int
            and number % 16
        ):
            return (
                f"was compiled for a multiple of 16 in {name!r}, and is given another",
                launch.line,
            )
    return None
