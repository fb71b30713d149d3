import ctypes
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from workbench.checks import progress
from workbench.checks.search import explorer
from workbench.dialects import paddle
from workbench.runtime import isolation

X = np.linspace(-2, 3, 12, dtype=np.float32).reshape(3, 4)
CHECKS = [
    "shape",
    "layout",
    "mutation",
    "aliasing",
    "determinism",
    "reference",
    "precision",
    "gradient",
    "memory",
    "nonfinite",
    "races",
]


class Log:
    """A list that the op appends to in the worker, and the test reads."""

    def __init__(self, path):
        self.path = path

    def append(self, item):
        with self.path.open("ab") as file:
            pickle.dump(item, file)

    def take(self):
        items = []
        with self.path.open("rb") as file:
            while file.peek(1):
                items.append(pickle.load(file))
        self.path.unlink()
        return items


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def wrong_square():
    @wb.op
    def square(x):
        return x * x

    square.backward(lambda grad, out, x: grad * x)
    square.example(X)
    return square


def doubling(body):
    op = wb.op(lambda x: 2 * x, name="double")
    op.infer(lambda x: x)
    op.example(np.ones(4, np.float32))
    op.cpp(f"void kernel(wb::In<float> x, wb::Out<float> y) {{ {body} }}")
    return op


def test_a_report_says_what_failed_and_what_was_skipped(bench):
    report = wb.check(wrong_square())
    assert list(report) == CHECKS
    assert (report.ok, bool(report), report.failed) == (False, False, ["gradient"])
    assert report["reference"].status == "skipped" and "No reference" in report["reference"].message
    assert report["shape"].status == "skipped" and "no infer rule" in report["shape"].message
    assert report["layout"].case is None
    with pytest.raises(
        AssertionError, match=r"\[square\] failed gradient(.|\n)*constant factor"
    ) as caught:
        report.raise_if_failed()
    assert isinstance(caught.value, wb.WorkbenchError)
    with pytest.raises(KeyError, match="Did you mean 'gradient'"):
        report["gradients"]


def test_a_failure_is_shrunk_to_the_exact_size_and_can_be_run_again(bench):
    @wb.op
    def total(x, *, scale=1.0):
        return scale * x[..., :100].sum(-1)

    report = wb.check(total, (X,), reference=lambda x, scale: scale * x.sum(-1))
    (x,), attrs = case = report["reference"].case
    assert (x.shape, attrs) == ((1, 101), {})
    assert not np.allclose(total(x), x.sum(-1))
    assert wb.check(total, *case, reference=lambda x: x.sum(-1)).failed == ["reference"]


def test_a_failing_case_has_the_layout_that_failed(bench):
    op = wb.op(lambda x: x.ravel("K").reshape(x.shape) + 0, name="flat")
    (x,), _ = wb.check(op, X)["layout"].case
    assert not np.array_equal(op(x), x)


def test_the_seed_decides_the_cases(bench, log):
    op = wb.op(lambda x: (log.append(x.tobytes()), x + 1)[1], name="spy")
    runs = []
    for seed in (0, 0, 1):
        wb.check(op, X, seed=seed)
        runs.append(log.take())
    assert runs[0] == runs[1] != runs[2]


def test_cases_cover_the_usual_suspects_and_stay_in_the_domain(bench, log):
    @wb.op
    def lookup(table, ids, bias=None, *, flip=False):
        log.append((table.copy(), table.strides, ids.copy(), bias is None, flip))
        return np.log(table)[ids] + (0 if bias is None else bias.sum())

    assert wb.check(lookup, (X + 5, np.array([0, 2]))).ok
    seen = log.take()
    tables = [each[0] for each in seen]
    assert {1, 7, 63, 64, 65, 4099} <= {table.shape[1] for table in tables}
    assert {0, 1, 4099} <= {each[2].size for each in seen}
    assert {table.dtype.name for table in tables} == {"float16", "float32", "float64"}
    assert {-1, 0, 1} <= {np.sign(strides[0]) for table, strides, *_ in seen if table.size}
    assert {each[3:] for each in seen} == {(a, b) for a in (True, False) for b in (True, False)}
    assert all(np.isfinite(table).all() for table in tables)
    strays = [ids for table, _, ids, *_ in seen if not ((ids >= 0) & (ids < len(table))).all()]
    assert len(strays) <= 4  # Those that found what the ids index.
    assert sum((table < 0).any() for table in tables) == 2  # The limit's probe, in two dtypes.


def test_nan_is_tried_only_if_the_example_has_it(bench):
    op = wb.op(lambda x: np.where(x > 0, x, 0), name="relu")
    reference = lambda x: np.maximum(x, 0)  # noqa: E731
    assert wb.check(op, X, reference=reference).ok
    assert wb.check(op, np.array([1, np.nan, -1]), reference=reference).failed == ["reference"]


