"""Autograd objects to a write in place exactly when a gradient depends on the old values."""

import numpy as np
import pytest
import torch

import workbench as wb

MODIFIED = "modified by an inplace operation"


def by_backward(function, x):
    function(x := x.clone().requires_grad_()).backward()
    return x.grad


@pytest.mark.parametrize("gradient", [by_backward, lambda f, x: torch.func.grad(f)(x)])
def test_only_what_a_rule_reads_is_saved(bench, gradient):
    op = bench.op(lambda x: 2 * x, name="f")
    op.infer(lambda x: x)
    layer, x = wb.to_torch(op), torch.tensor([-1.0, 1.0])

    def overwriting(t):
        y = layer(inner := t + 0)
        inner.zero_()
        return torch.nn.ReLU(inplace=True)(y).sum()

    op.backward(lambda grad, out, x: np.full(x.shape, 2, out.dtype) * grad)
    assert gradient(overwriting, x).tolist() == [0, 2]
    for rule in (lambda grad, out, x: 2 * grad + 0 * out, lambda grad, out, x: 2 * grad + 0 * x):
        op.backward(rule)
        with pytest.raises(RuntimeError, match=MODIFIED):
            gradient(overwriting, x)


def test_each_output_and_input_counts_by_itself(bench):
    op = bench.op(lambda w, x: (x + w, np.exp(x)), name="f", outputs=("sum", "exp"))
    op.backward(lambda grads, outs, x, w: (grads[0], grads[0] + grads[1] * outs[1] + 0 * w))
    x = torch.zeros(2, requires_grad=True)
    result = wb.to_torch(op)(x=x, w=torch.ones(2))
    (result.sum.relu_() + result.exp).sum().backward()
    assert x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("traced", [False, True])
def test_a_direct_calls_write_is_noticed(bench, traced):
    op = bench.op(lambda x: x.fill(5), name="fill", mutates="x")
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    call = wb.trace(op, np.ones(2, np.float32)) if traced else op
    loss = (w * x).sum()
    call(x)
    with pytest.raises(RuntimeError, match=MODIFIED):
        loss.backward()
