"""What a check is, and what it says about one case."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench.cards.model import HeatMap
from workbench.checks.case import Case, widen
from workbench.checks.subject import Run, Subject
from workbench.interpreter.inspection import Inspection, OutOfBounds, inspecting
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Ports, flat, nested

Status = Literal["passed", "failed", "skipped", "inconclusive"]
_MOST_ROWS, _MOST_COLUMNS = 24, 48
_UPSTREAM = np.r_[-127:-15, 16:128] / 64
# A prime, so that a larger array's rows do not repeat.
_MOST_DRAWN = 100_003


def heat_map(title: str, errors: Array) -> HeatMap:
    grid = errors.reshape(-1, errors.shape[-1] if errors.ndim else 1)
    for axis, most in enumerate((_MOST_ROWS, _MOST_COLUMNS)):
        starts = np.unique(np.arange(most) * grid.shape[axis] // most)
        grid = np.maximum.reduceat(grid, starts, axis)
    return HeatMap(title, grid.tolist(), errors.shape)


class Verdict(NamedTuple):
    """What a check says about one case, or in the end about them all."""

    status: Status
    #: What is wrong or unsure. For a case that passed or was skipped, a remark.
    message: str = ""
    picture: HeatMap | None = None
    #: The likely cause of a failure, if the way in which it was found tells that.
    cause: str = ""
    #: The kernel that it is about, if the op has several.
    backend: str = ""
    hung: bool = False
    #: In the end, the case that it is about.
    case: Case | None = None
    #: In the end, what limits a pass. It is in the message too.
    remarks: str = ""
    #: For a failure, what there is to see: "got", "expected" and so on.
    arrays: Mapping[str, Array] = {}
    #: In the end, the picture of the case as it was found, since a small one shows no pattern.
    pattern: HeatMap | None = None
    #: In the end, how the case differs from the example.
    apart: str = ""
    #: Whether a pass leaves out some gradient, or some cases for lack of time.
    partial: bool = False


PASSED, SKIPPED = Verdict("passed"), Verdict("skipped")


@dataclass(frozen=True)
class Check:
    verdict: Callable[[Subject, Case], Verdict]
    #: What a pass means.
    claim: str
    #: Why it does not apply to an op, if it does not.
    obstacle: Callable[[Subject], str] = lambda _: ""
    #: For when no case was one that it could judge.
    idle: str = "no case was one that it applies to"
    #: Whether it compares calls, which proves nothing for an op whose equal calls differ.
    compares: bool = False
    #: Whether it is asked about each kernel in turn, and not once about them all.
    per_kernel: bool = True
    #: Makes the remarks on a pass from those on its cases.
    remarks: Callable[[Subject, Sequence[str]], Sequence[str]] = lambda _, seen: seen[:1]
    #: Its share of the time, beside the others'.
    weight: int = 1
    #: Whether it applies to the case.
    takes: Callable[[Case], bool] = lambda case: not case.is_beyond
    #: Names the likely cause of a failure. It is given the case before that is shrunk.
    diagnose: Callable[[Subject, Case], str] | None = None


def unless_injected(case: Case) -> bool:
    return "nonfinite" not in case.twists


def same_bits(a: Array, b: Array) -> bool:
    """Any NaN is as good as another, and so is either zero."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    small = a.size < 5000 and a.tobytes() == b.tobytes()
    return small or np.array_equal(a, b) or bool(np.all((a == b) | ((a != a) & (b != b))))


def random_upstream(outputs: Ports[Array], seed: int) -> Ports[Array | None]:
    """They are exact in every float dtype, and never zero."""

    def draw(index: int, output: Array) -> Array | None:
        if not is_inexact(output.dtype):
            return None
        drawn = _drawn(seed, index)[: output.size].astype(output.dtype)
        return (
            drawn.reshape(output.shape)
            if drawn.size == output.size
            else np.resize(drawn, output.shape)
        )

    return nested(map(len, outputs), itertools.starmap(draw, enumerate(flat(outputs))))


@functools.lru_cache(maxsize=16)
def _drawn(seed: int, index: int) -> Array:
    return np.random.default_rng([seed, index]).choice(_UPSTREAM, _MOST_DRAWN)


def try_backward(subject: Subject, case: Case, run: Run) -> dict[str, Array]:
    """The gradients, for a check that leaves a backward's own faults to the gradient check."""
    if "backward" not in subject.program.capabilities:
        return {}
    upstream = random_upstream(run.outputs, case.seed)
    if case.values in ("positive", "equal"):  # So that sums grow, and show their rounding.
        upstream = [
            [each if each is None else np.asarray(abs(each)) for each in port] for port in upstream
        ]
    try:
        return run.gradients(case.laid_out(), upstream)
    except OutOfBounds:
        raise
    except Exception:
        return {}


def inspected(subject: Subject, case: Case, inspection: Inspection) -> dict[str, Array]:
    """The results and gradients, with the interpreter reporting to `inspection`."""
    with inspecting(inspection):
        run = subject.run(case)
        return run.results() | try_backward(subject, case, run)


def spell_number(value: Any) -> str:
    array = np.asarray(value)
    return f"{widen(array).item():.6g}" if is_inexact(array.dtype) else str(array.item())
