"""`wb.save(..., standalone=True)`, tried by a Python that cannot import the workbench."""

import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import workbench as wb

SCALE = 3.0


@pytest.fixture(scope="module")
def colleague(tmp_path_factory):
    """An environment with all that is installed here, but for the workbench and its plugins."""
    home = tmp_path_factory.mktemp("colleague")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (site,) = home.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "workbench" not in each.name and each.name != "__pycache__":
            (site / each.name).symlink_to(each)
    assert subprocess.run(
        [home / "bin/python", "-I", "-c", "import workbench"], capture_output=True
    ).returncode
    return home / "bin/python"


@pytest.fixture
def hand_over(colleague, folder, bench):
    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def hand_over(ops, program="", *, installs=False):
        """Return the last line of pytest's report. The program is one more test."""
        wb.save(ops, folder / "mine.py", standalone=True)
        assert "workbench" not in (folder / "mine.py").read_text()
        run(sys.executable, "-m", "ruff", "check", "--isolated", ".")
        if installs:
            run(
                sys.executable,
                "-m",
                "pip",
                "--python",
                colleague,
                "install",
                "-q",
                "--no-deps",
                ".",
            )
        body = textwrap.indent(textwrap.dedent(program), "    ")
        (folder / "test_more.py").write_text(f"def test_more():\n    import mine\n{body}")
        return run(colleague, "-m", "pytest", "-q", "-p", "no:cacheprovider").splitlines()[-1]

    hand_over.run = run
    return hand_over


def test_numpy_ops_keep_their_calls_and_gradients(hand_over):
    @wb.op(outputs=("mean", "var"))
    def moments(x, *, axis: int = -1):
        """The first two moments."""
        return x.mean(axis), x.var(axis)

    @moments.backward
    def _(grads, outs, x, *, axis):
        d_mean, d_var, mean = (np.expand_dims(a, axis) for a in (*grads, outs.mean))
        return (d_mean + 2 * d_var * (x - mean)) / x.shape[axis]

    @wb.op
    def spread(x, bias=None):
        return SCALE * moments(x).var + (0 if bias is None else bias)

    @spread.kernel("other")
    def _(x, bias):
        return moments.on("python")(x)[1] * SCALE + (0 if bias is None else bias)

    moments.reference(lambda x, axis: (np.mean(x, axis), np.var(x, axis)))
    moments.example(np.arange(200.0).reshape(2, 100).T ** 0.5, axis=0)
    spread.example(np.arange(6, dtype=np.float32).reshape(2, 3))
    program = """
    import numpy as np
    assert mine.moments([1, 3]).var == 1 and mine.moments.__doc__ == "The first two moments."
    assert mine.moments.vjp(np.array([1.0, 3.0]))[1]((1.0, None)).tolist() == [0.5, 0.5]
    assert mine.spread(np.float32([1, 3]), 2.0).dtype == np.float32
    """
    assert hand_over([moments, spread], program).startswith("3 passed")


