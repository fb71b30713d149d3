"""Other values in the tensors of a call."""

import itertools
import math

from workbench.checks.search.domains import EXTREME, STYLES, Choices, Floats, Integers
from workbench.checks.search.edits import (
    Cast,
    Plant,
    Push,
    Refill,
    Set,
)
from workbench.checks.search.proposals.proposer import Proposer, Steps


def styles(p: Proposer) -> Steps:
    for style in STYLES if p.family.domains else ():
        yield p.attempt(p.roomy, Refill((), style))


def styles_of_each(p: Proposer) -> Steps:
    floats = p.floats[:3]
    for style, label in itertools.product(STYLES, floats if floats[1:] else ()):
        if style not in ("mixed", "positive", "equal"):
            yield p.attempt(p.roomy, Refill((label,), style))
    for a, b in itertools.combinations(floats, 2):  # So that all their products are very negative.
        yield p.on_base(Refill((a,), "positive"), Refill((b,), "very negative"))
    if 0 < p.family.scales.epsilon < 1e-8 and p.reals and p.family.index is not None:
        yield from (p.attempt(p.roomy, p.cast("float32"), Refill((), style)) for style in EXTREME)


def planted(p: Proposer) -> Steps:
    """Try data with the very numbers that the code tests for, and with NaN and infinities."""
    limits = [v for v in p.example.constants.values() if type(v) is float and v * 1024 % 1 == 0]
    for label in p.floats[:2]:
        domain = p.family.domains[label]
        assert isinstance(domain, Floats)
        inside = (n for n in [*limits, *p.numbers] if domain.low < n < domain.high and n)
        if not domain.structure:
            yield from p.each(Plant(label, n) for n in list(dict.fromkeys(inside))[:4])
    for label in p.floats[:3] if p.has_reference or p.subject.kernels[1:] else ():
        patterns = [
            (-math.inf, "some"),
            (-math.inf, "the start of each row"),
            (math.nan, "one"),
            (math.inf, "one"),
        ]
        if not p.family.domains[label].structure:
            yield from p.each(Plant(label, *each, is_guess=True) for each in patterns)
    for label in p.of_kind(Choices)[:3] if p.family.index is not None else ():
        domain = p.family.domains[label]
        assert isinstance(domain, Choices)
        places = () if domain.structure else ("a row", "all")
        yield from p.each(Plant(label, v, at) for v in sorted({*domain.sample}) for at in places)


def integers(p: Proposer, label: str) -> Steps:
    domain, tensor = p.family.domains[label], p.example.tensors[label]
    assert isinstance(domain, Integers)
    yield from p.each(Refill((label,), style) for style in ("equal", "zero", "tied"))
    if domain.is_sorted or domain.structure in ("offsets", "parts", "permutation"):
        return
    arguments = [v for v in p.example.constants.values() if type(v) is int and v < 0]
    named = [n for n in [*arguments, *p.numbers] if type(n) is int and (n < 0 or p.has_reference)]
    # If two negative values give the same result, they mark padding.
    is_padding = (
        p.has_reference
        and p.survey.expected(Plant(label, -1)) == p.survey.expected(Plant(label, -2)) is not None
    )
    is_place = domain.role == "index" or bool(domain.bounds)
    room = domain.room(p.survey.sizes(p.base)) or 0
    for value in dict.fromkeys(
        [*(n for n in named if n < 0 or not is_place)][:4]
        + [-1] * (is_padding and 0 in p.numbers)
        + [0] * p.has_reference
    ):
        for where in ("some", "all")[: 1 + (p.has_reference and domain.structure != "distinct")]:
            yield p.on_base(
                Plant(
                    label,
                    value,
                    "one" if domain.structure and value >= 0 else where,
                    is_risky=True,
                )
            )
    if not p.has_reference:
        return
    like = tuple(k for k in p.of_kind(Integers) if p.example.tensors[k].dtype == tensor.dtype)
    if domain.role == "index" and p.trusts_reference and not is_padding and not domain.structure:
        yield p.on_base(Push((label,), -room - 1, room))
    if domain.role == "index":
        yield from _larger_counts(p, domain)
    is_data = domain.role == "data"
    for most in (9, 100, 3000, 60_000, 2**20) if is_data else ():
        yield (outcome := p.on_base(Push((label,), -most if most == 9 else 0, most)))
        if most > 9 and (
            not outcome.is_valid
            or outcome.shapes != p.survey.probe(p.base).shapes
            or outcome.reach.work > p.family.most
        ):
            is_data = False
            break
    for dtype in dict.fromkeys(
        [tensor.dtype.name, "int32", "int64", *(["int8", "uint8", "int16", "uint64"] * is_data)]
    ):
        cast = [Cast(like if is_data else (label,), dtype, is_guess=True)] * (
            dtype != tensor.dtype.name
        )
        yield cast and p.on_base(*cast)
        ends = [(None, 0), (0, None), *([(2**53, 2**54)] * dtype.endswith("64"))] if is_data else []
        yield from (p.on_base(*cast, Push((label,), *each)) for each in ends)
        yield from (
            p.on_base(*cast, Push(like, *each)) for each in ends if like[1:] and like[0] == label
        )


def _larger_counts(p: Proposer, domain: Integers) -> Steps:
    """Try counts, as of experts or nodes, with ids past 8 bits and products of ids past 32."""
    for name, place in (dims[0] for dims in domain.bounds):
        if place == -1 and not any((name, place) in tie.dims for tie in p.ran):
            for count in (200, 3000, 100_000):
                yield (outcome := p.on_base(Set(name, count)))
                if not outcome.is_valid or outcome.reach.work > p.family.most / 8:
                    break
