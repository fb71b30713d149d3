"""Ops in PyTorch and Triton, on a real GPU."""

import pytest
import torch
import triton
import triton.language as tl

import workbench as wb

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        assert x.is_cuda
        ctx.save_for_backward(x)
        ctx.factor = int(factor)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return ctx.factor * grad * ctx.saved_tensors[0] ** 2, None


@triton.jit
def _affine(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(y + at, v.to(tl.float32) * 1.7, at < n)


def affine(x, dtype=None):
    y = torch.empty(x.shape, dtype=dtype or x.dtype, device=x.device)
    _affine[(triton.cdiv(x.numel(), 256),)](x.contiguous(), y, x.numel(), 256)
    return y


@pytest.mark.parametrize(("factor", "failed"), [("3", []), ("2", ["gradient"])])
def test_a_check_makes_its_cases_on_the_device(factor, failed):
    assert wb.check(Cube, (torch.randn(4, 8, device="cuda"), factor)).failed == failed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_the_interpreter_rounds_as_the_device_does(bench, dtype):
    op, x = wb.from_torch(affine), 100 * torch.randn(10_000)
    assert torch.equal(op(x, dtype).float(), op(x.cuda(), dtype).float().cpu())


def test_timeit_ranks_a_real_triton_kernel(bench):
    timings = wb.timeit(affine, torch.ones(2**24, device="cuda"), reference=lambda x: x * 1.7)
    assert not timings[0].unranked and 1e9 < timings[0].bytes_per_second < 2e13


def test_a_layer_on_the_device_is_recorded_and_trains_with_a_triton_kernel(bench, tmp_path):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return x * 1.7

    op, x = wb.capture(Layer), torch.ones(8, device="cuda", requires_grad=True)
    op.kernel("triton")(lambda x: affine(x))
    with wb.record(op, compare=True) as calls:
        Layer()(x).sum().backward()
    assert calls.worst.error < 1e-6 and calls[0].args[0].is_cuda
    torch.testing.assert_close(x.grad, torch.full_like(x, 1.7))
    op.save_examples(tmp_path / "calls.safetensors")
    op.load_examples(tmp_path / "calls.safetensors")
    wb.check(op).raise_if_failed()