@pytest.mark.parametrize("error", [ValueError, TypeError])
def test_an_op_may_decline_any_generated_case_but_not_its_example(bench, error):
    @wb.op
    def picky(x):
        if x.shape != X.shape or x.dtype != X.dtype:
            raise error("not that")
        return x + 1

    assert wb.check(picky, X).status == "inconclusive"
    report = wb.check(picky, X[:2])
    assert report.failed == ["shape"] and "not that" in report["shape"].message
    assert report["aliasing"].status == "skipped"


def test_a_function_that_is_all_kinks_is_inconclusive(bench):
    op = wb.op(lambda x: np.sin(1e12 * x), name="rough")
    op.backward(lambda grad, out, x: grad)
    assert wb.check(op, X.astype(float))["gradient"].status != "failed"

    @wb.op
    def only_at_zero(x):
        if np.any(np.abs(x) > 1e-6) or x.dtype != float:
            raise ValueError("not near zero")
        return np.abs(x)

    only_at_zero.backward(lambda grad, out, x: grad * 5)
    assert wb.check(only_at_zero, np.zeros(4))["gradient"].status == "inconclusive"


def test_a_reference_that_cannot_run_is_not_a_pass(bench):
    result = wb.check(wrong_square(), reference=lambda x: x.no_such_thing)["reference"]
    assert result.status == "failed" and "AttributeError" in result.message


def test_an_op_that_takes_only_its_examples_size_is_inconclusive(bench):
    @bench.op
    def fixed(x):
        if x.shape != (5,):
            raise ValueError("five, please")
        return 2 * x

    result = wb.check(fixed, np.ones(5), reference=lambda x: x + x)["reference"]
    assert result.status == "inconclusive" and "every size but" in result.message


def test_tolerances_can_be_given(bench):
    op = wb.op(lambda x: x * 1.001, name="near")
    assert wb.check(op, X, reference=np.copy).failed == ["reference"]
    assert wb.check(op, X, reference=np.copy, rtol=3e-3).ok


def test_a_random_op_fails_only_determinism(bench):
    op = wb.op(lambda x: x * np.random.default_rng().random(x.shape).astype(x.dtype), name="noise")
    op.backward(lambda grad, out, x: grad)
    report = wb.check(op, X, reference=np.copy)
    assert report.failed == ["determinism"]
    assert {report[name].status for name in ("layout", "reference", "gradient")} == {"inconclusive"}


def test_a_declared_write_that_never_happens_is_a_remark(bench):
    op = wb.op(lambda x: x + 1, name="idle", mutates=("x",))
    result = wb.check(op, X)["mutation"]
    assert result.status == "passed" and "no write to it was seen" in result.message


def test_holders_and_arrays_are_left_alone(bench):
    @wb.op(mutates=("x",))
    class Counter:
        def __init__(self, start):
            self.count = start

        def execute(self, x):
            self.count += 1
            x += self.count

    with pytest.raises(wb.CallError, match="cannot be made without arguments"):
        wb.check(Counter, X)
    holder, x = Counter.holder(start=5), X.copy()
    assert wb.check(Counter, x).ok
    assert (holder.instance.count, holder.calls, list(bench.holders)) == (5, 0, ["Counter#1"])
    assert np.array_equal(x, X)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"args": None}, "no example"),
        ({"args": (X, X)}, "too many"),
        ({"attrs": 3}, "Give it a dict"),
        ({"attrs": {"nope": 1}}, "no input or attribute 'nope'"),
        ({"reference": 3}, "Give it a function"),
        ({"rtol": -1}, "for rtol"),
        ({"seed": 0.5}, "for seed"),
        ({"effort": 0}, "for effort"),
        ({"inputs": 3}, "inputs"),
        ({"executor": "dask"}, "for executor"),
    ],
)
def test_bad_arguments_are_named(bench, options, words):
    with pytest.raises(wb.CallError, match=words):
        wb.check(wb.op(lambda x: x + 1, name="f"), **{"args": X} | options)


def test_the_cost_grows_with_the_size_and_not_its_square(bench, log):
    op = wb.op(lambda x: (log.append(x.size), np.sin(x))[1], name="sine")
    op.backward(lambda grad, out, x: grad * np.cos(x))
    totals = []
    for size in (3000, 30_000, 300_000):
        assert wb.check(op, np.linspace(0, 1, size)).ok
        totals.append(sum(log.take()))
    assert totals[2] < 12 * totals[1] < 144 * totals[0]


def test_a_hang_is_a_finding(bench, monkeypatch):
    monkeypatch.setattr(explorer, "CASE_SECONDS", 1)
    op = doubling(
        "for (volatile int64_t i = 0; i != x.size;) if (x.size != 7) { y[i] = 2 * x[i]; i = i + 1; }"
    )
    result = wb.check(op)["memory"]
    assert result.status == "failed" and "hangs" in result.message
    assert result.case[0][0].shape == (7,)


