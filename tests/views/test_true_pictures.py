"""What the playground draws, and what a click in the dashboard acts on."""

import os
import signal
import threading

import ipywidgets as widgets
import numpy as np
import psutil
import pytest

import workbench as wb
from workbench.views import plots, tasks

from .helpers import (
    button,
    controls,
    define,
    eventually,
    finish,
    has_colour,
    plot,
    tab,
    within,
    words,
)


@pytest.fixture
def drawn(monkeypatch):
    """For each picture, its arrays by revision."""
    runs, plot = [], plots.plot
    monkeypatch.setattr(
        plots, "plot", lambda given, *rest: (runs.append(given), plot(given, *rest))[1]
    )
    return runs


def test_a_shrunk_image_keeps_extremes_and_nans(bench):
    grid = np.zeros((1000, 700))
    grid[501, 3], grid[7, -1], grid[999, 351] = -5, 100, np.nan
    small = plots.shrunk(grid)
    assert (np.nanmin(small), np.nanmax(small[:, -1]), np.isnan(small).sum()) == (-5, 100, 1)
    same = wb.op(lambda x: x + 0, name="same")
    png = plot(wb.playground(same, (grid,)))
    assert has_colour(png, "ff2fd0")


def test_the_upstream_gradient_is_random_named_and_can_be_changed(bench, drawn):
    view = wb.playground(define(bench, 2))
    assert np.ptp(drawn[-1]["revision 1"]["gradient of x"]) > 1 and "random, seed 0" in words(view)
    controls(view, "Upstream gradient")[0].value = "ones"
    assert np.all(drawn[-1]["revision 1"]["gradient of x"] == 2) and "all ones" in words(view)


def test_an_edit_of_only_a_default_shows(bench, drawn):
    for k in (1.0, 2.0):
        op = wb.op(lambda x, *, k=k: k * x, name="scaled")
        op.revision
    wb.playground(op, (np.ones(3),))
    assert [run["output out"][0] for run in drawn[-1].values()] == [2, 1]


def test_a_kernel_and_its_backward_are_one_edit_and_any_revision_can_be_picked(kernel):
    for cell in ("f = wb.op(lambda x: 2 * x, name='f')", "f.backward(lambda g, y, x: 2 * g);") * 2:
        kernel.quiet(
            cell.replace("2", str(kernel.run("n = globals().get('n', 0) + 1; 2 + (n > 2)")))
        )
    assert (
        kernel.run("panel = wb.playground(f)._panel; f.revision, panel._before.number") == "(4, 2)"
    )
    assert kernel.run("panel._rival.value = 3; panel._before.number") == "3"


def test_every_gradient_has_a_panel_and_fills_differ(bench, drawn, monkeypatch):
    titles, dress = [], plots._dress
    monkeypatch.setattr(
        plots, "_dress", lambda axes, title: (titles.append(title), dress(axes, title))
    )
    for scale in (1, 2):
        op = wb.op(lambda q, k, v, *, s=scale: s * q * k * v, name="mix")
        op.backward(lambda g, y, q, k, v, *, s: (s * g * k * v, s * g * q * v, s * g * q * k))
        op.example(*np.ones((3, 4, 6)))
        op.revision
    view = wb.playground(op)
    assert len(titles) == 8 and "gradient of v, less that of revision 1" in titles
    for name in "qk":
        controls(view, name)[2].value = "normal"
    assert drawn[-1]["revision 2"]["output out"].min() < 0  # It is no square.


def test_with_no_example_it_says_what_to_give_and_integers_have_a_range(bench):
    seen = []
    view = wb.playground(wb.op(lambda table, ids: (seen.append(ids), table[ids])[1], name="embed"))
    assert "embed.example(table, ids)" in words(view) and "Traceback" not in words(view)
    controls(view, "ids")[1].value = "int64"
    next(w for w in within(view, widgets.Text) if w.value == "0, 3").value = "5, 9"
    assert set(seen[-1]) == {5, 6, 7, 8, 9} and plot(view)


def test_an_error_in_a_cpp_cell_starts_at_the_users_line(kernel):
    kernel.quiet("f = wb.op(lambda x: x, name='f'); f.infer(lambda x: x);")
    shown = kernel.run(
        "%%kernel f\nvoid kernel(wb::In<float> x, wb::Out<float> y) {\n", fails="BuildError"
    )
    assert shown.splitlines()[1].startswith("cell:2: error: this '{' is never closed")
    shown = kernel.run("def g(): return f(1, 2)\ng()", fails="CallError")
    assert "def g()" in shown and "workbench/" not in shown


