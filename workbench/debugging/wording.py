"""What a debugger says, in its text form and beside its pictures."""

import math

import numpy as np

from workbench.calls.numbers import spell_number, widen
from workbench.cards.model import Card, Code, Problem, Stack, Table, Value, spell_figure
from workbench.debugging.facts import Launched
from workbench.debugging.inspection import Inspection
from workbench.debugging.session import Session
from workbench.interpreter.observers import Place
from workbench.interpreter.steps import Access, Assignment
from workbench.live.text import count

_MOST_LISTED = 12


def spell_bytes(size: float) -> str:
    scale, unit = next(
        each
        for each in ((2**30, "GiB"), (2**20, "MiB"), (1024, "KiB"), (0, "B"))
        if size >= each[0]
    )
    return f"{spell_figure(size / (scale or 1))} {unit}"


def spell_launch(index: int, launch: Launched) -> str:
    phase = "backward" if launch.is_backward else "forward"
    return f"{index}: {launch.kernel}, {phase}, grid {launch.grid}"


def spell_place(place: Place, launches: list[Launched]) -> str:
    if place.launch is None:
        return f"at {place.line}"
    launch = f"launch {place.launch}, {launches[place.launch].kernel}"
    return f"by program {(*place.program, 0, 0)[:3]} of {launch}, at {place.line}"


def traffic(launch: Launched) -> Stack:
    def spell(moved: int, size: int) -> str:
        return f"{spell_bytes(moved)} ({spell_figure(moved / size)}x)" if moved and size else "-"

    rows = [
        (t.tensor, spell_bytes(t.size), spell(t.loaded, t.size), spell(t.stored, t.size))
        for t in launch.traffic
    ]
    dots = (
        f"{number:,} tl.dot of {'x'.join(map(str, sizes))} in {element}: "
        f"{2 * number * math.prod(sizes):,} operations."
        for (sizes, element), number in launch.dots.items()
    )
    return Stack(
        [
            launch.configuration and f"Autotune configuration: {launch.configuration}.",
            Table(("tensor", "size", "loaded", "stored"), rows),
            f"{launch.masked_share:.0%} of the lanes of its loads and stores are masked.",
            *dots,
        ]
    )


def spell_values(step: Assignment) -> tuple[str, str]:
    """Return words for its dtype and shape, and for its range."""
    values = step.values
    kind = f"pointer into {step.tensor}" if step.tensor else values.dtype.name
    loaded = values if step.mask is None else values[step.mask]
    finite = loaded[np.isfinite(widen(loaded))]
    words = []
    if values.size == 1 or (finite.size and finite.dtype.kind != "c"):
        ends = values.flat[:1] if values.size == 1 else (finite.min(), finite.max())
        words.append(" to ".join(dict.fromkeys(map(spell_number, ends))))
    nans = np.count_nonzero(loaded != loaded)
    numbers = {"NaN": nans, "infinite": loaded.size - finite.size - nans} if values.size > 1 else {}
    words += [
        f"{n} {name}" for name, n in (numbers | {"masked": values.size - loaded.size}).items() if n
    ]
    return f"{kind} {values.shape}" if values.shape else kind, ", ".join(words)


def spell_access(step: Access) -> str:
    inside, outside = step.values[~step.outside], step.values[step.outside]
    words = (
        f"{step.verb} {count(len(np.unique(inside)), 'element')} of {step.tensor!r} {step.shape}"
    )
    if inside.size:
        words += ", " + " to ".join(
            dict.fromkeys(str(_index(step, n)) for n in (inside.min(), inside.max()))
        )
    if masked := step.lanes - step.values.size:
        words += f"; {masked} of {step.lanes} lanes are masked"
    return words + (
        f"; {outside.size} are out of bounds, from offset {outside.min()}" if outside.size else ""
    )


def _index(step: Access, offset: int) -> list[int]:
    index = [0] * len(step.shape)
    for axis in sorted(range(len(index)), key=lambda each: -step.strides[each]):
        if step.strides[axis] and step.shape[axis] > 1:
            index[axis], offset = divmod(int(offset), step.strides[axis])
    return index


def verdict(inspection: Inspection) -> Stack:
    """Return all that is wrong with the call."""
    overview, said = inspection.overview, Stack()
    said.append(Problem(overview.problem))
    if not (overview.results or overview.launches):
        return said
    wrong = inspection.ask(Session.wrong)
    said += [Problem(each.message) for each in wrong or ()]
    said += [
        Problem(each.message)
        for each in (inspection.ask(Session.conflicts) if overview.launches else ())
    ]
    if (first := inspection.ask(Session.first_nonfinite)) and not any(
        "first made" in each.message for each in wrong or ()
    ):
        said.append(
            Problem(f"A NaN or infinity was first made {spell_place(first, overview.launches)}")
        )
    if overview.results and not wrong:
        said.append(
            "There is no reference to compare with."
            if wrong is None
            else "The results are as expected."
        )
    if inspection.subject.runner.library != "torch" and not overview.launches:
        said.append(
            "Only the results can be shown: the steps of NumPy, JAX and C++ code cannot be seen."
        )
    return said


def card(inspection: Inspection) -> Card:
    overview, subject = inspection.overview, inspection.subject
    fields: dict[str, Value] = {
        "call": Code(inspection.spell_call()),
        "results": Stack(
            f"{n}: {label} {shape}" for n, (label, shape) in enumerate(overview.results.items())
        ),
        "found": verdict(inspection),
    }
    for index, launch in enumerate(overview.launches[:_MOST_LISTED]):
        fields[f"launch {index}"] = Stack(
            [spell_launch(index, launch).partition(": ")[2], *traffic(launch)]
        )
    if more := overview.launches[_MOST_LISTED:]:
        fields["and"] = f"{len(more)} more launches"
    if overview.results and not overview.launches:
        steps = (
            each for each in inspection.ask(Session.lines).steps if isinstance(each, Assignment)
        )
        rows = [(each.line.number, each.name, *spell_values(each)) for each in steps]
        fields["lines"] = Table(("line", "tensor", "form", "values"), rows[:100])
    detail = f"revision {subject.runner.program.number}" + (
        f", on the {subject.gpu.name}" if overview.launches else ""
    )
    return Card("debugger of", subject.name, detail, fields=fields)
