import numpy as np
import pytest

import workbench as wb

X = np.array([1.0, -2.0, 3.0])


def define_power(bench, power):
    op = bench.op(lambda x: x**power, name="power")
    op.backward(lambda grad, out, x: grad * power * x ** (power - 1))
    return op


def test_a_pullback_keeps_its_revision_and_its_values(bench):
    x = X.copy()
    out, pullback = define_power(bench, 2).vjp(x)
    x[:] = out[:] = 0
    define_power(bench, 3)(X)
    bench.reset()
    np.testing.assert_array_equal(pullback(np.ones(3)), 2 * X)


def test_unused_outputs_get_zeros_and_integer_ones_none(bench):
    seen = []

    @bench.op(outputs=("doubled", "total", "where"))
    def several(x):
        return 2 * x, x.sum(), x.argmax()

    @several.backward
    def _(grads, outs, x):
        seen.append((grads, outs))
        return 2 * grads[0] + grads[1]

    assert several.vjp(X)[1]((None, 1.0, None)).tolist() == [1, 1, 1]
    grads, outs = seen[0]
    assert grads[0].tolist() == [0, 0, 0] and grads[2] is None and outs.where == 2


def test_gradients_are_laid_out_as_the_inputs(bench):
    @bench.op
    def join(xs: list[np.ndarray], bias=None):
        return np.concatenate(xs)

    @join.backward
    def _(grad, out, xs, bias):
        return np.split(grad, [len(xs[0])]), None

    parts, bias = join.vjp([X, X[:1]])[1](np.arange(4.0))
    assert [part.tolist() for part in parts] == [[0, 1, 2], [3]] and bias is None


def test_a_gradient_is_the_callers_own(bench):
    op = bench.op(lambda a, b: a + b, name="add")
    op.backward(lambda grad, out, a, b: (grad, grad))
    grad = np.ones(3)
    first, second = op.vjp(X, X)[1](grad)
    first += 1
    assert second[0] == grad[0] == 1


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        (X, "for each of a, b"),
        ((X[:2], None), r"float64 \(2,\) for input 'a', which is float64 \(3,\)"),
        ((None, X.astype("float32")), "float32"),
        (("text", None), "'text' for input 'a'"),
    ],
)
def test_gradients_are_checked(bench, gradients, message):
    op = bench.op(lambda a, b: a + b, name="add")
    op.backward(lambda grad, out, a, b: gradients)
    with pytest.raises(wb.ContractError, match=message):
        op.vjp(X, X)[1](X)


@pytest.mark.parametrize("grad", [X[:2], X.astype("float32"), "text"])
def test_the_upstream_gradient_is_checked(bench, grad):
    with pytest.raises(wb.CallError, match="gradient"):
        define_power(bench, 2).vjp(X)[1](grad)


def test_vjp_without_a_rule_says_how_to_add_one(bench):
    with pytest.raises(wb.UnsupportedError, match=r"\[plain\].*@op.backward"):
        bench.op(lambda x: x, name="plain").vjp(X)
