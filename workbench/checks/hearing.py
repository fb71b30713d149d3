"""Taking one check through all the cases, to one finding."""

import contextlib
from collections.abc import Callable

from workbench.checks.case import Case
from workbench.checks.cases.family import Recipe
from workbench.checks.cases.shrinking import shrink
from workbench.checks.cases.survey import Trial, attempt
from workbench.checks.judges import JUDGES
from workbench.checks.judges.determinism import is_repeatable
from workbench.checks.judges.gradient import KINK
from workbench.checks.judges.verdict import SKIPPED, Verdict
from workbench.checks.lab import Crash, Hang, Lab
from workbench.checks.report import Finding
from workbench.checks.subject import Subject, declines, spell_error
from workbench.live.text import count

_UNREPEATABLE = Finding("inconclusive", "Equal calls differ, so calls cannot be compared.")


def hear(lab: Lab, name: str, trials: list[Trial], tick: Callable[[], None]) -> Finding:
    judge, subject = JUDGES[name], lab.subject
    if obstacle := judge.obstacle(subject):
        return Finding("skipped", _sentence(obstacle))
    if judge.compares and not _is_repeatable(lab, trials[0]):
        return _UNREPEATABLE
    passed, remarks, doubt = 0, dict[str, None](), None
    for trial in trials:
        tick()
        verdict = _verdict(lab, name, trial)
        if verdict.status == "failed":
            return _conclude(lab, name, trial, verdict, tick)
        if verdict.status == "inconclusive":
            doubt = doubt or Finding("inconclusive", _sentence(verdict.message), trial.case())
        elif verdict.message:
            remarks[verdict.message] = None
        passed += verdict.status == "passed"
    if doubt:
        return doubt
    if passed:
        said = [f"{judge.claim} ({count(passed, 'case')})", *judge.remarks(subject, list(remarks))]
        return Finding("passed", " ".join(map(_sentence, said)))
    if not any(trial.admission.runs for trial in trials):
        return Finding("skipped", "The example does not run.")
    if KINK.message in remarks:
        return Finding("inconclusive", "Every case is at a kink, or too rough to differentiate.")
    return Finding("skipped", _sentence(next(iter(remarks), judge.idle)))


def _is_repeatable(lab: Lab, trial: Trial) -> bool:
    try:
        return not trial.admission.runs or lab.run(is_repeatable, trial.case())
    except Exception:
        return True  # The check that meets this will report it.


def _verdict(lab: Lab, name: str, trial: Trial) -> Verdict:
    found = trial.admission
    if found.trouble == "hang":
        return Verdict("failed", Hang.TEXT) if name == "memory" else SKIPPED
    # A crash is for the memory check to report, and an exception for shape or layout.
    owners = ("memory",) if found.fatal else ("shape", "layout", "memory")
    if not found.runs and name not in owners:
        return SKIPPED
    try:
        return lab.run(_judge, name, trial.case())
    except Crash as crash:
        return Verdict("failed", str(crash))


def _judge(subject: Subject, name: str, case: Case) -> Verdict:
    try:
        return JUDGES[name].verdict(subject, case)
    except Exception as error:
        if name == "determinism" and not declines(error):
            return Verdict("failed", f"a call that had worked raised {spell_error(error)}")
        return Verdict("inconclusive", f"a call that had worked raised {spell_error(error)}")


def _conclude(
    lab: Lab, name: str, trial: Trial, verdict: Verdict, tick: Callable[[], None]
) -> Finding:
    judge, cause = JUDGES[name], ""
    if judge.compares and not _is_repeatable(lab, trial):
        return _UNREPEATABLE
    with contextlib.suppress(Exception):  # The failure stands without its cause.
        cause = lab.run(judge.diagnose, trial.case()) if judge.diagnose else ""
    picture = verdict.picture  # Of the case as it was found: a shrunk one shows no pattern.
    smallest, hung = trial, verdict.message == Hang.TEXT

    def fails(recipe: Recipe) -> bool:
        nonlocal smallest, verdict, hung
        if hung:  # Each one costs a long wait.
            return False
        tick()
        candidate = attempt(lab, trial.family, recipe)
        hung = candidate.admission.trouble == "hang"
        if not candidate.admission.backends or hung:
            return False
        if (again := _verdict(lab, name, candidate)).status != "failed":
            return False
        smallest, verdict = candidate, again
        return True

    shrink(trial, fails)
    message = _sentence(verdict.message)
    if cause := verdict.cause or cause:
        message += ("\n" if _ends_in_code(message) else " ") + f"Likely cause: {cause}."
    return Finding("failed", message, smallest.case(), picture or verdict.picture)


def _ends_in_code(words: str) -> bool:
    """An error quotes a line of code on a line of its own."""
    return "\n" in words


def _sentence(words: str) -> str:
    is_name = words.startswith(("infer ", "backward "))
    ended = words.endswith((".", ":")) or _ends_in_code(words)
    return (words if is_name else words[0].upper() + words[1:]) + ("" if ended else ".")
