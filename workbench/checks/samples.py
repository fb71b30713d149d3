"""The calls that `wb.check` and `wb.timeit` start from."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import CallError
from workbench.live.op import Op
from workbench.runtime.examples import Example
from workbench.schema.arrays import describe


def sample_calls(who: str, op: Op, args: Any, attrs: Any) -> list[Example]:
    """The given call, or else the op's examples with the given attributes."""
    if attrs is not None and not isinstance(attrs, Mapping):
        raise CallError(f"[{op.name}] {who} got {describe(attrs)} for attrs. Give it a dict.")
    op._program()
    if args is not None:
        given = tuple(args) if isinstance(args, list | tuple) else (args,)
        return [op._as_example(given, dict(attrs or {}))]
    if not (examples := op._catalog.examples(op._lineage)):
        raise CallError(f"[{op.name}] has no example for {who}. Pass args, or add op.example(...).")
    calls = (each.arguments() for each in examples)
    made = (op._as_example(given, kwargs | dict(attrs or {})) for given, kwargs in calls)
    return [new.like(old) for new, old in zip(made, examples, strict=True)]
