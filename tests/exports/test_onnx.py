import ctypes
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

X = np.arange(3, dtype=np.float32)


@pytest.fixture
def onnx():
    import onnx

    return onnx


@pytest.fixture
def by_hand(onnx):
    """A model from x to y, in ONNX's own text form."""

    def parse(body, result="float[N] y"):
        header = '<ir_version: 9, opset_import: ["" : 19]>'
        return onnx.parser.parse_model(f"{header} model (float[N] x) => ({result}) {{ {body} }}")

    return parse


def run(session, *arrays):
    return session.run(
        None, {each.name: a for each, a in zip(session.get_inputs(), arrays, strict=True)}
    )


def test_every_kind_of_argument(onnx, mix):
    import onnxruntime

    model = wb.to_onnx(mix, X, [X, X], k=3, dims=(0, 1))
    onnx.checker.check_model(model)
    assert [(node.domain, node.op_type) for node in model.graph.node] == [("workbench", "mix")]
    session = wb.onnx_session(model)
    assert isinstance(session, onnxruntime.InferenceSession)
    assert [each.name for each in session.get_outputs()] == ["total", "best", "parts_0", "parts_1"]
    total, best, _, part = session.run(None, {"x": X, "rest_0": X, "rest_1": X + 1})
    assert (total.tolist(), best, part.tolist()) == ((3 * X * X + 2 * X + 2).tolist(), 2, [2, 4, 6])
    assert run(wb.onnx_session(wb.to_onnx(mix, X, [], 0.5)), X)[0].tolist() == [0.5, 1.5, 4.5]


def test_dialects_and_backends(in_dialects):
    for op in in_dialects:
        assert run(wb.onnx_session(wb.to_onnx(op, X)), X)[0].tolist() == [0, 2, 4]


def test_attributes_arrive_exactly(bench):
    seen = []
    spy = wb.op(lambda x, *, value=None: seen.append(value) or x + 1, name="spy")
    spy.infer(lambda x: x)
    values = [
        0.1,
        2**70,
        float("nan"),
        "é\0",
        (1, [True, None]),
        {"a": 1j},
        np.float16,
        np.dtype("int8"),
        np.float32(0.1),
        np.eye(2, dtype=np.uint8),
    ]
    for value in values:
        run(wb.onnx_session(wb.to_onnx(spy, X, value=value).SerializeToString()), X)
    assert list(map(repr, seen)) == list(map(repr, values))
    with pytest.raises(wb.UnsupportedError, match="cannot hold"):
        wb.to_onnx(spy, X, value=print)


def test_a_graph_with_open_dimensions(onnx, gain, mix, counter):
    double, shared, weight = gain(copies=2), counter.holder(start=10), np.ones(1, np.float32)

    def model(x):
        y = shared(shared(mix(double(x), [], weight).total))
        return y, counter(x), x, y

    exported = wb.to_onnx(wb.trace(model, X), wb.Spec((None,), np.float32))
    onnx.checker.check_model(exported)
    session, x = wb.onnx_session(exported), np.ones(1, np.float32)
    assert [y.tolist() for y in run(session, x)] == [[28, 28], [2], [1], [28, 28]]
    assert run(session, X)[1].tolist() == [2, 3, 4]
    assert (
        wb.to_onnx(wb.trace(model, X)).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
    )


def test_edits_reach_a_live_session(bench, gain, by_hand):
    op = gain(2)
    session = wb.onnx_session(wb.to_onnx(wb.trace(lambda x: op(op(x)), X)))
    assert run(session, X)[0].tolist() == [0, 4, 8]
    gain(3, copies=2)
    assert run(session, X)[0].tolist() == [0, 9, 18] * 4
    bench.reset()
    with pytest.raises(wb.StaleError, match="reset"):
        run(session, X)
    gain(1).cpp(
        "void kernel(wb::In<float> x, wb::Out<float> y, double scale) { for (int i = 0; i < x.size; ++i) y[i] = x[i] + scale; }"
    )
    assert run(session, X)[0].tolist() == [2, 3, 4]
    wb.op(lambda x: x.astype(float), name="gain").infer(lambda x: x.replace(dtype=float))
    with pytest.raises(wb.ContractError, match="which the session has as float32"):
        run(session, X)


