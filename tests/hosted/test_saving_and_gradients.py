"""Saving ops in PyTorch and JAX, their reproducers, and backward rules that skip frozen inputs."""

import subprocess
import sys

import pytest
import torch

import workbench as wb

CELL = """
import functools, torch, jax, jax.numpy as jnp
import torch.nn.functional as F
from torch import nn

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2

class Block(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.linear, self.gain = nn.Linear(n, n), 2.0
        self.register_buffer("shift", torch.randn(n))

    def forward(self, x):
        return self.gain * F.silu(self.linear(cube(x))) + self.shift

@torch.library.custom_op("saved::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2

@halve.register_fake
def _(x):
    return torch.empty_like(x)

halve.register_autograd(lambda ctx, g: g / 2)

@jax.custom_vjp
def clipped(x):
    return jnp.sin(x)

clipped.defvjp(lambda x: (clipped(x), x), lambda x, g: (g * jnp.cos(x),))

@wb.from_jax
@functools.partial(jax.jit, static_argnames="n")
def powered(x, n=2):
    return clipped(x) ** n

cube, block, halved = wb.from_torch(Cube), wb.from_torch(Block(9)), wb.from_torch(halve)
for op in (cube, block, halved):
    op.example(torch.linspace(-1, 1, 18).view(2, 9))
"""
CALLS = """
import torch, jax
x = torch.ones(9, requires_grad=True)
y = wb.registry.Block(wb.registry.halve(x)).sum()
print(y.item(), torch.autograd.grad(y, x), jax.grad(wb.registry.powered)(1.0))
"""


def test_they_are_saved_as_a_module_that_behaves_the_same(kernel, tmp_path, python):
    kernel.quiet(CELL)
    kernel.run(f"wb.save([block, halved, powered], {str(tmp_path / 'ops.py')!r})")
    assert python(f"wb.load({str(tmp_path / 'ops.py')!r}){CALLS}") == kernel.run(CALLS)
    for command in (["workbench", "check", "--effort", "0.2"], ["ruff", "check", "--isolated"]):
        subprocess.run([sys.executable, "-m", *command, "ops.py"], cwd=tmp_path, check=True)


def test_a_reproducer_of_code_that_is_no_op(kernel):
    kernel.quiet(CELL.replace("3 * g", "2 * g"))
    kernel.quiet(
        "scripts = [wb.check(each, torch.ones(2, 9)).reproducer() for each in (Cube, block)]"
    )
    for index in (0, 1):
        kernel.run(f"exec(scripts[{index}])", fails="CheckError")
    kernel.quiet(CELL, "exec(scripts[0]); exec(scripts[1])")


BACKWARD = """
void backward(wb::In<float> g, wb::In<float> y, wb::In<float> x, wb::In<float> w, wb::Out<float> dx, wb::Out<float> dw) {
  for (int64_t i = 0; i < x.size; ++i) dx[i] = g[i] * w[i] * (dw ? 1 : 10);
  if (dw) for (int64_t i = 0; i < x.size; ++i) dw[i] = g[i] * x[i];
}"""


@pytest.mark.parametrize("hosted", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("in_cpp", [False, True])
def test_a_frozen_weight_costs_no_gradient(bench, hosted, compiled, in_cpp):
    op = (wb.from_torch if hosted else wb.op)(lambda x, w: x * w, name="product")
    op.infer(lambda x, w: x)
    if in_cpp:
        op.cpp(BACKWARD, backward=True)
    else:
        op.backward(
            lambda g, y, x, w, *, needs_grad: (
                (g * w, g * x) if needs_grad[1] else (10 * g * w, None)
            )
        )
    function = op if hosted else wb.to_torch(op)
    function = (
        torch.compile(lambda x, w, f=function: f(x, w), backend="aot_eager", fullgraph=True)
        if compiled
        else function
    )
    for frozen, expected in ((False, 2), (True, 20)):
        x, w = torch.ones(3, requires_grad=True), torch.full((3,), 2.0, requires_grad=not frozen)
        function(x, w).sum().backward()
        assert x.grad[0] == expected and (frozen or w.grad[0] == 1)


def test_a_forward_kernel_passes_the_gradient_check(bench):
    op = wb.from_torch(lambda x: x * x, name="squares")
    op.kernel("numpy", arrays="numpy")(lambda x: x * x)
    wb.check(op, (torch.randn(3, 4),), effort=0.1).raise_if_failed()


def test_what_was_attached_later_is_saved_and_constants_keep_their_dtype(python):
    assert (
        python("""
        import functools, torch
        torch.set_default_dtype(torch.float64)
        STEP = torch.tensor([1e-50])
        NOISE = torch.normal(0.0, 1.0, (1,))

        @functools.singledispatch
        def gain(x): return x
        @gain.register
        def _(x: torch.Tensor): return 3 * x

        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x): return gain(x) * STEP + 0 * NOISE
            @staticmethod
            def backward(ctx, g): return g
        def mended(ctx, g): return 7 * g
        Scale.backward = staticmethod(mended)

        state = torch.get_rng_state()
        wb.save(wb.from_torch(Scale), "saved.py")
        torch.set_default_dtype(torch.float32)
        x = torch.ones(1, dtype=torch.float64, requires_grad=True)
        (y := wb.Workbench().load("saved.py").Scale(x)).backward()
        print(f"{y.item():g}", x.grad.item(), torch.equal(state, torch.get_rng_state()))
    """)
        == "3e-50 7.0 True"
    )
