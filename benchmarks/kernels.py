"""C++ kernels: the edit loop, and what running through the workbench adds."""

import ctypes
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from torch.utils.cpp_extension import load_inline

import workbench as wb
from benchmarks.timing import best, functions, report

COMPILE = ["c++", "-std=c++17", "-O3", "-march=native", "-fno-math-errno", "-fPIC", "-shared"]
SOFTSIGN = "y[i] = {} * x[i] / (1 + std::abs(x[i]));"
HEAVY = "{ float v = x[i]; for (int k = 0; k < 40; ++k) v = std::sin(v) + 1; y[i] = v; }"
KERNEL = """
template <class T>
void kernel(wb::In<T> x, wb::Out<T> y) {{ for (int64_t i = 0; i < x.size; ++i) {} }}"""
BARE = """#include <cmath>
#include <cstdint>
extern "C" void run(const float* x, float* y, int64_t n) {{ for (int64_t i = 0; i < n; ++i) {} }}"""
BLOCKS = f"""
void kernel(wb::Block b, wb::In<float> x, wb::Out<float> y) {{
  for (int64_t i = x.size * b.index / b.count; i < x.size * (b.index + 1) / b.count; ++i) {HEAVY}
}}"""
THREADS = f"""#include <cmath>
#include <thread>
#include <vector>
extern "C" void run(const float* x, float* y, int64_t n) {{
  const int64_t count = std::thread::hardware_concurrency();
  std::vector<std::thread> threads;
  for (int64_t t = 0; t < count; ++t) threads.emplace_back([=] {{
    for (int64_t i = n * t / count; i < n * (t + 1) / count; ++i) {HEAVY}
  }});
  for (auto& thread : threads) thread.join();
}}"""


def compile_bare(folder: Path, name: str, source: str) -> Path:
    (folder / "bare.cc").write_text(source)
    subprocess.run([*COMPILE, folder / "bare.cc", "-o", folder / name], check=True)
    return folder / name


def compare(title: str, peer: str, library: Path, op: wb.Op, size: int) -> None:
    x, bare = np.ones(size, np.float32), ctypes.CDLL(str(library)).run
    bare.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64

    def through_ctypes() -> object:
        y = np.empty_like(x)
        bare(x.ctypes.data, y.ctypes.data, size)
        return y

    rivals = functions({peer: through_ctypes, "workbench": lambda: op(x)})
    report(title, best(rivals, 1, 30), {"workbench": 1.1})


def torch_edit(folder: Path) -> float:
    start = time.perf_counter()
    source = "at::Tensor f(at::Tensor x) { return x / (1 + x.abs()); }"
    load_inline("edit", source, functions="f", build_directory=str(folder))
    return time.perf_counter() - start


def run() -> None:
    op = wb.op(lambda x: x, name="softsign")
    op.infer(lambda x: x)
    with tempfile.TemporaryDirectory() as name:
        folder, edits = Path(name), itertools.count(1)
        os.environ["XDG_CACHE_HOME"] = name

        def edit() -> None:
            op.cpp(KERNEL.format(SOFTSIGN.format(scale := next(edits))))
            assert op(np.ones(1, np.float32)) == scale / 2

        softsign = BARE.format(SOFTSIGN.format(1))
        rivals = {
            "bare compiler": lambda: compile_bare(folder, "a.so", softsign),
            "workbench": edit,
        }
        times = best(functions(rivals), 1, 10) | {"torch load_inline": torch_edit(folder)}
        report("From a C++ edit to its result", times, {"workbench": 1.4})

        op.cpp(KERNEL.format(SOFTSIGN.format(1)))
        compare("A C++ loop on 16M elements", "ctypes", folder / "a.so", op, 16 * 2**20)
        op.cpp(BLOCKS)
        compare(
            "A compute-bound kernel",
            "std::thread",
            compile_bare(folder, "b.so", THREADS),
            op,
            2**18,
        )
