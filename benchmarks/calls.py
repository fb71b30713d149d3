"""The cost of a checked call, and of the import."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import tvm_ffi

import workbench as wb
from benchmarks.timing import best, report, statement


def add(a: Any, b: Any, *, alpha: float = 1.0) -> Any:
    """The least that a kernel can do, which shows the overhead at its worst."""
    return a + b


@functools.cache
def torch_op() -> Callable[..., Any]:
    @torch.library.custom_op("bench::add", mutates_args=())
    def op(a: torch.Tensor, b: torch.Tensor, *, alpha: float = 1.0) -> torch.Tensor:
        return torch.from_numpy(add(a.numpy(), b.numpy(), alpha=alpha))

    op.register_fake(lambda a, b, *, alpha=1.0: torch.empty_like(a))
    return op


def tvm_op() -> Callable[..., Any]:
    def kernel(a: Any, b: Any, alpha: float) -> Any:
        return add(np.from_dlpack(a), np.from_dlpack(b), alpha=alpha)

    tvm_ffi.register_global_func("bench.add", kernel)
    return tvm_ffi.get_global_func("bench.add")


def import_times(rivals: dict[str, str], rounds: int = 20) -> dict[str, float]:
    """With bytecode cached, as it is for an installed package."""
    times = dict.fromkeys(rivals, float("inf"))
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for name, code in list(rivals.items()) * rounds:
            timed = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
            output = subprocess.check_output(
                [sys.executable, "-c", timed], env=environment, cwd=cache
            )
            times[name] = min(times[name], float(output))
    return times


def run() -> None:
    op, torch_add, tvm_add = wb.op(add), torch_op(), tvm_op()
    op.infer(lambda a, b: a)
    call = "f(a, b, alpha=2.0)"
    for size, number, rounds, target in [(8, 2000, 200, 1.4), (16 * 2**20, 1, 30, 1.05)]:
        a, b = np.ones(size, np.float32), np.ones(size, np.float32)
        rivals = {
            "direct call": statement(call, f=add, a=a, b=b),
            "workbench": statement(call, f=op, a=a, b=b),
            "tvm-ffi": statement("f(a, b, 2.0)", f=tvm_add, a=a, b=b),
            "torch.library.custom_op": statement(
                call, f=torch_add, a=torch.from_numpy(a), b=torch.from_numpy(b)
            ),
        }
        report(f"A call on {size:,} elements", best(rivals, number, rounds), {"workbench": target})

    compiled = wb.op(add, name="compiled")
    compiled.infer(lambda a, b: a)
    compiled.cpp("""void kernel(wb::In<float> a, wb::In<float> b, wb::Out<float> y, double alpha) {
      for (int64_t i = 0; i < a.size; ++i) y[i] = a[i] + b[i];
    }""")
    a = np.ones(8, np.float32)
    rivals = {"direct call": add, "C++ kernel": compiled}
    rivals = {name: statement(call, f=f, a=a, b=a) for name, f in rivals.items()}
    report("A C++ kernel on 8 elements", best(rivals, 2000, 200))

    pairs = [(np.ones(size, np.float32),) * 2 for size in range(4, 12)]
    for title, loop in {
        "Eight signatures in turn": "for a, b in pairs: f(a, b, alpha=2.0)",
        "An attribute that changes on every call": "for alpha in alphas: f(a, b, alpha=alpha)",
    }.items():
        names = {"a": pairs[4][0], "b": pairs[4][0], "alphas": np.linspace(0, 1, 2000).tolist()}
        rivals = {
            name: statement(loop, f=f, **({"pairs": pairs} if "pairs" in loop else names))
            for name, f in {"direct call": add, "workbench": op}.items()
        }
        report(title, best(rivals, 250 if "pairs" in loop else 1, 200), {"workbench": 2})

    imports = {
        "import numpy": "import numpy",
        "import workbench": "import workbench",
        "and define and call a first op": "import workbench as wb; wb.op(lambda x: x, name='f')(1)",
    }
    report("In a fresh process", import_times(imports), {"import workbench": 1.5})
