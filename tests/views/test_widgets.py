import gc
import random
from typing import Literal

import ipywidgets as widgets
import numpy as np
import pytest

import workbench as wb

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


def test_the_dashboard_switches_between_kernels(bench):
    gain = define(bench, 2)
    gain.kernel("triple")(lambda x: 3 * x)
    board = wb.dashboard()
    (switch,) = controls(board, "A plain call runs")
    assert (switch.value, gain(1.0)) == ("triple", 3)
    switch.value = "python"
    assert gain(1.0) == 2 and "op.use chose it" in words(board)
    gain.use(None)
    eventually(board, lambda: switch.value == "triple")


def test_the_buttons_of_an_op(bench):
    define(bench, 2)
    gain, board = define(bench, 5), wb.dashboard()
    assert "-factor = 2" in words(board) and "8 of 9 values moved" in words(board)
    finish(board, "Check")
    assert "0.4 times the true gradient" in words(board)
    button(board, "Roll back").click()
    assert gain.revision == 1
    assert "true gradient" not in words(board)  # That report was about other code.
    finish(board, "Time")
    assert "per call" in words(board)
    with gain.holder():
        button(board, "Unregister…").click()
        button(board, "Yes, unregister").click()
        assert "InUseError" in words(board) and "gain" in bench.registry
    button(board, "Unregister…").click()
    assert "gain" in bench.registry
    button(board, "Yes, unregister").click()
    assert not bench.registry and "No ops yet" in words(board)


def test_the_list_shows_states_and_is_searched(bench, save):
    source = wb.load(save(a="@wb.op\ndef first(x): return x"))
    define(bench, 2)
    save(a="def (")
    with pytest.raises(wb.LoadError):
        wb.reload()
    board = wb.dashboard()
    (listed,) = within(board, widgets.Select)
    assert [label for label, _ in listed.options] == ["first · failed reload", "gain · current"]
    assert "a.py:2: SyntaxError" in words(board)
    within(board, widgets.Text)[0].value = "GA"
    assert listed.options == (("gain · current", "gain"),)
    save(a="@wb.op\ndef first(x): return -x")
    button(tab(board, "Bridge"), "Reload").click()
    assert source.first(1) == -1 and source.error is None
    for on in (True, False):
        button(board, "Watch").value = on
        assert source.watched is on
    assert "unwatched" in words(board)


def test_holders_are_pinned_and_closed_but_not_kept(bench):
    holder, board = define(bench, 2).holder(), tab(wb.dashboard(), "Holders")
    button(board, "Pin").value = True
    gain = define(bench, 3)
    assert holder(1.0) == 2
    eventually(board, lambda: "1 call" in words(board))
    button(board, "Close").click()
    assert not bench.holders
    holder = gain.holder()
    eventually(board, lambda: "gain#2" in words(board))
    with board._lock:
        del holder
        assert not bench.holders


def test_reset_asks_first_and_shows_a_failing_hook(bench):
    define(bench, 2)

    @wb.on_reset
    def flush():
        raise OSError("disk full")

    board = tab(wb.dashboard(), "Bridge")
    assert "flush (before reset)" in words(board)
    button(board, "Reset…").click()
    button(board, "Cancel").click()
    assert "gain" in bench.registry
    button(board, "Reset…").click()
    button(board, "Yes, reset").click()
    assert not bench.registry and "in flush" in words(board) and "disk full" in words(board)
    flush.remove()


def test_the_playground_follows_controls_and_edits(bench):
    view = wb.playground(define(bench, 2))
    (slider, field), first = controls(view, "scale"), plot(view)
    assert has_colour(first, "388bfd") and not has_colour(first, "e08a1e")
    slider.value = 2
    assert plot(view) != first
    define(bench, 4)
    eventually(view, lambda: has_colour(plot(view), "e08a1e"))
    assert controls(view, "scale") == (slider, field) and field.value == 2
    field.value = 10
    assert (slider.value, slider.max) == (10, 10)
    slider.value = 3
    assert "in gain" in words(view) and "three is too much" in words(view)
    assert not within(view, widgets.Image)  # The last good plot would pass for this call's.
    assert not bench.holders
    bench.reset()
    eventually(view, lambda: "no longer registered" in words(view))


