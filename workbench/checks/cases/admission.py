"""Finding out whether the op takes a case at all."""

import time
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.checks.case import Case, Doubt, is_finite, magnitude
from workbench.checks.lab import Crash, Hang, Lab
from workbench.checks.refusals import is_deliberate, is_write, spell_error
from workbench.checks.subject import Subject
from workbench.errors import ContractError, UnsupportedError
from workbench.interpreter.inspection import OutOfBounds
from workbench.libraries import to_host
from workbench.schema.dtypes import Array
from workbench.schema.schema import flat

# A case that costs more than either is as large as cases get in that direction. The bytes are
# the same in every run; the time catches loops in Python, which allocate little.
_COSTLY_BYTES = 4 << 20
_COSTLY_SECONDS = 0.1
_COSTLY_ACCESSES = 150


class Admission(NamedTuple):
    #: Those that did not decline it. With none, the case is outside the op's domain.
    backends: tuple[str, ...] = ()
    #: The type of an exception that is not a refusal, "crash", "hang", or nothing.
    trouble: str = ""
    finite: bool = False
    costly: bool = False
    output_shapes: tuple[tuple[int, ...], ...] = ()
    output_scale: float = 0.0
    #: The error with which the op declined it, or failed on it.
    error: str = ""
    #: Of small results.
    checksum: int = 0

    @property
    def runs(self) -> bool:
        """Whether the kernel computes something for it, even if that is against its contract."""
        return bool(self.backends) and self.trouble in ("", "ContractError")

    @property
    def is_clean(self) -> bool:
        return bool(self.backends) and not self.trouble

    @property
    def is_refused_outright(self) -> bool:
        """Whether a test of the op's own declined it."""
        return not self.backends and self.error.startswith(("AssertionError", "ValueError"))

    @property
    def fatal(self) -> bool:
        return self.trouble in ("crash", "hang")


def admit(lab: Lab, case: Case) -> tuple[Case, Admission]:
    """The case with the backends that take it, and what happened."""
    found, began = Admission(), time.monotonic()
    try:
        asks = case.is_beyond and lab.subject.reference and "nonfinite" not in case.twists
        if asks and not lab.run(reference_takes, case):
            return case, found
    except Crash:
        return case, found
    slow = case.is_beyond and time.monotonic() - began > _COSTLY_SECONDS
    for backend in lab.subject.backends:
        try:
            each = lab.run(_try, case, backend)
        except Crash as crash:
            found = Admission((backend,), "hang" if isinstance(crash, Hang) else "crash")
            break
        if not each.backends and backend == lab.subject.authority:
            found = each
            break
        found = (found if found.backends else each)._replace(
            backends=found.backends + each.backends,
            trouble=found.trouble or each.trouble,
            costly=found.costly or each.costly or slow,
        )
    if found.trouble and case.doubt in (Doubt.MUCH, Doubt.FAR):
        found = Admission(error=found.error if case.is_beyond else "")
    return replace(case, backends=found.backends), found


def reference_takes(subject: Subject, case: Case) -> bool:
    """Among unusual integers, a division by zero or a bad cast counts as a refusal."""
    try:
        with np.errstate(all="raise" if "integers" in case.twists else None, under="ignore"):
            return is_finite(reference_arrays(subject, case))
    except Exception:
        return False


def reference_runs(subject: Subject, case: Case) -> bool:
    try:
        subject.call_reference(case)
    except Exception:
        return False
    return True


def reference_arrays(subject: Subject, case: Case) -> list[Array]:
    result = subject.call_reference(case)[1]
    values = result if isinstance(result, tuple | list) else [result]
    return [to_host(each) for each in values if each is not None]


def reference_excludes(subject: Subject, case: Case) -> bool:
    """Whether the reference puts the case outside the op's domain."""
    try:
        subject.call_reference(case)
    except Exception as error:
        return isinstance(error, ValueError) and is_deliberate(error)
    return False


def is_vouched_for(subject: Subject, case: Case) -> bool:
    """Whether the op's Python kernel, or else its reference, computes a result for the case."""
    if (first := subject.authority) and not subject.has_raw_python:
        return _try(subject, case, first).is_clean
    return subject.reference is not None and reference_takes(subject, case)


def is_refusal(subject: Subject, case: Case, error: Exception) -> bool:
    if case.given:  # An UnsupportedError on the example itself means a binary for another machine.
        return isinstance(error, UnsupportedError)
    # Few wrappers of a Triton kernel provide for an empty tensor.
    if subject.declines(error) or (subject.interprets and not all(a.size for a in case.arrays)):
        return True
    if case.layouts and subject.twin and isinstance(error, RuntimeError):
        return False  # As from a `view` that needs contiguous memory.
    if subject.reference is None:
        return subject.might_decline(error)
    return not isinstance(error, ContractError) and not reference_takes(subject, case)


def _try(subject: Subject, case: Case, backend: str) -> Admission:
    began, trouble, words = time.thread_time(), "", ""
    try:
        try:
            run = subject.run(case, backend, shielded=True)
        except (ValueError, TypeError) as error:
            if not (isinstance(error, ContractError) or is_write(error)):
                raise
            if not is_write(error) and not case.given and _leaves_nothing(subject, case):
                return Admission()
            trouble, words = ("", "") if is_write(error) else ("ContractError", spell_error(error))
            run = subject.run(case, backend)  # The kernel may decline what its rule got wrong.
    except OutOfBounds as error:
        return Admission((backend,), "crash", error=spell_error(error))
    except Exception as error:
        if is_refusal(subject, case, error):
            return Admission(error=spell_error(error))
        return Admission((backend,), type(error).__name__, error=spell_error(error))
    costly = subject.scrutinize() > _COSTLY_BYTES or subject.inspection.accesses > _COSTLY_ACCESSES
    # In the interpreter, the time is mostly that of compiling for a new block size.
    costly |= time.thread_time() - began > _COSTLY_SECONDS * (10 if subject.interprets else 1)
    results = list(run.results().values())
    return Admission(
        (backend,),
        trouble,
        is_finite(results),
        costly,
        tuple(output.shape for output in flat(run.outputs)),
        magnitude(results),
        words,
        zlib.crc32(b"".join(a.tobytes() for a in results if a.size < 5000)),
    )


def _leaves_nothing(subject: Subject, case: Case) -> bool:
    """Whether the infer rule says that the input is too short, as for a window that is longer."""
    if "infer" not in subject.program.capabilities:
        return False
    try:
        specs = subject.infer(case)
    except Exception as error:
        return isinstance(error, ContractError) and bool(error._shapes)
    return all(a.size for a in case.arrays) and any(0 in spec.shape for spec in specs)
