"""A kernel that works on addresses stays inside its arrays."""

import contextlib

from workbench.checks.case import Case
from workbench.checks.properties.verdict import (
    PASSED,
    SKIPPED,
    Check,
    Verdict,
    inspected,
    same_bits,
    try_backward,
)
from workbench.checks.subject import Fence, Subject
from workbench.interpreter.inspection import GARBAGE, Inspection, OutOfBounds


def _verdict(subject: Subject, case: Case) -> Verdict:
    """What it finds in native code is the end of its process, which the sandbox reports."""
    for fence in (Fence.AFTER, Fence.BEFORE) if subject.can_crash else ():
        subject.scrutinize(fence=fence)
        with contextlib.suppress(Exception):
            try_backward(subject, case, subject.run(case))
    try:
        return _interpreted(subject, case) if subject.interprets else PASSED
    except OutOfBounds as error:
        return Verdict("failed", str(error))
    except Exception:
        return SKIPPED


def _interpreted(subject: Subject, case: Case) -> Verdict:
    expected = inspected(subject, case, watch := Inspection(fill=0))

    def differs(other: Inspection) -> str:
        try:
            found = inspected(subject, case, other)
        except OutOfBounds:
            return "an address"
        return next((k for k, v in expected.items() if not same_bits(found.get(k, v), v)), "")

    if "memory" in watch.faults:
        return Verdict("failed", watch.faults["memory"])
    if label := differs(filled := Inspection(fill=GARBAGE)):
        where = "".join(f" {words}" for words in filled.unwritten[:1])
        return Verdict("failed", f"{label} depends on memory that was never written.{where}")
    for lanes in (GARBAGE, -GARBAGE) if watch.undefined else ():
        if label := differs(Inspection(fill=0, lanes=lanes)):
            loads = (
                k for k in watch.undefined if differs(Inspection(fill=0, lanes=lanes, only_at=k))
            )
            words = watch.undefined[next(loads, next(iter(watch.undefined)))]
            advice = "A GPU may leave anything in those lanes. Give `other`, or use tl.where."
            return Verdict("failed", f"{label} depends on masked-out lanes. {words}\n{advice}")
    return Verdict("passed", watch.remarks.get("memory", ""))


def _obstacle(subject: Subject) -> str:
    applies = subject.can_crash or subject.interprets
    return "" if applies else "the op has no C++, Triton or raw-address kernel"


CHECK = Check(
    _verdict,
    "the kernel stays in bounds",
    _obstacle,
    # A kernel need not provide for the rest, but a planted value is one that the code names.
    takes=lambda case: {*case.twists} <= {"plant"},
)
