"""Judging one call again. The scripts that `report.reproducer()` gives are written against this."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import libraries
from workbench.checks import running, search
from workbench.checks.case import Doubt, Yardstick
from workbench.checks.cases.admission import admit, reference_excludes
from workbench.checks.report import Result
from workbench.errors import CheckError
from workbench.hosted import layout as layouts
from workbench.hosted.defining import as_op
from workbench.runtime import looking
from workbench.runtime.examples import REFERENCE


def replay(
    op: Any,
    check: str,
    args: tuple[Any, ...],
    attrs: Mapping[str, Any] | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    reference: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    scales: tuple[float, float, float] = (1, 1, 0),
    doubt: int = 0,
    **fields: Any,
) -> None:
    """Raise an `AssertionError` if the op fails that check on that call.

    `parameters` take the place of a module's own. The other keywords are those of a `Case`.
    """
    op, attrs = as_op("replay", op, args, attrs), dict(attrs or {})
    notes, hosting = op._catalog.notes(op._lineage), op._program().definition.hosting
    reference = notes.get(REFERENCE) if reference is None else reference
    with looking.leaving_no_trace():
        example = op._as_example(args, attrs)
        ((subject, (call,)),) = running.subjects(op, [example], reference, rtol, atol)
        case = running.as_case(subject, call, 0)
        if hosting:  # An example would round JAX's 64-bit arrays.
            given = layouts.of_call(hosting.target, args, attrs, parameters)[2]
            case = case.with_arrays(
                np.ascontiguousarray(libraries.to_host(a)).reshape(a.shape) for a in given
            )
        case = replace(case, yardstick=Yardstick(*scales), doubt=Doubt(doubt), **fields)
        with running.open_lab(subject) as lab:
            case, found = admit(lab, case)
            verdict = search.judge(lab, check, case, found)
            if verdict.status != "failed" or check in notes:
                return
            if subject.reference and not case.given and lab.run(reference_excludes, case):
                return
    verdict = verdict._replace(message=search.told(verdict), case=case)
    raise CheckError(f"[{op.name}] {Result(check, verdict, subject.schema, subject.twin)!r}")
