"""A kernel that works on addresses stays inside its arrays."""

import contextlib

from workbench.checks.case import Case
from workbench.checks.properties.verdict import PASSED, Check, Verdict, try_backward
from workbench.checks.subject import Fence, Subject


def _verdict(subject: Subject, case: Case) -> Verdict:
    """What it finds is the end of its process, which the sandbox reports."""
    for fence in (Fence.AFTER, Fence.BEFORE):
        subject.scrutinize(fence=fence)
        with contextlib.suppress(Exception):
            try_backward(subject, case, subject.run(case))
    return PASSED


def _obstacle(subject: Subject) -> str:
    return "" if subject.can_crash else "the op has no C++ or raw-address kernel"


CHECK = Check(_verdict, "the kernel stays in bounds", _obstacle)
