"""PyTorch code as people write it: calling it, checking it and training with it."""

import collections
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Function

import workbench as wb

pytestmark = pytest.mark.usefixtures("bench")
Pair = collections.namedtuple("Pair", "low high")


def randn(*shape, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)), **options)


def statuses(report, *names):
    assert report.ok, report
    return {report[name].status for name in names}


def square(factor):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return factor * grad * ctx.saved_tensors[0]

    return Square


def gradient(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


def mixed(x, scale, flip, mode, nothing, parts, *, table, bias=None):
    y = x * scale + parts[0] * table["w"] + (0 if bias is None else bias)
    y = (-y if flip else y).tanh() if mode == "tanh" else y
    return {"y": y, "ends": Pair(y * 2, parts[1].high * 3), "none": nothing, "count": 2}


def test_arguments_and_results_of_every_form():
    x = randn(3, 4)
    args = x, 0.5, True, "tanh", None, [x + 1, Pair(1, x + 2)]
    named = {"table": {"w": x[0]}, "bias": x[1]}
    op = wb.from_torch(mixed)
    torch.testing.assert_close(op(*args, **named), mixed(*args, **named))
    assert type(op(*args, **named)["ends"]) is Pair and isinstance(op, wb.Op)
    op.example(*args, **named)
    assert statuses(wb.check(op, reference=mixed), "shape", "reference", "gradient") == {"passed"}


class Modern(Function):
    @staticmethod
    def forward(x, mask, power):
        return x.masked_fill(mask, 0) ** power

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.power = inputs[2]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        x, mask = ctx.saved_tensors
        return (grad * ctx.power * x ** (ctx.power - 1)).masked_fill(mask, 0), None, None


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(3))
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad * 3


class Mixed(Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x, frozen):
        ctx.save_for_backward(frozen)
        return x * frozen

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None


@pytest.mark.parametrize(
    ("target", "args"),
    [
        (Modern, (randn(3, 4), randn(4, 3).T > 0, 3)),
        (InPlace, (randn(5),)),
        (Mixed.apply, (randn(3, 4), randn(3, 4) + 1)),
        (square(2), (randn(3, 4).bfloat16(),)),
        (lambda x: F.dropout(x, 0.3), (randn(6, 8),)),
        (lambda x: x[x > 0] * 2, (randn(9),)),
        (lambda x, at: x[at], (randn(5, 3), torch.tensor([0, 4, 2, 2]))),
        (nn.BatchNorm1d(4), (randn(6, 4),)),
    ],
)
def test_sound_code_passes_and_leaves_nothing_registered(target, args):
    state = torch.get_rng_state()
    assert statuses(wb.check(target, args), "gradient", "determinism") == {"passed"}
    assert not wb.registry and torch.equal(state, torch.get_rng_state())


def test_a_wrong_backward_is_found_with_a_call_of_tensors():
    for reference in (None, lambda x: x**2):
        report = wb.check(square(3), (randn(3, 4),), reference=reference)
        assert report.failed == ["gradient"] and "1.5 times" in report["gradient"].message
        assert isinstance(report["gradient"].case[0][0], torch.Tensor)


def test_random_ops_are_compared_under_one_seed():
    def unscaled(x):
        return F.dropout(x, 0.5) / 2

    def plain(x):
        return F.dropout(x, 0.5)

    assert wb.check(lambda x: plain(x), randn(8), reference=plain)["reference"].status == "passed"
    assert "reference" in wb.check(unscaled, randn(8), reference=plain).failed


def test_a_write_must_be_declared():
    def double(x):
        return x.mul_(2) + 1

    assert wb.check(double, randn(4)).failed == ["mutation"]
    assert wb.check(wb.from_torch(double, mutates=("x",)), randn(4)).ok


def test_a_module_has_gradients_for_its_parameters_and_keeps_its_state():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(randn(4))
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return x * square(3).apply(self.weight)

    module = Scale()
    op = wb.from_torch(module)
    report = wb.check(op, randn(3, 4))
    assert op.name == "Scale" and "'weight'" in report["gradient"].message and not report.ok
    wb.timeit(op, randn(3, 4))
    assert module.calls == 0 and module.weight.grad is None
    op(randn(3, 4)).sum().backward()
    assert module.calls == 1 and module.weight.grad is not None


def test_a_custom_op_is_held_to_what_it_declares():
    @torch.library.custom_op("hosted_tests::pad", mutates_args=())
    def pad(x: torch.Tensor) -> torch.Tensor:
        return F.pad(x, (0, 1))

    pad.register_fake(lambda x: x.new_empty(*x.shape[:-1], x.shape[-1] + 1))
    assert statuses(wb.check(torch.ops.hosted_tests.pad, randn(4)), "shape") == {"passed"}
    pad.register_fake(lambda x: x.new_empty(5))
    assert wb.check(pad, randn(4)).failed == ["shape"]

    @torch.library.custom_op("hosted_tests::bump", mutates_args=("a",))
    def bump(a: torch.Tensor, b: torch.Tensor) -> None:
        a.add_(b.neg_())

    assert "'b'" in wb.check(bump, (randn(4), randn(4)))["mutation"].message


