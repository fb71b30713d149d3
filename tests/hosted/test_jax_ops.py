"""JAX code as people write it."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas

import workbench as wb

pytestmark = pytest.mark.usefixtures("bench")
X = jnp.linspace(-2, 2, 12).reshape(3, 4)


def power(factor):
    @functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
    def power(n, x):
        return x**n

    power.defvjp(lambda n, x: (x**n, x), lambda n, x, grad: (factor * n * x ** (n - 1) * grad,))
    return power


@functools.partial(jax.jit, static_argnames="axis")
def centered(tree, axis=-1):
    return {"y": tree["x"] - tree["x"].mean(axis, keepdims=True)}


def dropout(key, x):
    return jnp.where(jax.random.bernoulli(key, 0.5, x.shape), 2 * x, 0)


def doubled(x):
    def kernel(x_ref, y_ref):
        y_ref[...] = 2 * x_ref[...]

    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pallas.pallas_call(kernel, shape, interpret=True)(x)


@pytest.mark.parametrize(
    ("target", "args"),
    [
        (power(1), (3, X)),
        (centered, ({"x": X},)),
        (dropout, (jax.random.key(0), X)),
        (dropout, (jax.random.PRNGKey(0), X)),
        (doubled, (X[0],)),
    ],
)
def test_sound_code_passes_and_the_configuration_stays(target, args):
    before = dict(jax.config.values)
    report = wb.check(target, args, reference=target, effort=0.25)  # Each shape costs a compile.
    assert report.ok and report["reference"].status == "passed", report
    assert jax.config.values == before and jnp.ones(1).dtype == jnp.float32


def test_a_wrong_vjp_is_found():
    report = wb.check(power(2), (3, X[0]))
    assert report.failed == ["gradient"] and isinstance(report["gradient"].case[0][1], jax.Array)


def test_thirty_edits_reach_a_jitted_caller():
    op, traces = wb.from_jax(power(1)), []
    slope = jax.jit(jax.grad(lambda x: (traces.append(1), op(2, x))[1]))
    assert [slope(1.0), slope(1.0), len(traces)] == [2, 2, 1]
    for factor in range(2, 32):
        wb.from_jax(power(factor))
        assert slope(1.0) == 2 * factor
    op.rollback()
    assert slope(1.0) == slope(1.0) == 60 and len(traces) == 32


def test_an_edit_of_a_helper_reaches_a_jitted_caller(kernel):
    kernel.quiet(
        "import jax\ndef helper(x): return x * 2",
        "@wb.from_jax\n@jax.jit\ndef f(x): return helper(x)",
        "model = jax.jit(lambda x: f(x) + 1)",
    )
    assert kernel.run("float(model(1.0))") == "3.0"
    kernel.quiet("def helper(x): return x * 5")
    assert kernel.run("float(model(1.0))") == "6.0"


def test_added_kernels_train_and_the_op_is_timed_diffed_and_pickled():
    op = wb.from_jax(lambda x: jnp.sin(x), name="sine")
    op.example(X)
    op(X)
    op.kernel("host", arrays="numpy")(lambda x: np.sin(x) + 1)
    np.testing.assert_allclose(jax.jit(op)(X), np.sin(X) + 1, atol=1e-6)
    np.testing.assert_allclose(jax.grad(lambda x: op(x).sum())(X), np.cos(X), atol=1e-6)
    assert "12 of 12 values moved" in repr(op.diff())
    assert not any(row.error for row in wb.timeit(op))
    assert isinstance(pickle.loads(pickle.dumps(op))(X), jax.Array)
    assert bytes(wb.playground(op)._panel._plot.value).startswith(b"\x89PNG")


def test_a_forward_rule_has_to_give_the_functions_value():
    wave = jax.custom_vjp(lambda x: 2 * jnp.sin(x))
    wave.defvjp(lambda x: (jnp.sin(x), x), lambda x, grad: (2 * grad * jnp.cos(x),))
    assert wb.check(wave, (X,), effort=0.05).failed == ["gradient"]
