"""Taking one check through all the cases, to one verdict."""

import contextlib
from dataclasses import replace

from workbench.checks import coverage
from workbench.checks.budget import Budget
from workbench.checks.case import Case
from workbench.checks.cases import trust
from workbench.checks.cases.admission import Admission, reference_excludes
from workbench.checks.cases.explorer import Trial, attempt
from workbench.checks.cases.family import Recipe
from workbench.checks.cases.shrinking import shrink
from workbench.checks.cases.values import EXTREME
from workbench.checks.lab import Crash, Hang, Lab
from workbench.checks.properties import CHECKS
from workbench.checks.properties.determinism import is_repeatable
from workbench.checks.properties.gradient import KINK
from workbench.checks.properties.verdict import SKIPPED, Verdict
from workbench.checks.refusals import spell_error
from workbench.checks.subject import Subject
from workbench.interpreter.inspection import OutOfBounds
from workbench.live.text import count

_UNREPEATABLE = Verdict("inconclusive", "Equal calls differ, so calls cannot be compared.")
_ONE_SIZE = "The op declined every size but its example's."
# Making a failure small may take this long beyond the budget.
_SHRINKING_SECONDS = 5


def search(lab: Lab, name: str, trials: list[Trial], budget: Budget, is_whole: bool) -> Verdict:
    """The user's own calls are judged however long that takes.

    `is_whole` says whether there was time to make all the trials.
    """
    check, subject = CHECKS[name], lab.subject
    if obstacle := check.obstacle(subject):
        return Verdict("skipped", _sentence(obstacle))
    modest = (each for each in trials if each.admission.runs and each.kept)
    if not _compares_soundly(
        lab, name, next(modest, trials[0]) if trials[0].kind().is_huge else trials[0]
    ):
        return _UNREPEATABLE
    passed, remarks, doubt, cut, partial = 0, dict[str, None](), None, 0, False
    for trial in trials:
        if not (trial.admission.backends and check.takes(trial.kind())):
            continue
        if subject.interprets and trial.admission.costly and not _is_worth_it(name, trial):
            continue
        if subject.twin and name in ("mutation", "determinism") and trial.recipe.values in EXTREME:
            continue  # Each call costs more, and the size of the values does not bear on these.
        if budget.is_spent and not trial.kind().given:
            cut += 1
            continue
        with budget.paused() if trial.kind().given else contextlib.nullcontext():
            verdict = _judged(lab, name, trial)
        if verdict.status in ("failed", "inconclusive") and not _compares_soundly(lab, name, trial):
            return _UNREPEATABLE
        if verdict.status == "failed":
            return _conclude(lab, name, trial, verdict, Budget(_SHRINKING_SECONDS, budget.tick))
        if verdict.status == "inconclusive":
            doubt = doubt or Verdict("inconclusive", told(verdict), case=trial.case())
        elif verdict.message:
            remarks[verdict.message] = None
        passed += verdict.status == "passed"
        partial |= verdict.partial
    if doubt:
        return doubt
    unjudged = f"Time ran out before {count(cut, 'more case')}." if cut else ""
    if passed:
        by_reference = name == "gradient" and subject.twin and subject.reference
        said = check.claim + (" or the reference's gradient" if by_reference else "")
        claim = _sentence(f"{said} ({count(passed, 'case')})")
        limits = _prose([unjudged, *map(_sentence, check.remarks(subject, list(remarks)))])
        if _has_one_size(trials):
            return Verdict("inconclusive", f"{_ONE_SIZE} {claim} {limits}".strip())
        message = f"{claim} {limits}".strip()
        if (cut or not is_whole) and passed <= sum(trial.kind().given for trial in trials):
            return Verdict("inconclusive", f"There was time only for the examples. {claim}")
        return Verdict("passed", message, remarks=limits, partial=partial or bool(cut))
    if not any(trial.admission.runs for trial in trials):
        return Verdict("skipped", "The example does not run.")
    if KINK.message in remarks:
        return Verdict("inconclusive", "Every case is at a kink, or too rough to differentiate.")
    if not (is_whole or remarks or name == "shape"):
        return Verdict("skipped", "Time ran out before it had a case.")
    reason = _sentence(
        check.idle if name == "shape" else next(iter(remarks), unjudged or check.idle)
    )
    return Verdict("skipped", reason, remarks=reason if remarks and name != "shape" else "")


def _is_worth_it(name: str, trial: Trial) -> bool:
    """Of a case that is slow in the interpreter, where some checks see nothing new."""
    is_for_rounding = trial.recipe.values in ("positive", "equal")
    blind = [
        "mutation",
        "aliasing",
        "determinism",
        *(["gradient", "memory", "races"] if is_for_rounding else []),
    ]
    return trial.kind().given or name not in blind


def _has_one_size(trials: list[Trial]) -> bool:
    """Whether the op declined every size but its examples', although they have sizes to vary."""
    near = [each for each in trials if not each.kind().is_beyond]
    same = (each.recipe.sizes == each.family.sizes for each in near if each.admission.backends)
    return any(each.family.sizes and each.admission.runs for each in near[1:]) and all(same)


def _compares_soundly(lab: Lab, name: str, trial: Trial) -> bool:
    return not CHECKS[name].compares or _is_repeatable(lab, trial)


