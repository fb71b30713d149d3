"""Watching outside IPython, where a thread applies the changes."""

import queue
import sys
import threading
import types

import numpy as np
import pytest

import workbench as wb
from workbench.loading import following

X = np.ones(())
# Each run of the file reports in, so that tests wait for an event and not for a time.
OP = "import runs\nruns.queue.put({0})\n@wb.op\ndef f(x):\n    return x * {0}\n"


@pytest.fixture
def ran(bench, monkeypatch):
    runs = types.SimpleNamespace(queue=queue.Queue())
    monkeypatch.setitem(sys.modules, "runs", runs)

    def wait_for(value):
        while runs.queue.get(timeout=30) != value:
            pass
        with bench._loader.lock:  # Held until the reload that ran the file has ended.
            pass

    return wait_for


def test_a_save_is_applied_from_a_thread_that_prints_nothing(bench, save, ran, capfd):
    source = bench.watch(save(a=OP.format(1)))
    save(a="print('noise')\n" + OP.format(2))
    ran(2)
    assert source.f(X) == 2
    save(a=None, p_in___init__=OP.format(3))
    ran(3)
    save(p_in___init__=OP.format(4))
    ran(4)
    assert source.f(X) == 4 and capfd.readouterr() == ("", "")


def test_a_failure_is_reported_once_at_the_next_call(bench, save, ran):
    source = bench.watch(save(a=OP.format(1)))
    save(a=OP.format(2) + "1 / 0")
    ran(2)
    with pytest.warns(UserWarning, match=r"a\.py:7: ZeroDivisionError"):
        assert source.f(X) == 1
    assert source.f(X) == 1 and isinstance(source.error, wb.LoadError)
    save(a=OP.format(3))
    ran(3)
    assert source.f(X) == 3 and source.error is None


def test_watching_survives_the_folder_being_replaced(bench, save, folder, ran):
    source = bench.watch(save(a=OP.format(1)))
    for gain in (2, 3):
        folder.rename(folder.with_name(f"old{gain}"))
        save(a=OP.format(gain))
        ran(gain)
    assert source.f(X) == 3


def test_a_first_load_may_fail(bench, save, ran):
    with pytest.warns(UserWarning, match="SyntaxError"):
        source = bench.watch(save(a="def ("))
    assert source.error and not source.ops
    save(a=OP.format(2))
    ran(2)
    assert source.f(X) == 2


@pytest.mark.parametrize(
    "start_saving", [lambda p: p.rename(p.with_suffix(".py~")), lambda p: p.write_text("")]
)
def test_ops_never_vanish_in_the_middle_of_a_save(bench, save, folder, ran, start_saving):
    source = bench.watch(save(a=OP.format(1), z=""))
    op = source.f
    start_saving(folder / "a.py")
    save(z="import runs\nruns.queue.put('seen')\nruns.queue.join()")
    runs = sys.modules["runs"].queue
    while runs.get(timeout=30) != "seen":  # The watcher has now met the half-saved folder.
        runs.task_done()
    save(z="")
    runs.task_done()
    assert op(X) == 1
    save(a=OP.format(2))
    ran(2)
    assert [revision.number for revision in op.revisions] == [1, 2] and op(X) == 2


@pytest.mark.parametrize("end", ["reset", "unload"])
def test_the_thread_ends_with_the_last_watched_source(bench, save, end):
    before = set(threading.enumerate())
    source = bench.watch(save(a=""))
    assert set(threading.enumerate()) > before
    bench.reset() if end == "reset" else source.unload()
    assert set(threading.enumerate()) <= before


def test_saves_within_one_second_are_seen_beside_a_busy_log(bench, save, folder, ran):
    source, done = bench.watch(save(a=OP.format(1))), threading.Event()

    def log():
        with open(folder.parent / "log", "w", buffering=1) as file:
            while not done.wait(0.001):
                file.write("step\n")

    threading.Thread(target=log).start()
    try:
        for gain in range(2, 6):
            save(a=OP.format(gain))
            ran(gain)
    finally:
        done.set()
    assert source.f(X) == 5


def test_watching_survives_the_project_being_replaced(bench, save, folder, ran):
    source = bench.watch(save(project_in_src_in_ops_in_a=OP.format(1)) / "project/src/ops")
    for gain in (2, 4):
        (folder / "project").rename(folder / f"old{gain}")
        for each in (gain, gain + 1):
            save(project_in_src_in_ops_in_a=OP.format(each))
            ran(each)
    assert source.f(X) == 5


def test_a_file_that_never_ends_is_stopped_in_the_background(bench, save, ran, monkeypatch):
    monkeypatch.setattr(following, "BACKGROUND_SECONDS", 0.3)
    source = bench.watch(save(a=OP.format(1)))
    save(a=OP.format(2) + "while True: pass")
    ran(2)
    assert "a.py:7: it did not return" in str(source.error)
    save(a=OP.format(3))
    ran(3)
    assert source.f(X) == 3