@pytest.mark.parametrize("wait", [lambda: None, threading.Event().wait], ids=["loop", "wait"])
def test_so_is_one_in_python(bench, monkeypatch, wait):
    monkeypatch.setattr(explorer, "CASE_SECONDS", 1)
    monkeypatch.setattr(isolation, "IDLE_SECONDS", 0.5)

    @bench.op
    def stuck(x):
        while x.size == 7:
            wait()
        return 2 * x

    report = wb.check(stuck, np.ones(8))
    assert report.failed == ["shape"] and "hangs" in report["shape"].message
    assert report["shape"].case[0][0].shape == (7,)


def test_a_crash_is_a_finding_even_if_the_op_cannot_be_pickled(bench):
    op, lock = doubling("*(volatile float*)nullptr = 0;"), threading.Lock()
    report = wb.check(op, reference=lambda x: (lock, 2 * x)[1])
    assert report.failed == ["memory"] and "SIGSEGV" in report["memory"].message


def test_an_op_that_calls_a_crashing_op_is_checked_elsewhere(bench):
    inner = doubling("*(volatile float*)nullptr = 0;")
    assert wb.check(wb.op(lambda x: inner(x) + 1, name="outer"), np.ones(3, np.float32)).failed == [
        "memory"
    ]


@pytest.mark.parametrize(
    ("fault", "failed"), [("", []), ("reads", ["memory"]), ("writes", ["mutation"])]
)
def test_a_graph_engine_op_on_raw_addresses(bench, fault, failed):
    from workbench.dialects.ge import custom_op, runtime

    @custom_op.register_op(op_type="Add")
    def infer(x: runtime.TensorDesc, y: runtime.TensorDesc) -> runtime.TensorDesc:
        return runtime.TensorDesc(x.shape, x.data_type)

    @custom_op.register_op_impl(op_type="Add")
    class Add:
        def execute(self, x: runtime.Tensor, y: runtime.Tensor) -> None:
            if x.size != 4 * x.shape_size:
                raise TypeError("only float32")
            z = custom_op.get_execute_ctx().malloc_output_tensor(0, x.shape, x.format, x.data_type)
            a, b, c = (ctypes.cast(t.addr, ctypes.POINTER(ctypes.c_float)) for t in (x, y, z))
            for i in range(x.shape_size):
                c[i] = a[i] + b[i] + 0 * a[i + (fault == "reads")]
                a[i] = 0 if fault == "writes" else a[i]

    assert wb.check(bench.registry["Add"], (X[0], X[1]), reference=np.add).failed == failed


def test_a_paddle_op(bench):
    @paddle.register_op(infer_meta=lambda x, y, k: x, input_names=["x", "y"], output_names=["z"])
    def blend(x, k, y):
        return x if k == 1 else x * k + y.sum()

    report = wb.check(blend, (X, 2, X), reference=lambda a, b, k: a * k + b.sum())
    assert report.failed == ["aliasing", "reference"]
    args, attrs = report["aliasing"].case
    assert attrs["k"] == 1 and blend(*args, **attrs).shape == (1, 1)


@pytest.mark.parametrize(
    "pool",
    [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, multiprocessing.get_context("spawn"))],
)
def test_an_executor_gives_the_same_report(bench, pool):
    with pool(2) as executor:
        for op in (
            wrong_square(),
            doubling("for (int64_t i = 0; i <= x.size; ++i) y[i] = 2 * x[i];"),
        ):
            there, here = (
                wb.check(op, reference=lambda x: x * x, executor=e) for e in (executor, None)
            )
            assert there == here and repr(there) == repr(here) and not here.ok


def test_a_long_run_shows_progress_and_a_short_one_does_not(bench, capsys, monkeypatch):
    op = wrong_square()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for delay, shown in ((1e9, False), (0, True)):
        monkeypatch.setattr(progress, "DELAY", delay)
        wb.check(op)
        assert ("checking square" in capsys.readouterr().err) == shown


def test_progress_in_a_notebook_is_nothing_that_nbval_compares(kernel):
    kernel.run("from workbench.checks import progress\nop = wb.op(lambda x: x + 1, name='f')")
    kinds = []
    kernel.client.execute_interactive(
        "progress.DELAY = 0\nreport = wb.check(op, np.ones(3))\nprogress.DELAY = 0.5",
        output_hook=lambda m: kinds.append(
            (m["msg_type"], *(m["content"]["data"] if "display" in m["msg_type"] else ()))
        ),
    )
    assert [
        kind
        for kind in kinds
        if kind[0] in ("stream", "display_data", "update_display_data", "error")
    ] == [
        ("display_data", "application/vnd.jupyter.widget-view+json"),
        ("update_display_data", "image/png"),
    ]


def test_a_crashing_op_is_found_inside_a_container(bench):
    table = {"f": wb.op(lambda x: np.asarray(ctypes.string_at(0)), name="crashes")}
    caller = wb.op(lambda x: table["f"](x), name="caller")
    assert "memory" in wb.check(caller, [np.ones(2)]).failed


def test_timeit_borrows_a_holders_arguments(bench):
    @wb.op
    class scaled:
        def __init__(self, k):
            self.k = k

        def execute(self, x):
            return self.k * x

    with scaled.holder(k=2):
        assert wb.timeit(scaled, [np.ones(2)])[0].seconds > 0
