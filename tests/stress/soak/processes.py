"""Fork, spawn and exit while threads, a watcher, a dashboard and holders are busy."""

import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import warnings

import numpy as np
from _common import save_ops, scaled

import workbench as wb

ZERO = np.zeros(1)
KERNEL = """void kernel(wb::Block block, wb::In<double> x, wb::Out<double> y) {
  for (int64_t i = block.index; i < x.size; i += block.count) y[i] = x[i] + 1;
}"""


def keep_busy(folder):
    source = wb.watch(save_ops(0, folder))
    native = wb.op(lambda x: x + 1, name="native")
    native.infer(lambda x: x)
    native.example(ZERO)
    native.cpp(KERNEL)
    holder, versions = source.down.holder(), itertools.count(1)
    graph = wb.trace(lambda x: native(source.up(x)), ZERO)

    def edit():
        save_ops(next(versions), folder)
        wb.reload()

    def forever(action):
        while True:
            action()

    for action in (edit, lambda: holder(ZERO), lambda: graph(ZERO), lambda: native(np.ones(10**5))):
        threading.Thread(target=forever, args=[action], daemon=True).start()
    return source, holder, graph, native


def after_fork(source, holder, graph, native):
    holder(ZERO), graph(ZERO), source.down.holder()(ZERO)
    assert native(np.ones(10**5))[-1] == 2
    assert wb.op(lambda x: x + 3, name="born_here")(ZERO) == 3
    wb.reset()
    assert wb.load(save_ops(5, f"child{os.getpid()}")).up(ZERO)[0] == 10


def after_spawn(up, native):
    assert up(ZERO)[0] % 1 == 0 and native(ZERO) == 1


def main():
    warnings.filterwarnings("ignore", "Worker processes that are running")  # They do.
    busy = keep_busy("ops")
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    for method, count, target, args in [
        ("fork", 100, after_fork, busy),
        ("spawn", 10, after_spawn, (busy[0].up, busy[3])),
    ]:
        for _ in range(scaled(count)):
            child = multiprocessing.get_context(method).Process(
                target=target, args=args, daemon=True
            )
            child.start()
            child.join(120)
            assert child.exitcode == 0, f"a child made by {method} ended with {child.exitcode}"
        print(f"{method}: {scaled(count)} children ran ops")
    for seed in range(scaled(30)):
        done = subprocess.run(
            [sys.executable, __file__, "0", str(seed)], capture_output=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, b""), (
            f"{done.returncode}: {done.stderr.decode()}"
        )
    print(f"exit: {scaled(30)} processes ended silently")


def exit_while_busy(seed):
    _, holder, *_ = keep_busy(f"exiting{seed}")
    wb.dashboard()
    for _ in range(random.Random(seed).randrange(20)):
        holder(ZERO)


if __name__ == "__main__":
    exit_while_busy(sys.argv[2]) if sys.argv[2:] else main()
