"""A case is an example with a list of edits."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workbench.calls.call import Call
from workbench.checks.search.domains import Domain, Floats
from workbench.checks.search.draft import Draft, redraw
from workbench.checks.search.edits import Cast, Edit, Make, Plant, Resize
from workbench.schema.dtypes import is_inexact


class Case(NamedTuple):
    edits: tuple[Edit, ...] = ()
    seed: int = 0

    def plus(self, *edits: Edit) -> "Case":
        by_slot = {each.slot: each for each in (*self.edits, *edits)}
        return self._replace(edits=tuple(by_slot.values()))

    def minus(self, *edits: Edit) -> "Case":
        return self._replace(edits=tuple(each for each in self.edits if each not in edits))

    def of(self, kind: type[Any]) -> list[Any]:
        return [each for each in self.edits if isinstance(each, kind)]


def build(
    example: Call, domains: Mapping[str, Domain], case: Case, *, is_hollow: bool = False
) -> Call | None:
    """Return the call that a case stands for, or None if its edits do not fit together."""
    if all(type(each) is Make for each in case.edits) and not is_hollow:
        return example
    draft = Draft(replace(example, upstream=()), dict(domains), case.seed, is_hollow)
    edits = sorted(case.edits, key=lambda each: each.stage)
    with (
        contextlib.suppress(ValueError, KeyError, IndexError, OverflowError, ZeroDivisionError),
        np.errstate(all="ignore"),
    ):
        for each in (e for e in edits if e.stage <= Resize.stage):
            each.apply(draft)
        if case.of(Resize) or is_hollow:
            redraw(draft)
        for each in (e for e in edits if e.stage > Resize.stage):
            each.apply(draft)
        was_finite = all(not getattr(domains.get(k), "specials", ()) for k in example.tensors)
        is_cast_away = (
            case.of(Cast)
            and was_finite
            and not case.of(Plant)
            and not is_hollow
            and any(
                is_inexact(t.dtype)
                and isinstance(domains.get(k), Floats)
                and np.isinf(t.values).any()
                for k, t in draft.call.tensors.items()
            )
        )
        return None if is_cast_away else draft.call
    return None