def test_nodes_written_by_hand(bench, by_hand):
    seen = []

    @wb.op(outputs=("index", "unused"))
    def pick(
        x,
        mask=None,
        bias=None,
        *,
        eps: float,
        on: bool,
        mode: str,
        dims: tuple[int, ...],
        dtype: np.dtype,
        table: np.ndarray,
    ):
        seen.append((mask, bias.tolist(), eps, on, mode, dims, dtype, table.tolist()))
        return np.argsort(-x).astype(dtype), x[::-1] * 2

    pick.infer(lambda x, mask, bias, *, dtype: (x.replace(dtype=dtype), x))
    wb.op(lambda x: (x + 1)[::-1], name="no_rule")
    model = by_hand("""
        half = Cast<to = 10>(x)
        a = workbench.no_rule(half)
        i, "" = workbench.pick<eps = 0.1, on = 1, mode = "up", dims = [1, 2], dtype = 7, table = int32[1] {5}>(a, "", x)
        y = Gather(x, i)
    """)
    before = model.SerializeToString()
    assert run(wb.onnx_session(model), X)[0].tolist() == [0, 1, 2]
    assert seen == [(None, [0, 1, 2], 0.1, True, "up", (1, 2), np.int64, [5])]
    assert model.SerializeToString() == before


def test_nothing_is_folded_or_merged_and_subgraphs_are_served(counter, gain, by_hand):
    gain(2)
    session = wb.onnx_session(
        by_hand("""
        one = Constant<value = float[1] {1}>()
        yes = Constant<value = bool {1}>()
        a = workbench.gain(one)
        b = workbench.counter(one)
        c = If(yes) <then_branch = t () => (float[N] r) { r = workbench.gain(x) }, else_branch = e () => (float[N] s) { s = Identity(x) }>
        y = Sum(a, b, c)
    """)
    )
    assert run(session, X)[0].tolist() == [4, 6, 8]
    gain(3)
    assert run(session, X)[0].tolist() == [6, 9, 12]


def test_bfloat16_and_empty_tensors(bench, gain, by_hand):
    gain(2)
    session = wb.onnx_session(
        by_hand("a = Cast<to = 16>(x)  b = workbench.gain(a)  y = Cast<to = 1>(b)")
    )
    assert run(session, X)[0].tolist() == [0, 2, 4] and run(session, X[:0])[0].shape == (0,)


def test_an_exception_is_raised_from_run_and_a_kept_input_lasts(bench, capfd):
    kept = []

    @wb.op
    def picky(x):
        kept.append(x)
        if x[0] < 0:
            raise FloatingPointError("negative")
        return x + 1

    picky.infer(lambda x: x)
    session = wb.onnx_session(wb.to_onnx(wb.trace(lambda x: picky(picky(x)), X)))
    with pytest.raises(FloatingPointError, match="negative") as caught:
        run(session, X - 1)
    assert caught.traceback[-1].name == "picky" and "picky_0" in caught.value.__notes__[-1]
    assert [run(session, X + i)[0][0] for i in range(3)] == [2, 3, 4]
    del session
    gc.collect()
    assert [x[0] for x in kept] == [-1, 0, 1, 1, 2, 2, 3] and capfd.readouterr().err == ""


def test_a_cpp_kernel_runs_without_the_gil(bench):
    @wb.op
    def wait(x, *, flags: int):
        return x + 0

    wait.infer(lambda x: x)
    wait.cpp("""void kernel(wb::In<float> x, wb::Out<float> y, int64_t flags) {
      volatile int* shared = reinterpret_cast<int*>(flags);
      for (shared[0] = 1; !shared[1];) {}
      for (int i = 0; i < x.size; ++i) y[i] = x[i];
    }""")
    flags = (ctypes.c_int * 2)()
    session = wb.onnx_session(wb.to_onnx(wait, X, flags=ctypes.addressof(flags)))
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(run, session, X)
        while not flags[0] and not result.done():
            pass
        flags[1] = 1  # Only a thread with the GIL can get here.
        assert result.result()[0].tolist() == X.tolist()


def test_runs_on_many_threads_during_edits(bench, by_hand):
    def gain(factor):
        return wb.op(lambda x: factor * x, name="gain")

    gain(1)
    session, stop = wb.onnx_session(by_hand("y = workbench.gain(x)")), threading.Event()

    def work():
        seen = []
        while not stop.is_set():
            seen.append(run(session, X)[0][1])
        return seen

    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(work) for _ in range(3)]
        try:
            for factor in range(2, 40):
                gain(factor).revision
        finally:
            stop.set()
    assert all(result.result() == sorted(result.result()) for result in results)


def test_a_stored_model_runs_in_a_fresh_process(python, save):
    folder = save(
        ops="@wb.op\ndef affine(x, bias=None, *more, scale=1.0, table=None, dims=()):\n    return x * scale + sum(more) + table[dims[0]]"
    )
    program = """
        import sys
        try:
            wb.onnx_session(sys.argv[1])
        except wb.LoadError as error:
            print(error)
        wb.load(sys.argv[2])
        session = wb.onnx_session(sys.argv[1])
        print(session.run(None, {"x": np.ones(2), "more_0": np.ones(2)})[0].tolist())
    """
    missing, result = python(
        program, Path(__file__).parent / "stored/format1.onnx", folder
    ).splitlines()
    assert "needs the op 'affine'" in missing and result == "[7.1, 7.1]"


