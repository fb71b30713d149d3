"""Finding out whether the op takes a case at all."""

import time
from dataclasses import replace
from typing import NamedTuple

from workbench.checks.case import Case, Doubt, is_finite, magnitude
from workbench.checks.lab import Crash, Hang, Lab
from workbench.checks.subject import Subject, declines, is_write
from workbench.errors import ContractError, UnsupportedError
from workbench.libraries import to_host
from workbench.schema.schema import flat

# A case that costs more than either is as large as cases get in that direction. The bytes are
# the same in every run; the time catches loops in Python, which allocate little.
_COSTLY_BYTES = 4 << 20
_COSTLY_SECONDS = 0.1


class Admission(NamedTuple):
    #: Those that did not decline it. With none, the case is outside the op's domain.
    backends: tuple[str, ...] = ()
    #: The type of an exception that is not a refusal, "crash", "hang", or nothing.
    trouble: str = ""
    finite: bool = False
    costly: bool = False
    output_shapes: tuple[tuple[int, ...], ...] = ()
    output_scale: float = 0.0

    @property
    def runs(self) -> bool:
        """Whether the kernel computes something for it, even if that is against its contract."""
        return bool(self.backends) and self.trouble in ("", "ContractError")

    @property
    def fatal(self) -> bool:
        return self.trouble in ("crash", "hang")


def admit(lab: Lab, case: Case) -> tuple[Case, Admission]:
    """The case with the backends that take it, and what happened."""
    found = Admission()
    for backend in lab.subject.backends:
        try:
            each = lab.run(_try, case, backend)
        except Crash as crash:
            found = Admission((backend,), "hang" if isinstance(crash, Hang) else "crash")
            break
        if not each.backends and backend == lab.subject.authority:
            break
        found = (found if found.backends else each)._replace(
            backends=found.backends + each.backends,
            trouble=found.trouble or each.trouble,
            costly=found.costly or each.costly,
        )
    if found.trouble and case.doubt is Doubt.MUCH:
        found = Admission()
    return replace(case, backends=found.backends), found


def reference_takes(subject: Subject, case: Case) -> bool:
    try:
        result = subject.call_reference(case)[1]
        return is_finite(map(to_host, result if isinstance(result, tuple | list) else [result]))
    except Exception:
        return False


def is_vouched_for(subject: Subject, case: Case) -> bool:
    """Whether the op's Python kernel, or else its reference, computes a result for the case."""
    if (first := subject.authority) and not subject.has_raw_python:
        return _try(subject, case, first)[:2] == ((first,), "")
    return subject.reference is not None and reference_takes(subject, case)


def _try(subject: Subject, case: Case, backend: str) -> Admission:
    began, trouble = time.thread_time(), ""
    try:
        try:
            run = subject.run(case, backend, shielded=True)
        except (ValueError, TypeError) as error:
            if declines(error):
                raise
            if not is_write(error) and not case.given and _leaves_nothing(subject, case):
                return Admission()
            trouble = "" if is_write(error) else "ContractError"
            run = subject.run(case, backend)  # The kernel may decline what its rule got wrong.
    except Exception as error:
        # An UnsupportedError on the example itself means a binary for another machine.
        refused = declines(error) and (not case.given or isinstance(error, UnsupportedError))
        if not refused and not case.given and subject.reference:
            refused = not isinstance(error, ContractError) and not reference_takes(subject, case)
        return Admission() if refused else Admission((backend,), type(error).__name__)
    costly = subject.scrutinize() > _COSTLY_BYTES or time.thread_time() - began > _COSTLY_SECONDS
    outputs = flat(run.outputs)
    results = list(run.results().values())
    shapes = tuple(output.shape for output in outputs)
    return Admission((backend,), trouble, is_finite(results), costly, shapes, magnitude(results))


def _leaves_nothing(subject: Subject, case: Case) -> bool:
    """Whether the infer rule says that the input is too short, as for a window that is longer."""
    if "infer" not in subject.program.capabilities:
        return False
    try:
        specs = subject.infer(case)
    except Exception as error:
        return isinstance(error, ContractError) and bool(error._shapes)
    return all(a.size for a in case.arrays) and any(0 in spec.shape for spec in specs)
