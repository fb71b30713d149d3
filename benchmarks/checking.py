"""The time that `wb.check` takes, against PyTorch's checkers and against the example's size."""

import functools
import subprocess
import sys
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks.timing import best, functions, report

#: It prints how far a check raises the memory of the caller and its worker together, in bytes.
_PEAK = """
import sys, threading, psutil, torch, workbench as wb
def used():
    try:
        return sum(p.memory_full_info().pss for p in (here, *here.children()))
    except psutil.Error:
        return 0
def watch():
    while not done.wait(0.005):
        seen.append(used())
here, done, width = psutil.Process(), threading.Event(), int(sys.argv[1])
wb.check(torch.neg, (torch.ones(2),), effort=0.01)
layer = torch.nn.Linear(width, width)
seen = [used()]
threading.Thread(target=watch, daemon=True).start()
wb.check(layer, (torch.randn(2, width),)).raise_if_failed()
done.set()
print(max(seen) - seen[0])
"""


def rms_norm(x: Any, w: Any) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


def backward(grad: Any, out: Any, x: Any, w: Any) -> Any:
    r = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    dx = r * (grad * w - x * r * r * (grad * w * x).mean(-1, keepdims=True))
    return dx, (grad * x * r).sum(0)


def torch_op() -> Any:
    """The same NumPy kernel and backward."""

    @torch.library.custom_op("bench::rms_norm", mutates_args=())
    def forward(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(rms_norm(x.detach().numpy(), w.detach().numpy()))

    @torch.library.custom_op("bench::rms_norm_backward", mutates_args=())
    def back(
        g: torch.Tensor, x: torch.Tensor, w: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        dx, dw = backward(g.detach().numpy(), None, x.detach().numpy(), w.detach().numpy())
        return torch.from_numpy(dx), torch.from_numpy(dw)

    forward.register_fake(lambda x, w: torch.empty_like(x))
    back.register_fake(lambda g, x, w: (torch.empty_like(x), torch.empty_like(w)))
    forward.register_autograd(
        lambda ctx, grad: back(grad, *ctx.saved_tensors),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    return forward


def run() -> None:
    op, theirs, rng = wb.op(rms_norm), torch_op(), np.random.default_rng(0)
    op.infer(lambda x, w: x)
    op.backward(backward)

    def example(rows: int) -> tuple[Any, Any]:
        return rng.normal(size=(rows, 256)), rng.normal(size=256)

    def check(args: tuple[Any, Any]) -> None:
        wb.check(op, args).raise_if_failed()

    def opcheck_and_gradcheck() -> None:
        torch.library.opcheck(theirs, tensors)
        torch.autograd.gradcheck(theirs, tensors)

    args = example(32)
    tensors = tuple(torch.tensor(each, requires_grad=True) for each in args)
    rivals = {"opcheck + gradcheck": opcheck_and_gradcheck, "wb.check": lambda: check(args)}
    report("Checking RMSNorm on 32x256", best(functions(rivals), 1, 3), {"wb.check": 0.2})
    sizes = {
        f"{rows}x256": functools.partial(check, example(rows)) for rows in (1000, 10_000, 2**16)
    }
    report("The same on more rows", best(functions(sizes), 1, 1), {"10000x256": 12})
    for width in (2236, 7071):
        peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, str(width)]))
        ratio, title = peak / (4 * width**2), f"Checking a layer with {width**2 / 1e6:.0f}M weights"
        verdict = "met" if ratio < 10 else "MISSED"
        print(f"\n{title} peaks at {ratio:.1f}x those  target 10x: {verdict}")
