"""Tensors on a real GPU. These alone may skip."""

import numpy as np
import pytest
import torch

import workbench as wb

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def square(bench):
    op = bench.op(lambda x: x * x, name="square")
    op.infer(lambda x: x)
    op.backward(lambda grad, out, x: 2 * x * grad)
    return op


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_torch_export_returns_results_and_gradients_to_the_device(square, dtype):
    x = torch.arange(4, device="cuda", dtype=dtype, requires_grad=True)
    y = wb.to_torch(square)(x)
    y.sum().backward()
    assert (y.device, x.grad.device, y.dtype) == (x.device, x.device, dtype)
    assert (y.tolist(), x.grad.tolist()) == ([0, 1, 4, 9], [0, 2, 4, 6])


def test_a_direct_call_refuses_a_tensor_on_the_device(square):
    with pytest.raises(wb.CallError, match="CPU"):
        square(torch.ones(2, device="cuda"))


def test_a_torch_kernel_may_compute_on_the_device(square):
    square.kernel("cuda", arrays="torch")(lambda x: x.cuda().square())
    assert square(np.arange(3.0)).tolist() == [0, 1, 4]
    assert wb.check(square, np.linspace(-1, 1, 8)).ok
