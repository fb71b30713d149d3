import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from workbench.dialects import oneflow, paddle

X = np.array([1.0, 2.0])
EXP = "def forward(args): return np.exp({0} * args[0])\ndef backward(args): return [{0} * args[0] * args[1]]"


def test_a_oneflow_module_loads_differentiates_and_reloads(bench, save, folder):
    source = bench.load(save(exp_py_kernel=EXP.format(1)))
    assert list(source.ops) == ["exp", "exp_backward", "exp_forward"]
    graph = wb.trace(source.exp, X)
    save(exp_py_kernel=EXP.format(2))
    bench.reload()
    y, pullback = graph.vjp(X)
    np.testing.assert_allclose(
        [y, source.exp_forward(X), pullback(X), source.exp_backward(y, X)],
        np.exp(2 * X) * [[1, 1], [1, 1], 2 * X, 2 * X],
    )
    assert (source.exp.revisions[0](X) == np.exp(X)).all()
    assert (pickle.loads(pickle.dumps(source.exp))(X) == y).all()
    save(_py_kernel=EXP.format(1), exp_py_kernel="")
    assert "_py_kernel" in bench.load(folder / "_py_kernel.py").ops
    with pytest.raises(wb.LoadError, match="no forward"):
        bench.reload()


def test_oneflow_functions_are_looked_up_at_each_call(bench):
    module = SimpleNamespace(forward=lambda args: [args[0] * args[1], args[0] + 1])
    op = oneflow.register(
        "two",
        module,
        inputs=("a", "b"),
        outputs=("p", "q"),
        saves=("b", "p"),
        infer=lambda a, b: (a, a),
    )
    _, pullback = op.vjp(X, 3 * X)
    with pytest.raises(wb.UnsupportedError, match="no backward"):
        pullback((X, None))
    module.backward = lambda args: [args[0] * args[2] + args[3], args[1]]
    np.testing.assert_equal(pullback((X, None)), (3 * X * X, 3 * X * X))
    module.forward = lambda args: [args[0][None], args[0]]
    with pytest.raises(wb.ContractError, match=r"\(1, 2\)"):
        op(X, X)
    with pytest.raises(wb.DefinitionError, match="saves names 'y'"):
        oneflow.register("two", module, outputs=("z",), saves=("x", "y"))


def same(x, **constants):
    return x.copy()


@pytest.mark.parametrize("missing", ["infer_meta", "input_names", "output_names"])
def test_paddle_needs_its_options(missing):
    options = {"infer_meta": same, "input_names": ["x"], "output_names": ["y"], missing: None}
    with pytest.raises(ValueError, match=missing):
        paddle.register_op(lambda x: x, **options)


def test_paddle_constants_are_told_apart_and_edits_are_followed(bench):
    def define(sign):
        def meta(x, k):
            return paddle.MetaTensor("int64", [len(repr(k)) + abs(int(k))])

        @paddle.register_op(infer_meta=meta, input_names=["x"], output_names=["out"])
        def fill(x, k=0):
            return np.full(len(repr(k)) + abs(int(k)), sign)

        return fill

    op = define(1)
    assert [len(op(X, k)) for k in (-1, -2, 1, 1.0, True)] == [3, 4, 2, 4, 5]
    graph = wb.trace(lambda x: op(x, k=-2), X)
    assert define(-1) is op and graph(X).tolist() == [-1] * 4 and "int64 (4,)" in repr(graph)


def test_paddle_splits_arguments_by_value(bench):
    def meta(*metas, **constants):
        return metas[0], metas[1]

    @paddle.register_op(infer_meta=meta, input_names=["x", "y"], output_names=["p", "q"])
    def mix(a, b, c):
        return a - b + 0 * c, a * b * c

    for args in [(X, 2, -X), (X, -X, 2), (2, X, -X)]:
        np.testing.assert_equal(mix(*args), mix.__wrapped__(*args))
    np.testing.assert_equal(wb.trace(lambda x: mix(x, 2, c=x), X)(X), (X - 2, 2 * X * X))
    with pytest.raises(wb.CallError, match="input_names has 2"):
        mix(X, 1, 2)


def test_paddle_in_place_and_gradients(bench):
    options = {"infer_meta": same, "input_names": ["x"], "output_names": ["out"]}
    bump = paddle.register_op(
        lambda x: np.add(x, 1, out=x), name="bump", inplace_map={"x": "out"}, **options
    )
    x = X.copy()
    assert bump(x) is x and x[0] == 2
    paddle.register_op(lambda x: x + 1, name="bump", inplace_map={"x": "out"}, **options)
    with pytest.raises(wb.ContractError, match="inplace_map"):
        bump(x)
    scale = paddle.register_op(lambda k, x: k * x, name="scale", **options)
    scale.backward(lambda grad, out, x, *, k: k * grad)
    assert wb.trace(lambda x: scale(2, scale(3, x)), X).vjp(X)[1](X).tolist() == [6, 12]
