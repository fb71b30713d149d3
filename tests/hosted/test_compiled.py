"""Edits reach a model under `torch.compile`."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import workbench as wb

pytestmark = pytest.mark.usefixtures("bench")
CELL = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return helper(x) * {}
    @staticmethod
    def backward(ctx, grad):
        return grad * {}
scale = wb.from_torch(Scale)
"""
RUN = (
    "x = torch.ones(2, requires_grad=True); y = model(x); y.backward(); y.item(), x.grad[0].item()"
)


def test_thirty_edits_of_forward_backward_and_helper(kernel):
    kernel.quiet(
        "import torch\ndef helper(x): return x + 0",
        CELL.format(1, 1),
        "model = torch.compile(lambda x: scale(x).sum(), fullgraph=True, backend='aot_eager')",
    )
    now = [1, 1, 0]
    for edit in range(31):
        assert kernel.run(RUN) == str((2.0 * (1 + now[2]) * now[0], float(now[1])))
        now[edit % 3] += 1
        kernel.quiet(f"def helper(x): return x + {now[2]}" if edit % 3 == 2 else CELL.format(*now))


def test_an_op_with_no_edit_costs_no_recompile():
    def define():
        return wb.from_torch(lambda x: x.sin(), name="sine")

    op, counter = define(), CompileCounterWithBackend("eager")
    model = torch.compile(lambda x: op(x) + 1, fullgraph=True, backend=counter)
    for between in (lambda: None, lambda: wb.check(op, torch.ones(3)), lambda: repr(op), define):
        model(torch.ones(3))
        between()
    model(torch.ones(3))
    assert counter.frame_count == 1


WARM = """
import os, sys
os.environ["TORCHINDUCTOR_CACHE_DIR"] = sys.argv[1]
import torch
from torch._dynamo.utils import counters

def define(factor):
    @torch.library.custom_op("warm::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2
    twice.register_fake(torch.empty_like)
    twice.register_autograd(lambda ctx, grad: grad * factor)
    return wb.from_torch(twice)

def define_plain(factor):
    return wb.from_torch(lambda x: x * factor, name="twice")

op = define(0)
model = torch.compile(lambda x: op(x), fullgraph=True)
for edit, factor in [(define, 3), (define, 4), (define_plain, 3), (define_plain, 4), (None, 3)]:
    if edit is None:  # Only the disk has the graph then.
        torch._dynamo.reset()
    (edit or define_plain)(factor)
    x = torch.ones(2, requires_grad=True)
    model(x).sum().backward()
    print(x.grad[0].item(), end=" ")
print(counters["aot_autograd"]["autograd_cache_hit"])
"""


def test_a_warm_disk_cache_serves_no_old_backward(python, tmp_path):
    assert python(WARM, tmp_path / "inductor") == "3.0 4.0 3.0 4.0 3.0 1"
