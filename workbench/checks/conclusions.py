"""From all that a search has found to a result for each check."""

from collections.abc import Mapping
from typing import Any

from workbench.checks.findings import Finding
from workbench.checks.judges import gradient, state
from workbench.checks.judging import CHECKS
from workbench.checks.report import Failure, Report, Result, prose, sentence
from workbench.checks.reproducer import Origin
from workbench.checks.search import explorer
from workbench.checks.search.edits import Tune
from workbench.checks.search.explorer import Found
from workbench.checks.search.family import call_of
from workbench.checks.subject import Subject
from workbench.live.text import count

#: The variable with which a user caps the time for generated cases.
CAP = "WORKBENCH_CHECK_SECONDS"
_MOST_REMARKS = 3


def report_of(subject: Subject, found: Found, waivers: Mapping[str, Any], origin: Origin) -> Report:
    doubts = [f"The search was cut short by {CAP}."] if found.is_cut_short else []
    if found.coverage.took_only_examples:
        what = (
            "every size but its example's"
            if found.coverage.has_one_size
            else "all but its examples"
        )
        doubts.append(f"The op declined {what}.")
    results = [
        Result(name, "skipped", f"Waived: {waivers[name]}", remarks=f"Waived: {waivers[name]}")
        if name not in subject.checks
        else _result(subject, found, name, doubts)
        for name in CHECKS
    ]
    if subject.has_reference and "reference" in subject.checks and not found.judged["reference"]:
        doubts.append("The op was never compared with its reference.")
    if any(key == "checker" for _, _, key in found.notes):
        doubts.append("The checker itself failed on some case.")
    return Report(
        subject.name, subject.runner.program.number, results, found.coverage, origin, doubts
    )


def _result(subject: Subject, found: Found, name: str, doubts: list[str]) -> Result:
    check, judged = CHECKS[name], found.judged[name]
    failures = [each for each in found.failures if each.finding.check == name]
    if failures:
        failures.sort(key=lambda each: len(each.needed))
        return Result.of(name, [failure_of(subject, each) for each in failures])
    if obstacle := check.obstacle(subject):
        return Result(name, "skipped", sentence(obstacle))
    notes = [each for each in found.notes.values() if each.check == name]
    if doubt := next((each for each in notes if each.status == "inconclusive"), None):
        return Result(name, "inconclusive", sentence(doubt.message))
    said = [each.message for each in notes if each.key not in (state.WRITE_SEEN, gradient.KINK)]
    remarks = prose(
        [*said[:_MOST_REMARKS], *(_unwritten(subject, notes) if name == "mutation" else ())]
    )
    is_partial = any(each.status == "gap" for each in notes)
    if judged:
        claim = prose([f"{check.claim} ({count(judged, 'case')})", remarks])
        if doubts:
            return Result(name, "inconclusive", f"{' '.join(doubts)} {claim}")
        return Result(name, "passed", claim, remarks=remarks, is_partial=is_partial)
    if any(each.key == gradient.KINK for each in notes):
        return Result(
            name, "inconclusive", "Every case is at a kink, or too rough to differentiate."
        )
    if not found.coverage.dtypes and found.failures:
        return Result(name, "skipped", "The example does not run.")
    if found.is_cut_short and not remarks:
        return Result(name, "skipped", "Time ran out before it had a case.")
    return Result(name, "skipped", remarks or sentence(check.idle), remarks=remarks)


def _unwritten(subject: Subject, notes: list[Finding]) -> list[str]:
    hosting = subject.runner.program.definition.hosting
    written = {each.message.partition("[")[0] for each in notes if each.key == state.WRITE_SEEN}
    declared = hosting.target.mutates if hosting else subject.runner.schema.mutates
    unseen = (
        name
        for name in declared
        if not any(w.partition(".")[0] == name or w == name for w in written)
    )
    return [f"{name!r} is declared in mutates, but no write to it was seen" for name in unseen]


def failure_of(subject: Subject, found: explorer.Failure) -> Failure:
    call = found.call
    if found.family.index is not None:
        call = call_of(subject, found.family, found.case, is_hollow=found.is_hollow)
    tuned = "".join(f", {each}" for each in found.case.of(Tune))
    pattern = found.first.picture if found.first else None
    return Failure(
        found.finding,
        subject.runner,
        call,
        found.apart,
        tuned,
        pattern,
        found.family.scales,
        found.case.seed,
        not found.case.edits,
    )
