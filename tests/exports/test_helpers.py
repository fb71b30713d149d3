"""Helpers that Numba, JAX, PyTorch and Triton compile. These also pin the private parts used."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import workbench as wb
from workbench.code import digests

HELPERS = {
    "njit": "@numba.njit\ndef h(x): return x * K",
    "signature": "@numba.njit('float64(float64)')\ndef one(v): return v * K\n@numba.njit\ndef h(x): return x * one(1)",
    "vectorize": "@numba.vectorize\ndef h(x): return x * K",
    "typed vectorize": "@numba.vectorize(['float64(float64)'])\ndef v(x): return x * K\n@numba.njit\ndef h(x): return v(x)",
    "guvectorize": "@numba.guvectorize(['void(float64[:], float64[:])'], '(n)->(n)')\ndef h(x, y): y[:] = x * K",
    "jax": "@jax.jit\ndef h(x): return x * K",
    "jax scan": "def body(c, _): return c * K, None\n@jax.jit\ndef h(x): return jax.lax.scan(body, x, length=1)[0]",
    "inline jit": "def raw(x): return x * K\ndef h(x): return jax.jit(raw)(x)",
    "torch": "@torch.compile(backend='eager')\ndef t(x): return x * K\ndef h(x): return t(torch.tensor(x))",
    "nested": "@functools.cache\ndef k(): return K\nh = functools.partial(jax.jit(lambda n, x: x * k(), static_argnums=0), 1)",
}


@pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)
def test_a_helper_follows_its_globals_and_the_same_text_is_no_edit(kernel, helper):
    kernel.run("import functools, jax, numba, torch\nx = np.ones(1)")
    kernel.quiet("K = 2", helper, "f = wb.op(lambda x: np.asarray(h(x)), name='f')")
    kernel.quiet("assert f(x) == 2", "K = 3", "assert (f(x), f.revisions[0](x), f(x)) == (3, 2, 3)")
    kernel.quiet(helper, "assert (f(x), f.revision) == (3, 2)", "K = 4\nassert f(x) == 4")


def test_numbas_disk_cache_serves_no_old_constant_to_a_new_process(python, save):
    program = "import sys; print(wb.load(sys.argv[1]).f(np.ones(1)))"
    text = "import numba\nfrom _k import K\n@numba.njit(cache=True)\ndef h(x): return x * K\nf = wb.op(lambda x: h(x), name='f')"
    assert python(program, save(a=text, _k="K = 2")) == "[2.]"
    assert python(program, save(_k="K = 3")) == "[3.]"


TRITON = """
@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % 2 == 0})
@triton.jit
def scale(p, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.store(p, tl.load(p) * K)
"""


def test_triton_forgets_its_tuning_and_the_key_of_what_it_compiled(kernel):
    kernel.run("import triton, triton.language as tl\nK = tl.constexpr(2)")
    kernel.quiet(TRITON, "f = wb.op(lambda x: x * bool(scale), name='f')", "f(x);")
    kernel.quiet("key = scale.fn.fn.cache_key; scale.cache['n'] = 1", "f(x); assert scale.cache")
    kernel.quiet(
        "K = tl.constexpr(3)", "f(x); assert not scale.cache and scale.fn.fn.cache_key != key"
    )
    kernel.quiet(TRITON, "assert f.revision == 2 and f.revisions[0](x) == 1")


def test_a_models_weights_are_not_copied_and_are_read_once(bench, monkeypatch):
    model, read, sha256 = torch.nn.Linear(2000, 2000), [], digests.hashlib.sha256
    monkeypatch.setattr(
        digests.hashlib, "sha256", lambda data=b"": (read.append(len(data)), sha256(data))[1]
    )
    weight = model.weight
    tracemalloc.start()
    for index in range(5):
        bench.op(lambda x: x * model.in_features, name=f"f{index}")(1.0)
        bench.op(lambda x: x * len(weight), name=f"g{index}")(1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 4 and read.count(weight.nbytes) == 1


@pytest.mark.parametrize("size", [2, 100_000])
def test_an_instance_follows_a_tensor_of_any_size(bench, size):
    weights = torch.ones(size)

    @bench.op
    class f:
        def __init__(self):
            self.k = float(weights.mean())

        def execute(self, x):
            return x * self.k

    assert f(1.0) == 1
    weights *= 3
    assert f(1.0) == 3


def test_a_crash_is_an_error_in_each_export(python):
    program = """
        import jax, torch
        op = wb.op(lambda x: x, name="f")
        op.infer(lambda x: x)
        op.cpp("void kernel(wb::In<float> x, wb::Out<float> y) { y[0] = 7 / int(x[0]); }")
        session = wb.onnx_session(wb.to_onnx(op, np.float32([1])))
        calls = [
            lambda x: wb.to_torch(op)(torch.from_numpy(x)),
            lambda x: np.asarray(jax.jit(wb.to_jax(op))(x)),
            lambda x: session.run(None, {"x": x})[0],
        ]
        import logging; logging.disable()
        for call in calls:
            try:
                call(np.float32([0]))
            except Exception as error:
                print("CrashError" in repr(error), float(call(np.float32([1]))[0]))
    """
    assert python(program).split("\n") == ["True 7.0"] * 3


def test_exports_follow_a_shape_that_changes_in_place(bench):
    import jax

    sizes = {"n": 2}
    op = bench.op(lambda x: np.ones(sizes["n"], x.dtype), name="f")
    op.infer(lambda x: wb.Spec((sizes["n"],), x.dtype))
    x, exported = np.float32([1]), wb.to_torch(op)
    compiled = torch.compile(lambda t: exported(t) + 1, backend="aot_eager", fullgraph=True)
    jitted, session = jax.jit(wb.to_jax(op)), wb.onnx_session(wb.to_onnx(op, x))
    for sizes["n"] in (2, 3):
        if sizes["n"] == 3:  # A jitted caller runs no Python of ours before its callback.
            with pytest.raises(Exception, match="changed since JAX traced this call"):
                jitted(x).block_until_ready()
        results = compiled(torch.from_numpy(x)), jitted(x), session.run(None, {"x": x})[0]
        assert [len(each) for each in results] == [sizes["n"]] * 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_persistent_workers_are_warned_of(python, save, method):
    text = """
        @wb.op
        def f(x): return 2 * x
        class Data:
            def __init__(self, op): self.op = op
            def __len__(self): return 1
            def __getitem__(self, index): return self.op(1.0)
    """
    program = """
        import pathlib, sys, torch, warnings
        if __name__ == "__main__":
            op = wb.load(sys.argv[1]).f
            data = op.__wrapped__.__globals__["Data"](op)
            loader = torch.utils.data.DataLoader(data, num_workers=1, persistent_workers=True, multiprocessing_context=sys.argv[2])
            print(float(next(iter(loader))))
            file = pathlib.Path(sys.argv[1], "a.py")
            with warnings.catch_warnings(record=True) as caught:
                for old, new in ["23", "34"]:
                    file.write_text(file.read_text().replace(old, new))
                    wb.reload()
            print(*[each.message for each in caught])
    """
    result, warned = python(program, save(a=text), method).split("\n")
    assert result == "2.0" and warned.count("Worker processes that are running keep the old f") == 1


def test_looking_leaves_pytorchs_generator(bench):
    op = bench.op(lambda x: x + torch.rand(1).item(), name="f")
    op.example(np.ones(2))
    before = torch.get_rng_state()
    wb.check(op), wb.timeit(op)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("compiled", [False, True])
def test_another_forward_pass_does_not_hide_an_edit_from_a_checkpoint(bench, compiled):
    def define(gain):
        op = bench.op(lambda x: gain * x * x, name="f")
        op.infer(lambda x: x)
        op.backward(lambda grad, out, x: 2 * gain * x * grad)
        return wb.to_torch(op)

    layer, x = define(1), torch.ones(1, requires_grad=True)

    def model(t):
        return checkpoint(lambda a: layer(a).square(), t, use_reentrant=not compiled)

    run = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    before = run(x)
    define(2)
    after = run(x)
    with pytest.raises(wb.StaleError, match="checkpointed forward pass"):
        before.backward()
    after.backward()
    assert x.grad == 16


def test_a_worker_compiles_a_numba_helper_again_for_a_new_revision(kernel):
    kernel.run("import multiprocessing, numba; from concurrent.futures import ProcessPoolExecutor")
    kernel.quiet(
        "pool = ProcessPoolExecutor(1, multiprocessing.get_context('spawn'))",
        "K = 2",
        HELPERS["njit"],
    )
    kernel.quiet(
        "f = wb.op(lambda x: h(x), name='f')", "assert pool.submit(f, np.ones(1)).result() == 2"
    )
    kernel.quiet("K = 3", "assert pool.submit(f, np.ones(1)).result() == 3; pool.shutdown()")


def test_what_numba_keeps_out_of_reach_is_warned_of(kernel):
    kernel.run("import numba.extending\nK, x = 2, np.ones(1)")
    kernel.quiet(
        "@numba.extending.register_jitable\ndef gain(): return K\n@numba.njit\ndef h(x): return x * gain()"
    )
    kernel.quiet("f = wb.op(lambda x: h(x), name='f')", "assert f(x) == 2", "K = 3")
    assert "K has changed, but gain is inside a wrapper" in kernel.run("f(x);")
