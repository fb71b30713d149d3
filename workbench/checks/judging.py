"""Judging one case in the worker: is it valid, and what does each check find on each kernel?"""

import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workbench.calls import numbers
from workbench.checks import validity
from workbench.checks.findings import Finding, Outcome, Scales, Validity
from workbench.checks.judges import gradient, memory, shape, state, values
from workbench.checks.subject import Subject
from workbench.checks.trial import Results, Trial
from workbench.checks.validity import Departure
from workbench.schema.dtypes import Array


def _has_no_standard(subject: Subject) -> str:
    is_alone = not subject.has_reference and len(subject.kernels) < 2 and not subject.interprets
    return "no reference function was given, and the op has one backend" if is_alone else ""


def _has_no_addresses(subject: Subject) -> str:
    applies = subject.can_overrun or subject.interprets
    return "" if applies else "the op has no C++, Triton or raw-address kernel"


class Check(NamedTuple):
    #: It yields findings, and None if it had something to look at.
    judge: Callable[[Trial, str], Iterator[Finding | None]]
    #: What a pass means, and what it means that no case gave it anything to look at.
    claim: str
    idle: str
    #: Why it does not apply to an op, if it does not.
    obstacle: Callable[[Subject], str] = lambda _: ""
    #: Whether it compares calls, which proves nothing for an op whose equal calls differ.
    compares: bool = False


CHECKS = {
    "shape": Check(
        shape.judge, "the shapes and dtypes are as declared", "the op has no infer rule"
    ),
    "layout": Check(
        values.layout,
        "results are the same in every layout",
        "the op took no input that is not contiguous, or its random numbers depend on the layout",
        compares=True,
    ),
    "mutation": Check(state.mutation, "there is no undeclared write", "no case ran"),
    "aliasing": Check(
        state.aliasing, "no result shares memory", "its library's arrays never change"
    ),
    "determinism": Check(state.determinism, "equal calls give equal results", "no case ran"),
    "reference": Check(
        values.reference,
        "the results agree",
        "there was nothing to compare with",
        _has_no_standard,
        True,
    ),
    "precision": Check(
        values.precision,
        "low precision stays near float64",
        "the op has no float results in both a low precision and a wider one",
        compares=True,
    ),
    "gradient": Check(
        gradient.judge,
        "backward gives the true gradient",
        "the op has no float input and output to differentiate",
        lambda subject: "" if subject.runner.has_backward else "the op has no backward rule",
        True,
    ),
    "memory": Check(
        memory.memory,
        "the kernel stays in bounds",
        "no kernel ran in the interpreter",
        _has_no_addresses,
    ),
    "nonfinite": Check(
        values.nonfinite,
        "NaN and infinities come out as they may",
        "the op has no float input to put them in",
        _has_no_standard,
        True,
    ),
    "races": Check(
        memory.races,
        "no two programs race",
        "no kernel ran in the interpreter",
        lambda subject: "" if subject.interprets else "the op has no Triton kernel",
    ),
}


@dataclass(frozen=True)
class Request:
    """What is asked about a case."""

    checks: Collection[str]
    #: A probe only calls the op, to learn whether it takes the case and agrees with the reference.
    is_probe: bool = False
    is_thorough: bool = False
    explains: bool = False
    #: The keys of the known failures, and the checks and keys of those on the example itself.
    known: Collection[str] = ()
    settled: Collection[tuple[str, str]] = ()


def examine(trial: Trial, departure: Departure, request: Request) -> Outcome:
    """Judge one case.

    A failure, or a sign of one, is looked at again thoroughly before it is reported.
    """
    np.random.seed(trial.seed % 2**32)
    trial.is_thorough, trial.explains = request.is_thorough, request.explains
    outcome = _examine(trial, departure, request)
    is_suspect = any(
        (e.status == "failed" and e.key not in request.known) or not e.message
        for e in outcome.findings
    )
    if is_suspect and not (request.is_thorough or request.is_probe):
        trial.start_over()
        return examine(trial, departure, replace(request, is_thorough=True))
    return outcome


