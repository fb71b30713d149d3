"""Ops that are written in PyTorch and JAX, against the same code called bare."""

from typing import Any

import jax
import torch

import workbench as wb
from benchmarks.timing import best, functions, report, statement


def gated(x: Any, w: Any) -> Any:
    return x * w + x


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, w: Any) -> Any:
        r = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x, w, r)
        return x * r * w

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        x, w, r = ctx.saved_tensors
        dx = r * (grad * w - x * r * r * (grad * w * x).mean(-1, keepdim=True))
        return dx, (grad * x * r).sum_to_size(w.shape)


def calls(title: str, bare: Any, op: Any, x: Any, target: float, wait: str = "") -> None:
    rivals = {"bare function": bare, "workbench": op}
    timers = {name: statement(f"f(x, x){wait}", f=f, x=x) for name, f in rivals.items()}
    report(title, best(timers, 200, 300), {"workbench": target})


def checking() -> None:
    """`opcheck` takes only a custom op, so it gets the same code as one."""

    @torch.library.custom_op("bench::function", mutates_args=())
    def theirs(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return RmsNorm.apply(x, w)

    def save(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs, (inputs[0].square().mean(-1, keepdim=True) + 1e-6).rsqrt())

    theirs.register_fake(lambda x, w: torch.empty_like(x))
    theirs.register_autograd(RmsNorm.backward, setup_context=save)
    args = tuple(torch.randn(shape).double().requires_grad_() for shape in ((32, 256), 256))

    def opcheck_and_gradcheck() -> None:
        torch.library.opcheck(theirs, args)
        torch.autograd.gradcheck(RmsNorm.apply, args)

    rivals = {
        "opcheck + gradcheck": opcheck_and_gradcheck,
        "wb.check": lambda: wb.check(RmsNorm, args).raise_if_failed(),
    }
    times = best(functions(rivals), 1, 2)
    report("Checking RMSNorm as an autograd.Function on 32x256", times, {"wb.check": 0.1})


def run() -> None:
    with wb.Workbench():
        op = wb.from_torch(gated)
        for requires_grad in (False, True):
            x = torch.ones(8, requires_grad=requires_grad)
            calls(f"A PyTorch op on 8 elements, {requires_grad=}", gated, op, x, 1.25)
        bare = torch.compile(lambda x, w: gated(x, w), fullgraph=True)
        ours = torch.compile(lambda x, w: op(x, w), fullgraph=True)
        calls("The same under torch.compile", bare, ours, torch.ones(8), 1.05)

        in_jax, x = wb.from_jax(gated, name="in_jax"), jax.numpy.ones(8)
        jitted = jax.jit(gated), jax.jit(lambda x, w: in_jax(x, w))
        calls("A JAX op under jax.jit", *jitted, x, 1.05, ".block_until_ready()")
        checking()
