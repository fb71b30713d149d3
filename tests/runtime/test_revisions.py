"""Editing outside IPython."""

import dataclasses
import enum
import functools
import threading

import numpy as np
import pytest

import workbench as wb

X = np.ones(())


def test_a_kernel_and_the_rules_before_its_first_use_are_one_revision(bench):
    op = bench.op(lambda x: x, name="f")
    op.infer(lambda x: x)
    op.example(X)
    op.backward(lambda grad, out, x: grad)
    assert op.revision == 1
    op.backward(lambda grad, out, x: 2 * grad)
    assert op.revision == 2


def test_a_loop_makes_a_revision_for_each_value(bench):
    for gain in range(3):
        op = bench.op(lambda x: gain * x, name="f")  # noqa: B023
    assert [revision(X) for revision in op.revisions] == [0, 1, 2]


def wrapped(gain):
    return functools.lru_cache(lambda: gain)


def made_class(gain):
    @dataclasses.dataclass(frozen=True)
    class Config:
        scale: int = gain
        tags: list = dataclasses.field(default_factory=list)

    return Config()


MAKERS = {
    "int": lambda n: n,
    "int or float": lambda n: [1, 1.0][n],
    "zero's sign": lambda n: [0.0, -0.0][n],
    "hash collision": lambda n: -1 - n,
    "middle of an array": lambda n: np.insert(np.zeros(5000), 2500, n),
    "strided array": lambda n: np.full((4, 4), n)[::2, ::2],
    "nested": lambda n: {"a": [{"b"}, (n,)], "lock": threading.Lock()},
    "function in a table": lambda n: {"f": lambda: n},
    "partial": lambda n: functools.partial(max, n),
    "lru_cache": wrapped,
    "vectorize": lambda n: np.vectorize(lambda v: v + n),
    "singledispatch": lambda n: functools.singledispatch(lambda v: v + n),
    "dataclass": made_class,
    "enum": lambda n: enum.Enum("Mode", {"A": n}),
    "ufunc": lambda n: [np.sin, np.cos][n],
    "numpy function": lambda n: [np.sum, np.prod][n],
    "module": lambda n: [np.fft, np.linalg][n],
    "generator state": lambda n: np.random.default_rng(n),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_the_fingerprint_sees_a_change_and_nothing_else(bench, make):
    def define(value):
        return bench.op(lambda x: (value, x)[1], name="f").revision

    assert [define(make(n)) for n in (0, 0, 1)] == [1, 1, 2]


def test_in_doubt_it_is_a_new_revision(bench):
    def define(value):
        return bench.op(lambda x: (value, x)[1], name="f").revision

    unreadable = iter(x for x in ())
    assert [define(unreadable), define(unreadable), define(x for x in ())] == [1, 1, 2]


def test_options_are_part_of_a_revision(bench):
    def kernel(x):
        return x

    options = [{}, {"mutates": ("x",)}, {"outputs": ("y",)}, {"outputs": "y"}]
    assert [bench.op(kernel, **each).revision for each in options] == [1, 2, 3, 4]


def test_rollback_keeps_numbers_and_never_reuses_one(bench):
    def define(gain):
        return bench.op(lambda x: gain * x, name="f")

    op = [define(gain) for gain in (1, 2, 3)][-1]
    assert (op.rollback().revision, op.rollback().revision, op(X)) == (2, 1, 1)
    with pytest.raises(wb.WorkbenchError, match="no revision before 1"):
        op.rollback()
    with pytest.raises(KeyError, match="keeps 1, 2, 3"):
        op.rollback(7)
    assert op.rollback(3)(X) == 3
    op.rollback(1)
    assert define(3).revision == 4


def test_diff_shows_the_source_and_how_results_moved(bench):
    def define(gain, dtype):
        @bench.op(mutates=("state",))
        def step(x, state):
            state += gain
            return (x * gain).astype(dtype)

        return step

    x = np.array([0.0, 2.0])
    op = define(1, "float64")
    op.example(x, np.zeros(1))
    x[:] = 100
    assert "no revision before 1" in repr(op.diff())
    define(3, "float32")
    text = repr(op.diff())
    assert "-gain = 1" in text and "+gain = 3" in text
    assert "out: float64 (2,) -> float32 (2,), 1 of 2 values moved, by at most 4" in text
    assert "state: float64 (1,), 1 of 1 values moved, by at most 2" in text
    define(3, "nonsense")
    assert "after:  TypeError" in repr(op.diff(1))
    assert not bench.holders


def test_an_example_must_fit(bench):
    with pytest.raises(wb.CallError):
        bench.op(lambda x: x, name="f").example(X, X)


def test_a_diff_compares_gradients(bench):
    def define(rule):
        op = bench.op(lambda x: x - x.mean(), name="centre")
        op.backward(rule)
        op.example(np.arange(3.0))
        return repr(op.diff())

    define(lambda grad, out, x: grad - grad.mean())
    assert "gradient of x: float64 (3,), 3 of 3 values moved" in define(
        lambda grad, out, x: 0 * grad
    )
    assert "gradient of x: removed" in define(lambda grad, out, x: None)
    assert "backward: raises ZeroDivisionError" in define(lambda grad, out, x: 1 / 0)
