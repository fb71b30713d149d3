"""Other forms of a call: its layouts, dtypes, arguments, ranks and broadcasts."""

import itertools
from dataclasses import replace

from workbench.checks.findings import Outcome
from workbench.checks.search.domains import Floats
from workbench.checks.search.edits import (
    Alias,
    Cast,
    Count,
    Give,
    Rank,
    Refill,
    Resize,
    Restride,
    Set,
    Tie,
)
from workbench.checks.search.proposals.proposer import Proposer, Steps
from workbench.libraries.nesting import Node, Slot


def layouts(p: Proposer) -> Steps:
    focuses = [(), *((label,) for label in p.inputs[:4] if p.inputs[1:])]
    for labels, layout in itertools.product(focuses, p.runner.layouts if p.inputs else ()):
        if layout != "zero-stride" or not p.runner.writable(p.example) & {*p.inputs}:
            yield p.on_base(Restride(labels, layout))


def dtypes(p: Proposer) -> Steps:
    floats = p.reals
    for dtype in p.runner.dtypes if floats else ():
        # Few Triton kernels are written for float64.
        if dtype != p.example.tensors[floats[0]].dtype.name and not (
            dtype == "float64" and p.reach.launches
        ):
            yield p.on_base(p.cast(dtype))
            if dtype == "float16" and (p.has_reference or p.survey.is_bare):
                # Its range is narrow: squares overflow, and an epsilon becomes zero.
                yield p.on_base(p.cast(dtype), Refill(tuple(floats[:1]), "larger"))
                yield p.on_base(p.cast(dtype), Refill((), "zero"))
    for half in ("float16", "bfloat16") if floats and p.has_reference and p.runner.dtypes else ():
        if half not in p.runner.dtypes:
            yield p.on_base(Cast(tuple(floats), half, is_guess=True))
        if floats[1:]:
            yield p.on_base(
                Cast(tuple(floats[1:]), "float32", is_guess=True),
                Cast(tuple(floats[:1]), half, is_guess=True),
            )


def arguments(p: Proposer) -> Steps:
    example, runner = p.example, p.runner
    held = [name for name, each in example.arguments.items() if type(each) is Slot]
    yield from p.each(Set(name, None) for name in held if runner.is_optional(name))
    lists = {
        name: len(each.parts)
        for name, each in example.arguments.items()
        if type(each) is Node
        and each.kind is list
        and each.parts
        and all(type(p) is Slot for p in each.parts.values())
    }
    others = [len(v) for v in example.constants.values() if isinstance(v, list | tuple)]
    others += [t.shape[0] for k, t in example.tensors.items() if k in held and len(t.shape) == 1]
    if len(lengths := {*lists.values()}) == 1 and not lengths & {*others}:
        counts = sorted({1, 2, 3, max(lengths) + 1, 9} - lengths)
        yield from p.each(Count(tuple(lists), n, is_risky=True) for n in counts)
    writable = runner.writable(example)
    for a, b in list(itertools.combinations([k for k in p.floats if k in held], 2))[:3]:
        if example.tensors[a].shape == example.tensors[b].shape and not {a, b} & writable:
            same = p.family.domains[a], p.family.domains[b]
            if len({(d.low, d.high, d.structure) for d in same if isinstance(d, Floats)}) == 1:
                yield p.on_base(Alias(b, a))


def ranks(p: Proposer) -> Steps:
    """Try other ranks, where the reference treats the new dimension as it treats the others."""
    survey, rank, tensors = p.survey, p.survey.rank, p.example.tensors
    if not (p.has_reference and p.inputs):
        return
    first = p.inputs[0]
    rows = next((tie.dims for tie in p.ran if (first, 0) in tie.dims), [])
    batched = tuple(k for k in p.inputs if k == first or (k, 0) in rows)
    widest = tuple(k for k in p.inputs if len(tensors[k].shape) == rank)
    size = next(n for n in itertools.count(2) if n not in survey.sizes(p.base).values())
    edits = []
    for labels in dict.fromkeys([batched, widest, *([(first,)] if p.trusts_reference else [])]):
        edits += [Rank(labels, True, (size,)), Rank(labels, True, (1, size))]
        edits += [Rank(labels, True, (), n) for n in dict.fromkeys([1, rank]) if rank]
    edits += [Rank(widest, False, (4,)), Rank(widest, False, (), 1)] if rank > 2 else []
    probes = {e: survey.probe(p.base.plus(_as_guess(e))) for e in edits if _keeps_its_meaning(p, e)}
    # An op that works at no other rank has a fixed one, and may raise at others as it likes.
    is_general = any(each.is_clean for edit, each in probes.items() if edit.added != (1, size))
    for edit, outcome in probes.items():
        is_strict = is_general and not edit.dropped and not survey.is_bare
        if outcome.refuser != "reference" and _follows(p, edit, outcome):
            yield p.on_base(edit if is_strict and outcome.is_accident else _as_guess(edit))


