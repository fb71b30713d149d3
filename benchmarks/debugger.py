"""`wb.debug`: the time and the memory to open it, and the time to move to another program."""

import itertools
import time
from typing import Any

import psutil
import torch

import workbench as wb
from benchmarks import triton_kernels as kernels
from benchmarks.timing import best, functions, report


def _private_bytes() -> int:
    """Those of this process and its workers, less what a fork shares."""
    own = psutil.Process()
    return sum(each.memory_full_info().pss for each in (own, *own.children()))


def _opening(programs: int) -> None:
    """The tensors have the same size, whatever the number of programs."""
    x = torch.randn(programs, 10_240_000 // programs)
    op = wb.from_torch(kernels.softmax)

    def open_it() -> Any:
        (debugger := wb.debug(op, (x,))).close()
        return debugger

    times = best(functions({"a plain call": lambda: op(x), "wb.debug": open_it}), 1, 5)
    report(f"Opening a softmax of {programs:,} programs", times, {"wb.debug": 3})
    before, debugger = _private_bytes(), wb.debug(op, (x,))
    debugger.launches[0].values(programs - 1)
    print(f"  memory: {(_private_bytes() - before) / (2 * x.nbytes):.2g}x the tensors (target 3x)")
    debugger.close()


def _moving() -> None:
    q, k, v = (torch.randn(2, heads, 100, 32) for heads in (4, 2, 2))
    debugger = wb.debug(kernels.Attention, (q, k, v), reference=kernels.exact_attention)
    debugger._repr_mimebundle_()
    field, seconds = debugger._panels[0]._program._fields[1], []
    for head in itertools.islice(itertools.cycle(range(1, 8)), 21):
        start = time.perf_counter()
        field.value = head
        seconds.append(time.perf_counter() - start)
    median = sorted(seconds)[len(seconds) // 2]
    print(f"\nDrawing another program of flash attention: {1000 * median:.0f} ms (target 200)")


def run() -> None:
    torch.set_num_threads(1)
    with wb.Workbench():
        _opening(100)
        _opening(10_000)
        _moving()