def test_a_second_click_does_nothing_more(bench):
    gain = [define(bench, factor) for factor in (1, 2, 3)][-1]
    holders, board = [gain.holder(), gain.holder()], wb.dashboard()
    for found in (button(board, "Roll back"), button(tab(board, "Holders"), "Close")):
        found.click(), found.click()
    assert (gain.revision, list(bench.holders)) == (2, [holders[1].id])


def counter(bench, step, fails=False):
    @bench.op
    class count:
        def __init__(self, start):
            self.n = start / (not fails)

        def execute(self, x):
            self.n += step
            return x + self.n

    count.example(np.zeros(1))
    count.revision
    return count


def test_pin_keeps_the_revision_and_state_that_the_row_shows(bench):
    holder = counter(bench, 1).holder(start=10)
    holder(0.0)
    counter(bench, 100)
    board = wb.dashboard()
    assert "1 of 1 values moved" in words(board)  # The diff borrows the holder's arguments.
    button(tab(board, "Holders"), "Pin").value = True
    assert (holder.revision, holder(0.0)) == (1, 12)


def test_a_holder_that_could_not_follow_says_so_and_a_search_may_find_none(bench):
    holder = counter(bench, 1).holder(start=1)
    counter(bench, 1, fails=True)
    with pytest.raises(ZeroDivisionError):
        holder(0.0)
    board = tab(wb.dashboard(), "Holders")
    assert "failed to follow revision 2" in words(board)
    within(board, widgets.Text)[0].value = "zzz"
    assert "No holder matches" in words(board)


def test_a_result_is_marked_when_an_op_that_it_calls_changes(bench):
    gain = define(bench, 2)
    wb.op(lambda x: gain(x) + 1, name="a_caller").example(np.ones(3))
    board = wb.dashboard()
    finish(board, "Check")
    assert "check of" in words(board) and "out of date" not in words(board)
    define(bench, 3)
    eventually(board, lambda: "out of date" in words(board))


def test_an_error_goes_with_its_cause_or_when_dismissed(bench, save):
    wb.load(save(a="@wb.op\ndef f(x): return x"))
    board = tab(wb.dashboard(), "Bridge")
    save(a="def (")
    for dismisses in (True, False):
        button(board, "Reload").click()
        assert "LoadError" in words(board)
        if dismisses:
            button(board, "Dismiss").click()
            assert "LoadError" not in words(board)
    save(a="@wb.op\ndef f(x): return -x")
    wb.reload()
    eventually(board, lambda: "Error" not in words(board).partition("Events")[0])


def test_a_failing_call_opens_in_the_playground(bench, drawn):
    define(bench, 5)
    board = wb.dashboard()
    finish(board, "Check")
    assert all(each in words(board) for each in ("upstream gradient", "got", "expected"))
    button(board, "Open in playground").click()
    assert drawn[-1]["revision 1"]["output out"].shape == (1,) and "is the example's" in words(
        board
    )


def test_the_diff_after_a_rollback_is_against_what_was_edited(bench):
    define(bench, 2), define(bench, 3).rollback(), define(bench, 4)
    assert "-factor = 2" in words(wb.dashboard())


def test_reload_brings_back_an_unregistered_op(bench, save):
    wb.load(save(a="@wb.op\ndef f(x): return x"))
    bench.registry.unregister("f")
    board = tab(wb.dashboard(), "Bridge")
    assert "ops · 0 ops" in words(board)
    button(board, "Reload").click()
    assert "f" in bench.registry and "ops · 1 op" in words(board)


def test_a_long_check_leaves_the_dashboard_alive_and_can_be_cancelled(bench, monkeypatch):
    monkeypatch.setattr(tasks, "WAIT_SECONDS", 0)
    began, begin = os.pipe()
    wb.op(lambda x: (os.write(begin, b"x"), signal.pause(), x)[-1], name="slow").example(np.ones(3))
    board, others = wb.dashboard(), psutil.Process().children()
    button(board, "Check").click()
    assert os.read(began, 1) and "checking slow" in words(board).lower()
    assert "No holders" in words(tab(board, "Holders"))
    button(tab(board, "Ops"), "Cancel").click()
    for thread in [each for each in threading.enumerate() if each.name == "workbench-task"]:
        thread.join()
    assert "Cancelled" in words(board) and psutil.Process().children() == others