@triton.jit
def square_kernel(x, y, n, MASKED: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    v = tl.load(x + at, (at < n) | (not MASKED))
    tl.store(y + at, v * v, at < n)


def launch(x, masked=True):
    x = x.contiguous()
    square_kernel[(triton.cdiv(x.numel(), 64),)](x, y := torch.empty_like(x), x.numel(), masked)
    return y


def test_a_triton_op_trains_falls_back_compiles_and_remembers_its_failures(hand_over, folder):
    @wb.from_torch
    def square(x, gain=1.0):
        return gain * x * x

    square.kernel("triton")(lambda x, gain: gain * launch(x, False))
    square.example(torch.randn(2, 64))
    assert "memory" in wb.check(square, effort=0.05).failed

    @square.kernel("triton")
    def _(x, *, gain):
        return gain * launch(x)

    program = """
    import torch
    x = torch.ones(3, requires_grad=True)
    torch.compile(mine.square, fullgraph=True, backend="aot_eager")(x, gain=2.0).sum().backward()
    assert x.grad.tolist() == [4, 4, 4]
    """
    assert (
        "skipped" in hand_over(square, program) and "def _(" not in (folder / "mine.py").read_text()
    )
    command = sys.executable, "-m", "workbench", "run", "-m", "pytest", "-q", "test_mine.py"
    assert "skipped" not in hand_over.run(*command)
    (folder / "mine.py").write_text(
        (folder / "mine.py").read_text().replace("masked=True", "masked=False")
    )
    with pytest.raises(AssertionError, match=r"FAILED test_mine.py::test_square_failure_1\[cuda"):
        hand_over.run(*command)
    with pytest.raises(wb.InUseError, match="was edited"):
        wb.save(square, folder / "mine.py", standalone=True)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad * ctx.saved_tensors[0] ** 2


def test_functions_rules_and_captured_layers_compile_whole(hand_over):
    cube = wb.from_torch(Cube)
    cube.example(torch.randn(3))

    @wb.from_torch
    def rounded(x, step=0.5):
        return (x / step).round() * step

    rounded.backward(lambda grad, out, x: 2 * grad)
    rounded.example(torch.randn(3))
    norm = wb.capture(torch.nn.RMSNorm)
    with wb.record(norm):
        torch.nn.RMSNorm(4, eps=1e-6)(torch.randn(2, 4))

    @norm.kernel("forward only")
    def _(x, weight, *, eps):
        return (x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).detach()

    program = """
    import torch
    x, layer = torch.randn(2, 4, requires_grad=True), torch.nn.RMSNorm(4, eps=1e-6)
    assert torch.equal(mine.Cube(x), x**3) and torch.equal(mine.Cube.apply(x), x**3)
    original = torch.nn.RMSNorm.forward
    assert original.__module__.startswith("torch")

    def gradients(f):
        return torch.autograd.grad(f(x).exp().sum(), [x, layer.weight])

    def compiled(f):
        return torch.compile(f, fullgraph=True, backend="aot_eager")

    expected = gradients(layer)
    mine.install()
    assert torch.nn.RMSNorm.forward is mine.RMSNorm
    for f in (layer, compiled(layer)):
        torch.testing.assert_close(gradients(f), expected)
    mine.uninstall()
    assert torch.nn.RMSNorm.forward is original
    for f in (mine.rounded, compiled(mine.rounded)):
        assert torch.autograd.grad(f(x).sum(), x)[0].eq(2).all()
    """
    assert hand_over([cube, rounded, norm], program).startswith("4 passed")


FORWARD = """
    template <class T>
    void kernel(wb::Block block, wb::In<T> x, wb::In<T> w, wb::Out<T> y, double gain) {
      if (gain < 0) throw std::invalid_argument("negative gain");
      for (int64_t i = block.index; i < x.size; i += block.count) y[i] = gain * x[i] * w[i];
    }
"""
BACKWARD = """
    template <class T>
    void kernel(wb::In<T> g, wb::In<T> y, wb::In<T> x, wb::In<T> w, wb::Out<T> dx, wb::Out<T> dw, double gain) {
      for (int64_t i = 0; i < x.size; ++i) dx[i] = gain * g[i] * w[i], dw[i] = gain * g[i] * x[i];
    }
"""


def test_cpp_kernels_are_built_by_pip(hand_over):
    def product(x, w, *, gain: float = 2.0):
        return gain * x * w

    plain, trained = (
        wb.op(product),
        wb.from_torch(lambda x, w, gain=2.0: gain * x * w, name="trained"),
    )
    plain.infer(lambda x, w: wb.Spec(x.shape, x.dtype))
    plain.example(np.arange(4.0), np.ones(4))
    trained.example(torch.randn(2, 3).T, torch.randn(3, 2))
    for op in (plain, trained):
        op.cpp(FORWARD)
        op.cpp(BACKWARD, backward=True)
    program = """
    import numpy as np, pytest, torch
    assert mine.product(np.float16([1, 2]), np.float16([3, 4])).tolist() == [6, 16]
    x = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    mine.trained(x, 3 * x.detach(), gain=1).sum().backward()
    assert x.grad.tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="negative gain"):
        mine.product([1.0], [1.0], gain=-1.0)
    with pytest.raises(TypeError, match="kernel<float>"):
        mine.product([1], [1])
    """
    assert hand_over([plain, trained], program, installs=True).startswith("3 passed")


def test_a_jax_op_with_a_numpy_kernel(python, hand_over, folder, colleague):
    python(
        """
        import sys, jax.numpy as jnp
        op = wb.from_jax(lambda x, k=2: jnp.sin(k * x), name="wave")
        op.kernel("numpy", arrays="numpy")(lambda x, k: np.sin(k * x))
        op.example(jnp.arange(3.0))
        wb.save(op, sys.argv[1], standalone=True)
        """,
        folder / "mine.py",
    )
    assert "1 passed" in hand_over.run(colleague, "-m", "pytest", "-q")


def test_what_cannot_stand_alone_is_named_and_nothing_is_written(folder, bench):
    @wb.op
    def looks_up(x):
        return wb.registry["other"](x)

    @wb.op
    def patched(x):
        return np.tanh(x)

    with pytest.raises(wb.UnsupportedError, match=r"looks_up uses 'wb.registry'"):
        wb.save(looks_up, folder / "mine.py", standalone=True)
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(wb.UnsupportedError, match="another result"),
    ):
        patch.setattr(np, "tanh", np.cos)
        wb.save(patched, folder / "mine.py", standalone=True)
    assert not list(folder.iterdir())


def test_a_stored_save_is_known_as_unedited(folder, bench):
    shutil.copytree(Path(__file__).with_name("stored"), folder, dirs_exist_ok=True)
    for each in folder.glob("*.txt"):
        each.rename(each.with_suffix(""))
    wb.save(wb.op(lambda x: x + 2, name="shift"), folder / "shift.py", standalone=True)
    assert "x + 2" in (folder / "shift.py").read_text()