def test_controls_are_made_from_the_schema(bench, capsys):
    calls = []

    @wb.op(mutates=("x",))
    def mix(
        x,
        rest: list[np.ndarray],
        bias=None,
        *,
        mode: Literal["a", "b"] = "b",
        on=True,
        k=3,
        eps=1e-6,
        dims=(0,),
        dtype: np.dtype = np.float32,
    ):
        x += 1
        calls.append((x.copy(), len(rest), bias, mode, on, k, eps, dims, dtype))
        print("<ran>")
        return x

    mix.example(np.zeros((2, 3), np.int32), [np.ones(2)], k=20)
    view = wb.playground(mix)
    kinds = [type(controls(view, name)[0]).__name__ for name in ("mode", "on", "k", "eps", "dims")]
    assert kinds == ["Dropdown", "Checkbox", "IntSlider", "FloatLogSlider", "Text"]
    assert calls[-1][1:] == (1, None, "b", True, 20, 1e-6, (0,), np.float32)
    for name, index, value in [
        ("mode", 0, "'a'"),
        ("dims", 0, "(1, 2)"),
        ("len(rest)", 0, 3),
        ("bias", 2, "ones"),
        ("x", 0, "4"),
        ("x", 1, "bfloat16"),
    ]:
        controls(view, name)[index].value = value
    x, count, bias, mode, *_, dims, _ = calls[-1]
    assert (x.tolist(), x.dtype.name, count, bias.sum(), mode, dims) == (
        [1] * 4,
        "bfloat16",
        3,
        3,
        "a",
        (1, 2),
    )
    assert "<ran>" in words(view) and capsys.readouterr().out == ""
    controls(view, "x")[0].value = "99999, 99999"
    assert "The shape of x is '99999, 99999'" in words(view)


@pytest.mark.parametrize(
    "x",
    [
        np.ones(()),
        np.ones((0, 3)),
        np.array([np.nan, np.inf, 1]),
        np.array([1j, 2]),
        np.array([True, False]),
        np.arange(10**5),
        np.eye(300, dtype=bool),
    ],
)
def test_any_array_is_plotted(bench, x):
    same = wb.op(lambda x: x.copy(), name="$a_$ <b>")
    same.example(x)
    assert plot(wb.playground(same)).startswith(b"\x89PNG")


def test_no_op_runs_until_the_playground_is_opened(bench):
    calls = []
    wb.op(lambda x: calls.append(1) or x, name="noisy")
    board = wb.dashboard()
    assert not calls
    tab(board, "Playground")
    assert calls and plot(board)


def test_closing_a_workbench_frees_its_widgets():
    def count():
        gc.collect()
        return {each for each in gc.get_objects() if isinstance(each, widgets.Widget) and each.comm}

    before = count()
    with wb.Workbench() as bench:
        holder = define(bench, 2).holder()
        views = [wb.dashboard(), wb.playground(bench.registry.gain)]
    for view in views:
        view._follow(idle=True)
    assert holder and not count() - before and not bench._catalog.events.subscribers


def test_running_the_cell_again_leaks_nothing(kernel):
    cell = """
        @wb.op
        def f(x, *, a=%d.0): return a * x
        from IPython.display import display
        display(wb.playground(f))
        %%workbench
    """
    count = "from ipywidgets import Widget, widgets\nlen(getattr(widgets.widget, '_instances', None) or Widget.widgets), len(bench._catalog.events.subscribers)"
    assert "playground of f, revision 1" in kernel.run(cell % 1)
    before = kernel.run(count)
    for number in range(2, 6):
        kernel.run(cell % number)
    assert kernel.run(count) == before
    assert kernel.run("'revision 5' in wb.dashboard()._ops._card.value") == "True"


