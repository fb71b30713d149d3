"""Whatever the signature and the arguments, the outcome is a result or one of our errors."""

import collections
import contextlib
import decimal
import inspect
import typing
from typing import Any, Literal, Optional

import ml_dtypes
import numpy as np
import numpy.typing
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays

import workbench as wb

P = inspect.Parameter
KINDS = tuple(type(P.KEYWORD_ONLY))
NAMES = st.sampled_from(["x", "y", "z", "axis", "self", "out", "grad", "é"])

PLAIN = [int, float, bool, str, np.dtype, np.ndarray, None, Any, list, tuple]
ODD = [
    dict,
    bytes,
    complex,
    object,
    np.float32,
    typing.Callable,
    typing.TypeVar("T"),
    ...,
    3,
    [int],
    "int",
    "nonsense(",
    "np.missing",
    np.typing.NDArray[np.float32],
    np.typing.ArrayLike,
    np.typing.DTypeLike,
    Literal["a", 1, None],
    Literal[()],
]


def subscripted(generic, members):
    try:
        return generic[members]
    except (TypeError, SyntaxError, AttributeError):
        return generic


ANNOTATIONS = st.recursive(
    st.sampled_from(PLAIN * 3 + ODD),
    lambda inner: st.builds(
        subscripted,
        st.sampled_from([list, tuple, typing.Union, Optional, typing.Sequence, typing.Annotated]),
        inner | st.lists(inner, max_size=3).map(tuple),
    ),
    max_leaves=4,
)

NUMERIC = arrays.arrays(
    arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes(),
    arrays.array_shapes(min_dims=0, max_dims=8, min_side=0, max_side=2),
)
STRANGE = [
    object(),
    b"",
    np.float32,
    np.floating,
    float,
    np.dtype("U3"),
    np.dtype(">f4"),
    decimal.Decimal(1),
    range(3),
    {},
    set(),
    10**400,
    "\ud800",
    "float32",
    "f4,,",
    np.ma.masked_array([1]),
    np.eye(2).view(np.matrix),
    np.array([None]),
    np.array(["a"]),
    np.zeros(2, "i4,f4"),
    np.datetime64(0, "s"),
    np.timedelta64(1, "s"),
    ml_dtypes.bfloat16(1),
    np.ones(2, ml_dtypes.int4),
    np.longdouble(1),
    np.broadcast_to(1.0, (2, 2)),
    memoryview(b"ab"),
    collections.deque([1]),
    [[1], [1, 2]],
    wb.Spec((2,), "f4"),
]
VALUES = st.recursive(
    st.one_of(
        NUMERIC,
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.complex_numbers(),
        st.text(max_size=2),
        st.sampled_from(STRANGE),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
)


@st.composite
def signatures(draw, annotations=ANNOTATIONS, defaults=VALUES, kinds=KINDS):
    parameters = []
    names = draw(st.lists(NAMES, unique=True, max_size=4))
    for name, kind in zip(names, sorted(draw(st.sampled_from(kinds)) for _ in names), strict=True):
        starred = kind in (P.VAR_POSITIONAL, P.VAR_KEYWORD)
        default = P.empty if starred or draw(st.booleans()) else draw(defaults)
        parameter = P(name, kind, default=default, annotation=draw(st.just(P.empty) | annotations))
        with contextlib.suppress(ValueError):  # Python would not allow it.
            if not starred or all(other.kind is not kind for other in parameters):
                parameters = [*inspect.Signature([*parameters, parameter]).parameters.values()]
    return inspect.Signature(parameters, return_annotation=draw(st.just(P.empty) | annotations))


def function_with(signature, result=None):
    def function(*args, **kwargs):
        return result

    function.__signature__ = signature
    return function


@given(
    signatures(),
    st.none() | NAMES | st.lists(NAMES, max_size=2) | VALUES,
    st.just(()) | st.lists(NAMES, max_size=2) | VALUES,
    signatures(),
)
def test_reading_any_signature(signature, outputs, mutates, rule):
    with contextlib.suppress(wb.DefinitionError):
        op = wb.Workbench().op(function_with(signature), outputs=outputs, mutates=mutates)
        assert op.revision == 1 and "function" in repr(op)
        op.infer(function_with(rule))
        op.backward(function_with(rule))


USUAL = st.sampled_from(
    [
        int,
        float,
        bool,
        str,
        np.dtype,
        np.ndarray,
        list[np.ndarray],
        tuple[int, ...],
        int | None,
        Literal["a", 1],
    ]
)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # As NumPy warns.
@given(signatures(USUAL, st.none(), KINDS[:4]), st.data())
def test_binding_any_arguments(signature, data):
    names = list(signature.parameters)
    try:
        op = wb.Workbench().op(
            function_with(signature.replace(return_annotation=None)),
            mutates=data.draw(st.just([]) | st.lists(st.sampled_from(names or ["x"]), max_size=1)),
        )
    except wb.DefinitionError:
        return
    for _ in range(3):
        count = data.draw(st.integers(0, len(names) + 1))
        args = [data.draw(NUMERIC | VALUES) for _ in range(count)]
        kwargs = data.draw(st.dictionaries(st.sampled_from(names[count:] * 5 + ["x"]), VALUES))
        with contextlib.suppress(wb.CallError):
            assert op(*args, **kwargs) is None
            signature.bind_partial(*args, **kwargs)  # Python would have taken it too.


@given(
    st.sampled_from([P.empty, None, list[np.ndarray], tuple[np.ndarray, list[np.ndarray]]]), VALUES
)
def test_any_result(annotation, result):
    op = wb.Workbench().op(function_with(inspect.Signature(return_annotation=annotation), result))
    with contextlib.suppress(wb.ContractError):
        found = op()
        assert found is None or isinstance(found, np.ndarray | list | tuple)
