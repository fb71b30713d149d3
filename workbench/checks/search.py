"""Taking one check through all the cases, to one verdict."""

import contextlib
from collections.abc import Callable

from workbench.checks.case import Case
from workbench.checks.cases.family import Recipe
from workbench.checks.cases.shrinking import shrink
from workbench.checks.cases.survey import Trial, attempt
from workbench.checks.lab import Crash, Hang, Lab
from workbench.checks.properties import CHECKS
from workbench.checks.properties.determinism import is_repeatable
from workbench.checks.properties.gradient import KINK
from workbench.checks.properties.verdict import SKIPPED, Verdict
from workbench.checks.subject import Subject, declines, spell_error
from workbench.live.text import count

_UNREPEATABLE = Verdict("inconclusive", "Equal calls differ, so calls cannot be compared.")
_ONE_SIZE = "The op declined every size but its example's."


def search(lab: Lab, name: str, trials: list[Trial], tick: Callable[[], None]) -> Verdict:
    check, subject = CHECKS[name], lab.subject
    if obstacle := check.obstacle(subject):
        return Verdict("skipped", _sentence(obstacle))
    if check.compares and not _is_repeatable(lab, trials[0]):
        return _UNREPEATABLE
    passed, remarks, doubt = 0, dict[str, None](), None
    for trial in trials:
        tick()
        verdict = _verdict(lab, name, trial)
        if verdict.status == "failed":
            return _conclude(lab, name, trial, verdict, tick)
        if verdict.status == "inconclusive":
            doubt = doubt or Verdict("inconclusive", _told(verdict), case=trial.case())
        elif verdict.message:
            remarks[verdict.message] = None
        passed += verdict.status == "passed"
    if doubt:
        return doubt
    if passed:
        by_reference = name == "gradient" and subject.twin and subject.reference
        said = check.claim + " or the reference's gradient" * bool(by_reference)
        claim = _sentence(f"{said} ({count(passed, 'case')})")
        limits = " ".join(map(_sentence, check.remarks(subject, list(remarks))))
        if _has_one_size(trials):
            return Verdict("inconclusive", f"{_ONE_SIZE} {claim} {limits}".strip())
        return Verdict("passed", f"{claim} {limits}".strip(), remarks=limits)
    if not any(trial.admission.runs for trial in trials):
        return Verdict("skipped", "The example does not run.")
    if KINK.message in remarks:
        return Verdict("inconclusive", "Every case is at a kink, or too rough to differentiate.")
    reason = _sentence(next(iter(remarks), check.idle))
    return Verdict("skipped", reason, remarks=reason if remarks else "")


def _has_one_size(trials: list[Trial]) -> bool:
    """Whether the op declined every size but its examples', although they have sizes to vary."""
    same = (each.recipe.sizes == each.family.sizes for each in trials if each.admission.backends)
    return any(each.family.sizes and each.admission.runs for each in trials) and all(same)


def _is_repeatable(lab: Lab, trial: Trial) -> bool:
    try:
        return not trial.admission.runs or lab.run(is_repeatable, trial.case())
    except Exception:
        return True  # The check that meets this will report it.


def _verdict(lab: Lab, name: str, trial: Trial) -> Verdict:
    found, case = trial.admission, trial.case()
    # A crash or a hang is for one check to report, and an exception for shape or layout.
    reporter = "memory" if lab.subject.can_crash else "shape"
    if found.trouble == "hang" and name != reporter:
        return SKIPPED
    owners = (reporter,) if found.fatal else ("shape", "layout", "memory")
    if not case.backends or (not found.runs and name not in owners):
        return SKIPPED
    verdicts = []
    # In PyTorch and JAX, each kernel has a gradient of its own.
    per_kernel = CHECKS[name].per_kernel or (name == "gradient" and bool(lab.subject.twin))
    for each in case.on_each_backend() if per_kernel else [case]:
        try:
            if found.trouble == "hang":
                raise Hang  # Trying it again would cost another long wait.
            verdict = lab.run(_ask, name, each)
        except Crash as crash:
            verdict = Verdict("failed", str(crash), hung=isinstance(crash, Hang))
        if per_kernel and len(lab.subject.backends) > 1:
            verdict = verdict._replace(backend=each.backends[0])
        if verdict.status == "failed":
            return verdict
        verdicts.append(verdict)
    order = ("inconclusive", "passed", "skipped")
    return min(verdicts, key=lambda verdict: (order.index(verdict.status), not verdict.message))


def _ask(subject: Subject, name: str, case: Case) -> Verdict:
    try:
        return CHECKS[name].verdict(subject, case)
    except Exception as error:
        if name == "determinism" and not declines(error):
            return Verdict("failed", f"a call that had worked raised {spell_error(error)}")
        return Verdict("inconclusive", f"a call that had worked raised {spell_error(error)}")


def _conclude(
    lab: Lab, name: str, trial: Trial, verdict: Verdict, tick: Callable[[], None]
) -> Verdict:
    check, cause = CHECKS[name], ""
    if check.compares and not _is_repeatable(lab, trial):
        return _UNREPEATABLE
    with contextlib.suppress(Exception):  # The failure stands without its cause.
        cause = lab.run(check.diagnose, trial.case()) if check.diagnose else ""
    picture = verdict.picture  # Of the case as it was found: a shrunk one shows no pattern.
    smallest, hung = trial, verdict.hung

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
    return Verdict(
        "failed", _told(verdict, cause), picture or verdict.picture, case=smallest.case()
    )


def _told(verdict: Verdict, cause: str = "") -> str:
    message, cause = _sentence(verdict.message), verdict.cause or cause
    where = f"Found on the {verdict.backend} backend." if verdict.backend else ""
    more = " ".join(filter(None, [where, cause and f"Likely cause: {cause}."]))
    return message + (more and ("\n" if _ends_in_code(message) else " ") + more)


def _ends_in_code(words: str) -> bool:
    """An error quotes a line of code on a line of its own."""
    return "\n" in words


def _sentence(words: str) -> str:
    is_name = words.startswith(("infer ", "backward "))
    ended = words.endswith((".", ":")) or _ends_in_code(words)
    return (words if is_name else words[0].upper() + words[1:]) + ("" if ended else ".")
