import gc
import weakref

import numpy as np
import pytest

import workbench as wb

X = np.arange(1.0, 4.0)


@pytest.fixture
def ops(bench):
    @bench.op
    def mul(a, b):
        return a * b

    mul.infer(
        lambda a, b: wb.Spec(
            np.broadcast_shapes(a.shape, b.shape), np.result_type(a.dtype, b.dtype)
        )
    )
    mul.backward(
        lambda grad, out, a, b: tuple(
            (grad * y).sum() if x.ndim == 0 else grad * y for x, y in [(a, b), (b, a)]
        )
    )

    @bench.op
    def concat(xs: list[np.ndarray], shift=None):
        return np.concatenate(xs) + (0 if shift is None else shift)

    concat.infer(lambda xs, shift: xs[0].replace(shape=(sum(x.shape[0] for x in xs),)))
    concat.backward(
        lambda grad, out, xs, shift: (np.split(grad, np.cumsum([len(x) for x in xs[:-1]])), None)
    )

    @bench.op(outputs=("value", "where"))
    def top(x):
        return x.max(), x.argmax()

    top.backward(lambda grads, outs, x: grads[0] * (np.arange(len(x)) == outs.where))

    @bench.op
    def pieces(x) -> list[np.ndarray]:
        return list(x[:, None])

    pieces.infer(lambda x: [x.replace(shape=(1,))] * x.shape[0])
    bench.op(lambda x, y: np.add(x, y, out=x), name="add_to", mutates="x")
    bench.op(lambda x: x[x > 1], name="select").infer(lambda x: x.replace(shape=(None,)))
    return bench.registry


def test_a_graph_computes_what_its_function_does(ops):
    weight = np.full(3, 2.0)

    def model(x, more):
        y = ops.mul(x, weight)
        joined = ops.concat([y, ops.mul(y, y), more["tail"]], shift=1)
        return {"top": ops.top(ops.select(joined)), "rest": [joined, None, x, weight, joined]}

    graph = wb.trace(model, wb.Spec((3,), float), {"tail": X})
    weight += 1
    for tail in (X, X[:1]):
        result = graph(X, {"tail": tail})
        np.testing.assert_equal(result, model(X, {"tail": tail}))
    owned = [a for a in (*result["rest"], X, weight) if a is not None]
    assert len({a.ctypes.data for a in owned}) == len(owned) and result["top"].where == 5


def test_a_bare_number_follows_each_runs_dtype(ops):
    graph = wb.trace(lambda x: ops.mul(ops.select(x), 0.5), X)
    for dtype in ("float32", "float16", "float32"):
        np.testing.assert_array_equal(
            graph(X.astype(dtype)), np.array([1, 1.5], dtype), strict=True
        )


def test_a_shape_error_is_raised_by_building_and_names_the_call(bench, ops):
    def model(x, y):
        return ops.mul(ops.mul(x, x), y)

    with pytest.raises(
        ValueError, match=r"node 1 \(mul\), called at line \d+ of test_graphs.py: return ops.mul"
    ):
        wb.trace(model, X, X[:2])
    assert not bench.holders
    with pytest.raises(ValueError, match=r"node 1 \(mul\)"):
        wb.trace(model, X, X)(X, X[:2])


@pytest.mark.parametrize(
    "misuse",
    [lambda x: x + 1, lambda x: X * x, np.exp, np.sum, lambda x: x[0], lambda x: x.T, bool],
)
def test_a_traced_value_has_no_operators(misuse):
    with pytest.raises(wb.CallError, match="Wrap it in an op"):
        wb.trace(misuse, X)


def test_wrong_arguments_and_leaked_values(ops):
    leaked = []
    graph = wb.trace(lambda x, pair: leaked.append(x), X, [X, X])
    for arguments in [(X,), (X, [X]), ("text", [X, X]), (leaked[0], [X, X])]:
        with pytest.raises(wb.CallError, match="graph of <lambda>"):
            graph(*arguments)
    with pytest.raises(wb.StaleError, match="another trace"):
        wb.trace(lambda x: ops.mul(x, leaked[0]), X)


def test_in_place_ops_run_in_program_order(ops):
    total = np.zeros(3)

    def model(x):
        scratch = np.zeros(3)
        before = ops.mul(x, 1)
        ops.add_to(x, before)
        ops.add_to(scratch, x)
        ops.add_to(total, scratch)
        return before, scratch, x

    graph = wb.trace(model, X)
    for _ in range(2):
        x = X.copy()
        before, scratch, same = graph(x)
        assert (before[0], scratch[0], x[0]) == (1, 2, 2) and same is x
    assert total[0] == 4


