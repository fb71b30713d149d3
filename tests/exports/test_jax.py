from pathlib import Path

import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def jax():
    import jax

    return jax


def test_every_kind_of_argument(jax, mix):
    f, x = wb.to_jax(mix), np.arange(3, dtype=np.float32)
    result = jax.jit(lambda x: f(x, [x, x + 1], bias=0.5, k=3, dims=(0, 1)))(x)
    assert result.total.tolist() == (3 * x * x + 2 * x + 2.5).tolist()
    assert result.best == 2 and len(result.parts) == 2

    def loss(x, rest):
        total, _, parts = f(x, rest)
        return total.sum() + parts[1].sum()

    dx, (da, db) = jax.jit(jax.grad(loss, (0, 1)))(x, [x, x])
    assert (dx.tolist(), da.tolist(), db.tolist()) == ([0, 2, 4], [1] * 3, [3] * 3)


def test_dialects_and_backends(jax, in_dialects):
    for op in in_dialects:
        assert jax.jit(wb.to_jax(op))(np.ones(3, np.float32)).tolist() == [2, 2, 2]


def test_compositions(jax, mix):
    f, x = wb.to_jax(mix), np.arange(6, dtype=np.float32).reshape(2, 3)
    loss = lambda x: f(x, []).total.sum()  # noqa: E731
    for gradient in (
        jax.vmap(jax.grad(loss)),
        jax.jit(jax.vmap(jax.grad(jax.checkpoint(loss)))),
        jax.grad(lambda x: jax.vmap(jax.jit(loss))(x).sum()),
        jax.grad(lambda x: jax.lax.map(loss, x).sum()),
    ):
        assert gradient(x).tolist() == (2 * x).tolist()


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8", "bool", "complex64"])
def test_kernels_get_numpy_arrays_that_last(jax, bench, shape, dtype):
    kept = []
    same = wb.op(lambda x, n: kept.extend([x, n]) or x.copy(), name="same")
    same.infer(lambda x, n: x)
    x = jax.numpy.ones(shape, dtype)
    y = jax.jit(wb.to_jax(same))(x, True).block_until_ready()
    assert (y.shape, y.dtype) == (shape, x.dtype) and (y == x).all()
    assert all(type(each) is np.ndarray and each.base.flags.owndata for each in kept)


def test_a_bare_number_follows_the_other_inputs(jax, bench):
    add = wb.op(lambda a, b: a + b, name="add")
    add.infer(lambda a, b: a)
    assert jax.jit(wb.to_jax(add))(np.ones(2, np.float16), 0.5).dtype == np.float16


def test_edits_reach_a_jitted_function(jax, gain):
    f, x, traces = wb.to_jax(gain(2)), np.ones(2, np.float32), []
    model = jax.jit(jax.value_and_grad(lambda x: traces.append(1) or f(x).sum()))
    for factor, slope, copies, count in [
        (2, 2, 1, 1),
        (3, 2, 1, 1),
        (3, 7, 1, 1),
        (3, 7, 2, 2),
        (4, 1, 1, 2),
    ]:
        gain(factor, slope, copies)
        value, grad = model(x)
        assert (value, grad[0], len(traces)) == (2 * factor * copies, slope * copies, count)


def test_edits_reach_it_within_a_cell(kernel):
    cell = """
        @wb.op
        def tile(x): return np.tile(x, {0})

        @tile.infer
        def _(x): return x.replace(shape=({0} * x.shape[0],))
    """
    kernel.run(cell.format(1) + "\n        import jax; f = jax.jit(wb.to_jax(tile)); f(np.ones(1))")
    assert kernel.run(cell.format(3) + "\n        f(np.ones(1)).shape") == "(3,)"


def test_a_backward_runs_on_the_revision_of_its_forward(jax, gain):
    f, x = wb.to_jax(gain(2)), np.ones(2, np.float32)
    y, pullback = jax.vjp(f, x)
    y.block_until_ready()
    gain(3)
    assert f(x).tolist() == [3, 3] and pullback(x)[0].tolist() == [2, 2]


def test_calls_of_a_class_keep_their_order(jax, counter):
    f = wb.to_jax(counter.holder(start=10))
    x = np.zeros((), np.float32)
    assert jax.jit(lambda x: (f(x), f(x), f(x))[:0:-1])(x) == (13, 12)
    assert jax.vmap(f)(np.zeros(2, np.float32)).tolist() == [14, 15]
    assert jax.jit(jax.vmap(jax.grad(f)))(np.zeros(2, np.float32)).tolist() == [1, 1]


def test_what_cannot_work_is_an_error(jax, bench, gain):
    x = np.ones(2, np.float32)

    def export(infer, kernel=lambda x: x + 1, **options):
        op = wb.op(kernel, name="f", **options)
        op.infer(infer) if infer else None
        return wb.to_jax(op)

    for words, attempt in {
        "no infer rule": lambda: export(None),
        "never change": lambda: export(lambda x: x, mutates=("x",)),
        "every dimension": lambda: export(lambda x: x.replace(shape=(None,)))(x),
        "jax_enable_x64": lambda: export(lambda x: x.replace(dtype=float))(x),
        "no backward rule": lambda: jax.grad(lambda x: export(lambda x: x)(x).sum())(x),
    }.items():
        with pytest.raises(wb.UnsupportedError, match=words):
            attempt()
    with pytest.raises(wb.CallError, match="traced value"):
        jax.jit(wb.to_jax(gain()))(x, scale=2.0)
    with pytest.raises(
        Exception, match=r"(?s)test_jax.py.*line \d+.*ZeroDivisionError: division by zero"
    ):
        export(lambda x: x, lambda x: 1 / 0)(x).block_until_ready()
    assert export(lambda x: x)(x).tolist() == [2, 2]


def test_attributes_are_told_apart(jax, bench):
    apply = wb.op(lambda x, *, f, options: f(x) * options["k"], name="apply")
    apply.infer(lambda x: x)
    f, options = wb.to_jax(apply), {"k": 2}
    assert [f(1.0, f=g, options=options) for g in (lambda v: v, lambda v: 3 * v)] == [2, 6]
    assert f(1.0, f=abs, options=options) == 2
    options["k"] = 5
    assert [f(1.0, f=abs, options=each) for each in (options, {"k": 2})] == [5, 2]


def test_one_complex_rule_serves_both_frameworks(jax, bench):
    import torch

    turn = wb.op(lambda z: z * np.complex64(1 + 2j), name="turn")
    turn.infer(lambda z: z)
    turn.backward(lambda grad, out, z: grad * np.complex64(1 - 2j))
    assert jax.grad(lambda x: wb.to_jax(turn)(x * (3 + 4j)).real)(1.0) == -5
    assert torch.func.grad(lambda x: wb.to_torch(turn)(x * (3 + 4j)).real)(torch.ones(())) == -5


def test_an_op_comes_back_from_a_reset_with_another_shape(jax, bench, gain):
    f, x = jax.jit(wb.to_jax(gain())), np.ones(1, np.float32)
    f(x).block_until_ready()
    bench.reset()
    gain(copies=2)
    assert f(x).shape == (2,)
    with pytest.raises(wb.UnsupportedError, match=r"\[gain\] has no second derivative"):
        jax.grad(lambda x: jax.grad(lambda x: (f(x) ** 2).sum())(x).sum())(x)


def test_a_stored_function_still_opens(jax, use_stored):
    def use(function):
        y, slope = jax.jit(jax.value_and_grad(function))(np.float32(3))
        assert (y, slope) == (6, 2)

    use_stored(Path(__file__).parent / "stored/format1-jax-python3.11.pickle", use)
