"""Simulated CUDA: what a plain PyTorch op costs under it, and a test suite beside ttsem."""

import contextlib
import os
import subprocess
import sys
import time
import timeit

import torch

import workbench as wb
from accuracy import suite
from benchmarks.interpreter import PEER
from benchmarks.timing import report

#: ttsem cannot collect some of the other files.
_TESTS = ["test/transformers/test_layer_norm.py", "test/transformers/test_group_norm.py"]
_TESTS += ["-k", "not (large or 2048 or 4096 or 8192)"]


def _add(size: int, number: int) -> dict[str, float]:
    times = {"on the CPU": float("inf"), "simulated": float("inf")}
    for name in [*times] * 15:
        is_simulated = name == "simulated"
        with wb.simulate_cuda(force=True) if is_simulated else contextlib.nullcontext():
            x = torch.randn(size, device="cuda" if is_simulated else "cpu")
            seconds = timeit.timeit("x + x", globals={"x": x}, number=number) / number
        times[name] = min(times[name], seconds)
    return times


def _suite(*runner: str, **environment: str) -> float:
    command = [sys.executable, "-m", *runner, "pytest", "-q", "-p", "no:cacheprovider", *_TESTS]
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=suite.source(), env=os.environ | environment, capture_output=True, text=True
    )
    print(
        f"  {runner[0]}:",
        *(x for x in done.stdout.splitlines()[-3:] if " passed" in x or " failed" in x),
    )
    return time.perf_counter() - start


def run() -> None:
    torch.set_num_threads(1)
    report("x + x on 1M elements", _add(2**20, 50), {"simulated": 1.1})
    report("x + x on 8 elements (the target is 10 us more)", _add(8, 2000))
    print("\nLiger's tests of LayerNorm and GroupNorm, on one Triton with caches warm")
    peer = {"PYTHONPATH": str(PEER), "OMP_NUM_THREADS": "1"}
    ours = min(_suite("workbench", "run", "-m", **peer) for _ in range(2))
    times = {"ttsem": _suite("ttsem.sanitize", **peer), "workbench run": ours}
    report("The whole command", times, {"workbench run": 0.1})
