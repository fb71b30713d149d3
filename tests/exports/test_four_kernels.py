"""An op with a NumPy, a second Python, a Numba and a C++ kernel, through all that an op can do."""

import pickle

import jax
import numpy as np
import pytest
import torch

import workbench as wb

X = np.linspace(-2, 2, 6)
NAMES = ["python", "plain", "numba", "cpp"]
FILE = """
import numba

@wb.op
def gain(x):
    return x * 2

gain.infer(lambda x: x)
gain.example(np.linspace(-2, 2, 6))

@gain.kernel("plain")
def _(x):
    return x * {plain}

@gain.kernel("numba")
@numba.njit
def _(x):
    return x * {numba}

gain.cpp('''
template <class T> void kernel(wb::In<T> x, wb::Out<T> y) {{
  for (int64_t i = 0; i < x.size; ++i) y[i] = x[i] * {cpp};
}}''')
"""


@pytest.fixture
def edit(bench, save):
    def run(**factors):
        folder = save(gain=FILE.format(**dict.fromkeys(NAMES, 2) | factors))
        return bench.load(folder).gain

    return run


def results(op):
    return [op.on(name)(np.ones(1))[0] for name in op.backends]


@pytest.mark.parametrize("name", NAMES[1:])
def test_each_is_reloaded_diffed_pickled_and_rolled_back(edit, name):
    op = edit()
    edit(**{name: 3})
    expected = [3 if each == name else 2 for each in NAMES]
    assert (op.backends, op.revision, op(np.ones(1)), results(op)) == (NAMES, 2, 3, expected)
    assert "* 3" in repr(op.diff()) and "6 of 6 values moved" in repr(op.diff())
    copy = pickle.loads(pickle.dumps(op))
    assert (copy.backends, copy(np.ones(1)), results(copy)) == (NAMES, 3, expected)
    assert results(op.rollback()) == [2, 2, 2, 2]


def test_a_comment_makes_no_revision(edit):
    op = edit()
    op(X), results(op)
    assert edit(plain="2  # Twice.").revision == 1


def test_all_are_shown_timed_and_exported(edit):
    op = edit(plain=3, numba=4, cpp=5)
    assert ", ".join(NAMES) in repr(op)
    assert [row.backend for row in wb.timeit(op) if row.seconds > 0] == ["cpp", *NAMES[:3]]
    x = X.astype(np.float32)
    following = wb.onnx_session(wb.to_onnx(op, x)), jax.jit(wb.to_jax(op)), wb.to_torch(op)
    for factor, name in enumerate(NAMES, 2):
        held = op.on(name)
        fixed = wb.onnx_session(wb.to_onnx(held, x)), wb.to_jax(held), wb.to_torch(held)
        for session, in_jax, in_torch in (fixed, op.use(name) and following):
            found = session.run(None, {"x": x})[0], in_jax(x), in_torch(torch.tensor(x))
            assert all(np.array_equal(each, factor * x) for each in found), name


def test_each_is_checked(edit):
    op = edit()
    assert wb.check(op)["reference"].status == "passed" and wb.check(op).ok
    report = wb.check(edit(numba=3))
    assert report.failed == ["reference"] and "on the numba backend" in report["reference"].message


def test_a_numba_kernel_that_writes_to_its_input_is_told_so(bench):
    import numba

    @numba.njit
    def clobber(x):
        x[0] = 0
        return x + 0

    op = bench.op(lambda x: x + 0, name="copy")
    op.kernel("numba")(clobber)
    with pytest.raises(ValueError, match="numba kernel writes to a read-only input"):
        op(X)


@pytest.mark.parametrize(("arrays", "kind"), [("torch", torch.Tensor), ("jax", jax.Array)])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int64"])
def test_a_kernel_in_another_library_is_not_noticed_by_the_caller(bench, arrays, kind, dtype):
    op = bench.op(lambda x, *, n=2: x * n, name="total")

    @op.kernel("theirs", arrays=arrays)
    def _(x, *, n):
        assert isinstance(x, kind)
        return x * n

    x = np.arange(6).astype(dtype).reshape(2, 3).T[::-1]
    y = op(x, n=3)
    assert type(y) is np.ndarray and y.dtype == x.dtype and y.flags.writeable
    assert y.tolist() == (x.astype(float) * 3).tolist()


def test_a_torch_kernel_shares_memory_and_may_write_only_where_declared(bench):
    """Writes are told from `Tensor._version`, which is private to PyTorch."""
    x, seen = X.copy(), []
    bump = bench.op(lambda x: np.add(x, 1, out=x), name="bump", mutates="x")
    bump.kernel("torch", arrays="torch")(lambda x: seen.append(x.data_ptr()) or x.add_(1))
    assert bump(x) is x and seen == [x.ctypes.data] and np.array_equal(x, X + 1)
    pure = bench.op(lambda x: x + 1, name="pure")
    pure.kernel("torch", arrays="torch")(lambda x: x.add_(1) + 0)
    with pytest.raises(ValueError, match="wrote to a read-only input"):
        pure(x)
    assert "mutation" in wb.check(pure, X).failed
