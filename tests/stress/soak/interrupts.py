"""Ctrl-C at random moments in calls, reloads, builds and checks. Everything works afterwards."""

import gc
import itertools
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from _common import save_ops, scaled

import workbench as wb

ZERO, versions, rng = np.zeros(1), itertools.count(1), random.Random(0)
KERNEL = "void kernel(wb::In<float> x, wb::Out<float> y) {{ for (int i = 0; i < x.size; ++i) y[i] = x[i] + {}; }}"

registry, source = wb.registry, wb.load(save_ops(0))
up, down = source.up, source.down
graph, holder = wb.trace(lambda x: down(up(x)), ZERO), down.holder()
shift, square = wb.op(lambda x: x + 1, name="shift"), wb.op(lambda x: x * x, name="square")
shift.infer(lambda x: x)
square.backward(lambda grad, out, x: 2 * x * grad)
native = wb.op(lambda x: x + 1, name="native")
native.infer(lambda x: x)
native.cpp(KERNEL.format(1))


other = wb.Workbench()
other.on_reset(lambda: up(ZERO))


def calls():
    for _ in range(50):
        holder(up.vjp(ZERO)[0])
        graph(ZERO)


def reloads():
    wb.reload()
    calls()


def definitions():
    wb.op(lambda x, k=next(versions): x + k, name="defined")(ZERO)  # noqa: B008


def traces():
    with wb.trace(lambda x: down(up(down(x))), ZERO):
        pass


def resets():
    other.load("ops").up(ZERO)
    other.reset()


def builds():
    shift.cpp(KERNEL.format(next(versions)))


def checks():
    assert wb.check(square, [np.ones(3)]).ok


def native_checks():
    assert wb.check(native, [np.ones(3, np.float32)]).ok


def everything_works():
    """From another thread, which a lock that this one had kept would block."""
    version = next(versions)
    save_ops(version)
    wb.reload()
    assert (up(ZERO)[0], holder(ZERO)[0], graph(ZERO)[0]) == (2 * version, -2 * version, 0)
    assert wb.op(lambda x: x + version, name="defined")(0) == version
    assert other.load("ops").up(ZERO)[0] == 2 * version
    assert shift(np.zeros(1, np.float32)).shape == (1,)


armed = False


def interrupt(*_):
    """It goes by the real signal, which the workbench holds back while it keeps its books."""
    if armed:
        signal.raise_signal(signal.SIGINT)


def unraisable(report):  # Python drops an exception that lands in a finalizer.
    if report.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(report)


signal.signal(signal.SIGALRM, interrupt)
sys.unraisablehook = unraisable
with ThreadPoolExecutor(1) as pool:
    for action, count in {
        calls: 1000,
        reloads: 2000,
        definitions: 1000,
        traces: 1000,
        resets: 300,
        builds: 100,
        checks: 200,
        native_checks: 20,
    }.items():
        save_ops(next(versions))
        began = time.perf_counter()
        action()
        duration, landed = time.perf_counter() - began, 0
        for _ in range(scaled(count)):
            save_ops(next(versions))
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, duration))
                action()
                armed = False
            except KeyboardInterrupt:
                armed, landed = False, landed + 1
            assert graph(ZERO) == 0, "an edit was half applied"
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            assert wb.registry is registry and registry._catalog.load() is None and gc.isenabled()
            pool.submit(everything_works).result(timeout=60)
        action()
        print(f"{action.__name__}: {landed} of {scaled(count)} interrupted")

busy = [each for each in psutil.Process().children(recursive=True) if each.status() != "zombie"]
assert not psutil.wait_procs(busy, timeout=10)[1], "a compiler or a sandbox was left running"
wb.reset()
