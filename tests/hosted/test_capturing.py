"""Every holder of a captured layer follows the op, and no cached helper keeps an old weight."""

import functools
import types

import pytest
import torch
from torch.nn.utils import parametrizations

import workbench as wb

X = torch.linspace(-1, 1, 32).reshape(4, 8)


class Gate(torch.nn.Module):
    def forward(this, x):
        return x.sigmoid()


def as_accelerate_does(layer):
    layer._old_forward = layer.forward
    layer.forward = functools.partial(lambda layer, x: layer._old_forward(x), layer)


def with_a_decorator(layer):
    layer.forward = torch.no_grad()(layer.forward)


def with_a_partial(layer):
    layer.forward = functools.partial(lambda inner, x: inner(x), layer.forward)


def as_a_method(layer):
    layer.forward = types.MethodType(torch.no_grad()(layer.forward.__func__), layer)


@pytest.mark.parametrize(
    "wrap", [as_accelerate_does, with_a_decorator, with_a_partial, as_a_method]
)
def test_a_layer_that_is_wrapped_on_the_instance_follows_capture_and_release(bench, wrap):
    wrap(early := Gate())
    for _ in range(2):
        op = wb.capture(Gate)
        op.kernel("zero")(lambda x: 0 * x)
        wrap(late := Gate())
        assert not early(X).any() and not late(X).any()
        op.release()
        assert torch.equal(early(X), X.sigmoid()) and torch.equal(late(X), X.sigmoid())


def test_a_kernel_may_call_the_forward_that_it_took_before(bench):
    original = Gate.forward
    wb.capture(Gate).kernel("twice")(lambda self, x: 2 * original(self, x))
    assert torch.equal(Gate()(X), 2 * X.sigmoid())


def test_a_model_that_was_compiled_before_follows(bench):
    model = torch.nn.Sequential(Gate())
    compiled = torch.compile(lambda x: model(x), backend="eager")
    compiled(X)
    op = wb.capture(Gate)
    op.kernel("zero")(lambda x: 0 * x)
    assert not compiled(X).any()
    op.release()
    assert torch.equal(compiled(X), X.sigmoid())


def test_a_model_follows_when_its_class_and_capture_run_again(bench):
    def cell(k):
        class Layer(torch.nn.Identity):
            def forward(self, x):
                return k * super().forward(x)

        return Layer(), wb.capture(Layer)

    model, _ = cell(2)
    _, op = cell(3)
    assert torch.equal(model(X), 3 * X)
    op.kernel("mine")(lambda x: 9 * x)
    assert torch.equal(model(X), 9 * X)
    op.release()
    assert torch.equal(model(X), 3 * X)


def test_a_forward_may_give_its_module_any_name(bench):
    op = wb.capture(Gate)
    op.kernel("same")(lambda x: 1 / (1 + (-x).exp()))
    with wb.record(op, compare=True) as calls:
        Gate()(X)
    assert calls.worst.error < 1e-6 and "recorded call" in calls.worst._repr_html_()


@pytest.mark.parametrize(
    "parametrize", [parametrizations.weight_norm, parametrizations.spectral_norm]
)
@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_a_kernel_gets_a_parametrized_weight(bench, parametrize, arrays):
    def step():
        torch.manual_seed(0)
        layer = parametrize(torch.nn.Linear(8, 8))
        (y := layer(X)).square().sum().backward()
        return y, [each.grad for each in layer.parameters()], list(layer.buffers())

    expected = step()
    wb.capture(torch.nn.Linear).kernel("mine", arrays)(lambda x, weight, bias: x @ weight.T + bias)
    torch.testing.assert_close(step(), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_says_what_to_do(bench):
    op, model = wb.capture(torch.nn.RMSNorm), torch.nn.Sequential(torch.nn.RMSNorm(8))
    assert torch.equal(torch.jit.trace(model[0], X)(X), model(X))
    op.kernel("zero", "numpy")(lambda x: 0 * x)
    for convert in (torch.jit.script, functools.partial(torch.jit.trace, example_inputs=X)):
        with pytest.raises(wb.UnsupportedError, match=r"op\.release"):
            convert(model)
    op.release()
    assert torch.equal(torch.jit.script(model)(X), model(X))


def fused_step(layer):
    layer.weight.grad = torch.zeros_like(layer.weight)
    layer.weight.grad[1, 1] = 1
    torch.optim.Adam([layer.weight], lr=1, fused=True).step()


@pytest.mark.parametrize("width", [4, 1024])
@pytest.mark.parametrize(
    "change",
    [
        fused_step,
        lambda layer: setattr(layer.weight, "data", layer.weight.data + 1),
        lambda layer: layer.to(torch.float64),
        lambda layer: layer.weight.data.normal_(),
    ],
)
def test_a_cached_helper_follows_a_weight(bench, width, change):
    layer = torch.nn.Linear(width, width)
    cached = functools.cache(lambda: layer.weight.detach().clone())
    op = wb.from_torch(lambda x: x * cached(), name="scaled")
    op(torch.ones(()))
    change(layer)
    torch.testing.assert_close(op(torch.ones(())), layer.weight.detach())
    assert op.revision == 1


def test_an_op_of_an_autograd_function_takes_both_spellings_and_a_new_method(bench, tmp_path):
    @wb.from_torch
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return grad

    def mended(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad

    Cube.backward = staticmethod(mended)
    wb.save(Cube, tmp_path / "cube.py")
    with wb.Workbench():
        exec((tmp_path / "cube.py").read_text(), saved := {})
        for call in (Cube, Cube.apply, saved["Cube"], saved["Cube"].apply):
            x = X.clone().requires_grad_()
            call(x).sum().backward()
            torch.testing.assert_close(x.grad, 3 * X**2)


def test_a_cpp_kernel_leaves_no_fake_tensor_in_a_cache(bench):
    tables = {}

    def shifted(x):
        return x + tables.setdefault(x.shape, torch.zeros(x.shape))

    op = wb.from_torch(shifted)
    op.cpp(
        "void kernel(wb::In<float> x, wb::Out<float> y) { for (int i = 0; i < x.size; ++i) y[i] = x[i]; }"
    )
    assert torch.equal(op(X), X) and all(type(each) is torch.Tensor for each in tables.values())
