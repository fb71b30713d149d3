"""Calls on eight threads during reloads and resets: no half-applied edit, and flat memory."""

import contextlib
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from _common import heap, memory, require_no_native_objects, save_ops, scaled

import workbench as wb

CALLS, RELOADS, THREADS = scaled(1_000_000), scaled(1000, least=150), 8
ZERO = np.zeros(1)
sys.setswitchinterval(1e-4)  # More places for a race to show.


def work(up, down, counts, index, done):
    graph, newest = None, 0
    for step in itertools.count():
        if done.is_set() and sum(counts) >= CALLS:
            return
        with contextlib.suppress(wb.StaleError):  # Between a reset and the next load.
            if step % 16 == 0:
                graph, running = None, graph or wb.trace(lambda x: down(up(x)), ZERO)
                assert running(ZERO) == 0, "a graph ran two versions"
                graph = running
            y, pullback = up.vjp(ZERO) if step % 16 == 1 else (up(ZERO), None)
            version = y[0] / 2
            assert version >= newest and len(y) == 1 + version % 3, "a kernel is stale or mixed"
            assert pullback is None or pullback(y) == version, "a backward is of another version"
            assert -down(ZERO)[0] / 2 >= version, "one file was applied before another"
            newest = version
            counts[index] += 2


def soak():
    counts, done, sizes = [0] * THREADS, threading.Event(), []
    with wb.Workbench() as bench, ThreadPoolExecutor(THREADS) as pool:
        source = bench.load(save_ops(0))
        workers = [
            pool.submit(work, source.up, source.down, counts, i, done) for i in range(THREADS)
        ]
        try:
            for version in range(1, RELOADS + 1):
                save_ops(version)
                assert bench.reload().changed == ["down", "up"]
                if version % 10 == 0:
                    bench.reset()
                    bench.load("ops")
                if version in (100, RELOADS):
                    sizes.append((memory(), sys.getallocatedblocks(), heap()))
        finally:
            done.set()
        for worker in workers:
            worker.result()
    return sum(counts), sizes


began = time.monotonic()
calls, (early, late) = soak()
print(
    f"{calls:,} calls, {RELOADS:,} reloads and {RELOADS // 10} resets in {time.monotonic() - began:.0f} s"
)
for when, (resident, blocks, in_use) in {"after 100 reloads": early, "at the end": late}.items():
    print(
        f"{when}: {blocks:,} Python blocks, {in_use >> 10:,} KB of heap, {resident >> 20} MB resident"
    )
# The resident size also has free space that a burst of garbage left, which depends on timing.
assert late[1] - early[1] < 5000 and late[2] - early[2] < 2 * 2**20
require_no_native_objects()
