"""The kernel runs, and its results are what the schema and the infer rule say."""

from workbench.checks.case import Case, Doubt
from workbench.checks.properties.verdict import (
    PASSED,
    SKIPPED,
    Check,
    Verdict,
    inspected,
    unless_injected,
)
from workbench.checks.refusals import is_write, spell_error
from workbench.checks.subject import Subject
from workbench.errors import ContractError
from workbench.interpreter.inspection import Inspection


def _verdict(subject: Subject, case: Case) -> Verdict:
    if case.layouts:
        return SKIPPED
    try:
        subject.run(case, shielded=True)
    except Exception as error:
        if is_write(error):
            return SKIPPED
        if isinstance(error, ContractError):
            return Verdict("failed", error._problem)
        raised = f"the op raised {spell_error(error)}"
        if case.given:
            return Verdict("failed", raised)
        sure = case.doubt is Doubt.NONE or subject.reference
        raised += ", on a call that the reference takes" if subject.reference else ""
        advice = "If it is not meant for such a call, have the op itself raise ValueError"
        return Verdict("failed" if sure else "inconclusive", f"{raised}. {advice}")
    if subject.interprets and case.values == "example":
        inspected(subject, case, watch := Inspection(fill=0, compiles=True))
        if "shape" in watch.faults:
            return Verdict("failed", watch.faults["shape"])
    return PASSED if "infer" in subject.program.capabilities else SKIPPED


CHECK = Check(
    _verdict, "infer agrees with the kernel", idle="the op has no infer rule", takes=unless_injected
)
