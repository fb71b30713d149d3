"""Running an op's reference beside a call that a program is making."""

import contextlib
import sys
from typing import Any

from workbench.calls.hosted import HostedRunner
from workbench.calls.runner import REFERENCE
from workbench.calls.samples import runner_for
from workbench.live.op import Op
from workbench.recording import values
from workbench.runtime import examples, looking
from workbench.runtime.program import Program


def expected_of(op: Op, program: Program, args: Any, kwargs: Any) -> list[Any] | None:
    """Return the reference's outputs, on copies and with the same random numbers, or None.

    An op with no reference is compared with its first kernel.
    """
    reference = op._catalog.notes(op._lineage).get(examples.REFERENCE)
    runner = runner_for(
        op, program, reference, **({} if program.definition.hosting else {"init": {}})
    )
    kernel = program.backends[0] if reference is None else REFERENCE
    with contextlib.suppress(ValueError), looking.leaving_no_trace():
        if not isinstance(runner, HostedRunner):
            return list(runner.start(runner.read(args, kwargs), kernel, None).outputs.values())
        with (
            sys.modules["torch"].no_grad()
            if runner.library == "torch"
            else contextlib.nullcontext()
        ):
            return values.arrays_in(runner.on_copies(kernel, args, kwargs)[0]())
    return None