def _judged(lab: Lab, name: str, trial: Trial) -> Verdict:
    """A fault on a case that the op need not take is a remark at most."""
    verdict, subject = judge(lab, name, trial.case(), trial.admission), lab.subject
    if verdict.status not in ("failed", "inconclusive") or trial.kind().given:
        return verdict
    with contextlib.suppress(Crash):
        if subject.reference and lab.run(reference_excludes, trial.case()):
            return SKIPPED
        if trial.kind().is_beyond and name != "nonfinite":
            # A backward may be written for the example's rank, but must not be silently wrong.
            # With equal sizes, or a size of 1, it may only be broadcasting by luck.
            shape = trial.case().arrays[0].shape
            is_silent = "got" in verdict.arrays and len({*shape} - {1}) == len(shape)
            counts = verdict.status == "failed" and (name != "gradient" or is_silent)
            if not (counts and lab.run(trust.is_trusted, trial.family, trial.recipe)):
                how = coverage.unlike_example(subject.schema, trial.family, trial.recipe)
                return Verdict("skipped", f"with {how}, {verdict.message.splitlines()[0]}")
    return verdict


def _is_repeatable(lab: Lab, trial: Trial) -> bool:
    if trial.kind().given and trial.family.is_repeatable is not None:
        return trial.family.is_repeatable
    try:
        found = not trial.admission.runs or lab.run(is_repeatable, trial.case())
    except Exception:
        found = True  # The check that meets this will report it.
    if trial.kind().given:
        trial.family.is_repeatable = found
    return found


def judge(lab: Lab, name: str, case: Case, found: Admission) -> Verdict:
    # A crash or a hang is for one check to report, and an exception for shape or layout.
    reporter = "memory" if lab.subject.can_crash or lab.subject.interprets else "shape"
    if found.trouble == "hang" and name != reporter:
        return SKIPPED
    owners = (reporter,) if found.fatal else ("shape", "layout", "memory")
    if not case.backends or (not found.runs and name not in owners):
        return SKIPPED
    verdicts = []
    # In PyTorch and JAX, each kernel has a gradient of its own.
    per_kernel = CHECKS[name].per_kernel or (name == "gradient" and bool(lab.subject.twin))
    calls = case.on_each_backend() if per_kernel else [case]
    if per_kernel and name == "gradient":  # Those in another library have the first kernel's.
        calls = calls[:1] + [c for c in calls[1:] if lab.subject.twin.is_own(c.backends[0])]
    for each in calls:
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
    except OutOfBounds:
        return SKIPPED  # It is for the memory check.
    except Exception as error:
        if name == "determinism" and not subject.might_decline(error):
            return Verdict("failed", f"a call that had worked raised {spell_error(error)}")
        return Verdict("inconclusive", f"a call that had worked raised {spell_error(error)}")


def _conclude(lab: Lab, name: str, trial: Trial, verdict: Verdict, budget: Budget) -> Verdict:
    check, cause, family = CHECKS[name], "", trial.family
    first, smallest, hung = verdict, trial, verdict.hung

    def failure(recipe: Recipe) -> tuple[Trial, Verdict] | None:
        nonlocal hung
        if hung or budget.is_spent:  # Each hang costs a long wait.
            return None
        candidate = attempt(lab, family, recipe)
        hung = candidate.admission.trouble == "hang"
        if not candidate.admission.backends or hung or not check.takes(candidate.kind()):
            return None
        again = _judged(lab, name, candidate)
        return (candidate, again) if again.status == "failed" else None

    def fails(recipe: Recipe) -> bool:
        nonlocal smallest, verdict
        if found := failure(recipe):
            smallest, verdict = found
        return bool(found)

    shrink(trial, fails)
    with contextlib.suppress(Exception):  # The failure stands without its cause.
        telling = trial if trial.kept or family.elements(trial.recipe.sizes) < 10**5 else smallest
        cause = lab.run(check.diagnose, telling.case()) if check.diagnose else ""
    apart = "nothing, since the example fails too"
    if not trial.kind().given:
        recipe = smallest.recipe
        for tie in family.ties:  # A size that it fails without is not what sets it apart.
            restored = replace(
                recipe, sizes={**recipe.sizes, **{k: family.sizes[k] for k in tie.members}}
            )
            if family.elements(restored.sizes) < 10**5 and failure(restored):
                recipe = restored
        apart = coverage.unlike_example(lab.subject.schema, family, recipe)
    return verdict._replace(
        message=told(verdict, cause),
        pattern=first.picture if smallest is not trial else None,
        case=smallest.case(),
        apart=apart,
    )


def told(verdict: Verdict, cause: str = "") -> str:
    message, cause = _sentence(verdict.message), verdict.cause or cause
    where = f"Found on the {verdict.backend} backend." if verdict.backend else ""
    more = " ".join(filter(None, [where, cause and f"Likely cause: {cause}."]))
    return message + (more and ("\n" if _ends_in_code(message) else " ") + more)


def _prose(sentences: list[str]) -> str:
    return "".join(
        each + ("\n" if _ends_in_code(each) else " ") for each in sentences if each
    ).strip()


def _ends_in_code(words: str) -> bool:
    """An error quotes a line of code on a line of its own."""
    return "\n" in words


def _sentence(words: str) -> str:
    is_name = words.startswith(("infer ", "backward "))
    ended = words.endswith((".", ":")) or _ends_in_code(words)
    return (words if is_name else words[0].upper() + words[1:]) + ("" if ended else ".")
