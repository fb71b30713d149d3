"""Ordinary Triton kernels, written for a GPU. The benchmarks and the tests share them."""

from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def _add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def add(x: Any, y: Any) -> Any:
    _add[(triton.cdiv(x.numel(), 1024),)](x, y, out := torch.empty_like(x), x.numel(), 1024)
    return out


@triton.jit
def _matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inner = tl.arange(0, BK)
    left, right = a + rows * k + inner[None, :], b + inner[:, None] * n + columns
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        x = tl.load(left, (rows < m) & (inner[None, :] < k - start), 0)
        y = tl.load(right, (inner[:, None] < k - start) & (columns < n), 0)
        total = tl.dot(x, y, total)
        left += BK
        right += BK * n
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def matmul(a: Any, b: Any) -> Any:
    (m, k), n = a.shape, b.shape[1]
    grid = triton.cdiv(m, 64), triton.cdiv(n, 64)
    _matmul[grid](a, b, c := a.new_empty(m, n), m, n, k, 64, 64, 32)
    return c


@triton.jit
def _softmax(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + at, at < n, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + tl.program_id(0) * n + at, powers / tl.sum(powers), at < n)


def softmax(x: Any) -> Any:
    rows, n = x.shape
    _softmax[(rows,)](x, y := torch.empty_like(x), n, triton.next_power_of_2(n))
    return y


@triton.jit
def _layer_norm(x, w, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + at, at < n, 0)
    centred = tl.where(at < n, row - tl.sum(row) / n, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5) * tl.load(w + at, at < n)
    tl.store(y + tl.program_id(0) * n + at, centred * scale, at < n)


def layer_norm(x: Any, w: Any) -> Any:
    rows, n = x.shape
    _layer_norm[(rows,)](x, w, y := torch.empty_like(x), n, triton.next_power_of_2(n))
    return y


@triton.jit
def _gelu(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n).to(tl.float32)
    tl.store(y + at, 0.5 * v * (1 + tl.erf(v * 0.7071067811865476)), at < n)


def gelu(x: Any) -> Any:
    _gelu[(triton.cdiv(x.numel(), 1024),)](x, y := torch.empty_like(x), x.numel(), 1024)
    return y


@triton.jit
def _cumsum(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < n
    tl.store(y + at, tl.cumsum(tl.load(x + at, inside, 0)), inside)


def cumsum(x: Any) -> Any:
    rows, n = x.shape
    _cumsum[(rows,)](x, y := torch.empty_like(x), n, triton.next_power_of_2(n))
    return y


@triton.jit
def _transpose(x, y, m, n, B: tl.constexpr):
    rows = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    columns = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    inside = (rows < m) & (columns < n)
    tl.store(y + columns * m + rows, tl.load(x + rows * n + columns, inside), inside)


def transpose(x: Any) -> Any:
    m, n = x.shape
    _transpose[triton.cdiv(m, 32), triton.cdiv(n, 32)](x, y := x.new_empty(n, m), m, n, 32)
    return y


@triton.jit
def _rows(base, head, rows, n, d, D: tl.constexpr):
    """Pointers to some rows of one head, and their mask."""
    at = tl.arange(0, D)[None, :]
    return base + (head * n + rows[:, None]) * d + at, (rows[:, None] < n) & (at < d)


@triton.jit
def _load_rows(base, head, rows, n, d, D: tl.constexpr):
    pointers, mask = _rows(base, head, rows, n, d, D)
    return tl.load(pointers, mask, 0)


_TILES = [{"BM": 32, "BN": 32}, {"BM": 64, "BN": 32}, {"BM": 64, "BN": 64}]


@triton.autotune(list(map(triton.Config, _TILES)), key=["n"])
@triton.jit
def _attend(
    Q, K, V, Out, L, n, d, group, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    head, rows = tl.program_id(1), tl.program_id(0) * BM + tl.arange(0, BM)
    q = _load_rows(Q, head, rows, n, d, D)
    top = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, n, BN):
        columns = start + tl.arange(0, BN)
        k = _load_rows(K, head // group, columns, n, d, D)
        v = _load_rows(V, head // group, columns, n, d, D)
        scores = tl.where(columns[None, :] < n, tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        shrink = tl.exp(top - new_top)
        total = total * shrink + tl.sum(p, 1)
        acc = acc * shrink[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    pointers, mask = _rows(Out, head, rows, n, d, D)
    tl.store(pointers, acc / total[:, None], mask)
    tl.store(L + head * n + rows, top + tl.log(total), rows < n)


@triton.jit
def _attend_backward(
    Q, K, V, G, L, Delta, DQ, DK, DV, n, d, group, scale, D: tl.constexpr, B: tl.constexpr
):
    pair, columns = tl.program_id(1), tl.program_id(0) * B + tl.arange(0, B)
    k = _load_rows(K, pair, columns, n, d, D)
    v = _load_rows(V, pair, columns, n, d, D)
    dk = tl.zeros((B, D), tl.float32)
    dv = tl.zeros((B, D), tl.float32)
    for head in range(pair * group, (pair + 1) * group):
        for start in range(0, n, B):
            rows = start + tl.arange(0, B)
            q = _load_rows(Q, head, rows, n, d, D)
            g = _load_rows(G, head, rows, n, d, D)
            scores = (
                tl.dot(q, tl.trans(k)) * scale - tl.load(L + head * n + rows, rows < n, 0)[:, None]
            )
            p = tl.where((rows[:, None] < n) & (columns[None, :] < n), tl.exp(scores), 0)
            delta = tl.load(Delta + head * n + rows, rows < n, 0)
            ds = (p * (tl.dot(g, tl.trans(v)) - delta[:, None]) * scale).to(q.dtype)
            dv += tl.dot(tl.trans(p).to(g.dtype), g)
            dk += tl.dot(tl.trans(ds), q)
            targets, inside = _rows(DQ, head, rows, n, d, D)
            tl.atomic_add(targets, tl.dot(ds, k), inside)
    pointers, mask = _rows(DK, pair, columns, n, d, D)
    tl.store(pointers, dk, mask)
    tl.store(_rows(DV, pair, columns, n, d, D)[0], dv, mask)


class Attention(torch.autograd.Function):
    """Flash attention with grouped heads."""

    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, v: Any) -> Any:
        batch, heads, n, d = q.shape
        assert q.dtype == k.dtype == v.dtype != torch.float64 and 0 < d <= 128
        assert k.shape == v.shape == (batch, k.shape[1], n, d) and heads % k.shape[1] == 0
        assert batch * heads < 2**16
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out, logs = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
        ctx.sizes = n, d, heads // k.shape[1], d**-0.5, max(16, triton.next_power_of_2(d))
        _attend[lambda given: (triton.cdiv(n, given["BM"]), batch * heads)](
            q, k, v, out, logs, *ctx.sizes
        )
        ctx.save_for_backward(q, k, v, out, logs)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        q, k, v, out, logs = ctx.saved_tensors
        delta = (grad.float() * out).sum(-1).contiguous()
        dq, dk, dv = (
            torch.zeros_like(q, dtype=torch.float32),
            torch.empty_like(k),
            torch.empty_like(v),
        )
        grid = triton.cdiv(q.shape[2], 32), len(k) * k.shape[1]
        _attend_backward[grid](q, k, v, grad.contiguous(), logs, delta, dq, dk, dv, *ctx.sizes, 32)
        return dq.to(q.dtype), dk, dv


def attention(q: Any, k: Any, v: Any) -> Any:
    return Attention.apply(q, k, v)


def exact_attention(q: Any, k: Any, v: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
