import gc
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb

X = np.ones(2)


def double(x):
    return 2 * x


def test_the_module_acts_on_the_current_workbench(bench):
    outer = wb.op(double)
    with wb.Workbench() as inner:
        assert wb.registry is inner.registry and not wb.registry
        with ThreadPoolExecutor(1) as pool:
            mine = pool.submit(wb.op, lambda x: 3 * x, name="double").result()
        assert (outer(X)[0], mine(X)[0], inner.registry["double"]) == (2, 3, mine)
    assert wb.registry is bench.registry
    for use in (lambda: mine(X), lambda: inner.op(double)):
        with pytest.raises(wb.StaleError, match="closed"):
            use()


def test_reset_runs_its_steps_in_order(bench, save):
    source = bench.load(save(a="wb.op(lambda x: x, name='f')"))
    op, log = source.f, []
    holder, revision = op.holder(), op.revisions[0]
    bench.on_reset(lambda: log.append((len(bench.registry), op(X)[0])))
    bench.on_reset(when="after")(lambda: log.append((len(bench.registry), len(bench.holders))))
    bench.reset()
    assert log == [(1, 1), (0, 0)] and not source.ops
    for ended in (op, holder, revision):
        with pytest.raises(wb.StaleError):
            ended(X)
    assert bench.op(double, name="f") is op and (op(X)[0], op.revision) == (2, 2)


def test_a_failing_hook_does_not_stop_the_reset(bench):
    log = []
    failing = bench.on_reset(lambda: 1 / 0)
    bench.on_reset(lambda: log.append("ran"))
    bench.op(double)
    with pytest.raises(ZeroDivisionError):
        bench.reset()
    assert log == ["ran"] and not bench.registry
    failing.remove()
    bench.reset()
    assert log == ["ran", "ran"]


def test_reset_is_refused_inside_a_kernel_or_a_hook(bench):
    with pytest.raises(wb.InUseError, match="op's code"):
        bench.op(lambda x: bench.reset(), name="resets")(X)
    assert "resets" in bench.registry
    hook = bench.on_reset(bench.reset)
    with pytest.raises(wb.InUseError, match="hook"):
        bench.reset()
    hook.remove()


@pytest.mark.parametrize(
    ("hook", "when"), [(lambda bench: None, "before"), ("after", "before"), (print, "later")]
)
def test_a_wrong_hook_is_refused(bench, hook, when):
    with pytest.raises(wb.DefinitionError):
        bench.on_reset(hook, when=when)


def test_a_dropped_workbench_is_collected_with_its_cycles():
    scope = {"bench": wb.Workbench(), "np": np}
    exec("@bench.op\ndef f(x, *, g=lambda: f): return x\nf(np.ones(1)); h = f.holder()", scope)
    kernel = weakref.ref(scope["f"].__wrapped__)
    del scope
    gc.collect()
    assert kernel() is None


def test_misspelt_names_get_a_suggestion(bench, save):
    source = bench.load(save(a="@wb.op\ndef softmax(x): return x"))
    holder = source.softmax.holder()
    mistakes = {
        "softmax": [
            lambda: bench.registry["sofmax"],
            lambda: bench.registry.Softmax,
            lambda: bench.registry.unregister("softmx"),
            lambda: source.softmaxx,
            lambda: source.ops["softma"],
        ],
        "softmax#1": [lambda: bench.holders["softmax"]],
        "revisions": [lambda: source.softmax.revisons],
        "calls": [lambda: holder.call],
        "registry": [lambda: wb.regsitry],
    }
    for meant, attempts in mistakes.items():
        for attempt in attempts:
            with pytest.raises((KeyError, AttributeError), match=f"Did you mean '{meant}'"):
                attempt()


def test_the_registry_is_read_only(bench):
    with pytest.raises(TypeError):
        bench.registry["double"] = double


def test_nothing_prints_an_address_or_a_folder(bench, save, folder):
    text = "T = np.ones(9)\n@wb.op\ndef f(x, *, g=object(), h=np.tanh): return x * T[0]\nf.example(1, g=object())"
    source = bench.load(save(a=text))
    bench.on_reset(lambda: None)
    holder = source.f.holder()
    save(a="def broken(")
    with pytest.raises(wb.LoadError):
        bench.reload()
    op = source.f
    shown = [
        bench,
        bench.registry,
        bench.bridge,
        bench.holders,
        source,
        op,
        holder,
        op.revisions,
        op.revisions[0],
        op.diff(),
    ]
    printed = "\n".join(map(repr, shown))
    assert not re.search(r"0x[0-9a-f]{4}", printed) and folder.parent.name not in printed
    assert printed.count("a.py:2: SyntaxError") == 3 and "failed reload" in repr(bench.registry)


def test_a_closed_workbench_keeps_nothing_and_watches_nothing(save):
    with wb.Workbench() as bench:
        source = bench.load(save(a="pass"))
        bench.on_reset(lambda: bench.op(lambda x: x, name="late")(1), when="after")
    assert not bench.registry
    with pytest.raises(wb.StaleError, match="closed"):
        source.watched = True
