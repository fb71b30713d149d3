"""Correct ops whose references invite cases that are unlike their examples."""

import enum

import numpy as np
from _helpers import normal, op, softmax_of


def _reduce(x, reduction):
    return x.sum() if reduction == "sum" else x.max(initial=-np.inf) if reduction == "max" else +x


@op(normal(3, 4), infer=None, reference=lambda x, reduction: _reduce(np.square(x), reduction))
def reduces_by_name(x, *, reduction="none"):
    if reduction not in ("none", "sum", "max"):
        raise ValueError(reduction)
    return _reduce(x * x, reduction)


class Rounding(enum.Enum):
    DOWN = 0
    UP = 1


@op(normal(6), reference=lambda x, mode: np.ceil(x) if mode.name == "UP" else np.floor(x))
def rounds_by_enum(x, *, mode=Rounding.DOWN):
    return -np.floor(-x) if mode.value else np.floor(x)


@op(np.array([[3, 1, 4], [1, 5, 9]]), reference=lambda x: (x > 0).astype(x.dtype) - (x < 0))
def integer_sign(x):
    if x.dtype == bool:
        raise TypeError("numbers only")
    return np.sign(x)


def _picked(x, labels, ignore_index):
    if x.ndim != 2 or labels.shape != x.shape[:1]:
        raise ValueError("a label for each row")
    rows = zip(x, labels, strict=True)
    return np.array([0 if k == ignore_index else row[k] for row, k in rows], x.dtype)


@op(normal(3, 4), np.array([2, 0, 1]), infer=None, reference=_picked)
def ignores_a_label(x, labels, *, ignore_index=-100):
    kept, y = labels != ignore_index, np.zeros(len(x), x.dtype)
    y[kept] = x[np.flatnonzero(kept), labels[kept]]
    return y


@op(normal(4, 3), normal(2, 3), reference=lambda q, k: q * np.repeat(k, len(q) // len(k), 0))
def grouped_heads(q, k):
    if q.ndim != 2 or k.shape[1:] != q.shape[1:] or not len(k) or len(q) % len(k):
        raise ValueError("a whole number of queries for each key")
    return q * k[np.arange(len(q)) // max(len(q) // len(k), 1)]


@op(normal(3, 4), reference=lambda x: softmax_of(x.astype(float)).astype(x.dtype))
def wide_softmax(x):
    return softmax_of(x.astype(np.result_type(x, np.float32))).astype(x.dtype)


@op(
    normal(3, 4),
    normal(4),
    infer=None,
    reference=lambda x, bias=None: x + (0 if bias is None else bias),
)
def optional_bias(x, bias=None):
    return x.copy() if bias is None else np.add(x, bias)


@op(normal(3, 4), reference=lambda x, axis: np.flip(x, axis))
def flips_an_axis(x, *, axis=0):
    return x.take(np.arange(x.shape[axis])[::-1], axis)
