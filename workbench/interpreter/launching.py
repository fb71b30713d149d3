"""One launch of a Triton kernel on CPU tensors."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from workbench.errors import UnsupportedError
from workbench.interpreter import frontend, inspection
from workbench.interpreter.inspection import Inspection, Plan
from workbench.interpreter.ir import Type
from workbench.interpreter.machine import Descriptor
from workbench.interpreter.memory import Buffer, Memory, Pointer

_MOST_ON_AN_AXIS = (2**31 - 1, 65535, 65535)
_BYTE = np.dtype(np.uint8)
#: While an autotuner with a choice launches a kernel, that autotuner.
_tuner: ContextVar[Any] = ContextVar("tuner", default=None)


def tune(tuner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """It runs the first configuration, or the one that a check asks for."""
    choices, watch = frontend.configurations(tuner, args, kwargs), inspection.current.get()
    if watch and len(choices) > len(watch.configurations):
        words = ({**each.kwargs, "num_warps": each.num_warps}.items() for each in choices)
        watch.configurations = [", ".join(f"{k}={v}" for k, v in each) for each in words]
    token = _tuner.set(tuner if len(choices) > 1 else None)
    try:
        chosen = choices[(watch.configuration if watch else 0) % len(choices)]
        return frontend.launch_with(tuner, chosen, args, kwargs)
    finally:
        _tuner.reset(token)


def launch(kernel: Any, args: Any, kwargs: dict[str, Any], addressed: Sequence[Any]) -> Any:
    """`addressed` are the tensors whose addresses the caller has taken."""
    grid, warmup = kwargs.pop("grid"), kwargs.pop("warmup")
    if warmup:
        return frontend.compiled_stand_in()
    source, named, passed = frontend.bind(kernel, args, kwargs)
    grid = tuple(map(int, grid(named) if callable(grid) else grid))
    arguments = [each for name, kind, value in passed for each in _lowered(name, kind, value)]
    pointers = (each.base if isinstance(each, Descriptor) else each for each in arguments)
    buffers = [each.buffer for each in pointers if isinstance(each, Pointer) and each.buffer]
    if (watch := inspection.current.get()) and watch.plan is not None:
        _note_plan(watch.plan, kernel.__name__, grid, source)
        watch.largest = max([watch.largest, *(each.size for each in buffers)])
        return frontend.compiled_stand_in()
    code = frontend.code_of(source)
    if any(size > most or size < 0 for size, most in zip(grid, _MOST_ON_AN_AXIS, strict=False)):
        raise UnsupportedError(
            f"Triton kernel {kernel.__name__} has the grid {grid}. A GPU takes at most "
            f"{_MOST_ON_AN_AXIS}."
        )
    memory = Memory(kernel.__name__, buffers, addressed, watch)
    code.machine.run(memory, grid, arguments)
    if watch:
        watch.programs += math.prod(grid)
        watch.autograd.add(torch.is_grad_enabled())
        watch.accesses += memory.accesses
        memory.note_unwritten()
        _note_hazards(watch, memory, code, arguments)
        if (tuner := _tuner.get()) and (restored := frontend.restored(tuner)) is not None:
            again = Memory(kernel.__name__, buffers, addressed, None)
            _note_trials(watch, memory, restored, lambda: code.machine.run(again, grid, arguments))
        if watch.compiles:
            _compile(watch, memory.kernel, source)
    return frontend.compiled_stand_in()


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


def _note_plan(plan: Plan, kernel: str, grid: Sequence[int], source: frontend.Source) -> None:
    for place, value in [*enumerate(grid), *(each[:2] for each in source.constants)]:
        key, size = (place, value) if type(value) is int else ((place, repr(value)), 1)
        plan[kernel, key] = max(size, plan.get((kernel, key), 1))


def _note_hazards(watch: Inspection, memory: Memory, code: frontend.Code, arguments: Any) -> None:
    watch.block_sizes |= code.hazards.block_sizes
    watch.has_dot |= code.hazards.has_dot
    watch.sums_in_half |= code.hazards.sums_in_half
    if "memory" not in watch.remarks and (words := code.hazards.wrapping(memory.kernel, arguments)):
        watch.remarks["memory"] = words
    if dot := code.hazards.tf32:
        watch.remarks["precision"] = (
            f"Triton kernel {memory.kernel} is exact here, but a GPU rounds the float32 inputs of "
            'tl.dot to TF32, which has 10 bits. For full precision pass input_precision="ieee", at '
            f"{dot.line}"
        )


def _note_trials(
    watch: Inspection, memory: Memory, restored: list[str], repeat: Callable[[], None]
) -> None:
    """An autotuner times each configuration on the call's own tensors."""
    consequence = "On a GPU the autotuner runs it many times, and the changes pile up. Give it"
    for buffer, words in memory.accumulated.items():
        if buffer.name not in restored:
            watch.faults["memory"] = f"{words}\n{consequence} reset_to_zero=[{buffer.name!r}]."
    if restored or "memory" in watch.faults or not (updated := memory.updated()):
        return
    before = {buffer: buffer.view(_BYTE).copy() for buffer in memory.written()}
    repeat()
    for buffer, saved in before.items():
        if buffer in updated and not np.array_equal(buffer.view(_BYTE), saved):
            advice = f"restore_value=[{buffer.name!r}]"
            watch.faults["memory"] = f"{updated[buffer]}\n{consequence} {advice}."
        buffer.view(_BYTE)[:] = saved


def _compile(watch: Inspection, kernel: str, source: frontend.Source) -> None:
    try:
        needed = frontend.shared_memory_on_a_gpu(source)
    except Exception as error:
        watch.faults["shape"] = f"Triton kernel {kernel} does not compile for a GPU: {error}"
        return
    if needed > frontend.SHARED_MEMORY and not _tuner.get():  # An autotuner passes over such a one.
        watch.faults["shape"] = (
            f"Triton kernel {kernel} needs {needed:,} bytes of shared memory, and an H100 has "
            f"{frontend.SHARED_MEMORY:,}. Use smaller blocks or fewer stages"
        )
