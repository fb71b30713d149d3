"""One launch of a Triton kernel on CPU tensors."""

import sys
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workbench.errors import UnsupportedError
from workbench.interpreter import frontend, observers
from workbench.interpreter.ir import Operation, Type
from workbench.interpreter.machine import Descriptor
from workbench.interpreter.memory import Buffer, Memory, Pointer
from workbench.interpreter.observers import Observer

MOST_ON_AN_AXIS = (2**31 - 1, 65535, 65535)
#: While an autotuner with a choice launches a kernel, that autotuner.
_tuner: ContextVar[Any] = ContextVar("tuner", default=None)


@dataclass
class Launch:
    """What observers are told about."""

    #: The jitted function.
    function: Any
    source: frontend.Source
    grid: tuple[int, ...]
    #: As the caller gave them, by name.
    named: dict[str, Any]
    #: Those that are not constants, as the compiled code takes them.
    arguments: list[Any]
    buffers: list[Buffer]
    #: The tensors whose addresses the caller has taken.
    addressed: Sequence[Any]
    #: The autotuner that chose among several configurations, if one did.
    tuner: Any
    #: The running program's id on each of the grid's axes.
    program: tuple[int, ...] = ()

    @property
    def kernel(self) -> str:
        return str(self.function.__name__)

    @property
    def code(self) -> frontend.Code:
        return frontend.code_of(self.source)

    @property
    def fits_a_grid(self) -> bool:
        return all(0 <= n <= most for n, most in zip(self.grid, MOST_ON_AN_AXIS, strict=False))

    def say(self, what: str, operation: Operation, program: Sequence[int] | None = None) -> str:
        who = f"program {spell_program(program or self.program)}"
        return f"Triton kernel {self.kernel}, {who}, {what}, at {operation.line}"

    def run(self, *watching: Observer) -> None:
        self.code.machine.run(Memory(self, watching), self.arguments)


def spell_program(program: Sequence[int]) -> str:
    return str(program[0]) if len(program) == 1 else str(tuple(program))


def tune(tuner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the first configuration, or the one that an observer asks for."""
    choices, index = frontend.configurations(tuner, args, kwargs), 0
    if watching := observers.current.get():
        settings = ({**each.kwargs, "num_warps": each.num_warps}.items() for each in choices)
        words = [", ".join(f"{k}={v}" for k, v in each) for each in settings]
        index = max(each.choose(words) for each in watching)
    token = _tuner.set(tuner if len(choices) > 1 else None)
    try:
        return frontend.launch_with(tuner, choices[index % len(choices)], args, kwargs)
    finally:
        _tuner.reset(token)


def launch(kernel: Any, args: Any, kwargs: dict[str, Any], addressed: Sequence[Any]) -> Any:
    grid, warmup = kwargs.pop("grid"), kwargs.pop("warmup")
    if not warmup:
        source, named, passed = frontend.bind(kernel, args, kwargs)
        grid = tuple(map(int, grid(named) if callable(grid) else grid))
        arguments = [each for name, kind, value in passed for each in _lowered(name, kind, value)]
        pointers = (each.base if isinstance(each, Descriptor) else each for each in arguments)
        buffers = [each.buffer for each in pointers if isinstance(each, Pointer) and each.buffer]
        tracer = sys.gettrace() if observers.current.get() else None
        if tracer:  # A check traces the wrapper's Python, which would halve the speed of this.
            sys.settrace(None)
        try:
            _run(Launch(kernel, source, grid, named, arguments, buffers, addressed, _tuner.get()))
        finally:
            if tracer:
                sys.settrace(tracer)
    return frontend.compiled_stand_in()


def _run(launch: Launch) -> None:
    watching = observers.current.get()
    for each in watching:
        each.begin(launch)
    has_values = not any(buffer.tensor.is_meta for buffer in launch.buffers)
    if not (has_values and all(each.wants_results for each in watching)):
        return
    if not launch.fits_a_grid:
        raise UnsupportedError(
            f"Triton kernel {launch.kernel} has the grid {launch.grid}. A GPU takes at most "
            f"{MOST_ON_AN_AXIS}."
        )
    launch.run(*watching)
    for each in watching:
        each.end(launch)


def _lowered(name: str, kind: str, value: Any) -> list[Any]:
    if frontend.is_descriptor(value):
        (base,) = _lowered(name, "*", value.base)
        sizes = [*map(np.int32, value.shape), *map(np.int64, value.strides)]
        padding = np.nan if value.padding == "nan" else 0
        return [Descriptor(base, value.shape, value.strides, padding), *sizes]
    if kind.startswith("*"):
        tensor = value if isinstance(value, torch.Tensor) else value.base  # From `reinterpret`.
        return [Pointer(np.int64(tensor.data_ptr()), Buffer(name, tensor))]
    dtype = Type.of(kind.replace("fp", "f").replace("u", "i")).dtype
    return [np.array(value).astype(dtype)[()]]
