"""Correct ops, each with one example. They are written as people write them, with few guards."""

from itertools import pairwise
from typing import Literal

import ml_dtypes
import numpy as np
from _helpers import broadcast, normal, op, reduced, rng, sigmoid_of, softmax_of, unbroadcast

import workbench as wb


@op(np.linspace(-3, 3, 13), backward=lambda g, y, x: g * (x > 0), reference=lambda x: x.clip(0))
def relu(x):
    return np.maximum(x, 0)


@op(normal(3, 4), backward=lambda g, y, x: g * np.sign(x))
def absolute(x):
    return np.abs(x)


@op(normal(5), backward=lambda g, y, x: g * y * (1 - y), reference=sigmoid_of)
def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@op(
    normal(3, 4),
    backward=lambda g, y, x: g * sigmoid_of(x),
    reference=lambda x: np.log1p(np.exp(x)),
)
def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@op(
    normal(6),
    backward=lambda g, y, x, *, alpha: g * np.where(x > 0, 1, y + alpha),
    reference=lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
)
def elu(x, *, alpha=1.0):
    return np.where(x > 0, x, alpha * (np.exp(x) - 1))


def gelu_backward(g, y, x):
    t = np.tanh(0.7978845608 * (x + 0.044715 * x**3))
    return g * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * 0.7978845608 * (1 + 0.134145 * x * x))


@op(normal(4, 8), backward=gelu_backward)
def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


@op(
    normal(4, 4),
    backward=lambda g, y, x, *, axis: y * (g - (g * y).sum(axis, keepdims=True)),
    reference=lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True),
)
def softmax(x, *, axis: int = -1):
    return softmax_of(x, axis)


@op(normal(3, 7), backward=lambda g, y, x: g - np.exp(y) * g.sum(-1, keepdims=True))
def log_softmax(x):
    top = x.max(-1, keepdims=True)
    return x - (top + np.log(np.exp(x - top).sum(-1, keepdims=True)))


def rms_backward(g, y, x, w, *, eps):
    r = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return r * (g * w - x * r * r * (g * w * x).mean(-1, keepdims=True)), (g * x * r).sum(0)