def test_a_dashboard_does_not_split_a_cell_into_revisions(kernel):
    kernel.run("board = wb.dashboard()")
    kernel.quiet("""
        @wb.op
        def f(x): return x
        board._wake(); board._follow(idle=False)
        assert not bench._catalog.native.names()
    """)


def test_looking_changes_no_holder_and_no_generator(bench):
    @bench.op
    class total:
        def __init__(self):
            self.sum = 0.0

        def execute(self, x):
            self.sum += x.sum()
            return x + self.sum

    x, holder = np.full(1, 10.0), total.holder()
    graph = wb.trace(holder, x)
    for gain in (1, 2):
        op = bench.op(
            lambda x, *, k=gain: k * total(x) + graph(x) + np.random.rand() * random.random(),
            name="outer",
        )
        op.example(x)
        op(x)
    np.random.seed(0), random.seed(0)
    before = repr(bench.holders), np.random.get_state()[1:3], random.getstate()
    board = wb.dashboard()
    within(board, widgets.Select)[0].value = "outer"
    finish(board, "Check")
    finish(board, "Time")
    assert plot(wb.playground(op)) and "values moved" in words(board)
    op.diff(), wb.check(op), wb.timeit(op)
    np.testing.assert_equal(
        (repr(bench.holders), np.random.get_state()[1:3], random.getstate()), before
    )
    assert (total(x), holder(x)) == (40, 40)


def test_a_playground_does_not_use_up_the_warning_of_an_older_rule(kernel):
    kernel.quiet(
        "f = wb.op(lambda x: 2 * x, name='f')", "f.backward(lambda grad, out, x: 2 * grad);"
    )
    kernel.run("wb.playground(f)")
    kernel.quiet("f = wb.op(lambda x: 3 * x, name='f')")
    assert "backward rule is older" in kernel.run("f.vjp(x)[1](x)")
    kernel.quiet("f.vjp(x)[1](x);")


ENDLESS = {
    "python": "@wb.op\ndef f(x):\n    while {0}: pass\n    return x * {1}\n",
    "cpp": "f = wb.op(lambda x: x, name='f')\nf.infer(lambda x: x)\nf.cpp('void kernel(wb::In<double> x, wb::Out<double> y) {{ for (volatile int on = {0}; on;) {{}} y[0] = {1}; }}')\n",
    "numba": "import numba\n@numba.njit\ndef h(x):\n    while x[0] * {0} > 0: x = x + 0\n    return x * {1}\nf = wb.op(lambda x: h(x), name='f')\n",
}


@pytest.mark.parametrize("kind", ["python", "cpp", pytest.param("numba", marks=pytest.mark.heavy)])
def test_a_saved_kernel_that_never_returns_blocks_no_cell(kernel, save, kind):
    def write(endless, gain):
        return str(save(a=ENDLESS[kind].format(endless, gain) + "f.example(np.ones(1))"))

    kernel.quiet(
        "from workbench.views import running; limits = running.WAIT_SECONDS, running.LIMIT_SECONDS"
    )
    kernel.quiet(f"f = wb.watch({write(0, 2)!r}).f; f(np.ones(1)); board = wb.dashboard()")
    kernel.quiet(
        f"running.WAIT_SECONDS, running.LIMIT_SECONDS = 0.5, {4 if kind == 'numba' else 1}"
    )
    ended = "import threading; [t.join() for t in threading.enumerate() if 'view-run' in t.name];"
    try:
        write(1, 3)
        kernel.run("pass")
        assert "did not return" in kernel.run("print(board._ops._diff.value)")
        write(0, 4)
        assert kernel.run("print(f(np.ones(1)))").endswith("[4.]")
        kernel.quiet(ended)
        shown = kernel.run("print(board._ops._diff.value)")
        assert "revision 2 did not return" in shown and "after:  out float64" in shown
    finally:
        kernel.run("running.WAIT_SECONDS, running.LIMIT_SECONDS = limits")
