"""Running an op's reference beside a call that a program is making."""

import contextlib
import sys
from typing import Any

from workbench.checks import running
from workbench.checks.properties.reference import reference_results
from workbench.checks.subject import Subject
from workbench.checks.twins import Reference
from workbench.hosted import layout as layouts
from workbench.hosted.target import FIRST, Bound
from workbench.live.op import Op
from workbench.runtime import looking
from workbench.runtime.examples import REFERENCE, Example
from workbench.runtime.program import Program


def expected_of(op: Op, program: Program, args: Any, kwargs: Any) -> list[Any] | None:
    """Its outputs, on copies and with the same random numbers. None if it refuses the call.

    An op with no reference is compared with its first kernel.
    """
    reference = op._catalog.notes(op._lineage).get(REFERENCE)
    with contextlib.suppress(ValueError), looking.leaving_no_trace():
        if program.definition.hosting:
            return _hosted(program, reference, args, kwargs)
        return _native(op, reference, args, kwargs)
    return None


def _hosted(program: Program, reference: Any, args: Any, kwargs: Any) -> list[Any]:
    hosting, host = program.definition.hosting, program.definition.hosting.host
    target, layout, inputs = layouts.of_call(hosting.target_of(program), args, kwargs)
    twin, bound = hosting.make_twin(program, target, layout, inputs, "call"), Bound(target, layout)
    function = Reference(twin, reference).flat(bound) if reference else bound.forward(FIRST)
    weights = set(layout.inputs[len(inputs) - len(layout.own) :]) - twin.state
    copies = [
        x if k in weights else host.copy(x) for k, x in zip(layout.inputs, inputs, strict=True)
    ]
    with sys.modules["torch"].no_grad() if host.name == "torch" else contextlib.nullcontext():
        return function(copies)


def _native(op: Op, reference: Any, args: Any, kwargs: Any) -> list[Any]:
    subject = Subject(op, reference, None, None, {})
    case = running.as_case(subject, Example(args, kwargs), 0)
    found = reference_results(subject, case) if reference else subject.results(case, op.backends[0])
    return [array for label, array in found.items() if label.startswith("output")]
