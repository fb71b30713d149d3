"""No two programs of a Triton kernel's launch depend on the order in which they run."""

from workbench.checks.case import ZERO_STRIDE, Case
from workbench.checks.properties.verdict import SKIPPED, Check, Verdict, inspected
from workbench.checks.subject import Subject
from workbench.interpreter.inspection import Inspection


def _verdict(subject: Subject, case: Case) -> Verdict:
    if ZERO_STRIDE in case.layouts:  # Any write to such an input races, and mutation reports it.
        return SKIPPED
    inspected(subject, case, watch := Inspection(fill=0, finds_races=True))
    if "races" in watch.faults:
        return Verdict("failed", watch.faults["races"])
    return Verdict("passed", watch.remarks.get("races", "")) if watch.programs else SKIPPED


def _obstacle(subject: Subject) -> str:
    return "" if subject.interprets else "the op has no Triton kernel"


CHECK = Check(_verdict, "no two programs race", _obstacle, idle="no kernel ran in the interpreter")
