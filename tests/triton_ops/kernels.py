"""Triton ops, each of which is correct until it is given the name of a fault."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _softmax(x_ptr, y_ptr, stride, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row = tl.program_id(0) if FAULT == "narrow" else tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns <= n if FAULT == "off by one" else columns < n
    if FAULT == "no mask":
        x = tl.load(x_ptr + row * stride + columns)
        x = tl.where(mask, x, -float("inf"))
    elif FAULT == "no other":
        x = tl.load(x_ptr + row * stride + columns, mask=mask)
    else:
        other = 0.0 if FAULT == "zeros in the maximum" else -float("inf")
        x = tl.load(x_ptr + row * stride + columns, mask=mask, other=other)
    if FAULT == "late cast":
        x = x * 256 / 256
    x = x.to(tl.float32)
    e = tl.exp(x if FAULT == "unstable" else x - tl.max(x, 0))
    if FAULT == "zeros in the maximum":
        e = tl.where(mask, e, 0)
    tl.store(y_ptr + row * n + columns, e / tl.sum(e, 0), mask=mask)


def softmax(x, fault=""):
    assert x.is_cuda and x.ndim == 2
    is_kept = fault == "strided" or (fault == "dense rows" and x.stride(1) == 1 and x.stride(0))
    x = x if is_kept else x.contiguous()
    y, (rows, n) = torch.empty(x.shape, dtype=x.dtype, device="cuda"), x.shape
    most = {"one block": 256, "capped block": 2**16}.get(fault, 2**20)
    block = min(most, triton.next_power_of_2(n))
    with torch.cuda.device(x.device):
        _softmax[(min(rows, 64) if fault == "short grid" else rows,)](
            x, y, n if fault == "dense rows" else x.stride(0), n, block, fault
        )
    return y


@triton.autotune(
    [triton.Config({"BLOCK": n}) for n in (16, 64, 512)], key=["n"], reset_to_zero=["out"]
)
@triton.jit
def _total(x, out, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * (
        64 if FAULT == "one configuration" and BLOCK > 64 else BLOCK
    ) + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x + at, mask=at < n, other=0).to(tl.float32))
    if FAULT == "race":
        tl.store(out, tl.load(out) + part)
    else:
        tl.atomic_add(out, part)


_forgetful = triton.autotune(_total.configs, key=["n"])(_total.fn)


def total(x, fault=""):
    out, n = (torch.empty if fault == "not zeroed" else torch.zeros)((), device=x.device), x.numel()
    kernel = _forgetful if fault == "no reset" else _total
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x.contiguous(), out, n, fault)
    return out.to(x.dtype)


@triton.jit
def _add(x, y, out, stride, n, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    other = tl.load(y + at // n * stride + at % n, at < size)
    tl.store(out + at, tl.load(x + at, at < size) + other, at < size)


def add(x, y, fault=""):
    assert x.ndim == 2 and y.shape in (x.shape, (1, x.shape[1]))
    x, y, out = x.contiguous(), y.contiguous(), x.new_empty(x.shape)
    stride = y.stride(0) if len(y) > 1 or fault == "no broadcast" else 0
    programs = min(triton.cdiv(x.numel(), 1024), 132 if fault == "capped grid" else 2**30)
    _add[(programs,)](x, y, out, stride, x.shape[1], x.numel(), 1024)
    return out


@triton.jit
def _scale(x, w, y, n, BLOCK: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + row * n + at, tl.load(x + row * n + at, at < n) * tl.load(w + at, at < n), at < n)


@triton.jit
def _scale_backward(g, x, dw, rows, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], x.dtype.element_ty if FAULT == "half sum" else tl.float32)
    for row in range(rows):
        mask = at < n + (FAULT == "backward overrun")
        total += (tl.load(g + row * n + at, mask) * tl.load(x + row * n + at, mask)).to(total.dtype)
    tl.store(dw + at, total, at < n)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, fault):
        assert x.ndim == 2 and w.shape == x.shape[1:]
        x, w, ctx.fault = x.contiguous(), w.contiguous(), fault
        ctx.save_for_backward(x, w)
        _scale[len(x), triton.cdiv(len(w), 32)](x, w, y := torch.empty_like(x), len(w), 32)
        return y

    @staticmethod
    def backward(ctx, g):
        (x, w), g = ctx.saved_tensors, g if ctx.fault == "strided gradient" else g.contiguous()
        _scale_backward[(triton.cdiv(len(w), 32),)](
            g, x, dw := torch.empty_like(w), *x.shape, 32, ctx.fault
        )
        return g * w, dw, None


@triton.jit
def _nll(x, labels, losses, n, BLOCK: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    label = tl.load(labels + row)
    if label == -100:
        tl.store(losses + row, 0)
        return
    scores = tl.load(x + row * n + at, at < n, -float("inf")).to(tl.float32)
    top = tl.max(scores)
    picked = tl.sum(tl.where(at == label, scores, 0))
    tl.store(losses + row, libdevice.log(tl.sum(tl.exp(scores - top))) + top - picked)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, labels, reduction, fault):
        assert x.ndim == 2 and labels.shape == x.shape[:1] and reduction in ("sum", "none")
        x, labels, losses = (
            x.contiguous(),
            labels.contiguous(),
            x.new_empty(len(x), dtype=torch.float32),
        )
        for start in range(0, len(x), 32):
            chunk, first = x[start : start + 32], 0 if fault == "first labels" else start
            _nll[(len(chunk),)](
                chunk,
                labels[first:],
                losses[start:],
                x.shape[1],
                triton.next_power_of_2(x.shape[1]),
            )
        ctx.save_for_backward(x, labels)
        ctx.fault = fault
        return (losses.sum() if reduction == "sum" else losses).to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        x, labels = ctx.saved_tensors
        p = x.softmax(-1).half().to(x.dtype) if ctx.fault == "confident" else x.softmax(-1)
        slope = (p - (torch.arange(x.shape[1]) == labels[:, None]).to(x.dtype)) * (labels != -100)[
            :, None
        ]
        return (
            slope * (g.flatten()[0] if ctx.fault == "even upstream" else g.reshape(-1, 1)),
            None,
            None,
            None,
        )


@triton.jit
def _locked(x, out, lock, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x + at, at < n, 0).to(tl.float32))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out, tl.load(out) + part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def locked_total(x, fault=""):
    out, lock = torch.zeros(()), torch.zeros(1, dtype=torch.int32)
    _locked[(triton.cdiv(x.numel(), 16),)](x.contiguous(), out, lock, x.numel(), 16)
    return out.to(x.dtype)


@triton.jit
def _matmul(a, b, c, m, n, k, B: tl.constexpr, FAULT: tl.constexpr):
    down, across = tl.program_id(0), tl.program_id(1)
    if FAULT == "short group" and tl.num_programs(0) > 8:
        place = down * tl.num_programs(1) + across
        group, place = place // (8 * tl.num_programs(1)), place % (8 * tl.num_programs(1))
        down, across = 8 * group + place % 8, place // 8
    inner = tl.arange(0, B)
    rows, columns = down * B + inner, across * B + inner
    total = tl.zeros((B, B), tl.float32)
    for start in range(0, k - (FAULT == "last column"), B):
        at = start + inner
        left = tl.load(
            a + rows[:, None] * k + at[None, :], (rows[:, None] < m) & (at[None, :] < k), 0
        )
        right = tl.load(
            b + at[:, None] * n + columns[None, :], (at[:, None] < k) & (columns[None, :] < n), 0
        )
        total += tl.dot(left, right)
        if FAULT == "reshaped":
            total = tl.sum(total, 0)
    tl.store(
        c + rows[:, None] * n + columns[None, :],
        total,
        (rows[:, None] < m) & (columns[None, :] < n),
    )


def matmul(a, b, fault=""):
    (m, k), (same, n) = a.shape, b.shape
    assert k == same and a.dtype == b.dtype
    _matmul[triton.cdiv(m, 16), triton.cdiv(n, 16)](
        a.contiguous(), b.contiguous(), c := a.new_empty(m, n), m, n, k, 16, fault
    )
    return c


@triton.jit
def _smooth(x, y, n, EVEN: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    here = tl.load(x + at) if EVEN else tl.load(x + at, at < n, 0)
    tl.store(y + at, (here + tl.load(x + at - 1, (at > 0) & (at < n), 0)) / 2, at < n)


def smooth(x, steps, fault=""):
    assert x.ndim == 1 and steps > 0
    x, n = x.contiguous(), len(x)
    for step in range(steps):
        y = x if step and fault == "one buffer" else torch.empty_like(x)
        _smooth[(triton.cdiv(n, 64),)](x, y, n, n % (32 if fault == "half even" else 64) == 0, 64)
        x = y
    return x


@triton.jit
def _in_place(x, n, SQUARES: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n)
    tl.store(x + at, values * values if SQUARES else tl.abs(values), at < n)


def in_place(x, squares, **options):
    kernel, y = triton.autotune(_total.configs[:2], ["n"], **options)(_in_place), x.flatten() + 0
    kernel[lambda meta: (triton.cdiv(len(y), meta["BLOCK"]),)](y, len(y), squares)
    return y


@triton.jit
def _segments(x, offsets, y, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.load(offsets + row) + tl.arange(0, BLOCK)
    tl.store(y + row, tl.sum(tl.load(x + at, at < tl.load(offsets + row + 1), 0)))


def segment_sums(x, offsets):
    """Its block goes by the mean length."""
    assert x.ndim == 1 and offsets[0] == 0 and offsets[-1] == len(x) and len(offsets) > 1
    y = x.new_empty(len(offsets) - 1)
    block = max(32, triton.next_power_of_2(4 * triton.cdiv(len(x), len(y))))
    _segments[(len(y),)](x.contiguous(), offsets.contiguous(), y, block)
    return y


@triton.jit
def _tally(places, counts):
    tl.atomic_add(counts + tl.load(places + tl.program_id(0)), 1)


def tally(places, size):
    places, counts = places.flatten().contiguous(), torch.zeros(size, dtype=torch.int32)
    _tally[(len(places),)](places, counts)
    return counts


@triton.jit
def _mean(x, y, n):
    total = tl.zeros([], x.dtype.element_ty)
    for i in range(n):
        total += tl.load(x + i)
    tl.store(y, total.to(tl.float32) / n)


def mean(x):
    assert x.dtype != torch.bfloat16 and x.ndim == 1
    _mean[(1,)](x.contiguous(), y := x.new_empty(()), len(x))
    return y


@triton.jit
def _masked_mean(x, keep, y, n, BLOCK: tl.constexpr):
    total, count = 0.0, 0.0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        kept = tl.load(keep + at, at < n, 0) != 0
        count += tl.sum(kept.to(tl.float32))
        total += tl.sum(tl.where(kept, tl.load(x + at, kept, 0) - total, 0)) / count
    tl.store(y, total)


def masked_mean(x, keep):
    """It divides by zero if the whole first block is masked."""
    assert x.dtype == torch.float32 and x.ndim == 1 and keep.shape == x.shape and keep.any()
    _masked_mean[(1,)](x.contiguous(), keep.contiguous(), y := x.new_empty(()), len(x), 64)
    return y


@triton.jit
def _row_blocks(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    for _ in range(30):
        tl.store(y + at, tl.load(x + at, tl.arange(0, BLOCK) < n), tl.arange(0, BLOCK) < n)


def slow_copy(x):
    """It is slow to interpret at any size, and stops after one block."""
    (rows, n), y = x.shape, torch.zeros(x.shape, dtype=x.dtype)
    _row_blocks[(rows,)](x.contiguous(), y, n, 512)
    return y


@triton.jit
def _by_rows(x, y, width, AXIS: tl.constexpr, SPREAD: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tl.program_id(AXIS), tl.program_id(1 - AXIS) * BLOCK + tl.arange(0, BLOCK)
    start = row * width * SPREAD // SPREAD if SPREAD > 1 else row.to(tl.int64) * width
    tl.store(y + start + column, -tl.load(x + start + column, column < width), column < width)


def negated(x, fault=""):
    """Both faults need a tensor that is too large to interpret."""
    rows, width = x.shape
    y, axis = x.new_empty(x.shape), int(fault == "rows last")
    grid = (rows, triton.cdiv(width, 64))[:: -1 if axis else 1]
    _by_rows[grid](x.contiguous(), y, width, axis, 8 if fault == "wraps early" else 1, 64)
    return y