def test_views_of_an_array_that_the_function_made_start_afresh(ops):
    kept = np.zeros(6)

    def model(x):
        halves = np.zeros((2, 3))
        ops.add_to(halves[0], x), ops.add_to(halves.T[:, 1], 2), ops.add_to(kept[::2], x)
        return halves

    graph = wb.trace(model, X)
    outer = wb.trace(lambda x: graph(x), X)
    for run in (graph, graph, outer, outer):
        assert run(X).tolist() == [[1, 2, 3], [2, 2, 2]]
    assert kept[4] == 12


def test_a_constant_rewritten_while_tracing_is_refused(ops):
    def model(x):
        y = ops.mul(x, constant := np.ones(3))
        constant *= 5
        return y

    with pytest.raises(wb.CallError, match="changed an array"):
        wb.trace(model, X)


def test_a_nested_graph_keeps_what_it_recorded(ops):
    graphs = [wb.trace(lambda x, s: ops.mul(ops.mul(x, k), s), X, 1.0) for k in (2, 3)]  # noqa: B023
    result = wb.trace(graphs[0], X, 1.0)(X.astype("float32"), 10.0)
    np.testing.assert_array_equal(result, np.float32([20, 40, 60]), strict=True)


def test_vjp_sees_a_mutation_through_an_alias(ops):
    def model(x):
        total = ops.mul(X, X)
        ops.add_to(ops.add_to(total, 1), x)
        return ops.mul(total, x)

    with pytest.raises(wb.UnsupportedError, match=r"node 2 \(add_to\)"):
        wb.trace(model, X).vjp(X)


def test_each_node_has_a_holder_unless_it_came_with_one(bench):
    @bench.op
    class Count:
        calls = 0

        def execute(self):
            self.calls += 1
            return np.array(self.calls)

    shared = Count.holder()
    with wb.trace(lambda: (Count(), Count(), shared(), shared())) as graph:
        assert [tuple(graph()) for _ in range(2)] == [(1, 1, 1, 2), (2, 2, 3, 4)]
        assert shared.calls == 4
        with pytest.raises(wb.InUseError, match="Count#2, Count#3"):
            bench.registry.unregister("Count")
    assert list(bench.holders) == [shared.id]
    with pytest.raises(wb.StaleError, match="closed"):
        graph()


def test_a_dropped_graph_frees_its_holders(bench, ops):
    wb.trace(lambda x: ops.mul(x, x), X)(X)
    gc.collect()
    assert not bench.holders


def test_an_intermediate_is_freed_after_its_last_use(bench):
    made, alive = [], []

    @bench.op
    def step(x):
        alive.append(sum(ref() is not None for ref in made))
        if x.base is not X:
            made.append(weakref.ref(x.base))
        return x + 1

    assert wb.trace(lambda x: step(step(step(step(step(x))))), X)(X)[0] == 6
    assert alive == [0] * 5


def test_an_edit_redoes_only_what_it_must(bench):
    log = []

    def define(name, copies):
        @bench.op(name=name)
        class Tile:
            def compile(self, x):
                log.append(name)

            def infer(self, x):
                return x.replace(shape=(x.shape[0] * copies,))

            def execute(self, x):
                return np.tile(x, copies)

        return Tile

    a, b, c = (define(name, 1) for name in "abc")
    graph = wb.trace(lambda x: log.append("traced") or c(b(a(x))), X)
    graph(X)
    assert log == ["traced", "a", "b", "c"]
    define("b", 2)
    assert graph(X).shape == (6,) and log[4:] == ["b", "c"]


def test_an_edit_to_a_default_or_the_outputs_is_followed(bench):
    op = bench.op(lambda x, *, k=2: x * k, name="f")
    graph = wb.trace(op, X)
    bench.op(lambda x, bias=None, *, k=3: x * k, name="f")
    assert graph(X)[0] == 3
    bench.op(lambda x: (x, x), name="f", outputs=("a", "b"))
    with pytest.raises(wb.ContractError, match="Trace it again"):
        graph(X)
    bench.reset()
    with pytest.raises(wb.StaleError, match="reset"):
        graph(X)


def test_a_run_pins_all_its_nodes(bench):
    second = bench.op(lambda x: x * 2, name="second")
    first = bench.op(lambda x: (bench.op(lambda x: x * 3, name="second")(x), x)[1], name="first")
    graph = wb.trace(lambda x: second(first(x)), X)
    assert [graph(X)[0], graph(X)[0]] == [2, 3]