def _examine(trial: Trial, departure: Departure, request: Request) -> Outcome:
    outcome, subject = Outcome(reach=trial.reach), trial.subject
    kernels = validity.decide(trial, departure, outcome)
    if kernels and trial.scales == Scales():
        trial.scales = outcome.scales = _scales(trial, kernels[0])
    for kernel in kernels:
        found = [
            each
            for each in _judge(trial, kernel, departure, request, outcome)
            if each.check in request.checks or not each.message
        ]
        if len(subject.kernels) > 1:
            found = [each._replace(kernel=kernel) for each in found]
        failures = [each for each in found if each.status == "failed"]
        # An error in a rule or in the backward also says that a guess was wrong. A gradient of
        # the wrong shape, at a rank that the forward takes, does not.
        is_taken = departure.is_of_rank and all(e.key == gradient.MISSHAPEN for e in failures)
        if departure.is_guess and not is_taken:
            loud = [
                each
                for each in failures
                if each.is_trouble and each.check != "memory" and "got" not in each.arrays
            ]
            if loud:
                outcome.validity, outcome.refuser, outcome.reason = (
                    Validity.REFUSED,
                    "op",
                    loud[0].message.partition("\n")[0],
                )
                outcome.findings = []
                return outcome
        if (
            failures
            and not trial.is_given
            and (doubt := validity.doubt(trial, departure, kernel, failures))
        ):
            words = failures[0].message.partition("\n")[0].partition(". ")[0]
            outcome.validity, outcome.reason = Validity.UNKNOWN, f"{words}, but {doubt}"
            outcome.findings = []
            return outcome
        if request.explains and trial.reach.launches:
            from workbench.checks.origins.locating import located

            found = [
                e if e.wrong is None or e.status != "failed" else located(trial, kernel, e)
                for e in found
            ]
        outcome.findings += found
    return outcome


def _scales(trial: Trial, kernel: str) -> Scales:
    gradients = trial.run(kernel, trial.call, trial.wanted(kernel), looks=False).gradients
    return scales_of(trial, trial.plain(kernel).values, gradients)


def scales_of(trial: Trial, values: Results, gradients: Mapping[str, Array | None]) -> Scales:
    results = values.values()
    return Scales(
        trial.epsilon,
        numbers.magnitude(trial.inputs) or 1.0,
        numbers.magnitude(results) or 1.0,
        numbers.magnitude(each for each in gradients.values() if each is not None) or 1.0,
        numbers.typical(trial.inputs),
        numbers.is_finite(results),
    )


def _judge(
    trial: Trial, kernel: str, departure: Departure, request: Request, outcome: Outcome
) -> Iterator[Finding]:
    if error := trial.plain(kernel).error:
        yield shape.of_error(trial, kernel, error)
        return
    outcome.kernels.add(kernel)
    names = ["determinism", *(name for name in request.checks if name != "nonfinite")]
    if request.is_probe:
        names = ["reference"]
    elif departure.is_injected:
        names = ["nonfinite"]
    else:
        yield from memory.train(trial, kernel)
        if not (trial.call.is_plain or trial.is_given):  # Other cases have the same values.
            names = [name for name in names if name not in ("reference", "precision")]
    is_repeatable = True
    for name in dict.fromkeys(names):
        check = CHECKS[name]
        if check.obstacle(trial.subject):
            continue
        if check.compares and not is_repeatable:
            words = "equal calls differ, so calls cannot be compared"
            yield Finding(name, words, state.UNREPEATABLE, "inconclusive")
            continue
        try:
            found = list(check.judge(trial, kernel))
        except MemoryError:
            continue
        except Exception:
            words = "the checker itself failed, which says nothing about the op:\n"
            found = [Finding(name, words + traceback.format_exc(), "checker", "inconclusive")]
        is_repeatable &= not any(each and each.key == state.UNREPEATABLE for each in found)
        outcome.judged |= {name} if None in found else set()
        yield from filter(None, found)
