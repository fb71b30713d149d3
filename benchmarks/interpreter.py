"""Triton kernels on the CPU: a whole check, and the cost of tracking bounds and races."""

import time
from typing import Any

import torch
import triton
import triton.language as tl
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from triton.runtime.interpreter import InterpretedFunction

import workbench as wb
from benchmarks.calls import import_times
from benchmarks.timing import best, functions, report
from workbench.interpreter.observers import observing
from workbench.interpreter.races import Races


def silu_rows(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * n + at
    values = tl.load(x + row, at < n, 0)
    tl.store(y + row, values / (1 + tl.exp(-values)), at < n)


KERNEL = triton.jit(silu_rows)


def launch(x: Any) -> Any:
    KERNEL[(len(x),)](x, y := torch.empty_like(x), x.shape[1], 1024)
    return y


def seconds_to_check(target: Any, args: Any, reference: Any) -> float:
    start = time.perf_counter()
    report = wb.check(target, args, reference=reference)
    assert report.failed in ([], ["mutation"]), report  # Its RMSNorm overwrites the upstream.
    return time.perf_counter() - start


def run() -> None:
    x, w = torch.randn(8, 100), torch.randn(100)

    def rms_norm(X: Any, W: Any, eps: float, offset: float) -> Any:
        return torch.rms_norm(X, X.shape[-1:], None, eps) * (W + offset)

    times = import_times({"import torch": "import torch"}, rounds=4) | {
        "softmax": seconds_to_check(LigerSoftmaxFunction, (x,), lambda x: x.softmax(-1)),
        "RMSNorm": seconds_to_check(LigerRMSNormFunction, (x, w, 1e-6), rms_norm),
    }
    targets = {"softmax": 20, "RMSNorm": 20}
    report("A first, whole check of a Liger op with its backward", times, targets)

    x, theirs = torch.randn(128, 1000), InterpretedFunction(silu_rows)
    with wb.Workbench():
        op = wb.from_torch(launch)

        def with_races() -> None:
            with observing(Races([])):
                op(x)

        rivals = {
            "Triton's interpreter": lambda: theirs[(len(x),)](x, torch.empty_like(x), 1000, 1024),
            "with bounds": lambda: op(x),
            "with bounds and races": with_races,
        }
        times = best(functions(rivals), 1, 5)
    report("SiLU on 128 rows of 1000", times, {"with bounds and races": 1.5})