def test_a_function_that_looks_at_shapes_is_traced_again(bench, ops):
    graph = wb.trace(lambda x: ops.mul(ops.concat(ops.pieces(x)[::-1]), x.shape[0]), X)
    assert graph(X).tolist() == [9, 6, 3] and graph(X[:2]).tolist() == [4, 2]
    assert len(bench.holders) == 3


def test_graphs_nest_and_print(ops):
    inner = wb.trace(lambda x: ops.mul(x, 2), X)
    outer = wb.trace(lambda x: inner(ops.mul.revisions[0](x, X)), X)
    assert outer(X).tolist() == [2, 8, 18]
    assert repr(outer).splitlines()[-2:] == [
        "%2     mul(x, <float64 (3,)>)  float64 (3,)",
        "%3     mul(%2, 2)              float64 (3,)",
    ]


def test_vjp_chains_rules_and_sums_at_fan_outs(bench, ops):
    def model(x, y, unused, index):
        square = ops.mul(x, x)
        ops.select(square)
        return ops.concat([square, ops.mul(square, y), x]), ops.top(ops.mul(x, 3)).value

    arguments = X, -X, X, np.array(1)
    _, pullback = wb.trace(model, *arguments).vjp(*arguments)
    bench.reset()
    dx, dy, dunused, dindex = pullback((np.ones(9), 1.0))
    np.testing.assert_allclose(dx, 2 * X - 2 * X * X + 1 + [0, 0, 3])
    assert dy.tolist() == [1, 4, 9] and not dunused.any() and dindex is None
    assert pullback((None, 1.0))[0].tolist() == [0, 0, 3]


@pytest.mark.parametrize("culprit", ["select", "add_to"])
def test_vjp_names_a_node_without_a_backward(ops, culprit):
    def model(x):
        y = ops.mul(x, x)
        return ops.select(y) if culprit == "select" else (ops.add_to(y, x), y)[1]

    with pytest.raises(wb.UnsupportedError, match=rf"node 1 \({culprit}\)"):
        wb.trace(model, X).vjp(X)


def test_a_graph_is_traced_again_when_a_global_that_was_traced_changes(kernel):
    helpers = "GAIN = {}\ndef block(a): return scale(a, k={} * GAIN)"
    kernel.quiet("scale = wb.op(lambda x, *, k=1.0: k * x, name='scale')", helpers.format(2.0, 1))
    kernel.quiet("graph = wb.trace(lambda a: block(a), x)", helpers.format(2.0, 1))
    kernel.quiet("assert graph(x) == 2", "GAIN = 5.0")
    kernel.quiet("assert graph(x) == 5", helpers.format(5.0, 3))
    kernel.quiet("assert wb.trace(graph, x)(x) == 15", "del block", "assert graph(x) == 15")


@pytest.mark.parametrize(
    "cell", ["w = np.ones(()); w *= 1.5", "def model(a): return mul(a, 3)", "K = 3; model = graph"]
)
def test_a_graph_follows_a_new_array_its_own_function_and_a_nested_graph(kernel, cell):
    kernel.quiet("""
        mul, w, K = wb.op(lambda a, b: a * b, name="mul"), np.ones(()), 2
        nested = wb.trace(lambda a: mul(a, K), x)
        def model(a): return mul(nested(a), w)
        graph = wb.trace(model, x)
    """)
    kernel.quiet(cell, "assert graph(x) == 3")


def test_a_graph_follows_a_function_of_a_loaded_file(python, save):
    text = "m = wb.op(lambda a, b: a * b, name='m')\ndef model(x): return m(x, 2)"
    program = """
        import pathlib, sys, warnings
        sys.path.insert(0, sys.argv[1])
        import a
        wb.load(sys.argv[1])
        for old, new in ["*+", "23", "34"]:
            graph, file = wb.trace(a.model, 1.0), pathlib.Path(a.__file__)
            file.write_text(file.read_text().replace(old, new))
            wb.reload()
            with warnings.catch_warnings(record=True) as caught:
                print(graph(1.0), len(caught))
    """
    assert python(program, save(a=text)).split("\n") == ["3.0 0", "4.0 0", "5.0 0"]


def test_a_dict_with_other_keys_is_told_which(ops):
    graph = wb.trace(lambda d: d["a"], {"a": X})
    with pytest.raises(wb.CallError, match=r"keys \['b'\] where it was traced with \['a'\]"):
        graph({"b": X})
