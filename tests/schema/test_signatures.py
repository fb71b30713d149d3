from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple, Optional

import numpy as np
import numpy.typing as npt
import pytest

import workbench as wb

X = np.arange(3.0)


def with_attribute(bench, annotation):
    seen = []

    def probe(x, *, a):
        seen.append(a)
        return x

    probe.__annotations__ = {"a": annotation}
    return bench.op(probe), seen


@pytest.mark.parametrize(
    ("annotation", "given", "received"),
    [
        (int, np.int32(3), 3),
        (float, 2, 2.0),
        (float, np.float32(0.5), 0.5),
        (float, np.float64(0.5), 0.5),
        (bool, np.True_, True),
        (str, "tanh", "tanh"),
        (np.dtype, np.float32, np.dtype("float32")),
        (npt.DTypeLike, "int8", np.dtype("int8")),
        (Literal["a", 2], 2, 2),
        (list[float], (1, 2.5), [1.0, 2.5]),
        (tuple[int, ...], [1, 2], (1, 2)),
        (tuple[int, str], (1, "a"), (1, "a")),
        (list[list[int]], [[1], []], [[1], []]),
        (Sequence[int], [1], (1,)),
        (float | int, np.int8(1), 1),
        (int | tuple[int, ...] | None, None, None),
        (Annotated[int, "doc"], 1, 1),
        ("int | None", 1, 1),
        (list["int"], [1], [1]),
    ],
)
def test_attribute_values_arrive_as_their_python_types(bench, annotation, given, received):
    op, seen = with_attribute(bench, annotation)
    op(X, a=given)
    assert repr(seen) == repr([received])


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (int, 1.0),
        (int, True),
        (int, None),
        (float, "1"),
        (float, 10**400),
        (bool, 1),
        (np.dtype, "float33"),
        (np.dtype, None),
        (Literal[1], True),
        (list[int], [1, "2"]),
        (tuple[int, int], (1,)),
        (np.ndarray, "text"),
        (float, X),
    ],
)
def test_an_annotation_restricts_values(bench, annotation, given):
    op, _ = with_attribute(bench, annotation)
    with pytest.raises(wb.CallError, match=r"\[probe\] attribute 'a' is .*, but got"):
        op(X, a=given)


def test_a_default_makes_an_attribute_but_does_not_restrict_it(bench):
    @bench.op
    def total(x, axis=0, *, finish=np.abs):
        return finish(x.sum(axis))

    assert total(-np.ones((2, 3)), (0, 1)) == 6
    assert total(-np.ones((2, 3)), axis=None, finish=np.sign) == -1


def test_an_array_attribute_is_read_only(bench):
    op, seen = with_attribute(bench, np.ndarray)
    op(X, a=X)
    assert np.shares_memory(seen[0], X) and not seen[0].flags.writeable and X.flags.writeable


def test_optional_and_dynamic_inputs(bench):
    @bench.op
    def arities(
        a: npt.ArrayLike, b: Optional[npt.NDArray[np.float64]], cs: list[np.ndarray], d=None, *es
    ):
        return np.array([b is None, len(cs), d is None, len(es)])

    assert arities(X, None, []).tolist() == [1, 0, 1, 0]
    assert arities(X, X, (X, [1, 2]), X, X, X, X).tolist() == [0, 2, 0, 3]
    assert arities(cs=[X], b=X, a=X).tolist() == [0, 1, 1, 0]
    with pytest.raises(wb.CallError, match="'cs' is a list of arrays"):
        arities(X, X, X)


class Moments(NamedTuple):
    mean: np.ndarray
    var: np.ndarray


def test_outputs_come_from_the_annotation_or_the_names(bench):
    @bench.op
    def pieces(x) -> tuple[np.ndarray, list[np.ndarray]]:
        return x.sum(), np.split(x, 3)

    @bench.op(outputs=("mean", "var"))
    def named(x):
        return x.mean(), x.var()

    @bench.op
    def typed(x) -> Moments:
        return x.mean(), x.var()

    @bench.op
    def nothing(x) -> None:
        pass

    total, parts = pieces(X)
    assert (total.shape, type(parts), len(parts)) == ((), list, 3)
    assert named(X)._fields == ("mean", "var") and named(X).mean == 1
    assert type(typed(X)) is Moments
    assert nothing(X) is None


