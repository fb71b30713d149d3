"""Ordinary code for a GPU, which has never heard of the workbench."""

import torch
import triton
import triton.language as tl

assert torch.cuda.is_available()
DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.jit
def scale_kernel(x, y, n, factor, MASKED: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    v = tl.load(x + at, (at < n) | (not MASKED))
    tl.store(y + at, v * factor, at < n)


def _launch(x, y, factor, masked):
    scale_kernel[(triton.cdiv(x.numel(), 64),)](x, y, x.numel(), factor, masked)


def double(x):
    assert x.is_cuda
    x = x.contiguous()
    _launch(x, y := torch.empty_like(x), 2, True)
    return y


def unmasked(x):
    x = x.contiguous()
    _launch(x, y := torch.empty_like(x), 2, False)
    return y


def double_in_place(x):
    assert x.is_contiguous()
    scale_kernel[(triton.cdiv(x.numel(), 64),)](x, x, x.numel(), 2, True)


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        _launch(x := x.contiguous(), y := torch.empty_like(x), 3, True)
        return y

    @staticmethod
    def backward(ctx, grad):
        return double(grad)  # It is wrong.


@triton.jit
def racing_kernel(y):
    tl.store(y, tl.program_id(0))


def race():
    racing_kernel[(2,)](torch.zeros(1, device=DEVICE))
