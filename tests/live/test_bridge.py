"""Threads, recursion, forks, exit and leaks: the ways in which a native bridge goes wrong."""

import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

X = np.ones(4)


def test_a_kernel_can_wait_for_workers_that_call_and_reload_ops(bench, save):
    source = bench.load(save(a="@wb.op\ndef inner(x): return x + 1"))

    def edit_and_call(x):
        save(a="@wb.op\ndef inner(x): return x + 2")
        bench.reload()
        return source.inner(x)

    @bench.op
    def outer(x):
        with ThreadPoolExecutor(2) as pool:
            return pool.submit(edit_and_call, sum(pool.map(source.inner, [x, x]))).result()

    assert outer(X)[0] == 6


def test_endless_recursion_is_an_error_with_one_note_per_op(bench):
    ping = bench.op(lambda x: pong(x), name="ping")
    pong = bench.op(lambda x: ping(x), name="pong")
    with pytest.raises(RecursionError) as caught:
        ping(X)
    assert len(caught.value.__notes__) == 2


def test_endless_recursion_is_an_error_whatever_the_limit_and_the_stack(python):
    program = """
        import sys, threading
        sys.setrecursionlimit(10**7)
        again = wb.op(lambda x: again(x), name="again")
        def recurse():
            try:
                again(np.ones(1))
            except RecursionError:
                print("stopped")
        recurse()
        threading.stack_size(512 * 1024)
        threading.Thread(target=recurse).start()
    """
    assert python(program).split() == ["stopped", "stopped"]


def test_a_destructor_may_use_the_registry(bench):
    seen = []

    @bench.op
    class Curious:
        def execute(self, x):
            return x

        def __del__(self):
            seen.append((list(bench.registry), len(bench.holders)))

    Curious.holder().close()
    assert seen == [(["Curious"], 0)]


def test_exit_is_silent_with_holders_watchers_and_busy_threads(python, save):
    program = """
        import sys, threading
        source = wb.watch(sys.argv[1])
        holder = source.f.holder()
        started = threading.Barrier(5)
        def spin():
            started.wait()
            while True:
                holder(np.ones(100_000))
        for _ in range(4):
            threading.Thread(target=spin, daemon=True).start()
        started.wait()
        print(holder(np.ones(1))[0])
    """
    folder = save(a="@wb.op\ndef f(x): return np.sqrt(x)")
    assert [python(program, folder) for _ in range(3)] == ["1.0"] * 3


def test_exit_is_silent_with_a_thread_in_a_destructor_that_the_bridge_set_off(python):
    program = """
        import threading
        inside = threading.Event()
        class Result(tuple):
            def __del__(self):
                while True:
                    inside.set()
        pair = wb.op(lambda x: Result([x + 1, x + 2]), name="pair", outputs=("a", "b"))
        threading.Thread(target=pair, args=[np.ones(1)], daemon=True).start()
        print(inside.wait(60))
    """
    assert python(program) == "True"


def test_ctrl_c_arrives_as_itself_and_the_next_call_works(python):
    program = """
        import signal
        @wb.op
        def spin(x, *, forever):
            while forever:
                signal.raise_signal(signal.SIGINT)
            return x
        try:
            spin(1, forever=True)
        except KeyboardInterrupt as error:
            print(*error.__notes__, spin(1, forever=False))
    """
    assert python(program) == "in op 'spin', revision 1 1"


def test_ops_run_after_a_fork_that_caught_other_threads_busy(python):
    program = """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        entered, never = threading.Event(), threading.Event()
        def define(gain):
            @wb.op
            class Stuck:
                def compile(self, x):
                    if threading.current_thread().daemon:
                        entered.set()
                        never.wait()
                def execute(self, x): return gain * x
                def serialize(self): return b"state"
                def deserialize(self, data): pass
            return Stuck
        op = define(1)
        threading.Thread(target=op, args=[1], daemon=True).start()
        entered.wait()
        if os.fork() == 0:
            print(op(1), define(2)(1), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(program) == "1 2"


def test_calls_leak_nothing(bench):
    @bench.op(outputs=("y", "z"))
    def busy(x, *xs, k: float = 1.0, axes=(0,)):
        if k < 0:
            raise ValueError
        return x, x + k

    busy.infer(lambda x, *xs: (x, x))
    busy.backward(lambda grads, outs, x, *xs: (grads[0], None))

    def work():
        for _ in range(300):
            busy(X, [1.0], 2, k=1, axes=[1, 2])
            busy.vjp(X)[1]((X, None))
            for k in (-1, "text"):
                try:  # noqa: SIM105
                    busy(X, k=k)
                except (ValueError, TypeError):
                    pass
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(X)

    tracemalloc.start()
    try:
        *_, before, after = (work() for _ in range(4))  # The interpreter's own caches fill first.
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 4000 and after[1] == before[1]


def test_retired_revisions_are_collected(bench):
    kernels = []
    for gain in range(30):
        op = bench.op(lambda x, *, gain=gain: gain * x, name="gain")
        op(X), op.revisions[-1](X)
        kernels.append(weakref.ref(op.__wrapped__))
    gc.collect()
    assert sum(kernel() is not None for kernel in kernels) == 20
    bench.reset()
    assert not any(kernel() for kernel in kernels)
