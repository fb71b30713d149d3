"""Vector math, flags, a backward in C++, `needs_grad`, and what `wb.timeit` says."""

import math
import pickle
import platform

import numpy as np
import pytest

import workbench as wb

X = np.linspace(-2, 3, 12, dtype=np.float32).reshape(3, 4)
W = np.arange(1, 5, dtype=np.float32)
has_vector_math = platform.machine() == "x86_64" and platform.libc_ver()[1] >= "2.35"
FUNCTIONS = {
    "exp(v)": np.exp,
    "log(v)": np.log,
    "tanh(v)": np.tanh,
    "erf(v)": np.vectorize(math.erf),
    "sin(v)": np.sin,
    "cos(v)": np.cos,
    "pow(v, T(1.7))": lambda x: x ** x.dtype.type(1.7),
    "sqrt(v)": np.sqrt,
}
MATH = (
    "template <class T> void kernel(wb::In<T> x, wb::Out<T> y) {\n"
    + "".join(
        f"for (int64_t i = 0; i < x.size; ++i) {{ T v = x[i]; y[{row} * x.size + i] = std::{call}; }}\n"
        for row, call in enumerate(FUNCTIONS)
    )
    + "}"
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_math_is_within_four_ulp_and_keeps_special_values(bench, dtype):
    op = wb.op(lambda x: np.zeros((8, len(x)), x.dtype), name="every")
    op.infer(lambda x: x.replace(shape=(8, *x.shape)))
    rng, tiny = np.random.default_rng(0), np.finfo(dtype).smallest_subnormal
    specials = [np.nan, np.inf, -np.inf, 0, -0.0, tiny, 9 * tiny, -100, -740, 1e30]
    x = np.r_[specials * 4, rng.normal(0, 3, 10**5), 10 ** rng.uniform(-30, 3, 10**5)].astype(dtype)
    op.cpp(MATH, flags=["-DWB_NO_VECTOR_MATH"])
    scalar = op(x)
    op.cpp(MATH)
    with np.errstate(all="ignore"):
        np.testing.assert_array_max_ulp(np.nan_to_num(op(x)), np.nan_to_num(scalar), 4)
        assert np.array_equal(np.isnan(op(x)), np.isnan(scalar))
        exact = np.stack([function(x) for function in FUNCTIONS.values()])
    np.testing.assert_allclose(op(x)[:, 40:], exact[:, 40:], 1e-5, 1e-30)
    assert (op._program().definition.kernels["cpp"].remarks() == []) == has_vector_math


def summing(bench, body):
    op = wb.op(lambda x: x.sum(keepdims=True), name="total")
    op.infer(lambda x: x.replace(shape=(1,)))
    op.example(np.ones(1000, np.float32))
    op.cpp(f"void kernel(wb::In<float> x, wb::Out<float> y) {{\nfloat s = 0;\n{body}\ny[0] = s; }}")
    return op


LOOP = "for (int64_t i = 0; i < x.size; ++i) s += x[i];"


def test_timeit_names_a_loop_that_did_not_vectorize(bench):
    assert "source:3: this loop did not vectorize" in repr(wb.timeit(summing(bench, LOOP)))
    with_pragma = summing(bench, f"#pragma omp simd reduction(+:s)\n{LOOP}")
    assert "vectorize" not in repr(wb.timeit(with_pragma))


def test_timeit_does_not_rank_a_kernel_whose_results_differ(bench):
    op = summing(bench, LOOP.replace("x.size", "8"))
    op.reference(lambda x: np.sum(x, keepdims=True))
    op.backward(lambda grad, out, x: np.broadcast_to(grad, x.shape))
    timings = wb.timeit(op)
    assert [row.backend for row in timings[:3]] == ["cpp", "python", "reference"]
    assert "cpp is not ranked: its results differ from those of the reference" in repr(timings)
    assert timings[1].backward > 0 and timings[1].bytes_per_second > 0
    assert "timings of total, on (<float32 (1000,)>)" in repr(timings)
    assert "<polyline" in timings._repr_html_()


def test_timeit_measures_memory_and_knows_a_tie(bench):
    op = wb.op(lambda x: (x + np.ones_like(x)) * np.ones_like(x), name="f")
    op.kernel("lean")(lambda x: x + 1)
    timings = wb.timeit(op, np.ones(10**5))
    assert 0.8e6 <= timings[0].peak_bytes < 0.9e6 < 1.6e6 <= timings[1].peak_bytes
    timings[1] = type(timings[0])(1, "python", timings[0].seconds * 1.01, "")
    assert "too close to tell apart" in repr(timings)


BACKWARD = """
template <class T>
void kernel(wb::In<T> g, wb::In<T> y, wb::In<T> x, wb::In<T> w, wb::Out<T> dx, wb::Out<T> dw, double k) {
  for (int64_t i = 0; i < x.size; ++i) dx[i] = g[i] * w[i % w.size] * k * FACTOR;
  if (!dw) return;
  for (int64_t j = 0; j < w.size; ++j) dw[j] = 0;
  for (int64_t i = 0; i < x.size; ++i) dw[i % w.size] += g[i] * x[i] * k;
}"""


@pytest.fixture
def scale(bench):
    @wb.op
    def scale(x, w, *, k=2.0):
        if x.ndim != 2 or w.shape != x.shape[1:]:
            raise ValueError("a weight for each column")
        return k * x * w

    scale.example(X, W)
    return scale


def test_a_backward_in_cpp_is_run_checked_and_pickled_with_its_flags(scale):
    scale.cpp(BACKWARD, backward=True, flags=["-DFACTOR=1"])
    for op in (scale, pickle.loads(pickle.dumps(scale))):
        dx, dw = op.vjp(X, W)[1](np.ones_like(X))
        assert np.allclose(dx, 2 * W) and np.allclose(dw, 2 * X.sum(0))
    assert wb.check(scale).ok and "FACTOR" in scale.revisions[-1].source
    scale.cpp(BACKWARD, backward=True, flags=["-DFACTOR=3"])
    assert wb.check(scale).failed == ["gradient"]


def test_a_backward_out_of_bounds_is_a_finding(scale):
    scale.cpp(BACKWARD.replace("j < w", "j <= w"), backward=True, flags=["-DFACTOR=1"])
    assert "memory" in wb.check(scale).failed


def test_a_backward_is_reloaded_beside_its_forward(scale, tmp_path):
    (path := tmp_path / "back.cc").write_text(BACKWARD.replace("FACTOR", "1"))
    scale.cpp(path, backward=True)
    path.write_text(BACKWARD.replace("FACTOR", "5"))
    wb.reload()
    assert np.allclose(scale.vjp(X, W)[1](np.ones_like(X))[0], 10 * W)


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (BACKWARD.replace("wb::In<T> y, ", ""), {}, "wrong parameters"),
        (BACKWARD, {}, "FACTOR"),
        (BACKWARD, {"flags": "-O2"}, "Give a list"),
        (BACKWARD, {"flags": ["-fno-such"]}, "its flags"),
    ],
)
def test_a_bad_backward_changes_nothing(scale, source, options, words):
    with pytest.raises(wb.BuildError, match=words):
        scale.cpp(source, backward=True, **options)
    assert scale.revision == 1


def test_the_magic_takes_backward_and_flags(kernel):
    kernel.quiet("f = wb.op(lambda x, w, *, k=2.0: k * x * w, name='f')")
    assert (
        kernel.run(f"%%kernel f backward --flags -DFACTOR=4 -O1{BACKWARD}")
        == "Built the C++ backward of f."
    )
    assert kernel.run("print(f.vjp(x, x)[1](x)[0])") == "8.0"
    kernel.run(f"%%kernel f forward{BACKWARD}", fails="CallError")


def test_the_check_tries_each_gradient_alone(scale):
    @scale.backward
    def _(grad, out, x, w, *, k, needs_grad):
        return k * grad * w if all(needs_grad) else None, (k * grad * x).sum(0)

    assert "when only 'x' needs one" in wb.check(scale)["gradient"].message
