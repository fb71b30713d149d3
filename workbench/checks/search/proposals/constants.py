"""Other values of the arguments that are not tensors."""

import enum
import itertools
import math
from typing import Any

import numpy as np

from workbench.checks.search.domains import Dim
from workbench.checks.search.edits import (
    Edit,
    Give,
    Member,
    Refill,
    Set,
)
from workbench.checks.search.proposals.proposer import Proposer, Steps


def of_argument(p: Proposer, name: str, value: Any) -> Steps:
    example, runner = p.example, p.runner
    is_tied = any(dim[0] == name for tie in p.ran for dim in tie.dims)
    # A library's own function has options that are meant to give unusual results.
    if is_tied or (name in example.defaulted and not p.reach.has_own_code):
        return
    if value is None:
        yield from _absent(p, name)
        return
    options = [Set(name, each) for each in [*runner.choices(name), *_named(p, name, value)]]
    options += _others(p, name, value)
    for edit in reversed({repr(each.value): each for each in reversed(options)}.values()):
        if repr(edit.value) != repr(value) and (
            type(edit.value) is Member or runner.accepts(name, edit.value)
        ):
            yield from _where_it_matters(p, edit)


def _named(p: Proposer, name: str, value: Any) -> list[Any]:
    """Return the values that the code compares it with, and its default."""
    compared = p.reach.constants.get(name, ())
    same = [
        type(value)(v)
        for v in compared
        if type(v) is type(value) or (type(value) is float and type(v) is int)
    ]
    default = p.runner.default(name)
    is_plain = default is None or isinstance(default, int | float | str)
    return [v for v in same if isinstance(v, str) or p.has_reference or v > 0][:16] + [default] * (
        is_plain and not isinstance(default, enum.Enum)
    )


def _others(p: Proposer, name: str, value: Any) -> list[Set]:
    rank, near, far = p.survey.rank, list[Any](), list[Any]()
    if isinstance(value, bool):
        return [Set(name, not value)]
    if isinstance(value, enum.Enum):
        return [Set(name, Member(each.name)) for each in type(value) if each is not value]
    if name in p.survey.axes:
        axes: list[Any] = list(range(-rank, rank))
        guesses: list[Any] = [None, rank, -rank - 1]
        if not isinstance(value, int):
            axes = [
                type(value)(p)
                for p in itertools.islice(
                    itertools.permutations(axes, len(value)), 0, None, len(value)
                )
            ][:12]
            guesses = [None, *map(type(value), ([0], [-1], [-1, 0], range(rank)))]
        return [
            *(Set(name, v, is_risky=True) for v in axes),
            *(Set(name, v, is_guess=True) for v in guesses if p.trusts_reference),
        ]
    if type(value) is int:
        near = (
            [n for n in (value + 1, value - 1, 2 * value, 1, 3) if n > 0]
            if value > 0
            else [1, 2]
            if not value
            else [0, 1]
        )
        far = [0, value + 7, -1, -2, -value - 7, 101]
    elif type(value) is float and math.isfinite(value):
        near = (
            [0.3, 0.1, 0.75]
            if 0 <= value < 1
            else [1.7 * value, 3 * value, 0.6 * value][: 3 - (1 < value < 2)]
        )
        far = [0.0, 1.0, -1.5]
    elif isinstance(value, list | tuple) and value and all(type(v) is int for v in value):
        changes = [(i, new) for i, old in enumerate(value) for new in (old + 1, 0, 1, 3, -1)]
        lists = [type(value)([*value[:i], new, *value[i + 1 :]]) for i, new in changes]
        near, far = lists[::5], [*lists, type(value)(v + 1 for v in value)]
    elif isinstance(value, np.dtype | type) and value in (np.float32, np.float64):
        near = [np.dtype(np.float32), np.dtype(np.float64)]
    if not far:
        return [Set(name, v, is_risky=True) for v in near]
    is_signed = p.trusts_reference and (p.survey.is_guarded or _is_signed(p, name, value))
    far = [v for v in far if p.trusts_reference and (is_signed or np.min(v) >= 0)]
    return [Set(name, v, is_risky=True) for v in near] + [
        Set(name, v, is_risky=True, is_guess=not p.survey.is_guarded) for v in far
    ]