def test_transforms_see_through_an_op():
    op, x = wb.from_torch(lambda x: x.sin() * x, name="wave"), randn(3, 4, dtype=torch.double)
    assert torch.autograd.gradgradcheck(op, x.clone().requires_grad_())
    assert torch.equal(torch.vmap(op)(x), op(x))
    model = type("Model", (nn.Module,), {"forward": lambda self, x: op(x)})()
    assert torch.equal(torch.export.export(model, (x,)).module()(x), op(x))
    product = wb.from_torch(torch.mm)
    with torch.autocast("cpu"):
        assert product(randn(2, 2), randn(2, 2)).dtype == torch.bfloat16


def test_tensors_stay_on_their_device():
    op = wb.from_torch(square(2))
    op.kernel("power")(lambda x: x**2)
    for each in (op, op.on("python")):
        assert gradient(each, torch.empty(3, device="meta")).is_meta
        with torch._subclasses.FakeTensorMode():
            assert each(torch.empty(3, device="cuda")).is_cuda


SQUARES = """template <class T> void kernel(wb::In<T> x, wb::Out<T> y, double scale) {
  for (int64_t i = 0; i < x.size; ++i) y[i] = scale * x[i] * x[i] + 100;
}"""


@pytest.mark.parametrize("kind", ["cpp", "numpy", "torch", "jax"])
def test_a_forward_kernel_trains_with_the_first_kernels_gradient(kind):
    op, x = wb.from_torch(lambda x, scale=1.0: scale * x * x, name="squares"), randn(2, 3)
    if kind == "cpp":
        op.cpp(SQUARES)
    elif kind == "torch":
        op.kernel(kind)(lambda x, scale: scale * x.detach() ** 2 + 100)
    else:
        op.kernel(kind, arrays=kind)(lambda x, scale: scale * x * x + 100)
    for caller in (op, torch.compile(lambda x, s: op(x, s), fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(caller(x, 2.0), 2 * x * x + 100)
        torch.testing.assert_close(gradient(lambda x: caller(x, 2.0), x), 4 * x)  # noqa: B023
    report = wb.check(op, x, effort=0.02)  # The example shows it.
    assert "reference" in report.failed and f"on the {kind} backend" in report["reference"].message


def test_a_backward_rule_replaces_the_librarys_gradient():
    op = wb.from_torch(lambda x: x.round(), name="rounded")
    op.backward(lambda grad, out, x: grad * 7)
    assert gradient(op, randn(3)).tolist() == [7] * 3
    assert op.vjp(randn(3))[1](torch.ones(3)).tolist() == [7] * 3


def test_revisions_diffs_timings_cards_and_pickles():
    x = torch.arange(1.0, 4)
    op = wb.from_torch(square(2))
    op.example(nn.Parameter(x))
    op(x)
    assert wb.from_torch(square(3)) is op and op.revision == 2
    assert "out[0]: float32 (3,), same values" in repr(op.diff())
    assert "gradient of x: float32 (3,), 3 of 3 values moved" in repr(op.diff())
    assert gradient(op, x).tolist() == [3, 6, 9] and "PyTorch" in repr(op)
    assert gradient(op.revisions[0], x).tolist() == gradient(op.rollback(), x).tolist() == [2, 4, 6]
    assert gradient(pickle.loads(pickle.dumps(op)), x).tolist() == [2, 4, 6]
    assert gradient(op.holder(), x).tolist() == [2, 4, 6]
    rows = wb.timeit(op)
    assert [row.revision for row in rows] == [1, 2] and rows[0].backward > rows[0].seconds
    assert all(row.seconds > 0 for row in rows) and "±" in repr(rows)
    assert bytes(wb.playground(op)._panel._plot.value).startswith(b"\x89PNG")


def test_a_name_moves_between_libraries():
    op = wb.op(lambda x: x + 1, name="step")
    op.example(nn.Parameter(torch.ones(2)))
    assert wb.from_torch(lambda x: x + 2, name="step") is op
    assert torch.equal(op(torch.zeros(1)), torch.tensor([2.0]))
    assert wb.op(lambda x: x + 3, name="step") is op
    assert isinstance(op(torch.zeros(1)), np.ndarray) and op(0.0) == 3


FILE = """
import torch
@wb.from_torch
class cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3
    @staticmethod
    def backward(ctx, grad):
        return {} * grad * ctx.saved_tensors[0] ** 2
cube.example(torch.linspace(-1, 1, 5))
"""


def test_a_file_of_them_reloads_and_is_checked_in_ci(save, capsys):
    from workbench.frontends.cli import main

    op = wb.load(save(a=FILE.format(2))).cube
    assert gradient(op, torch.ones(1)) == 2 and main(["check", str(save())]) == 1
    assert "gradient FAILED" in capsys.readouterr().out
    save(a=FILE.format(3))
    assert wb.reload().changed == ["cube"]
    assert gradient(op, torch.ones(1)) == 3 and main(["check", str(save())]) == 0


def test_bad_input_is_named():
    import jax.numpy as jnp

    with pytest.raises(wb.DefinitionError, match="target"):
        wb.from_torch(3)
    with pytest.raises(wb.CallError, match=r"argument 0.*argument 1"):
        wb.check(torch.add, (randn(2), jnp.ones(2)))
    with pytest.warns(UserWarning):
        odd = {
            "sparse": randn(2).to_sparse(),
            "nested": torch.nested.nested_tensor([randn(2), randn(3)]),
            "quantized": torch.quantize_per_tensor(randn(2), 0.1, 0, torch.qint8),
        }
    for kind, tensor in odd.items():
        with pytest.raises(wb.CallError, match=f"'w'.*{kind}"):
            wb.check(lambda x, w: x, (randn(2), tensor))
    with pytest.raises(wb.DefinitionError, match=r"wb\.from_torch"):

        @wb.op
        def typed(x: torch.Tensor):
            return x


def test_the_profiler_names_an_exported_op():
    with torch.profiler.profile() as profile:
        wb.to_torch(wb.op(lambda x: x + 1, name="plus_one"))(randn(2))
    assert any("plus_one" in event.name for event in profile.events())


def test_numpy_and_numba_functions_are_checked_as_they_are():
    import numba

    x = np.linspace(-1, 1, 6)
    for target in (lambda x, power: x**power, numba.njit(lambda x, power: x**power)):
        assert wb.check(target, (x, 2), reference=lambda x, power: x * x).failed == ["reference"]
        assert wb.timeit(target, (x, 2))[0].seconds > 0
    assert not wb.registry


def test_a_reference_speaks_only_for_the_attributes_that_it_takes():
    def scaled(x, k=2.0):
        return k * x

    report = wb.check(scaled, (torch.randn(3),), reference=lambda x: 2 * x)
    assert report.ok and "no parameter 'k'" in report["reference"].message


def test_an_op_that_asserts_on_its_values_is_checked_and_takes_a_numpy_kernel(bench):
    def entropy(p):
        assert ((p.sum(-1) - 1).abs() < 0.01).all()
        return -(p * p.log()).sum(-1)

    p, op = torch.randn(3, 4).softmax(-1), wb.from_torch(entropy)
    assert wb.check(op, (p,))["shape"].status == "passed"
    op.kernel("numpy", arrays="numpy")(lambda p: -(p * np.log(p)).sum(-1))
    torch.testing.assert_close(op(p), entropy(p))


class _Roll(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.roll(1, -1))
    backward = staticmethod(lambda ctx, grad: grad.roll(-1, 1))


@pytest.mark.parametrize(
    ("target", "reference"),
    [
        (_Roll, lambda x: x.roll(1, -1)),
        (lambda x: x.square().sum(-1).sqrt(), lambda x: torch.linalg.vector_norm(x, dim=-1)),
    ],
)
def test_a_gradient_that_is_wrong_at_another_rank_or_nan_at_zero(
    bench, check_only, target, reference
):
    op = wb.from_torch(target, name="f")
    assert check_only(op, "gradient", (torch.randn(3, 4),), reference=reference).status == "failed"


def test_a_kernel_of_another_shape_is_compared_with_the_first(bench, check_only):
    op = wb.from_torch(lambda x: x * 2, name="f")
    op.kernel("mine")(lambda x: (x * 2).flatten())
    message = check_only(op, "shape", (torch.ones(2, 3),)).message
    assert (
        message.startswith("The first kernel gives")
        and "'out'," in message
        and "rule" not in message
    )


def _inference_only(x):
    assert not x.requires_grad, "for inference"
    return 2 * x


def _with_backward(rule):
    forward = staticmethod(lambda ctx, x: 2 * x)
    return type("Twice", (Function,), {"forward": forward, "backward": staticmethod(rule)})


def _unwritten(ctx, grad):
    raise NotImplementedError("for inference")


def _broken(ctx, grad):
    assert grad.ndim == 7, "a slip"


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        (_inference_only, "skipped", "declines gradients (AssertionError: for inference)"),
        (_with_backward(_unwritten), "skipped", "declines gradients (NotImplementedError: for"),
        (_with_backward(_broken), "failed", "backward raised AssertionError: a slip"),
    ],
)
def test_an_op_may_decline_gradients(bench, check_only, target, status, words):
    result = check_only(wb.from_torch(target), "gradient", (torch.randn(3, 4),))
    assert result.status == status and words in result.message


@pytest.mark.parametrize("method", ["mul", "mul_"])
def test_overwriting_the_upstream_gradient_fails(bench, check_only, method):
    op = wb.from_torch(_with_backward(lambda ctx, grad: getattr(grad, method)(2)))
    result = check_only(op, "mutation", (torch.randn(3, 4),))
    assert result.status == ("failed" if method == "mul_" else "passed")
    assert ("wrote to its upstream gradient" in result.message) == (method == "mul_")


def test_rounding_in_the_references_gradient_is_no_fault(bench, check_only):
    def scaled(x):
        assert x.dtype == torch.float32
        return x * 1e-3

    def noisy(x):
        return (x * 1e-3 + x * 1e3) - x * 1e3

    result = check_only(wb.from_torch(scaled), "gradient", (randn(3, 4),), reference=noisy)
    assert result.status == "passed"
