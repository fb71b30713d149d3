"""Plain C++ loops for common layers, against PyTorch's own ops, Numba and `torch.compile`."""

import functools
import math
import os
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F

import workbench as wb
from benchmarks.timing import best, functions, report

#: The parameters and the rows of a kernel on one thread, and of one on all.
ALONE = "", "0", "x.shape[0]"
SHARED = "wb::Block b, ", "x.shape[0] * b.index / b.count", "x.shape[0] * (b.index + 1) / b.count"
KERNEL = """
void kernel({0}wb::In<float> x, {others}wb::Out<float> y) {{
  const int64_t n = x.shape[1];
  for (int64_t row = {1}; row < {2}; ++row) {{
    const float* in = x.data + row * n;
    float* out = y.data + row * n;
    {body}
  }}
}}"""
EACH = "for (int64_t i = 0; i < n; ++i)"
SUM = "\n#pragma omp simd reduction(+ : sum)\n" + EACH
RMS_NORM_BACKWARD = f"""
void kernel(wb::In<float> g, wb::In<float> y, wb::In<float> x, wb::In<float> w,
            wb::Out<float> dx, wb::Out<float> dw) {{
  const int64_t n = w.size;
  {EACH} dw[i] = 0;
  for (int64_t at = 0; at < x.size; at += n) {{
    float squares = 0, dot = 0;
#pragma omp simd reduction(+ : squares, dot)
    {EACH} {{
      squares += x[at + i] * x[at + i];
      dot += g[at + i] * w[i] * x[at + i];
    }}
    const float r = 1 / std::sqrt(squares / n + 1e-6f), k = r * r * dot / n;
    {EACH} {{
      dx[at + i] = r * (g[at + i] * w[i] - x[at + i] * k);
      dw[i] += g[at + i] * x[at + i] * r;
    }}
  }}
}}"""


class Layer(NamedTuple):
    in_torch: Callable[..., Any]
    #: The inputs after `x`, each with its rank.
    others: dict[str, int]
    cpp: str
    #: Of one row, for Numba.
    row: Callable[..., None]


def gelu(x: Any, y: Any, *_: Any) -> None:
    for i, v in enumerate(x):
        inner = np.float32(0.7978845608) * (v + np.float32(0.044715) * v * v * v)
        y[i] = np.float32(0.5) * v * (np.float32(1) + math.tanh(inner))


def softmax(x: Any, y: Any, *_: Any) -> None:
    y[:] = np.exp(x - x.max())
    y /= y.sum()


def rms_norm(x: Any, y: Any, w: Any, _: Any) -> None:
    total = np.float32(0)
    for v in x:
        total += v * v
    y[:] = x * np.float32(1 / math.sqrt(total / len(x) + 1e-6)) * w


def layer_norm(x: Any, y: Any, w: Any, b: Any) -> None:
    y[:] = (x - np.float32(x.mean())) * np.float32(1 / math.sqrt(x.var() + 1e-5)) * w + b


def swiglu(x: Any, y: Any, up: Any, _: Any) -> None:
    for i, v in enumerate(x):
        y[i] = v / (np.float32(1) + math.exp(-v)) * up[i]


LAYERS = {
    "GELU": Layer(
        lambda x: F.gelu(x, approximate="tanh"),
        {},
        f"""{EACH} {{
          const float v = in[i];
          out[i] = 0.5f * v * (1 + std::tanh(0.7978845608f * (v + 0.044715f * v * v * v)));
        }}""",
        gelu,
    ),
    "softmax": Layer(
        lambda x: x.softmax(-1),
        {},
        f"""float top = -INFINITY, sum = 0;
        #pragma omp simd reduction(max : top)
        {EACH} top = std::max(top, in[i]);
        {SUM} sum += out[i] = std::exp(in[i] - top);
        const float scale = 1 / sum;
        {EACH} out[i] *= scale;""",
        softmax,
    ),
    "RMSNorm": Layer(
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        {"w": 1},
        f"""float sum = 0;
        {SUM} sum += in[i] * in[i];
        const float scale = 1 / std::sqrt(sum / n + 1e-6f);
        {EACH} out[i] = in[i] * scale * w[i];""",
        rms_norm,
    ),
    "LayerNorm": Layer(
        lambda x, w, bias: F.layer_norm(x, w.shape, w, bias),
        {"w": 1, "bias": 1},
        f"""float sum = 0, squares = 0;  // About the first element, so that little cancels.
        #pragma omp simd reduction(+ : sum, squares)
        {EACH} sum += in[i] - in[0], squares += (in[i] - in[0]) * (in[i] - in[0]);
        const float shift = sum / n, mean = in[0] + shift;
        const float scale = 1 / std::sqrt(squares / n - shift * shift + 1e-5f);
        {EACH} out[i] = (in[i] - mean) * scale * w[i] + bias[i];""",
        layer_norm,
    ),
    "SwiGLU": Layer(
        lambda x, up: F.silu(x) * up,
        {"up": 2},
        f"{EACH} out[i] = in[i] / (1 + std::exp(-in[i])) * up[row * n + i];",
        swiglu,
    ),
}


