"""A C++ kernel that pip has built from a standalone module, beside the live op."""

import importlib
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks.timing import best, functions, report

_KERNEL = """
template <class T>
void kernel(wb::In<T> x, wb::In<T> w, wb::Out<T> y) {
  for (int64_t row = 0; row < x.size; row += w.size) {
    T sum = 0;
    #pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < w.size; ++i) sum += x[row + i] * x[row + i];
    const T scale = 1 / std::sqrt(sum / w.size + T(1e-6));
    for (int64_t i = 0; i < w.size; ++i) y[row + i] = x[row + i] * scale * w[i];
  }
}
"""


def rms_norm(x: Any, w: Any) -> Any:
    return x * ((x * x).mean(-1)[..., None] + 1e-6) ** -0.5 * w


def run() -> None:
    torch.set_num_threads(1)
    arrays = [np.random.default_rng(0).random(each, np.float32) for each in ((512, 1024), 1024)]
    with wb.Workbench(), tempfile.TemporaryDirectory() as folder:
        ops = {
            wb.op(rms_norm, name="in_numpy"): arrays,
            wb.from_torch(rms_norm, name="in_torch"): list(map(torch.from_numpy, arrays)),
        }
        wb.registry["in_numpy"].infer(lambda x, w: x)
        for op, inputs in ops.items():
            op.example(*inputs)
            op.cpp(_KERNEL)
        wb.save(ops.keys(), f"{folder}/project/norms.py", standalone=True)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, f"{folder}/project"], check=True, stderr=subprocess.DEVNULL)
        sys.path.insert(0, folder)
        module = importlib.import_module("norms")
        for op, (x, w) in ops.items():
            rivals = {"live": op, "standalone": getattr(module, op.name)}
            calls = {name: lambda f=f, x=x, w=w: f(x, w) for name, f in rivals.items()}
            times = best(functions(calls), 100, 30)
            report(f"RMSNorm {op.name.replace('_', ' ')}, on 512x1024", times, {"standalone": 1.1})
