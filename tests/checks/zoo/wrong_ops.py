"""Faulty ops, each right on its one example unless its gradient is at fault."""

import ctypes
import functools

import numpy as np
from _helpers import broadcast, normal, op, reduced, rng, sigmoid_of, softmax_of


def wrong(check, words, *args, **options):
    """`check` must catch the op, with `words` in its message."""

    def define(kernel):
        made = op(*args, **options)(kernel)
        made.expected = check, words
        return made

    return define


@wrong("shape", "infer gave", normal(4, 4))
def transposed_rule(x):
    return x.T.copy()


@wrong("shape", "float64", normal(5, dtype=float))
def promoted(x):
    return x * np.sqrt(2 / np.pi)


@wrong(
    "shape",
    "The rule is at wrong_ops.py",
    normal(8),
    infer=lambda x: x.replace(shape=(x.shape[0] // 2,)),
)
def every_other(x):
    return x[::2].copy()


@wrong("shape", "()", normal(3, 5), infer=reduced)
def squeezed(x):
    return x.sum(-1, keepdims=True).squeeze()


@wrong("shape", "infer gave", normal(3, 5), infer=lambda x, *, axis: reduced(x, axis=axis))
def forgets_keepdims(x, *, axis=-1, keepdims=False):
    return x.sum(axis, keepdims=keepdims)


@wrong("shape", "infer gave", normal(3, 4), normal(3, 4))
def rule_does_not_broadcast(a, b):
    return a + b


@wrong(
    "shape",
    "infer gave",
    [normal(2, 3), normal(2, 3)],
    infer=lambda xs: xs[0].replace(shape=(2, *xs[0].shape)),
)
def stacks_two(xs: list[np.ndarray]):
    return np.stack(xs)


@wrong("shape", "IndexError", normal(6))
def swaps_pairs(x):
    return np.array([x[i ^ 1] for i in range(len(x))], x.dtype)


@wrong("shape", "IndexError", normal(6), reference=np.cumsum)
def needs_an_element(x):
    y = x.copy()
    y[0] = x[0]
    return y.cumsum()


@wrong("layout", "contiguous", normal(3, 4))
def memory_order(x):
    return (x.ravel("K") * 2).reshape(x.shape)


@wrong("layout", "contiguous", normal(3, 4))
def writes_to_a_copy(x):
    y = np.zeros_like(x)
    y.reshape(-1)[:] = x.reshape(-1) + 1
    return y


@wrong("layout", "Mutated input", normal(3, 4), infer=None, options={"mutates": ("x",)})
def loses_its_write(x):
    np.ascontiguousarray(x)[...] *= 2


@wrong("mutation", "input 'x'", normal(5))
def scales_in_place(x):
    x *= 2
    return x.copy()


@wrong("mutation", "input 'x'", rng.uniform(0.1, 1, 6))
def clears_negatives(x):
    if (x < 0).any():
        x[x < 0] = 0
    return x + 1


@wrong("mutation", "input 'x'", normal(5), np.array([0, 3]))
def adds_at(x, at):
    np.add.at(x, at, 1)
    return x.copy()


@wrong("mutation", "input 'x'", normal(5))
def converts_lazily(x):
    wide = x.astype(np.float64, copy=False)
    wide -= 1
    return wide.astype(x.dtype)


def scales_gradient(g, y, x):
    g *= 2
    return g


@wrong("mutation", "backward wrote", normal(5), backward=scales_gradient)
def backward_in_place(x):
    return 2 * x


@wrong(
    "aliasing", "input 'x'", normal(13), infer=lambda x: x.replace(shape=(-(-x.shape[0] // 8) * 8,))
)
def pads_to_eight(x):
    return x if len(x) % 8 == 0 else np.pad(x, (0, -len(x) % 8))


@wrong("aliasing", "input 'x'", normal(5), scale=2.0)
def skips_unit_scale(x, *, scale=1.0):
    return x if scale == 1 else x * scale


@wrong(
    "aliasing",
    "input 'x'",
    normal(5),
    normal(5),
    infer=lambda x, b: x if b is None else broadcast(x, b),
)
def skips_absent_bias(x, bias=None):
    return x if bias is None else x + bias


@wrong("aliasing", "output 'a'", normal(5), infer=lambda x: (x, x), options={"outputs": ("a", "b")})
def twice_the_same(x):
    y = x + 1
    return y, y


@functools.cache
def scratch(shape, dtype):
    return np.zeros(shape, dtype)


@wrong("aliasing", "an earlier call", normal(5))
def reuses_a_buffer(x):
    return np.negative(x, out=scratch(x.shape, x.dtype))


@wrong("determinism", "equal calls", normal(5))
def noisy(x):
    return x + np.random.default_rng().random(x.shape).astype(x.dtype)


@wrong("determinism", "uninitialised", normal(8))
def forgets_the_tail(x):
    y = np.empty_like(x)
    n = len(x) // 4 * 4
    y[:n] = x[:n] * 2
    return y


@wrong("determinism", "uninitialised", rng.uniform(1, 2, 5))
def divides_where(x):
    return np.divide(1, x, out=np.empty_like(x), where=x != 0)


@wrong(
    "reference",
    "in the reference",
    rng.uniform(0, 1, (3, 4)),
    infer=reduced,
    reference=lambda x: x.max(-1),
)
def max_from_zero(x):
    return x.max(-1, initial=0)


@wrong("reference", "in the reference", normal(3, 16), infer=reduced, reference=lambda x: x.sum(-1))
def one_block_only(x):
    return x[:, :1024].sum(-1)


@wrong("reference", "in the reference", normal(3, 4), reference=softmax_of)
def ignores_axis(x, *, axis=-1):
    return softmax_of(x)


@wrong(
    "reference",
    "in the reference",
    normal(3, 8),
    reference=lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6),
)
def epsilon_outside(x):
    return x / (np.sqrt((x * x).mean(-1, keepdims=True)) + 1e-6)


@wrong("reference", "in the reference", normal(8), reference=np.rint)
def rounds_half_up(x):
    return np.floor(x + 0.5)


@wrong(
    "reference",
    "in the reference",
    normal(3, 5),
    infer=lambda x: reduced(x).replace(dtype=int),
    reference=lambda x: x.argmax(-1),
)
def last_of_ties(x):
    return x.shape[1] - 1 - x[:, ::-1].argmax(-1)


@wrong(
    "reference",
    "in the reference",
    normal(4),
    np.array([0, 3, 1, 5]),
    infer=lambda x, at, *, n: x.replace(shape=(n,)),
    reference=lambda x, at, n: np.bincount(at, x, n),
    n=6,
)
def scatter_overwrites(x, at, *, n: int):
    y = np.zeros(n, x.dtype)
    y[at] += x
    return y


@wrong("reference", "a difference of", normal(6, dtype=float), reference=np.tanh)
def narrows_silently(x):
    return np.tanh(x.astype(np.float32)).astype(x.dtype)


@wrong("precision", "in float64", normal(3, 4, dtype=float))
def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@wrong("precision", "in float64", normal(3, 8), infer=reduced)
def one_pass_variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


@wrong(
    "precision", "in float16", normal(8, 2, dtype=np.float16), infer=lambda x: reduced(x, axis=0)
)
def sums_in_half(x):
    return x.sum(0)


@wrong("precision", "in float16", normal(2, 8, dtype=np.float16))
def squares_in_half(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3)


@wrong(
    "precision",
    "gradient of 'x'",
    normal(6),
    backward=lambda g, y, x: g * np.exp(-x) / (1 + np.exp(-x)) ** 2,
)
def backward_overflows(x):
    return sigmoid_of(x)


@wrong("gradient", "sign", normal(5), backward=lambda g, y, x: g * np.sin(x))
def wrong_sign(x):
    return np.cos(x)


@wrong(
    "gradient",
    "constant factor: backward gives 0.5 times",
    normal(5),
    backward=lambda g, y, x: g * x,
)
def halved(x):
    return x * x


@wrong("gradient", "constant factor", normal(5), backward=lambda g, y, x: g * (1 - np.tanh(x) ** 2))
def forgets_its_scale(x, *, scale=1.0):
    return scale * np.tanh(x)


@wrong("gradient", "ignores the upstream gradient", normal(5), backward=lambda g, y, x: y)
def ignores_upstream(x):
    return np.exp(x)


@wrong(
    "gradient",
    "missing sum over a broadcast",
    normal(3, 4),
    normal(3, 4),
    infer=broadcast,
    backward=lambda g, y, a, b: (g * b, g * a),
)
def never_sums(a, b):
    return a * b


@wrong(
    "gradient",
    "missing sum over a broadcast",
    normal(1, 4),
    normal(4),
    backward=lambda g, y, x, b: (g, g[0]),
)
def takes_the_first_row(x, b):
    return x + b


@wrong("gradient", "finite differences", normal(3, 4), backward=lambda g, y, x: np.zeros_like(x))
def zero_for_softmax(x):
    return softmax_of(x)


@wrong(
    "gradient",
    "stride assumption",
    normal(3, 4),
    backward=lambda g, y, x: 2 * g.ravel("K").reshape(g.shape),
)
def dense_upstream_only(x):
    return 2 * x


@wrong("gradient", "finite differences", rng.uniform(0.1, 1, 5), backward=lambda g, y, x: g * 1)
def slope_of_one_side(x):
    return np.where(x > 0, x, 0.1 * x)


@wrong("gradient", "finite differences", normal(5), backward=lambda g, y, x: g * (x > 0))
def no_ceiling(x):
    return np.clip(x, 0, 6)


@wrong(
    "gradient",
    "finite differences",
    normal(6),
    backward=lambda g, y, x: g * (sigmoid_of(1.702 * x) + 1.7 * y * sigmoid_of(-1.702 * x)),
)
def nearly_right(x):
    return x * sigmoid_of(1.702 * x)


@wrong(
    "gradient",
    "finite differences",
    normal(2, 3),
    infer=reduced,
    backward=lambda g, y, x: (g * y)[:, None] / x,
)
def divides_by_zero(x):
    return x.prod(-1)


def overwrites_rows(g, y, table, ids):
    grad = np.zeros_like(table)
    grad[ids] = g
    return grad, None


@wrong(
    "gradient", "'table'", normal(6, 3), np.array([4, 0, 2]), infer=None, backward=overwrites_rows
)
def repeated_ids(table, ids):
    return table[ids]


@wrong(
    "gradient",
    "'b'",
    normal(3, 4),
    backward=lambda g, y, x, b: (g, None if b is None else g.mean(0)),
)
def unseen_bias(x, b=None):
    return x + (0 if b is None else b)


@wrong(
    "gradient",
    "finite differences",
    normal(3, 4),
    infer=lambda x: (reduced(x), reduced(x)),
    options={"outputs": ("total", "squares")},
    backward=lambda g, y, x: g[0][:, None] + 0 * x,
)
def drops_an_output(x):
    return x.sum(-1), (x * x).sum(-1)


@wrong("gradient", "state left by the kernel", normal(5), infer=None)
class Remembers:
    def execute(self, x):
        self.slope = np.cos(x)
        return np.sin(x)

    def backward(self, g, y, x):
        return g * self.slope


@wrong("memory", "out of bounds", normal(8))
def copies_too_much(x):
    x, y = np.ascontiguousarray(x), np.empty(x.shape, x.dtype)
    ctypes.memmove(y.ctypes.data, x.ctypes.data, -(-x.nbytes // 16) * 16)
    return y


def in_cpp(name, check, words, body):
    def double(x):
        return 2 * x

    double.__name__ = name
    made = wrong(check, words, normal(8))(double)
    made.cpp(
        f"#include <cstdlib>\nvoid kernel(wb::In<float> x, wb::Out<float> y) {{ const int64_t n = x.size; {body} }}"
    )


EACH = "for (int64_t i = 0; i < n; ++i)"
in_cpp(
    "unrolled",
    "memory",
    "byte 4 of",
    "for (int64_t i = 0; i < n; i += 2) { y[i] = 2 * x[i]; y[i + 1] = 2 * x[i + 1]; }",
)
in_cpp(
    "looks_back",
    "memory",
    "byte -4 of input 'x'",
    f"{EACH} {{ volatile float before = x[i - 1]; y[i] = 2 * x[i]; }}",
)
in_cpp(
    "small_buffer",
    "memory",
    "crashed",
    f"volatile float t[64]; {EACH} t[i] = x[i]; {EACH} y[i] = 2 * t[i];",
)
in_cpp("aborts", "memory", "SIGABRT", f"if (!n) std::abort(); {EACH} y[i] = 2 * x[i];")
in_cpp(
    "leaves_a_tail",
    "determinism",
    "uninitialised",
    "for (int64_t i = 0; i < n / 4 * 4; ++i) y[i] = 2 * x[i];",
)
in_cpp(
    "casts_const_away",
    "mutation",
    "on the cpp backend",
    f"{EACH} y[i] = const_cast<float&>(x[i]) *= 2;",
)
in_cpp("counts_in_a_byte", "reference", "on the python backend", f"{EACH} y[i] = 2 * x[i & 255];")


@wrong("memory", "out of bounds", normal(4, 4), infer=lambda x: x.replace(shape=x.shape[::-1]))
def transposes_only_squares(x):
    return x.T.copy()


transposes_only_squares.cpp("""void kernel(wb::In<float> x, wb::Out<float> y) {
  const int64_t m = x.shape[0], n = x.shape[1];
  for (int64_t i = 0; i < m; ++i) for (int64_t j = 0; j < n; ++j) y[j * n + i] = x[i * n + j];
}""")


@wrong(
    "determinism",
    "another base",
    normal(8),
    reference=lambda x, base=9.0: x + np.arange(len(x)) / base,
)
class caches_by_length:
    def __init__(self):
        self.tables = {}

    def execute(self, x, *, base=9.0):
        return x + self.tables.setdefault(len(x), np.arange(len(x)) / base).astype(x.dtype)


@wrong(
    "reference",
    "in the reference",
    normal(5),
    np.array([0, 3, 1, 2, 1]),
    infer=None,
    reference=lambda x, labels, ignore_index=-100: x[labels != ignore_index].mean(),
)
def counts_what_it_ignores(x, labels, *, ignore_index=-100):
    return x[labels != ignore_index].sum() / len(x)
