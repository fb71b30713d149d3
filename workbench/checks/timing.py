"""Timing an op's backends and revisions on one call."""

import math
import timeit as stopwatch
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.cards.model import Bar, Card, Problem, Shown, Table, Value
from workbench.checks.samples import sample_calls
from workbench.checks.subject import holder_arguments
from workbench.hosted import timing
from workbench.hosted.defining import as_op
from workbench.live import trials
from workbench.live.op import Op
from workbench.live.revision import Revision
from workbench.runtime import looking
from workbench.runtime.examples import Example
from workbench.runtime.program import Program

_REVISIONS = 5
_ROUNDS = 5
_SECONDS_PER_ROUND = 0.01


class Timing(NamedTuple):
    revision: int
    backend: str
    #: For one call. NaN if it raised.
    seconds: float
    error: str


class Timings(Shown, list[Timing]):
    #: For the rows that are medians, half the range of their middle half, as a share.
    _spreads: Mapping[Timing, float] = {}

    def _card(self) -> Card:
        slowest = max((row.seconds for row in self if not row.error), default=1)

        def cells(row: Timing) -> tuple[Value, Value]:
            if row.error:
                return "-", Problem(row.error)
            spread = self._spreads.get(row)
            scale, unit = next(
                p for p in ((1, "s"), (1e-3, "ms"), (0, "us")) if row.seconds >= p[0]
            )
            return (
                f"{row.seconds / (scale or 1e-6):.3g} {unit}"
                + (f" ± {spread:.0%}" if spread is not None else ""),
                Bar(f"{row.seconds / self[0].seconds:.3g}x", row.seconds / slowest),
            )

        rows = [(row.revision, row.backend, *cells(row)) for row in self]
        return Card("timings", body=Table(("revision", "backend", "per call", "relative"), rows))


def timeit(op: Any, args: Any = None, attrs: dict[str, Any] | None = None) -> Timings:
    """Time each backend of the current revision, and of the four latest others.

    Each gets a holder and copies of the arguments of its own, and a call that is not timed. An op
    in PyTorch or JAX is timed on its own device, as a median, and again with its backward pass.

    Parameters
    ----------
    op : Op, or any target that `wb.check` takes
    args : tuple, optional
        The inputs. By default, the call is the op's latest example.
    attrs : dict, optional

    Returns
    -------
    list
        Rows of `revision`, `backend`, `seconds` and `error`. The first is what a plain call runs.
    """
    op = as_op("timeit", op, args, attrs)
    example, current = sample_calls("timeit", op, args, attrs)[-1], op._program()
    op._catalog.settle_for_call(op._lineage)  # Or each timed call would stop to ask.
    others = [program for program in reversed(op._lineage.history) if program is not current]
    timings, spreads = Timings(), dict[Timing, float]()
    for program in [current, *others][:_REVISIONS]:
        for backend in sorted(program.backends, key=lambda name: name != program.chosen):
            hosting = program.definition.hosting
            passes = ["", " + backward"] if hosting and hosting.host.differentiates else [""]
            for suffix in passes:
                try:
                    with looking.leaving_no_trace():
                        if hosting:
                            seconds, spread = timing.measure(
                                program, backend, example, bool(suffix)
                            )
                        else:
                            seconds, spread = _time(op, program, backend, example), None
                    row = Timing(program.number, backend + suffix, seconds, "")
                    spreads |= {} if spread is None else {row: spread}
                except Exception as error:
                    if not timings:
                        raise
                    problem = f"{type(error).__name__}: {error}".partition("\n")[0]
                    row = Timing(program.number, backend + suffix, math.nan, problem)
                timings.append(row)
    timings._spreads = spreads
    return timings


def _time(op: Op, program: Program, backend: str, example: Example) -> float:
    call = Revision(op._lineage, program, backend)
    call._target = op._lineage.open_holder(holder_arguments(op), program, listed=False)
    args, kwargs = example.arguments()
    timer = stopwatch.Timer(lambda: call(*args, **kwargs))
    trials.attempt(program, lambda: timer.timeit(1))
    number = max(1, int(_SECONDS_PER_ROUND / max(timer.timeit(1), 1e-7)))
    return min(timer.repeat(_ROUNDS, number)) / number