def _is_signed(p: Proposer, name: str, value: Any) -> bool:
    """True if the example, its default or a test in the code has it at 0 or below."""
    default = p.runner.default(name)
    known = [
        *np.ravel(value),
        *p.reach.constants.get(name, ()),
        *([default] if isinstance(default, int | float) else []),
    ]
    return any(isinstance(each, int | float | np.number) and each <= 0 for each in known)


def _where_it_matters(p: Proposer, edit: Set) -> Steps:
    """Try it on the first kind of data on which it changes the result, and on several blocks."""
    survey = p.survey
    yield (outcome := p.on_base(mixed := Refill((), "mixed"), edit))
    if outcome.is_clean and outcome.digest == survey.digest(mixed) and not p.runner.compiles:
        styles = (Refill((), style) for style in ("tied", "large", "tiny", "zero"))
        if style := next((s for s in styles if survey.digest(s, edit) != survey.digest(s)), None):
            yield p.on_base(style, edit)
    if outcome.is_valid and p.reach.blocks and not isinstance(edit.value, float):
        yield p.attempt(p.several(min(2 * max(p.reach.blocks), 64) + 3), edit)


def _likely_shapes(p: Proposer) -> list[tuple[Dim | None, ...]]:
    """Return shapes for an absent tensor, in terms of the dimensions of the others."""
    tensors = [(k, len(t.shape)) for k, t in p.example.tensors.items() if t.shape][:3]
    whole = [tuple((label, axis) for axis in range(rank)) for label, rank in tensors]
    shapes: list[Any] = [part for dims in whole for part in (dims[-1:], dims, dims[:1], dims[1:2])]
    sizes = p.survey.sizes(p.base)
    by_size = {sizes[dim]: dim for dims in reversed(whole) for dim in dims}
    shapes += [
        tuple(by_size[n] for n in s)
        for s in p.survey.probe(p.base).shapes[:1]
        if {*s} <= {*by_size}
    ]
    shapes += [(a[-2], b[-2]) for a, b in itertools.pairwise(whole) if a[1:] and b[1:]]
    shapes += [(*whole[0][:-1], None), (whole[0][-1], None)] if whole else []
    return list(
        {
            tuple(sizes.get(d, 1) for d in each): each
            for each in reversed([*filter(None, shapes), ()])
        }.values()
    )[::-1]


def _absent(p: Proposer, name: str) -> Steps:
    """Guess what an argument that is None stands for. The op and any reference have to take it."""
    runner, rank = p.runner, p.survey.rank
    is_heard = p.has_reference and name not in runner.ignored(p.example)
    guesses: list[Edit] = []
    if runner.may_be_tensor(name) and (is_heard or runner.is_optional(name, surely=True)):
        shapes = _likely_shapes(p) if p.example.tensors else []
        guesses += [
            Give(name, like, mask, is_guess=True)
            for mask in (False, True)[: 1 + is_heard]
            for like in shapes
        ]
    lengths = [n for n in dict.fromkeys([rank - 2, 2 * (rank - 2), rank, 2 * rank]) if n > 0]
    lists = [
        each for n in lengths for each in ([2] * n, [0, 1] * n if 2 * n in lengths else [1] * n)
    ]
    constants = [
        0.7,
        2,
        *range(-rank, rank),
        *p.reach.constants.get(name, ()),
        *([[0], [-1], [-1, 0], *lists] * p.trusts_reference),
    ]
    is_typed = not runner.may_be_tensor(name)
    guesses += [
        Set(name, v, is_guess=True)
        for v in constants
        if (is_heard or is_typed) and runner.accepts(name, v)
    ]
    usual, taken = p.survey.digest(), list[Edit]()
    for guess in dict.fromkeys(guesses):
        # A bare kernel is written for one form of it, and so is an op with no reference.
        if taken and not p.trusts_reference and (type(guess) is Give or type(taken[0]) is Give):
            return
        probed = p.survey.probe(p.base.plus(guess))
        if (
            probed.is_valid
            and probed.digest != usual
            and (p.trusts_reference or probed.is_clean or (type(guess) is Set and is_typed))
        ):
            yield (outcome := p.on_base(guess))
            taken += [guess] if outcome.is_valid else []
