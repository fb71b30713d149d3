"""The kernel runs, and its results are what the schema and the infer rule say."""

from workbench.checks.case import Case, Doubt
from workbench.checks.properties.verdict import PASSED, SKIPPED, Check, Verdict
from workbench.checks.subject import Subject, is_write, spell_error
from workbench.errors import ContractError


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
        advice = "If it is not meant for such a call, have it raise ValueError"
        return Verdict("failed" if sure else "inconclusive", f"{raised}. {advice}")
    return PASSED if "infer" in subject.program.capabilities else SKIPPED


CHECK = Check(_verdict, "infer agrees with the kernel", idle="the op has no infer rule")
