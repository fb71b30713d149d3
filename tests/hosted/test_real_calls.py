"""A check runs the call as it was made, and leaves the caller's process as it was."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers.models.llama import modeling_llama as llama

import workbench as wb
from workbench.code import wrappers

pytestmark = pytest.mark.usefixtures("bench")
torch.manual_seed(0)
X = torch.randn(3, 8)


def squaring(forward=lambda ctx, x: x * x, backward=lambda ctx, x, grad: 2 * x * grad):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(ctx, x)

        @staticmethod
        def backward(ctx, grad):
            return backward(ctx, *ctx.saved_tensors, grad)

    return Square


def remembering(ctx, x):
    remembering.x = x.clone()
    return x * x


@pytest.mark.parametrize(
    ("function", "check", "words"),
    [
        (squaring(backward=lambda ctx, x, g: None), "gradient", "no gradient for 'x'"),
        (squaring(backward=lambda ctx, x, g: x.data.mul_(2 * g)), "mutation", "input 'x'"),
        (squaring(backward=lambda ctx, x, g: g.mul_(2 * x)), "mutation", "upstream gradient"),
        (squaring(remembering, lambda ctx, x, g: 2 * remembering.x * g), "gradient", "call"),
    ],
    ids=["no gradient", "overwrites its input", "overwrites upstream", "shares a workspace"],
)
def test_a_faulty_backward_fails(bench, check_only, function, check, words):
    result = check_only(wb.from_torch(function), check, (X,), reference=torch.square, effort=0.1)
    assert result.status == "failed" and words in result.message


def test_a_wrong_second_derivative_is_a_remark():
    detached = squaring(backward=lambda ctx, x, grad: 2 * x.detach() * grad)
    result = wb.check(detached, (X,), reference=torch.square)["gradient"]
    assert result.status == "passed" and "second derivative" in result.message


def test_a_backward_that_raises_under_autocast_fails():
    op = wb.from_torch(squaring(lambda ctx, x: x @ x.T, lambda ctx, x, g: (g + g.T) @ x))
    with wb.record(op), torch.autocast("cpu", torch.bfloat16):
        op(X.clone().requires_grad_())
    assert "autocast" in wb.check(op, effort=0.1)["gradient"].message


def test_an_example_keeps_its_storage_offset():
    def from_the_start(a, b):
        return a + b.as_strided(b.shape, b.stride(), 0)

    report = wb.check(from_the_start, X.chunk(2, -1), reference=torch.add, effort=0.1)
    assert "the example fails too" in repr(report["reference"])


def test_one_buffer_for_every_result_fails():
    buffer = functools.cache(lambda shape, dtype: torch.empty(shape, dtype=dtype))

    @torch.library.custom_op("real_calls::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return torch.mul(x, 2, out=buffer(x.shape, x.dtype))

    assert "aliasing" in wb.check(doubled, (X,), effort=0.1).failed


def test_a_tensor_in_a_dataclass_is_an_input():
    @dataclasses.dataclass
    class Batch:
        rows: torch.Tensor

    report = wb.check(lambda b: b.rows[:100].sum(0), (Batch(X),), reference=lambda b: b.rows.sum(0))
    assert report.failed == ["reference"]


def test_a_module_that_ignores_its_weights_fails_against_a_module():
    class Plain(nn.LayerNorm):
        def forward(self, input):
            return F.layer_norm(input, self.normalized_shape)

    assert "reference" in wb.check(Plain(8), (X,), reference=nn.LayerNorm(8), effort=0.2).failed


def test_a_kernel_that_skips_a_childs_hook_fails():
    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(8, 8)

        def forward(self, x):
            return self.inner(x).sigmoid()

    gate, op = Gate(), wb.capture(Gate)
    gate.inner.register_forward_hook(lambda module, args, y: 3 * y)
    with wb.record(op):
        gate(X)
    op.kernel("fused")(lambda x, inner: F.linear(x, inner.weight, inner.bias).sigmoid())
    assert "reference" in wb.check(op, effort=0.1).failed


def test_an_op_for_half_precision_alone_gets_the_precision_check():
    def total(x):
        assert x.itemsize == 2
        return x.float().sum(-1).to(x.dtype)

    report = wb.check(total, (X.half(),), reference=lambda x: x.sum(-1))
    assert report.ok and report["precision"].status == "passed"


def test_errors_of_the_size_of_tf32_are_named():
    def rounded(x):
        bits = x.detach().contiguous().view(torch.int32) & -(2**13)
        return bits.view(x.dtype)

    a, b = torch.randn(2, 32, 32)
    report = wb.check(
        lambda a, b: rounded(a) @ rounded(b), (a, b), reference=torch.matmul, effort=0.05
    )
    assert "TF32" in report["reference"].message


@pytest.mark.parametrize(
    "make",
    [lambda: nn.LSTM(8, 4), lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 4))],
    ids=["LSTM", "weight_norm"],
)
def test_stock_modules_pass(make):
    wb.check(make(), (X,), effort=0.25).raise_if_failed()


@pytest.mark.parametrize("tool", [wb.check, wb.timeit])
def test_a_table_that_grows_on_demand_stays_as_it_was(tool):
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.table = 0, torch.arange(2.0)

        def forward(self, x):
            self.calls += 1
            if len(x) > len(self.table):
                self.table = torch.arange(len(x) * 1.0)
            return x + self.table[: len(x), None].to(x.dtype)

    layer = Positions()
    tool(layer, (X,))
    assert (layer.calls, layer.table.tolist()) == (0, [0, 1])


def test_a_thread_pool_changes_neither_the_report_nor_the_settings():
    state = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        here, there = (wb.check(F.dropout, (X,), executor=e, effort=0.2) for e in (None, pool))
    assert repr(here) == repr(there) and torch.backends.cuda.flash_sdp_enabled()
    assert torch.equal(torch.get_rng_state(), state)


def test_an_attention_layer_passes_and_its_cache_stays_as_it_was(bench):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    model = llama.LlamaModel(llama.LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes))
    with wb.record(attention := wb.capture(llama.LlamaAttention)):
        cache = model.eval()(torch.arange(5)[None]).past_key_values
    wb.check(attention).raise_if_failed()
    assert cache.get_seq_length() == 5


def test_the_private_parts_that_a_check_reads_are_where_they_were():
    op = torch.library.custom_op(
        "real_calls::same", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    assert wrappers.fake_function(op) is None
    op.register_fake(torch.empty_like)
    assert wrappers.fake_function(op) is torch.empty_like
    square = squaring()
    assert wrappers.function_of_node(square.apply(X.clone().requires_grad_()).grad_fn) is square
    jax.numpy.ones(1)
    assert wrappers.jax_has_started()


def test_an_input_that_the_example_does_not_train_needs_no_gradient():
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, table):
            ctx.save_for_backward(table)
            return x * table

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0], None

    args = X.clone().requires_grad_(), X[0]
    result = wb.check(Scaled, args, reference=torch.mul, effort=0.05)["gradient"]
    assert result.status == "passed" and "no gradient for 'table'" in result.message
