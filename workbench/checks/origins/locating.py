"""Adding to a wrong result of a Triton op the store that made it, and any pattern."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.calls import numbers
from workbench.calls.numbers import differences, widen
from workbench.calls.runner import Arrays, Live
from workbench.checks.findings import Finding, Origin
from workbench.checks.origins import patterns
from workbench.checks.trial import Run, Trial, gradient_of
from workbench.interpreter import stores
from workbench.interpreter.observers import Observer, Place
from workbench.schema.dtypes import Array

#: A larger result has its patterns looked for only in where the wrong elements are.
_MOST_COMPARED = 2**20


class Tracked:
    """One run, forward and backward, that knows who stored each element of its results."""

    def __init__(
        self, trial: Trial, kernel: str, observers: Sequence[Observer] = (), **how: Any
    ) -> None:
        self.stores, self._tensors = stores.Stores(), Arrays()
        #: How many launches came before the backward pass, if it began.
        self.forward: int | None = None
        how |= {"observers": [self.stores, *observers], "between": self._note}
        self.run: Run = trial.run(kernel, trial.call, trial.wanted(kernel), **how)

    def _note(self, live: Live) -> None:
        self.forward, pullback = len(self.stores.executions), live.pullback
        self._tensors |= {f"output {k!r}": v for k, v in live.outputs.items()}
        self._tensors |= {f"mutated input {k!r}": v for k, v in live.inputs.items()}

        def noting(upstream: Arrays) -> Arrays:
            assert pullback
            found = pullback(upstream)
            self._tensors |= {gradient_of(k): v for k, v in found.items()}
            return found

        live.pullback = pullback and noting

    def owners(self, label: str, index: tuple[int, ...] = ()) -> Array:
        tensor = self._tensors.get(label)
        if not hasattr(tensor, "data_ptr"):
            return np.zeros(self.run.results[label][index].shape, np.int64)
        return np.asarray(self.stores.owners_of(tensor)[index])

    def origin(self, place: Place) -> Origin:
        if place.launch is None:
            return Origin(*place.line, place.line.source)
        launch = self.stores.launch(place.launch)
        setting = launch.choice.words if launch.choice else "", launch.source.gpu.name
        return Origin(
            *place.line, place.line.source, place.launch, place.program, launch.kernel, *setting
        )


def located(trial: Trial, kernel: str, finding: Finding, tracked: Tracked | None = None) -> Finding:
    tracked, wrong = tracked or Tracked(trial, kernel), finding.wrong
    got, want = finding.arrays["got"], finding.arrays["expected"]
    if wrong is None or finding.key not in tracked.run.results:
        return finding
    if (owners := tracked.owners(finding.key)).shape != wrong.shape:
        return finding
    worst = np.argmax(np.where(wrong, differences(got, want), -1))
    place, source = tracked.stores.place(int(owners.flat[worst])), None
    if (spoilt := wrong & ~np.isfinite(widen(got))).any():
        from workbench.checks.origins.nonfinite import first_nonfinite

        source = first_nonfinite(trial, kernel, {finding.key: spoilt})
    found = [*_places(tracked, owners, wrong), *_configurations(trial, kernel, finding)]
    if got.size <= _MOST_COMPARED:
        found += [each for each in [next(patterns.of_values(got, want, wrong), "")] if each]
    return finding._replace(
        origin=place and tracked.origin(place),
        nonfinite=source and tracked.origin(source),
        pattern="; ".join(found),
    )


def _places(tracked: Tracked, owners: Array, wrong: Array) -> Iterator[str]:
    launches, executions = stores.launches_of(owners), tracked.stores.executions
    (index, *others), by_program = np.unique(launches[wrong]), list[str]()
    if index < 0 and not others and owners.any():
        yield "no program stored them"
    elif index >= 0 and not others:
        launch, own = executions[index].launch, launches == index
        if (launches[~own] >= 0).any():
            yield f"only launch {index}"
        programs = np.unravel_index(stores.programs_of(owners[own]), launch.grid, order="F")
        yield from (by_program := list(patterns.of_programs(programs, wrong[own])))
    blocks = {n for each in executions for n in each.code.blocks}
    yield from patterns.of_axes(wrong, blocks, spans=not by_program)


def _configurations(trial: Trial, kernel: str, finding: Finding) -> Iterator[str]:
    """See whether those elements are right under the autotuner's other configurations."""
    every, got, want = trial.reach.configurations, finding.arrays["got"], finding.arrays["expected"]
    others = [n for n in range(min(len(every), 8)) if n != trial.call.configuration]
    for number in others:
        run = trial.run(kernel, replace(trial.call, configuration=number), trial.wanted(kernel))
        if (other := run.results.get(finding.key)) is None or other.shape != got.shape:
            return
        ours, theirs = (differences(each, want)[finding.wrong] for each in (got, other))
        if not (numbers.is_finite([theirs]) and theirs.max() < ours.max() / 20):
            return
    if others:
        yield f"only the autotune configuration {every[trial.call.configuration % len(every)]}"
