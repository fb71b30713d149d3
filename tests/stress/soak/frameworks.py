"""A captured layer in use on four threads, while its PyTorch, Triton, NumPy and C++ kernels are
edited, recorded and released: no stale result, and flat memory."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import torch
import triton
import triton.language as tl
from _common import require_no_native_objects, scaled

import workbench as wb

EDITS, THREADS = scaled(800, least=40), 4
CPP = "void kernel(wb::In<float> x, wb::Out<float> y) { y[0] = x[0] + %d; }"


class Layer(torch.nn.Module):
    def forward(self, x):
        return x + 0


@triton.jit
def add(x, y, amount):
    tl.store(y, tl.load(x) + amount)


def edit(op, version):
    def in_triton(x):
        add[(1,)](x, y := torch.empty_like(x), float(version))
        return y

    if version % 40 == 3:
        op.cpp(CPP % version)
    elif version % 3 == 0:
        op.kernel("added", arrays="numpy")(lambda x: x + version)
    else:
        op.kernel("added")(in_triton if version % 3 == 1 else lambda x: x + version)


def work(layer, done):
    calls = newest = 0
    while not done.wait(0.002):
        y = layer(x := torch.zeros(1, requires_grad=True))
        y.backward()
        assert y >= newest and x.grad == 1, "a kernel is stale, or lost its gradient"
        calls, newest = calls + 1, y.item()
    return calls


def soak():
    layer, done, original, blocks = Layer(), threading.Event(), Layer.forward, []
    with wb.Workbench(), ThreadPoolExecutor(THREADS) as pool:
        op = wb.capture(Layer)
        workers = [pool.submit(work, layer, done) for _ in range(THREADS)]
        try:
            for version in range(1, EDITS + 1):
                edit(op, version)
                with wb.record(op, limit=int(version % 500 == 1)):
                    assert layer(torch.zeros(1)) == version
                if version % 10 == 0:
                    in_jax = wb.from_jax(lambda x, k=version: x + k, name="in_jax")
                    assert jax.jit(in_jax)(0.0) == version
                if version in (EDITS // 2, EDITS):
                    gc.collect()
                    blocks.append(sys.getallocatedblocks())
        finally:
            done.set()
        calls = sum(worker.result() for worker in workers)
    assert Layer.forward is original
    return calls, blocks


calls, (early, late) = soak()
print(f"{calls:,} training steps during {EDITS:,} edits")
print(f"Python blocks: {early:,} halfway, and {late:,} at the end")
assert late - early < 50_000
jax.clear_caches()
require_no_native_objects()