def test_what_cannot_work_is_an_error(onnx, bench, gain, by_hand, counter):
    op, used = gain(), counter.holder()
    used(X)
    writes = wb.op(lambda x: x, name="writes", mutates=("x",))
    writes.infer(lambda x: x)
    newer = wb.to_onnx(op, X)
    newer.opset_import[1].version = 2
    for words, attempt in {
        "no infer rule": lambda: wb.to_onnx(wb.op(lambda x: x, name="bare"), X),
        "never change": lambda: wb.to_onnx(writes, X),
        "no tensors of complex64": lambda: wb.to_onnx(op, X.astype(np.complex64)),
        "has been called": lambda: wb.to_onnx(used, X),
        "one revision": lambda: wb.to_onnx(op.revisions[0], X),
        "an op or a graph": lambda: wb.to_onnx(np.sin, X),
        "Did you mean 'scale'": lambda: wb.onnx_session(
            by_hand("y = workbench.gain<scal = 2.0>(x)")
        ),
        "do not fit": lambda: wb.onnx_session(by_hand("y = workbench.gain(x, x)")),
        "ONNX type 8": lambda: wb.onnx_session(
            by_hand("s = Cast<to = 8>(x)  y = workbench.gain(s)")
        ),
        "Upgrade": lambda: wb.onnx_session(newer),
        "cannot be read": lambda: wb.onnx_session(b"\xff"),
    }.items():
        with pytest.raises(wb.WorkbenchError, match=words):
            attempt()


@pytest.mark.parametrize(
    ("export", "package", "extra"),
    [
        ("to_torch", "torch", "torch"),
        ("to_jax", "jax", "jax"),
        ("onnx_session", "onnxruntime", "onnx"),
    ],
)
def test_a_missing_framework_names_its_extra(monkeypatch, export, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"pip install .op-workbench\[{extra}\]"):
        getattr(wb, export)(None)


def test_calls_of_one_holder_keep_their_order(counter):
    holder = counter.holder()
    session = wb.onnx_session(wb.to_onnx(wb.trace(lambda x: [holder(x) for _ in range(3)], X)))
    session.set_providers(["CPUExecutionProvider"])
    assert [y[0] for y in run(session, X)] == [1, 2, 3]


def test_edits_that_a_model_cannot_follow_are_refused(bench):
    def define(*outputs):
        op = wb.op(lambda x: (x - 1, x + 1), name="bounds", outputs=outputs)
        op.infer(lambda x: (x, x))
        return op

    session = wb.onnx_session(wb.to_onnx(define("low", "high"), X))
    define("high", "low")
    with pytest.raises(wb.ContractError, match="has moved"):
        run(session, X)

    @wb.op
    def weigh(x, w: np.ndarray = 2.0):
        return x * w

    weigh.infer(lambda x, w: x)
    assert wb.trace(weigh, X)(X).dtype == np.float32
    with pytest.raises(wb.UnsupportedError, match="default of input 'w'"):
        wb.to_onnx(weigh, X)


FUNCTIONS = """
<ir_version: 9, opset_import: ["" : 19, "local" : 1, "workbench" : 1]>
model (double[N] x) => (double[N] y) { %s }
<domain: "local", opset_import: ["" : 19, "workbench" : 1]>
leaky <slope: float = 0.5> (a) => (c) {
  f = Cast <to = 1> (a)
  l = LeakyRelu <alpha: float = @slope> (f)
  b = Cast <to = 11> (l)
  c = workbench.same (b)
}
<domain: "local", opset_import: ["" : 19, "local" : 1]>
outer (a) => (b) { b = local.leaky (a) }
<domain: "local", opset_import: ["" : 19]>
negated (a) => (b) { b = Neg (a) }
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = local.leaky (x)", -0.5),
        ("y = local.outer (x)", -0.5),
        ("y = local.leaky <slope = 0.25> (x)", -0.25),
        ("a = local.negated (x)  b = workbench.same (a)  y = Identity (b)", 1),
        ("y = Identity (b)  b = workbench.same (a)  a = Neg (x)", 1),
    ],
)
def test_local_functions_and_unsorted_nodes(onnx, bench, body, expected):
    bench.op(lambda x: x + 0, name="same")
    session = wb.onnx_session(onnx.parser.parse_model(FUNCTIONS % body))
    assert run(session, np.array([-1.0]))[0] == expected
