"""The kinds of bug that libraries of ops have shipped, each from an innocent example."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import workbench as wb

X = np.linspace(-2, 3, 12, dtype=np.float32).reshape(3, 4)
INTS = np.array([[3, 1, 4], [1, 5, 9]], np.int32)
LABELS = np.array([2, 0, 1])


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


def reduced(x, *, reduction="none"):
    if reduction == "max":
        return x.max(initial=-np.inf)
    return x.prod() if reduction == "mul" else x + 0


def nll(x, target, *, ignore_index=-100):
    kept = target != ignore_index
    return -(x[np.arange(len(x)), np.where(kept, target, 0)] * kept).sum()


def hard_coded(x, target, *, ignore_index=-100):
    return nll(x, np.where(target >= 0, target, -1), ignore_index=-1)


def online(x):
    top = np.maximum.accumulate(x, -1)
    return softmax(x + 0 * np.exp(x - top))


def exact_abs(x):
    return np.array([abs(int(v)) for v in x.flat], np.float64).reshape(x.shape)


BUGS = {
    "an empty axis": (lambda x: softmax(x - x.max(-1, keepdims=True)), softmax, (X,), "shape"),
    "a float dtype": (lambda x: (x * 2).astype(np.float32), lambda x: x * 2, (X,), "reference"),
    "an integer dtype": (
        lambda x: x.cumsum(-1),
        lambda x: x.cumsum(-1, x.dtype),
        (INTS,),
        "reference",
    ),
    "another rank": (
        lambda x: x - x.mean(1, keepdims=True),
        lambda x: x - x.mean(-1, keepdims=True),
        (X,),
        "reference",
    ),
    "a choice": (
        lambda x, *, reduction="none": reduced(x, reduction=reduction.replace("mul", "max")),
        reduced,
        (X,),
        "reference",
    ),
    "an ignored label": (hard_coded, nll, (X, LABELS), "reference"),
    "past 2**53": (
        lambda a, b: (a / b).astype(a.dtype),
        lambda a, b: (a - np.fmod(a, b)) // b,
        (INTS.astype(np.int64), INTS[::-1].astype(np.int64)),
        "reference",
    ),
    "negative integers": (
        lambda a, b: a % b,
        lambda a, b: np.fmod(a, b),
        (INTS, INTS[::-1].copy()),
        "reference",
    ),
    "the lowest integer": (lambda x: np.abs(x).astype(float), exact_abs, (INTS,), "reference"),
    "masked scores": (online, softmax, (X,), "nonfinite"),
}


def by_logarithms(x):
    wide = x.astype(np.float64)
    wide = wide - wide.max(-1, keepdims=True, initial=-np.inf)
    return np.exp(wide - np.log(np.exp(wide).sum(-1, keepdims=True))).astype(x.dtype)


def by_one_hot(x, target, *, ignore_index=-100):
    rows = np.flatnonzero(target != ignore_index)
    return -np.sum([x[row, target[row]] for row in rows], dtype=x.dtype)


def by_table(x, *, reduction="none"):
    ways = {"max": lambda: np.max(x, initial=-np.inf), "mul": lambda: np.multiply.reduce(x, None)}
    return ways.get(reduction, x.copy)()


def toward_zero(a, b):
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


#: Each is written in another way than its reference.
MENDED = {
    "an empty axis": by_logarithms,
    "a float dtype": lambda x: x + x,
    "an integer dtype": lambda x: np.add.accumulate(x, -1).astype(x.dtype),
    "another rank": lambda x: x - x.mean(x.ndim - 1)[..., None],
    "a choice": by_table,
    "an ignored label": by_one_hot,
    "past 2**53": toward_zero,
    "negative integers": lambda a, b: a - b * toward_zero(a, b),
    "the lowest integer": lambda x: np.abs(x.astype(float)),
    "masked scores": by_logarithms,
}


@pytest.mark.parametrize("name", BUGS)
def test_it_is_found_and_the_mended_op_passes(bench, name):
    wrong, right, args, check = BUGS[name]
    assert check in wb.check(wb.op(wrong, name="wrong"), args, reference=right).failed
    wb.check(wb.op(MENDED[name], name="right"), args, reference=right).raise_if_failed()


def test_a_report_lists_what_was_tried_and_declined(bench):
    @wb.op
    def rows(x, *, flip=False):
        if x.ndim != 2:
            raise ValueError("it takes a matrix")
        return x[::-1] + 0 if flip else x + 0

    def reference(x, flip):
        if x.dtype == ml_dtypes.bfloat16 or x.size == 0:
            raise ValueError("not here")
        return np.flip(x, 0) if flip else x

    shown = repr(report := wb.check(rows, X, reference=reference))
    assert report.ok and "it takes a matrix" in shown and "flip: False, True" in shown
    assert "where the reference refuses" in report["reference"].message
    assert report.to_dict()["not_tried"] == ["bfloat16", "other ranks"]


def test_a_fault_on_the_example_is_found_before_the_cap_on_time(bench, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CHECK_SECONDS", "1e-9")
    report = wb.check(wb.op(lambda x: x + 1, name="f"), X, reference=lambda x: x + 2)
    assert report.failed == ["reference"]


def test_a_capped_run_is_inconclusive_and_ci_says_why(bench, save, monkeypatch, capsys):
    from workbench.frontends import cli

    monkeypatch.setenv("WORKBENCH_CHECK_SECONDS", "1e-9")
    report = wb.check(lambda x: x + 1, X, reference=lambda x: x + 1)
    assert (report.status, report.ok, report.failed) == ("inconclusive", False, [])
    assert "WORKBENCH_CHECK_SECONDS" in report["reference"].message
    with pytest.raises(wb.WorkbenchError, match="inconclusive"):
        report.raise_if_failed()
    assert cli.main(["check", str(save(a=FILE % 300))]) == 4
    assert "WORKBENCH_CHECK_SECONDS" in capsys.readouterr().out


def test_a_float_that_is_named_like_an_axis_is_a_float():
    def scaled(x, *, dim_scale=0.5):
        return x * dim_scale

    assert wb.check(scaled, X, reference=scaled).ok


def test_a_reference_and_a_waiver_outlast_edits_and_make_no_revision(kernel):
    define = "f = wb.op(lambda x: np.round(x) + %d, name='f'); f.backward(lambda g, y, x: g);"
    kernel.quiet(define % 0, "f.example(np.linspace(-2, 2, 7)); f.reference(np.round);")
    assert kernel.run("f.revision, wb.check(f).failed") == "(1, ['gradient'])"
    kernel.quiet("f.waive('gradient', 'it is straight-through')", define % 1)
    assert kernel.run("wb.check(f).failed, wb.check(f.revisions[0]).ok") == "(['reference'], True)"
    assert "Waived: it is straight-through" in kernel.run("wb.check(f)")


def run(script, folder):
    (folder / "reproduce.py").write_text(script)
    return subprocess.run(
        [sys.executable, "reproduce.py"], cwd=folder, capture_output=True, text=True
    )


FILE = """
def total(x): return x.sum(-1)
@wb.op
def f(x): return x[..., :%s].sum(-1)
f.reference(total)
f.example(np.ones((2, 3), np.float32))
"""


def test_a_reproducer_fails_until_the_file_is_mended(bench, save, tmp_path):
    script = wb.check(wb.load(save(a=FILE % 300)).f).reproducer()
    assert len(script) < 1000 and "reference failed" in run(script, tmp_path).stderr
    save(a=FILE % None)
    assert run(script, tmp_path).returncode == 0


def test_a_reproducer_brings_an_op_from_a_cell_and_follows_its_mending(kernel, tmp_path):
    cell = "K = %d\ndef slope(x): return K * x\n@wb.op\ndef sq(x): return x * x\n@sq.backward\ndef _(g, y, x): return g * slope(x)"
    kernel.quiet(cell % 3, "script = wb.check(sq, np.ones(3)).reproducer()")
    assert "gradient failed" in run(kernel.run("print(script)"), tmp_path).stderr
    kernel.run("exec(script)", fails="CheckError")
    kernel.quiet(cell % 2, "exec(script)")


def test_a_stored_reproducer_still_runs(tmp_path):
    stored = Path(__file__).parent / "stored/reproducer.txt"
    assert "Output 'out' at [0] is" in run(stored.read_text(), tmp_path).stderr


def outline(data, *path):
    if isinstance(data, dict):
        return {each for key, value in data.items() for each in outline(value, *path, key)}
    return {(*path, type(data).__name__)}


def test_a_report_as_data_has_all_that_the_stored_one_has(bench):
    report = wb.check(wb.op(lambda x: x + np.nan, name="f"), X, reference=np.copy)
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    stored = json.loads((Path(__file__).parent / "stored/report_1.json").read_text())
    assert data["version"] == 1 and outline(data) >= outline(stored)
    assert data["checks"]["reference"]["case"]["arrays"]["got"]["values"] == [["nan"]]


def test_the_command_requires_selects_and_writes_json(save, tmp_path):
    def check(*options):
        command = [sys.executable, "-m", "workbench", "check", "ops", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode

    save(a=FILE % 300, b="@wb.op\ndef g(x): return x + 1\ng.example(np.ones(2))")
    assert check("--json", "out.json") == 1
    (problem,) = json.loads((tmp_path / "out.json").read_text())["problems"]
    assert (problem["op"], problem["test"]) == ("f", "reference")
    assert (check("-k", "g"), check("-k", "g", "--require", "gradient")) == (0, 1)
    save(b="@wb.op\ndef g(x): return x + 1\ng.example(np.ones(2))\ng.waive('gradient', 'no need')")
    assert check("-k", "g", "--require", "gradient") == 0


def test_generated_boxes_keep_their_corners_in_order(bench, check_only):
    def sides(boxes):
        assert (boxes[:, :2] < boxes[:, 2:]).all()
        return np.minimum(boxes[:-1, 2:], boxes[1:, 2:]) - np.maximum(boxes[:-1, :2], boxes[1:, :2])

    op = wb.op(lambda boxes: sides(boxes).prod(-1).clip(0), name="overlap")
    boxes = np.array([[0.0, 0, 9, 9]] * 6) + np.random.default_rng(0).random((6, 4))
    result = check_only(op, "reference", boxes, reference=lambda b: sides(b).clip(0).prod(-1))
    assert result.status == "failed"


def put(x, slots, *, least=0):
    assert len(set(slots.tolist())) == len(slots)
    return np.isin(np.arange(len(x)), slots[slots >= least]) * x


def by_expert(ids, *, experts=8, dtype=np.int64):
    assert ids.min(initial=0) >= 0 and ids.max(initial=0) < experts
    return np.sort(ids.astype(dtype)).astype(ids.dtype)


def positions(x, offsets):
    assert offsets[0] == 0 and offsets[-1] == len(x)
    return np.arange(len(x)) - np.repeat(offsets[:-1], np.diff(offsets))


@pytest.mark.parametrize(
    ("faulty", "args", "reference"),
    [
        (lambda x, at: put(x, at, least=1), (X.ravel(), np.arange(3, 12)), put),
        (
            lambda ids, *, experts=8: by_expert(ids, experts=experts, dtype=np.int8),
            (np.arange(12) % 8,),
            by_expert,
        ),
        (
            lambda u, v, *, nodes=9: (u * nodes + v).astype(np.int64),
            (INTS[0], INTS[1] - 1),
            lambda u, v, *, nodes: u.astype(np.int64) * nodes + v,
        ),
        (lambda x, at: positions(x, at[[0, -1]]), (X.ravel(), np.array([0, 12])), positions),
    ],
    ids=["slot zero", "ids past 8 bits", "products past 32 bits", "a second segment"],
)
def test_indices_go_beyond_the_examples(bench, check_only, faulty, args, reference):
    result = check_only(wb.op(faulty, name="f"), "reference", args, reference=reference)
    assert result.status == "failed"
