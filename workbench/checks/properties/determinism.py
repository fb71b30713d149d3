"""Equal calls give equal results, whatever new memory holds and whatever ran in between."""

import contextlib
from dataclasses import replace

import numpy as np

from workbench.checks.case import Case, is_real
from workbench.checks.properties.rounding import differences
from workbench.checks.properties.verdict import (
    PASSED,
    Check,
    Verdict,
    heat_map,
    same_bits,
    try_backward,
)
from workbench.checks.subject import Subject
from workbench.schema.dtypes import Array

# Repeated, it is an ordinary number in every dtype.
_FILL = 0x47


def _everything(subject: Subject, case: Case, fill: int) -> dict[str, Array]:
    subject.scrutinize(fill)
    run = subject.run(case)
    return run.results() | try_backward(subject, case, run)


def disturbed(case: Case) -> Case:
    """The same signature with other values, in the same domain."""
    return case.with_arrays(
        np.flip(a) * a.dtype.type(0.875) if is_real(a) else a for a in case.arrays
    )


def _difference(one: dict[str, Array], other: dict[str, Array], how: str) -> Verdict | None:
    for label in one | other:
        a, b = one.get(label), other.get(label)
        if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
            return Verdict("failed", f"{label} changes its shape or dtype {how}")
        if not same_bits(a, b):
            errors = differences(a, b)
            share = f"in {np.count_nonzero(errors)} of {errors.size} values"
            return Verdict("failed", f"{label} differs {share} {how}", heat_map(label, errors))
    return None


def is_repeatable(subject: Subject, case: Case) -> bool:
    return not any(
        _difference(_everything(subject, each, 0), _everything(subject, each, 0), "")
        for each in case.on_each_backend() * (1 if case.given else 3)
    )


def _verdict(subject: Subject, case: Case) -> Verdict:
    first = _everything(subject, case, 0)
    with contextlib.suppress(Exception):
        subject.run(disturbed(case))
    filled = _everything(subject, case, _FILL)
    if not _difference(first, filled, ""):
        return _stale_cache(subject, case) or PASSED
    again = _everything(subject, case, 0)
    if failure := _difference(first, again, "between equal calls"):
        advice = "Seed what is random, and keep state in a class"
        return failure._replace(message=f"{failure.message}. {advice}")
    failure = _difference(first, filled, "when new memory holds other bytes")
    assert failure
    return failure._replace(message=f"{failure.message}: it is uninitialised")


def _stale_cache(subject: Subject, case: Case) -> Verdict | None:
    """A class whose equal calls agree, and that a plain function describes, only caches."""
    if not (subject.reference and subject.program.definition.is_class):
        return None
    values = {a.name: a.default for a in subject.schema.attributes} | case.attrs
    for name in (name for name, value in values.items() if type(value) is float):
        fresh, used = subject.new_holder(), subject.new_holder()
        first, again = (subject.run(case, holder=fresh).results() for _ in range(2))
        with contextlib.suppress(Exception):
            subject.run(replace(case, attrs=case.attrs | {name: values[name] / 2}), holder=used)
        how = f"after a call with another {name}"
        failure = _difference(first, subject.run(case, holder=used).results(), how)
        if failure and not _difference(first, again, ""):
            return failure._replace(message=f"{failure.message}. Put it in the cache's key")
    return None


CHECK = Check(_verdict, "equal calls give equal results")
