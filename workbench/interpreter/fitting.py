"""Whether a kernel fits a GPU. Compiling takes seconds, so one that surely does is spared that."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from workbench.interpreter import frontend
from workbench.interpreter.ir import Operation, Type
from workbench.interpreter.registers import dtype_of
from workbench.interpreter.sources import Source

_MOST_THREADS, _MOST_TENSOR_MEMORY = 1024, 512
#: Bytes for changes of layout and for reductions, which go through a little at a time.
_SCRATCH = 16_384
#: All of their results may go through shared memory.
_THROUGH_MEMORY = ("tt.trans", "tt.gather")


def misfit(source: Source, settings: Any, metadata: Callable[[], Any]) -> Exception | None:
    """Return the error with which its GPU would refuse to launch it. `metadata` compiles it."""
    gpu = source.gpu
    if (threads := settings.num_warps * gpu.warp_size) > _MOST_THREADS:
        return frontend.OutOfResources(threads, _MOST_THREADS, "threads")  # type: ignore[no-any-return]
    if most_shared_memory(source.functions, settings.num_stages) <= gpu.shared_memory:
        return None
    found = metadata()
    for needed, most, name in (
        (found.shared, gpu.shared_memory, "shared memory"),
        (getattr(found, "tmem_size", 0) or 0, _MOST_TENSOR_MEMORY, "tensor memory"),
    ):
        if needed > most:
            return frontend.OutOfResources(needed, most, name)  # type: ignore[no-any-return]
    return None


def _bytes(kind: Type) -> int:
    element = (
        kind.pointee.removeprefix("u") if kind.element in ("descriptor", "block") else kind.element
    )
    return math.prod(kind.shape) * dtype_of(element).itemsize


def most_shared_memory(functions: Mapping[str, Operation], stages: int) -> int:
    """Return a generous estimate: each stage of each load in a loop, and each operand of a dot."""

    def walk(op: Operation, depth: int) -> Iterator[tuple[Operation, int]]:
        """Yield the operations that it runs, with the stages of the loop around each."""
        for each in (x for region in op.regions for block in region for x in block.operations):
            inner = depth
            if each.name == "scf.for":
                inner = each.attributes.get("tt.num_stages", stages if has_dot else 0)
            yield each, depth
            yield from walk(
                functions[each.attributes["callee"]] if each.name == "tt.call" else each, inner
            )

    has_dot = any(op.name.startswith("tt.dot") for f in functions.values() for op in f.inside())
    total, largest = _SCRATCH, 0
    for op, depth in walk(next(iter(functions.values())), 0):
        if op.name in ("tt.load", "tt.descriptor_load", "tt.descriptor_gather"):
            total += depth * _bytes(op.types[0])
        if op.name.startswith("tt.dot"):
            total += sum(map(_bytes, op.operand_types[:2]))
        elif op.name.startswith("tt.descriptor_"):
            total += _bytes(op.operand_types[0])
        elif op.name in _THROUGH_MEMORY:
            largest = max(largest, _bytes(op.operand_types[0]))
    return total + largest
