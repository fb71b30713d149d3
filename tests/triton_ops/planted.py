"""One kernel with a fault for each of several names, to be located."""

import torch
import triton
import triton.language as tl


@triton.jit
def twice(v):
    doubled = 2 * v
    return doubled


@triton.autotune([triton.Config({"B": 16}), triton.Config({"B": 32})], key=[])
@triton.jit
def kernel(x, y, n, F: tl.constexpr, B: tl.constexpr):
    block, head = tl.program_id(0), tl.program_id(1)
    rows, columns = block * B + tl.arange(0, B)[:, None], tl.arange(0, 8)[None, :]
    at, inside = (head * n + rows) * 8 + columns, rows < n
    source = at + (F == "shift") * 8
    v = tl.load(x + source, (rows < n - (F == "shift")) | (F == "overrun"), 0)
    ratio = v / v  # NaN only in lanes that are never stored.
    total = tl.zeros_like(v)
    for turn in range(2):
        total += twice(v) / 2 + (ratio - 1) * 0 * turn
    if F == "last":
        total += tl.where(block == tl.num_programs(0) - 1, v * v, 0)
    elif F == "later":
        total += block * v * v
    elif F == "head":
        total += (head == 2) * v * v
    elif F == "factor":
        total *= 1.5
    elif F == "tuning":
        total += (B == 32) * v * v
    elif F == "noise":
        total += tl.where(tl.rand(1, at) < 0.3, v * v, 0)
    elif F == "overflow":
        huge = tl.exp(tl.where(block == 1, 1000.0, 0.0) + v * 0)
        total *= huge / huge
    elif F == "masked":
        low = tl.where(block == 1, -float("inf"), 0.0)
        total += low - low
    elif F == "race":
        at = (head * n + rows % B) * 8 + columns
    elif F == "endless":
        while total.shape[0] > tl.program_id(2):
            total += 1
    tl.store(y + at, total, inside)


def double(x, fault=""):
    assert x.dim() == 4 and x.shape[3] == 8 and len(x) == 1 and x.is_contiguous()
    _, heads, n, _ = x.shape
    kernel[lambda given: (triton.cdiv(n, given["B"]), heads)](x, y := torch.empty_like(x), n, fault)
    return y


def planted(fault):
    return lambda x: double(x, fault)


def reference(x):
    return 2 * x


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, other):
        return double(x) + other

    @staticmethod
    def backward(ctx, grad):
        return double(grad.contiguous(), "factor"), grad