def test_the_plot_names_the_kernel_that_each_revision_ran(bench, drawn):
    op = wb.op(lambda x: x + 0, name="same")
    op.example(np.ones(3))
    for k in (2, 3):
        op.kernel("mine")(lambda x, k=k: k * x)
        op.revision
    view = wb.playground(op)
    assert {name: run["output out"][0] for name, run in drawn[-1].items()} == {
        "revision 2, kernel mine": 3,
        "revision 1, kernel mine": 2,
    }
    controls(view, "Kernel")[0].value = "python"
    assert drawn[-1]["revision 2, kernel python"]["output out"][0] == 1


@pytest.mark.parametrize("change", ["edit", "rollback", "switch", "write"])
def test_every_view_follows_what_a_result_depended_on(bench, drawn, change):
    weights = np.ones(())
    for k in (1, 2):
        inner = wb.op(lambda x, *, k=k: k * weights * x, name="inner")
        inner.revision
    inner.kernel("other")(lambda x: 7 * weights * x)
    inner.use("python").revision
    for shift in (1, 0):
        outer = wb.op(lambda x, *, shift=shift: inner(x) * (1 + shift), name="a_outer")
        outer.example(np.ones(2))
        outer.revision
    board, view = wb.dashboard(), wb.playground(outer)
    finish(board, "Check")
    assert "by at most 2" in words(board) and "out of date" not in words(board)
    {
        "edit": lambda: wb.op(lambda x, *, k=5: k * x, name="inner").use("python").revision,
        "rollback": lambda: inner.rollback(1),
        "switch": lambda: inner.use("other"),
        "write": lambda: weights.fill(4),
    }[change]()
    now = outer(np.ones(2))[0]
    assert now != 2
    eventually(view, lambda: drawn[-1]["revision 2"]["output out"][0] == now)
    eventually(board, lambda: "out of date" in words(board) and f"most {now:g}" in words(board))


def test_the_failing_call_opens_on_its_kernel_until_there_is_a_new_example(bench, drawn):
    define(bench, 2)
    op = wb.op(lambda x: x + 0, name="wrong")
    op.kernel("flawed")(lambda x: np.where(x > 5, 0, x))
    op.use("python").example(np.ones(3))
    board = tab(tab(wb.dashboard(), "Playground"), "Ops")
    within(board, widgets.Select)[0].value = "wrong"
    finish(board, "Check")
    button(board, "Open in playground").click()
    assert list(drawn[-1]) == ["revision 1, kernel flawed"]
    assert 0 in drawn[-1]["revision 1, kernel flawed"]["output out"]
    op.example(np.full(5, 9.0))
    eventually(board, lambda: "revision 1, kernel python" in drawn[-1])
    assert drawn[-1]["revision 1, kernel python"]["output out"].tolist() == [9] * 5


def test_a_pinned_default_holder_shows_on_the_op(bench):
    op = define(bench, 2)
    op(1)
    next(iter(bench.holders.values())).pin()
    assert "pinned: calls run revision 1" in repr(define(bench, 3))


def test_the_leading_indices_pick_a_head(bench, monkeypatch):
    shown, image = [], plots._image
    monkeypatch.setattr(plots, "_image", lambda axes, a: (shown.append(a), image(axes, a)))
    x = np.arange(120.0).reshape(2, 3, 4, 5)
    view = wb.playground(wb.op(lambda x: x + 0, name="same"), (x,))
    controls(view, "Leading indices")[1].value = 2
    assert np.array_equal(shown[0], x[0, 0]) and np.array_equal(shown[-1], x[0, 2])


def test_a_result_and_a_reproducer_show_as_html_with_aligned_numbers(bench):
    report = wb.check(lambda x: 100 * x, np.linspace(-1, 1, 3), reference=lambda x: x)
    got, expected = (
        next(line for line in repr(report["reference"]).splitlines() if line.startswith(name))
        for name in ("  got", "  expected")
    )
    assert len(got) == len(expected)
    assert "white-space:pre;" in report["reference"]._repr_html_()
    assert "import" in report.reproducer()._repr_html_()
