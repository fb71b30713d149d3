"""The interpreter gives what a real GPU does."""

import pytest
import torch

import workbench as wb
from workbench.interpreter.detection import interpreted

from ..triton_ops import expressions
from ..triton_ops.programs import PROGRAMS, assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def on_both(launch, args):
    moved = [each.cuda() if isinstance(each, torch.Tensor) else each for each in args]
    return interpreted(launch)(*args), launch(*moved).cpu()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    assert_close(*on_both(*PROGRAMS[name][:2]))


@pytest.mark.parametrize("dtype", expressions.DTYPES)
def test_random_expressions(dtype, tmp_path):
    torch.testing.assert_close(*on_both(*expressions.make(dtype, tmp_path)[:2]), rtol=0, atol=0)


def test_cuda_stays_cuda_in_an_op_with_no_cuda_argument(bench):
    add = PROGRAMS["add"][0]
    op = wb.from_torch(lambda n: add(*torch.ones(2, n, device="cuda")), name="twos")
    assert op(8).device.type == "cuda" and op(8).sum() == 16


def test_recording_neither_waits_nor_breaks_a_graph(bench):
    op, x = wb.from_torch(lambda x: x.log(), name="log"), torch.ones(8, device="cuda")
    with pytest.warns(Warning, match="a CUDA graph"), wb.record(op) as calls:
        op(x)
        torch.cuda.set_sync_debug_mode("error")
        try:
            op(x), op(-x)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = op(x)
    graph.replay()
    assert not y.any() and [call.args[0][0].item() for call in calls] == [1, -1]