@op(normal(32, 256), normal(256), backward=rms_backward)
def rms_norm(x, w, *, eps: float = 1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def layer_backward(g, y, x, gamma, beta, *, eps):
    r = 1 / np.sqrt(x.var(-1, keepdims=True) + eps)
    n = (x - x.mean(-1, keepdims=True)) * r
    h = g * gamma
    dx = r * (h - h.mean(-1, keepdims=True) - n * (h * n).mean(-1, keepdims=True))
    return dx, (g * n).sum((0, 1)), None if beta is None else g.sum((0, 1))


@op(normal(2, 3, 8), np.ones(8, np.float32), backward=layer_backward)
def layer_norm(x, gamma, beta=None, *, eps=1e-5):
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * gamma
    return y if beta is None else y + beta


@op(
    normal(4, 64, dtype=np.float16),
    reference=lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6),
)
def half_norm(x):
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    return (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


@op(normal(3, 16, dtype=ml_dtypes.bfloat16), reference=softmax_of)
def brain_softmax(x):
    return softmax_of(x.astype(np.float32)).astype(x.dtype)


@op(normal(4, 5, dtype=float), backward=lambda g, y, x: g * (1 - y * y))
def single_inside(x):
    return np.tanh(x.astype(np.float32)).astype(x.dtype)


@op(
    normal(4, 5),
    infer=lambda x: x.replace(dtype="f4"),
    backward=lambda g, y, x: (g * np.cos(x)).astype(x.dtype),
)
def single_only(x):
    if x.dtype != np.float32:
        raise TypeError("only float32")
    return np.sin(x)


@op(
    normal(3, 4),
    normal(3, 4),
    infer=broadcast,
    backward=lambda g, y, a, b: (unbroadcast(g * b, a.shape), unbroadcast(g * a, b.shape)),
    reference=np.multiply,
)
def multiply(a, b):
    return a * b


@op(normal(3, 4), normal(3, 4), backward=lambda g, y, a, b: (g * (a >= b), g * (a < b)))
def larger(a, b):
    if a.shape != b.shape:
        raise ValueError("the shapes differ")
    return np.maximum(a, b)


@op(
    normal(4, 4),
    normal(4, 4),
    infer=lambda a, b: a.replace(shape=(a.shape[0], b.shape[1])),
    backward=lambda g, y, a, b: (g @ b.T, a.T @ g),
    reference=lambda a, b: np.einsum("ij,jk", a, b),
)
def matmul(a, b):
    return a @ b


@op(
    normal(5, 3),
    normal(2, 3),
    infer=lambda x, w, b: x.replace(shape=(x.shape[0], w.shape[0])),
    backward=lambda g, y, x, w, b: (g @ w, g.T @ x, None if b is None else g.sum(0)),
)
def linear(x, w, b=None):
    return x @ w.T if b is None else x @ w.T + b


@op(rng.uniform(0.5, 2, 6), backward=lambda g, y, x: g / x, reference=np.log)
def log(x):
    return np.log(x)


@op(
    rng.uniform(0.5, 2, 6),
    backward=lambda g, y, x, *, p: g * p * y / x,
    reference=lambda x, p: x**p,
)
def power(x, *, p=2.0):
    return np.exp(p * np.log(x))


@op(rng.uniform(0, 4, 6), backward=lambda g, y, x: g / (2 * y))
def root(x):
    return np.sqrt(x)


@op(rng.uniform(0.1, 0.9, 6), backward=lambda g, y, p: g / (p * (1 - p)))
def logit(p):
    return np.log(p / (1 - p))


@op(normal(3, 3), backward=lambda g, y, x: g * y, reference=np.exp)
def exp(x):
    return np.exp(x)


@op(
    normal(3, 5),
    backward=lambda g, y, x, *, low, high: g * ((x > low) & (x < high)),
    reference=lambda x, low, high: np.minimum(np.maximum(x, low), high),
)
def clamp(x, *, low=-1.0, high=1.0):
    return np.clip(x, low, high)


@op(
    normal(3, 5),
    infer=reduced,
    backward=lambda g, y, x, *, axis, keepdims: (
        np.broadcast_to(g if keepdims else np.expand_dims(g, axis), x.shape) / x.shape[axis]
    ),
)
def mean(x, *, axis=-1, keepdims=False):
    return x.mean(axis, keepdims=keepdims)


@op(normal(3, 5), infer=reduced, backward=lambda g, y, x: g[:, None] * (x == y[:, None]))
def row_max(x):
    return x.max(-1)


@op(normal(3, 5), infer=reduced, backward=lambda g, y, x: g[:, None] * (x == y[:, None]))
def middle(x):
    return np.sort(x)[:, x.shape[1] // 2].copy() if x.shape[1] else x.max(-1)


@op(
    normal(3, 5),
    infer=reduced,
    backward=lambda g, y, x: g[:, None] * x / y[:, None],
    reference=lambda x: np.linalg.norm(x, axis=-1),
)
def norm(x):
    return np.sqrt((x * x).sum(-1))


@op(
    normal(3, 5),
    backward=lambda g, y, x: np.flip(np.flip(g, 0).cumsum(0), 0),
    reference=lambda x: np.tri(len(x)) @ x,
)
def cumsum(x):
    return x.cumsum(0)


@op(
    normal(3, 8),
    infer=lambda x, *, k: (x.replace(shape=(x.shape[0], k)), wb.Spec((x.shape[0], k), np.int64)),
    options={"outputs": ("values", "indices")},
    k=3,
)
def top_k(x, *, k: int):
    order = np.argsort(-x, kind="stable")[:, :k]
    return np.take_along_axis(x, order, -1), order


def embed_backward(g, y, table, ids):
    grad = np.zeros_like(table)
    np.add.at(grad, ids, g)
    return grad, None


@op(
    normal(10, 4),
    np.array([[1, 9, 3], [0, 2, 7]]),
    infer=lambda t, i: t.replace(shape=(*i.shape, t.shape[1])),
    backward=embed_backward,
    reference=lambda t, i: t.take(i, 0),
)
def embed(table, ids):
    return table[ids]


def permute_backward(g, y, x, order):
    grad = np.empty_like(g)
    grad[order] = g
    return grad, None


@op(normal(5), np.array([3, 0, 4, 1, 2]), backward=permute_backward)
def permute(x, order):
    if len(order) != len(x):
        raise ValueError("not a permutation")
    return x[order]


def entropy_backward(g, y, logits, labels):
    p = softmax_of(logits)
    p[np.arange(len(labels)), labels] -= 1
    return g * p / len(labels), None


@op(
    normal(4, 5),
    np.array([0, 4, 2, 2]),
    infer=lambda x, t: x.replace(shape=()),
    backward=entropy_backward,
)
def cross_entropy(logits, labels):
    z = logits - logits.max(-1, keepdims=True)
    return np.mean(np.log(np.exp(z).sum(-1))[: len(labels)] - z[np.arange(len(labels)), labels])


def mse_backward(g, y, a, b, *, reduction):
    return g * 2 * (a - b) / (a.size if reduction == "mean" else 1), None


@op(normal(3, 4), normal(3, 4), infer=lambda a, b: a.replace(shape=()), backward=mse_backward)
def squared_error(a, b, *, reduction: Literal["mean", "sum"] = "mean"):
    return getattr((a - b) ** 2, reduction)()


@op(
    normal(7, 2),
    np.array([0, 2, 2, 7]),
    infer=lambda x, at: x.replace(shape=(at.shape[0] - 1, x.shape[1])),
    reference=lambda x, at: np.diff(np.vstack([np.zeros(x.shape[1]), x.cumsum(0)])[at], axis=0),
)
def segment_sum(x, offsets):
    return np.stack([x[a:b].sum(0) for a, b in pairwise(offsets)])


@op(
    normal(12),
    normal(3),
    infer=lambda x, k: x.replace(shape=(x.shape[0] - k.shape[0] + 1,)),
    backward=lambda g, y, x, k: (np.convolve(g, k), np.correlate(x, g)),
)
def correlate(x, k):
    return np.lib.stride_tricks.sliding_window_view(x, len(k)) @ k


@op(normal(2, 8), infer=lambda x, *, size: x.replace(shape=(x.shape[0], x.shape[1] // size)))
def pool(x, *, size=2):
    n = x.shape[1] // size
    return x[:, : n * size].reshape(len(x), n, size).max(-1)


@op(normal(5, 8), normal(5, 4), normal(5, 4))
def rotary(x, cos, sin):
    a, b = np.split(x, 2, -1)
    if not a.shape == cos.shape == sin.shape:
        raise ValueError("the shapes differ")
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


@op(
    normal(6, 4),
    normal(6, 4),
    normal(6, 4),
    infer=lambda q, k, v: q.replace(shape=(q.shape[0], v.shape[1])),
)
def attention(q, k, v):
    return softmax_of(q @ k.T * q.shape[-1] ** -0.5) @ v


@op(normal(5, 4), infer=lambda b: b.replace(shape=b.shape[:1]))
def box_area(boxes):
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def concat_infer(xs):
    return xs[0].replace(shape=(sum(x.shape[0] for x in xs), xs[0].shape[1]))


@op(
    [normal(2, 3), normal(4, 3)],
    infer=concat_infer,
    backward=lambda g, y, xs: np.split(g, np.cumsum([len(x) for x in xs])[:-1]),
    reference=np.vstack,
)
def concat(xs: list[np.ndarray]):
    return np.concatenate(xs)


@op(normal(6), infer=lambda x: x.replace(shape=(None,)))
def positives(x):
    return x[x > 0]


@op(
    normal(4, 6),
    infer=lambda x: x.replace(dtype=np.int8),
    reference=lambda x, scale: np.clip(np.rint(x / scale), -128, 127),
)
def quantize(x, *, scale=0.1):
    return np.clip(np.round(x / scale), -128, 127).astype(np.int8)


@op(
    normal(4, 6),
    backward=lambda g, y, x, *, p, seed: (
        g * (np.random.default_rng(seed).random(x.shape) >= p) / (1 - p)
    ),
)
def dropout(x, *, p=0.5, seed=0):
    return x * (np.random.default_rng(seed).random(x.shape) >= p) / (1 - p)


@op(
    normal(3, 4),
    normal(3, 4),
    infer=None,
    options={"mutates": ("w",)},
    reference=lambda w, g, lr: w - lr * g,
)
def sgd(w, g, *, lr=0.1):
    w -= lr * g


@op(
    normal(3, 4),
    np.array([[0, -np.inf, 0, 0]] * 3, np.float32),
    infer=broadcast,
    reference=lambda x, m: softmax_of(x + m),
)
def masked_softmax(x, mask):
    return softmax_of(x + mask)


square = normal(4, 4, dtype=float)


@op(square @ square.T + np.eye(4), reference=lambda a: np.linalg.cholesky(a, upper=True).T)
def cholesky(a):
    return np.linalg.cholesky(a)


@op(
    square + 3 * np.eye(4),
    backward=lambda g, y, a: -y.T @ g @ y.T,
    reference=lambda a: np.linalg.solve(a, np.eye(len(a))),
)
def inverse(a):
    return np.linalg.inv(a)


@op(
    rng.integers(-9, 9, (3, 4)),
    np.array([3, -2, 5, 7]),
    infer=broadcast,
    reference=lambda a, b: a - b * (a // b),
)
def remainder(a, b):
    return a % b


@op(normal(4) + 1j * normal(4), reference=np.conj)
def conjugate(z):
    return z.real - 1j * z.imag


@op(normal(3, 4))
def normalize(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) + np.finfo(x.dtype).eps)


@op(np.float32(0.5), backward=lambda g, y, x: g * np.cos(x))
def scalar_sin(x):
    return np.sin(x)


@op(normal(2, 3), infer=None)
class Running:
    def __init__(self):
        self.total = 0

    def execute(self, x):
        self.total = self.total + x
        return self.total.copy()


@op(normal(3, 5), normal(3, 5))
def cpp_axpy(x, y, *, a: float = 2.0):
    return a * x + y


cpp_axpy.cpp("""
template <class T> void kernel(wb::In<T> x, wb::In<T> y, wb::Out<T> z, double a) {
  for (int64_t i = 0; i < x.size; ++i) z[i] = a * x[i] + y[i];
}""")


@op(
    normal(6, 3),
    np.array([5, 0, 2, 2]),
    infer=lambda t, i: t.replace(shape=(i.shape[0], t.shape[1])),
)
def cpp_gather(table, ids):
    return table[ids]


cpp_gather.cpp("""
void kernel(wb::Block block, wb::In<float> table, wb::In<int64_t> ids, wb::Out<float> y) {
  const int64_t n = table.shape[1];
  for (int64_t i = block.index; i < ids.size; i += block.count)
    for (int64_t j = 0; j < n; ++j) y[i * n + j] = table[ids[i] * n + j];
}""")


@op(
    normal(6, 2),
    np.array([0, 0, 1, 2, 2, 2]),
    n=3,
    infer=None,
    reference=lambda x, ids, n: np.array([x[ids == k].sum(0) for k in range(n)]),
)
def sums_sorted_labels(x, ids, *, n: int):
    out = np.zeros((n, x.shape[1]))
    np.add.at(out, ids, x)
    return out.astype(x.dtype)


@op(normal(3, 2), infer=None, reference=lambda x: np.array([2 * row for row in x]))
def has_a_reference_of_loops(x):
    return 2 * x