def keywords(x, **options): ...
def function_attribute(x, *, f: Callable): ...
def dictionary(x: dict): ...
def bare_list(xs: list): ...
def wrong_default(x, *, n: int = 0.5): ...
def callable_default(x, f=np.tanh): ...
def wrong_output(x) -> int: ...
def undefined(x: "Tensor"): ...  # noqa: F821
def pair(x) -> tuple[np.ndarray, np.ndarray]: ...
async def asynchronous(x): ...


class Empty: ...


class HalfSerializable:
    def execute(self, x): ...
    def serialize(self): ...


class Selfless:
    def execute(*, k): ...


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (keywords, {}, r"\[keywords\] \*\*options"),
        (function_attribute, {}, "attribute 'f'"),
        (dictionary, {}, "parameter 'x' is dict"),
        (bare_list, {}, r"list\[np.ndarray\]"),
        (wrong_default, {}, "its default is 0.5"),
        (callable_default, {}, "after a `\\*`"),
        (wrong_output, {}, "annotated int"),
        (undefined, {}, "Tensor"),
        (asynchronous, {}, "async"),
        (pair, {"outputs": ("a",)}, "outputs names 1, but"),
        (pair, {"outputs": ("a", "a")}, "each name once"),
        (pair, {"outputs": ("a", "b c")}, "identifier"),
        (pair, {"outputs": 2}, "tuple of names"),
        (pair, {"mutates": ("X",)}, "Did you mean 'x'"),
        (pair, {"name": ""}, "cannot be named"),
        (lambda x: x, {}, "name="),
        ("softmax", {}, "name="),
        (Empty, {}, "neither an execute"),
        (HalfSerializable, {}, "both or neither"),
        (Selfless, {}, "no `self`"),
    ],
)
def test_a_wrong_definition_raises_at_once(bench, kernel, options, message):
    with pytest.raises(wb.DefinitionError, match=message):
        bench.op(kernel, **options)
    assert not bench.registry


@pytest.mark.parametrize(
    ("kind", "rule", "message"),
    [
        ("infer", lambda x: x, "takes 1 of the op's 2 inputs"),
        ("infer", lambda x, w, z: x, "no input or attribute for 'z'"),
        ("infer", lambda x, w, *, scal: x, "Did you mean 'scale'"),
        ("infer", 3, "on a function"),
        ("backward", lambda x, w: x, r"Write backward\(grad, out, x, w, \*, scale\)"),
    ],
)
def test_a_rule_that_does_not_fit_changes_nothing(bench, kind, rule, message):
    op = bench.op(lambda x, w, *, scale=1.0: x * w, name="gain")
    op(X, X)
    with pytest.raises(wb.DefinitionError, match=message):
        getattr(op, kind)(rule)
    assert op.revision == 1


@pytest.mark.parametrize(
    "rule",
    [
        lambda w, xs: w,
        lambda xs, w: w,
        lambda a, *rest, axis: a,
        lambda w, xs, axis: w,
        lambda *all, **attributes: all[0] if attributes == {"axis": 0} and len(all) == 3 else None,
    ],
)
def test_rules_may_spell_their_parameters_in_several_ways(bench, rule):
    op = bench.op(lambda w, *xs, axis=0: w * 2, name="first")
    op.infer(rule)
    assert op(X, np.ones(1), np.ones(2)).shape == (3,)


def test_an_op_that_mutates_has_no_backward(bench):
    op = bench.op(lambda x: None, name="bump", mutates=("x",))
    with pytest.raises(wb.DefinitionError, match="cannot have a backward"):
        op.backward(lambda grad, out, x: grad)


def test_spec():
    spec = wb.Spec([2, np.int64(3)], "bfloat16")
    assert (spec.ndim, spec.size, repr(spec)) == (2, 6, "Spec((2, 3), bfloat16)")
    assert spec.replace(shape=(None,)).size is None
    assert {spec.replace(shape=(), dtype=float)} == {wb.Spec((), np.float64)}
    for shape, dtype in [((-1,), float), ((1.5,), float), ((1,), str), ((1,), None)]:
        with pytest.raises(wb.ContractError):
            wb.Spec(shape, dtype)