def _follows(p: Proposer, edit: Rank, outcome: Outcome) -> bool:
    """True if the reference's results gain or lose dimensions at the end that its inputs do."""
    before, step = p.survey.probe(p.base).shapes, len(edit.added) - edit.dropped
    return bool(p.survey.axes or p.survey.is_guarded) or all(
        not new
        or (
            len(new) == len(old) + step
            and (not edit.is_leading or new[: len(edit.added)] == edit.added)
        )
        for old, new in zip(before, outcome.shapes, strict=False)
    )


def _keeps_its_meaning(p: Proposer, edit: Rank) -> bool:
    """True if at size 1, the dimension makes no difference to the reference."""
    survey = p.survey
    rank = survey.rank
    axes = range(edit.dropped) if edit.is_leading else range(rank - edit.dropped, rank)
    dims = [
        (k, axis) for k in edit.labels for axis in axes if axis < len(p.example.tensors[k].shape)
    ]
    tied = (dim for tie in p.ran if {*tie.dims} & {*dims} for dim in tie.dims)
    if survey.is_bare and any(k in p.example.tensors and k not in edit.labels for k, _ in tied):
        return False  # Another tensor would keep it, and only broadcasting would hide that.
    if survey.axes or survey.is_guarded:
        return True
    if edit.added:
        thin = Rank(edit.labels, edit.is_leading, (1,) * len(edit.added), is_guess=True)
        return survey.expected(thin) == survey.expected(Rank(edit.labels, True, (), is_guess=True))
    ones = Resize(Tie.of(dims), 1, is_guess=True)
    return survey.expected(ones, _as_guess(edit)) == survey.expected(
        ones, Rank(edit.labels, True, (), is_guess=True)
    )


def broadcasts(p: Proposer) -> Steps:
    """Give one input a size of 1 where it shares a dimension with others, or the reverse."""
    survey, tensors = p.survey, p.example.tensors
    shared = [
        dim
        for tie in p.ran
        if len({k for k, _ in tie.dims if k in tensors}) > 1
        for dim in tie.dims
        if dim[0] in p.inputs
    ]
    sizes, shapes = survey.sizes(p.base), {t.shape for t in tensors.values()}
    is_elementwise = len(shapes) == 1 and shapes <= {*survey.first.shapes} and not survey.is_bare
    for label in list(dict.fromkeys(label for label, _ in shared))[:4]:
        mine = [dim for dim in shared if dim[0] == label]
        for dims in dict.fromkeys([*((dim,) for dim in mine), tuple(mine)]):
            tie = Tie.of(dims)
            # An op that refuses other unequal sizes, but lets a size of 1 pass, means to take it.
            is_meant = (
                p.has_reference
                and survey.is_bare
                and survey.declines(Resize(tie, sizes[dims[0]] + 1))
            )
            if p.trusts_reference or is_elementwise or is_meant:
                yield p.on_base(Resize(tie, 1, is_guess=not is_elementwise or p.has_reference))
    for tie in p.ran if p.has_reference else ():
        # A kernel on addresses is held to this only for the leading dimension, which is a batch.
        axes = {axis for k, axis in tie.dims if k in p.inputs[:1] and not (axis and survey.is_bare)}
        ones = [(k, axis) for k in p.inputs for axis in axes if sizes.get((k, axis)) == 1]
        if ones := [dim for dim in ones if tensors[dim[0]].values.size > 1]:
            yield p.on_base(Resize(Tie.of(ones), sizes[tie.dims[0]], is_guess=True))
    scalars = [k for k in p.inputs[1:] if tensors[k].values.size == 1 and k in p.example.arguments]
    for axis in range(survey.rank) if p.trusts_reference and scalars else ():
        per_channel = [Give(k, ((p.inputs[0], axis),), is_guess=True) for k in scalars]
        yield p.on_base(*per_channel)
        yield from p.each(per_channel if scalars[1:] else ())


def _as_guess(edit: Rank) -> Rank:
    return replace(edit, is_guess=True)
