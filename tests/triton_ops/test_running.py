"""Triton kernels on CPU tensors: their numbers, their scope, and edits to them."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.language.extra import libdevice
from triton.language.math import rsqrt
from triton.tools.tensor_descriptor import TensorDescriptor

import workbench as wb

from . import kernels

OFFSET = tl.constexpr(3)
X = torch.randn(32, generator=torch.Generator().manual_seed(0)) * 3


def run(kernel, x, dtype=None, **constants):
    def launch(x):
        kernel[(1,)](x, y := torch.zeros_like(x, dtype=dtype), N=x.numel(), **constants)
        return y

    with wb.Workbench():
        return wb.from_torch(launch)(x)


@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b


@triton.jit
def apply(x_ptr, y_ptr, N: tl.constexpr, F: tl.constexpr):
    at = tl.arange(0, N)
    x = tl.load(x_ptr + at)
    if F == "arithmetic":
        x = (x + x * x) * (x < 1)
    elif F == "math":
        x = (
            libdevice.tanh(x)
            + tl.erf(x)
            + rsqrt(tl.abs(x))
            + libdevice.pow(tl.abs(x), 1.5)
            + OFFSET
        )
    elif F == "scan":
        x = tl.cumsum(x, reverse=True) + tl.argmax(x, 0) + tl.reduce(x, 0, larger)
    elif F == "sort":
        x = tl.flip(tl.sort(x), 0)
    elif F == "integers":
        x = (x.to(tl.int32) // 2 + x.to(tl.int32) % 3) * 1073741824 + (at.to(tl.uint32) >> 1).to(
            tl.int32
        )
    elif F == "random":
        x = tl.rand(7, at)
    elif F == "dot":
        square = tl.reshape(x, (32, 32))
        x = tl.reshape(tl.dot(square, tl.trans(square)), (N,))
    elif F == "assembly":
        x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    tl.store(y_ptr + at, x)


def test_it_computes_what_pytorch_does():
    close, n = torch.testing.assert_close, X.int()
    close(run(apply, X, F="math"), X.tanh() + X.erf() + X.abs().rsqrt() + X.abs() ** 1.5 + 3)
    close(run(apply, X, F="scan"), X.flip(0).cumsum(0).flip(0) + X.argmax() + X.max())
    close(run(apply, X, F="sort"), X.sort(descending=True).values)
    wrapped = (n.div(2, rounding_mode="trunc") + n.fmod(3)) * 2**30 + torch.arange(32).int() // 2
    close(run(apply, X, torch.int32, F="integers"), wrapped)
    drawn = run(apply, torch.zeros(4096), F="random")
    assert abs(drawn.mean() - 0.5) < 0.02 and len(drawn.unique()) > 4000


def test_low_precision_rounds_and_saturates_as_hardware_does():
    x = X.repeat(32).mul(torch.linspace(0.1, 9, 1024))
    b = x.bfloat16()
    assert torch.equal(run(apply, b, F="arithmetic"), (b + b * b) * (b < 1))
    assert torch.equal(run(apply, x, torch.bfloat16, F=""), b)
    assert torch.equal(
        run(apply, (x * 999).int(), torch.bfloat16, F=""), (x * 999).int().bfloat16()
    )
    square = b.float().view(32, 32)
    torch.testing.assert_close(
        run(apply, b, torch.float32, F="dot"), (square @ square.T).flatten(), atol=1e-2, rtol=1e-5
    )
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
        most = torch.finfo(dtype).max
        assert torch.equal(
            run(apply, x**3, dtype, F="").float(), (x**3).clamp(-most, most).to(dtype).float()
        )


def test_what_cannot_run_is_an_error_and_never_a_number():
    with pytest.raises(wb.UnsupportedError, match=r"(?s)inline assembly.*test_running.py:\d+"):
        run(apply, X, F="assembly")
    with pytest.raises(wb.UnsupportedError, match="apply is a Gluon kernel"):
        run(gluon.jit(apply.fn), X, F="math")


@triton.heuristics({"B": lambda given: triton.next_power_of_2(given["n"])})
@triton.jit
def described(source, y, pointers, n, B: tl.constexpr):
    target = tl.make_tensor_descriptor(y, [n, 4], [4, 1], [B, 4])
    bias = tl.load(tl.load(pointers).to(tl.pointer_type(tl.float32)))
    target.store([0, 0], source.load([1, 0]) + bias)


def test_descriptors_heuristics_and_tables_of_pointers(bench):
    @wb.from_torch
    def shift(x, bias):
        triton.set_allocator(lambda size, *_: x.new_empty(size, dtype=torch.int8))
        source, y = TensorDescriptor.from_tensor(x, [8, 4]), torch.empty_like(x)
        described[(1,)](source, y, torch.tensor([bias.data_ptr()], device="cuda"), len(x))
        return y

    x = X[:28].view(7, 4)
    assert torch.equal(shift(x, torch.ones(1)), torch.cat([x[1:], 0 * x[:1]]) + 1)


def test_an_access_out_of_bounds_is_an_error_in_a_plain_call(bench):
    op = wb.from_torch(kernels.softmax)
    with pytest.raises(wb.CrashError, match="program 1, loads outside 'x_ptr'"):
        op(torch.ones(2, 5), "no mask")
    wide = torch.empty_strided((3, 4), (2**30, 1), dtype=torch.bfloat16).fill_(1)
    with pytest.raises(wb.CrashError, match="wrapped in 32 bits"):
        wb.from_torch(
            lambda x: kernels._softmax[(3,)](x, torch.empty(3, 4), 2**30, 4, 4, "narrow"),
            name="wide",
        )(wide)


def test_it_lasts_for_that_call_and_thread_and_the_backward_pass(bench):
    def state():
        places = (
            triton.JITFunction,
            triton.runtime.Autotuner,
            tl,
            tl.core,
            tl.tensor,
            torch.cuda,
            kernels,
        )
        return [dict(vars(each)) for each in places], dict(kernels._total.cache)

    def elsewhere():
        with pytest.raises(RuntimeError, match="active drivers"):
            kernels.total(X)
        failed.append(True)

    @wb.from_torch
    def op(x, w):
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
        return kernels.total(x.detach()) + kernels.Scale.apply(x, w, "")

    failed, x, w = [], X.view(4, 8), torch.ones(8, requires_grad=True)
    op(x, w)
    before = state()
    op(x, w).sum().backward()
    torch.testing.assert_close(w.grad, x.sum(0))
    assert state() == before and len(failed) == 2 and not x.is_cuda


def test_a_wrapper_may_insist_on_a_gpu(bench):
    @wb.from_torch
    def strict(x):
        assert x.device.type == "cuda" and torch.cuda.is_available()
        return kernels.total(x)

    torch.testing.assert_close(strict(X), X.sum())


CELLS = [
    "import torch, triton, triton.language as tl",
    "K = tl.constexpr(2)",
    "@triton.jit\ndef helper(x): return x * K",
    "@triton.jit\ndef double(x, y, N: tl.constexpr): tl.store(y + tl.arange(0, N), helper(tl.load(x + tl.arange(0, N))))",
    "@wb.from_torch\ndef f(x):\n    double[(1,)](x, y := torch.empty_like(x), 2)\n    return y",
]


def test_an_edit_of_a_kernel_a_helper_or_a_constant_makes_a_revision(kernel, tmp_path):
    show = "f.revision, f(torch.ones(2))[0].item()"
    kernel.quiet(*CELLS)
    assert kernel.run(show) == "(1, 2.0)"
    edits = (
        CELLS[1].replace("2", "3"),
        CELLS[2].replace("K", "K + 1"),
        CELLS[3].replace("helper(", "-helper("),
    )
    for edit, expected in zip(edits, ("(2, 3.0)", "(3, 4.0)", "(4, -4.0)"), strict=True):
        kernel.quiet(edit)
        assert kernel.run(show) == expected
    kernel.quiet("f.rollback(2); f.example(torch.ones(2))")
    assert kernel.run(show) == "(2, 3.0)"
    kernel.run(f"wb.save(f, {str(tmp_path / 'saved.py')!r}); wb.reset()")
    assert kernel.run(f"f = wb.load({str(tmp_path / 'saved.py')!r}).f; {show}").endswith("3.0)")
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", tmp_path], check=True)


def test_a_file_of_kernels_is_reloaded_and_its_op_pickled(bench, save):
    op = wb.load(save(a="\n".join(CELLS))).f
    copy = pickle.loads(pickle.dumps(op))
    save(a="\n".join(CELLS).replace("x * K", "x * K * 5"))
    wb.reload()
    assert [each(torch.ones(2))[0] for each in (op, op.revisions[0], copy)] == [10, 2, 2]


def test_a_numpy_op_may_have_a_triton_kernel_and_its_time_is_not_ranked(bench):
    op = wb.op(lambda x: np.asarray(x.sum()), name="total")
    op.kernel("triton", arrays="torch")(lambda x: kernels.total(x))
    assert op(np.ones(40, np.float32)) == 40
    assert "triton is not ranked: it ran in the Triton interpreter" in repr(
        wb.timeit(op, X.numpy())
    )


def test_it_runs_under_torch_compile(bench):
    op, w = wb.from_torch(kernels.Scale), torch.ones(8, requires_grad=True)
    compiled = torch.compile(lambda x: op(x, w, "").sum(), backend="aot_eager", fullgraph=True)
    compiled(X.view(4, 8)).backward()
    torch.testing.assert_close(w.grad, X.view(4, 8).sum(0))
