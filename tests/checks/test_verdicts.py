"""A verdict depends on what the code does, and reaching it costs the caller nothing."""

import ast
import ctypes
import gc
import graphlib
import os
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import checks
from workbench.frontends import cli

pytestmark = pytest.mark.usefixtures("bench")
X = np.linspace(-2, 3, 12, dtype=np.float32).reshape(3, 4)
TABLES = {}


def test_what_the_op_and_its_reference_change_stays_in_the_worker():
    def cached(x):
        np.random.seed(7)
        os.environ["CHECKED"] = "yes"
        return x * TABLES.setdefault(x.shape, 2)

    before = np.random.get_state()[1].copy()
    assert wb.check(cached, X, reference=lambda x: x + TABLES.setdefault("x", 1) * x).ok
    assert not TABLES and "CHECKED" not in os.environ
    assert np.array_equal(np.random.get_state()[1], before)


def test_a_crash_of_the_reference_sets_the_case_aside_and_the_check_goes_on():
    def fragile(x):
        return ctypes.string_at(0) if x.size == 0 else x.sum(-1)

    report = wb.check(lambda x: x[..., :300].sum(-1), X, reference=fragile)
    assert report.failed == ["reference"]
    assert "the reference crashed" in str(report.to_dict()["set_aside"])


def test_no_case_may_take_gigabytes(tmp_path):
    def greedy(x):
        if x.size > X.size:
            np.empty(2**32, np.uint8)
            (tmp_path / "granted").touch()
        return x + 1

    report = wb.check(greedy, X)
    assert not report.failed and not (tmp_path / "granted").exists()
    assert "too much memory" in repr(report)


def test_ctrl_c_ends_a_check_and_its_worker(python):
    assert python("""
        import os, psutil
        def stuck(x):
            os.kill(os.getppid(), signal.SIGINT)
            np.take(x, 2**62, mode="wrap")
        try:
            wb.check(stuck, np.ones(3))
        except KeyboardInterrupt:
            print(psutil.Process().children(), wb.check(lambda x: x + 1, np.ones(3)).ok)
    """).endswith("[] True")


def test_a_crash_does_not_cost_the_command_its_files(save, tmp_path):
    crashes = "import ctypes\n@wb.op\ndef f(x): return ctypes.string_at(0)\nf.example(np.ones(2))"
    folder = save(a=crashes, b="@wb.op\ndef g(x): return x + 1\ng.example(np.ones(2))")
    assert cli.main(["check", str(folder), "--junit-xml", str(tmp_path / "out.xml")]) == 1
    assert re.search("(?s)SIGSEGV.*\\bg\\b", (tmp_path / "out.xml").read_text())


def test_two_faults_of_one_check_are_both_reported():
    def total(x, *, scale=1):
        return x[..., :300].sum(-1) * (scale if scale != 3 else 4)

    report = wb.check(total, X, reference=lambda x, scale: x.sum(-1) * scale)
    messages = " ".join(map(repr, report["reference"].failures))
    assert "scale=3" in messages and "where the example has (3, 4)" in messages


def test_not_tried_names_a_dimension_and_a_branch_that_never_varied():
    def heads(x):
        assert x.ndim == 2 and len(x) * 5 == 15
        return x + 1 if hash(x.shape) != hash("never") else x

    untried = " ".join(wb.check(heads, X).to_dict()["not_tried"])
    assert "other sizes of x than 3 in dimension 0" in untried
    assert "the other branch at test_verdicts.py" in untried


def test_sums_in_any_order_are_still_compared():
    def shuffled(x):
        return np.random.default_rng().permutation(x).sum(0)

    x = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
    assert not wb.check(shuffled, x, reference=lambda x: x.sum(0)).failed
    assert wb.check(lambda x: 2 * shuffled(x), x, reference=lambda x: x.sum(0)).failed == [
        "reference"
    ]


def test_a_wider_result_is_a_remark():
    result = wb.check(lambda x: x.sum(dtype=np.float64), X, reference=np.sum)["reference"]
    assert result.status == "passed" and "is float64 here" in result.message


def test_the_checker_has_no_circle_of_imports():
    root, graph = Path(checks.__file__).parents[2], {}
    for path in Path(checks.__file__).parent.rglob("*.py"):
        nodes = (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom))
        graph[".".join(path.relative_to(root).with_suffix("").parts)] = {
            name for n in nodes for name in (n.module, *(f"{n.module}.{a.name}" for a in n.names))
        }
    assert "workbench.checks.running" in graphlib.TopologicalSorter(graph).static_order()


def test_an_integer_that_the_reference_does_not_need_excuses_no_fault():
    def last(x, *, block=64):
        return x[:, 3] if x.shape[1] < 5 else x[:, -1]

    x = np.ones((3, 9), np.float32)
    assert "shape" in wb.check(last, x, reference=lambda x, block: x[:, -1]).failed


def test_the_callers_garbage_collector_has_no_part_in_a_report():
    def noting(phase, info):
        return phase if info["generation"] else None

    def churning(x):
        gc.collect(0)
        return x + 1

    before = wb.check(churning, X, effort=0.1).to_dict()
    gc.callbacks.append(noting)
    try:
        assert wb.check(churning, X, effort=0.1).to_dict() == before
    finally:
        gc.callbacks.remove(noting)