def inputs(layer: Layer, rows: int) -> list[Any]:
    return [torch.randn((rows, 1024)[-rank:]) for rank in (2, *layer.others.values())]


def in_cpp(name: str, layer: Layer, threads: int) -> wb.Op:
    firsts = (lambda x: x, lambda x, w: x, lambda x, w, b: x)
    op = wb.op(firsts[len(layer.others)], name=f"{name}_{threads}")
    op.infer(op.__wrapped__)
    others = "".join(f"wb::In<float> {each}, " for each in layer.others)
    op.cpp(KERNEL.format(*(ALONE if threads == 1 else SHARED), others=others, body=layer.cpp))
    return op


def in_numba(layer: Layer, threads: int) -> Callable[..., Any]:
    row = numba.njit(layer.row, fastmath={"reassoc"}, error_model="numpy")

    @numba.njit(parallel=threads > 1)
    def rows(x: Any, a: Any, b: Any) -> Any:
        y = np.empty_like(x)
        for i in numba.prange(len(x)):
            row(x[i], y[i], a[i % len(a)], b[0])
        return y

    return lambda x, *rest: rows(x, *map(np.atleast_2d, (*rest, x, x)[:2]))


def compare(name: str, layer: Layer, threads: int) -> float:
    tensors = inputs(layer, 512)
    arrays = [each.numpy() for each in tensors]
    rivals = {
        "PyTorch": functools.partial(layer.in_torch, *tensors),
        "workbench": functools.partial(in_cpp(name, layer, threads), *arrays),
        "Numba": functools.partial(in_numba(layer, threads), *arrays),
        "torch.compile": functools.partial(torch.compile(layer.in_torch), *tensors),
    }
    for call in rivals.values():
        np.testing.assert_allclose(call(), rivals["PyTorch"](), 1e-4, 1e-5)
    times = best(functions({k: rivals[k] for k in ("PyTorch", "workbench")}), 100, 30)
    times |= best(functions({k: rivals[k] for k in ("Numba", "torch.compile")}), 10, 10)
    report(f"{name} on 512x1024, threads: {threads}", times, {"workbench": 0.8})
    return times["workbench"] / times["PyTorch"]


def bandwidth(threads: int) -> None:
    """Against a copy into new memory on as many threads, which moves the same bytes."""
    times = {}
    for name, layer in LAYERS.items():
        tensors, op = inputs(layer, 32 * 1024), in_cpp(name, layer, threads)
        moved = sum(each.nbytes for each in (*tensors, tensors[0]))
        copy = in_cpp("copy", Layer(abs, {}, f"{EACH} out[i] = in[i];", gelu), threads)
        arrays = [each.numpy() for each in tensors]
        rivals = {name: functools.partial(op, *arrays), "copy": functools.partial(copy, arrays[0])}
        found = best(functions(rivals), 1, 8)
        times[name] = moved / found[name] / (2 * tensors[0].nbytes / found["copy"])
    shares = ", ".join(f"{name} {share:.0%}" for name, share in times.items())
    rate = 2 * tensors[0].nbytes / found["copy"] / 1e9
    print(f"Share of a copy's {rate:.1f} GB/s on 128 MB, threads: {threads}: {shares}")


def training() -> None:
    layer, op = LAYERS["RMSNorm"], in_cpp("trained", LAYERS["RMSNorm"], 1)
    op.cpp(RMS_NORM_BACKWARD, backward=True)
    tensors, upstream = [t.requires_grad_() for t in inputs(layer, 512)], torch.randn(512, 1024)

    def step(function: Any) -> Any:
        return torch.autograd.grad(function(*tensors), tensors, upstream)

    sides = {"PyTorch": layer.in_torch, "workbench": wb.to_torch(op)}
    torch.testing.assert_close(*map(step, sides.values()), rtol=1e-4, atol=1e-4)
    rivals = functions({name: functools.partial(step, each) for name, each in sides.items()})
    report("RMSNorm forward and backward, from PyTorch", best(rivals, 10, 20), {"workbench": 0.5})


def run() -> None:
    before = torch.get_num_threads()
    with wb.Workbench():
        for threads in dict.fromkeys([len(os.sched_getaffinity(0)), 1]):
            torch.set_num_threads(threads)
            torch.compiler.reset()
            ratios = [compare(name, layer, threads) for name, layer in LAYERS.items()]
            mean = statistics.geometric_mean(ratios)
            print(
                f"\nGeometric mean: {mean:.2f}x  target 0.5x: {'met' if mean <= 0.5 else 'MISSED'}"
            )
            bandwidth(threads)
        training()
    torch.set_num_threads(before)
