"""The worker's side of a debugger. It keeps one run, and runs the call again for anything more."""

import functools
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.calls.call import GARBAGE, Call
from workbench.calls.numbers import differences, widen
from workbench.checks import judging
from workbench.checks.findings import Finding, Scales
from workbench.checks.judges import values
from workbench.checks.report import message_of
from workbench.checks.subject import Subject
from workbench.checks.trial import Results, Run, Trial
from workbench.debugging.facts import Conflict, Launched, Overview, Plane, Steps, Traffic, Wrong
from workbench.errors import CrashError
from workbench.interpreter.cuda import state
from workbench.interpreter.observers import Observer, Place
from workbench.interpreter.registers import Kind, dtype_of

#: In lanes. A program that does more work than this is taken for one that never ends.
_MOST_WORK = 2**32


class _Patience(Observer):
    def __init__(self) -> None:
        self._launch, self._since = -1, (0, 0)
        #: Where a launch failed or was stopped.
        self.stop: Place | None = None

    def prepare(self, execution: Any) -> None:
        self._launch, self._since = self._launch + 1, (0, 0)

    def progress(self, execution: Any) -> None:
        launch, fault = execution.launch, execution.fault
        if execution.error:
            line, program = (fault.site.line, fault.program) if fault else (launch.line, 0)
            self.stop = Place(line, self._launch, launch.program_at(program))
        elif execution.started != self._since[0]:
            self._since = execution.started, execution.work
        elif execution.work - self._since[1] > _MOST_WORK:
            self.stop = Place(launch.line, self._launch, launch.program_at(execution.started - 1))
            raise CrashError(
                launch.say("does not end, and was stopped", launch.line, execution.started - 1)
            )


class Session:
    def __init__(
        self, subject: Subject, call: Call, kernel: str, seed: int, scales: Scales, is_given: bool
    ) -> None:
        self._subject, self._kernel = subject.take_over(), kernel
        if subject.interprets and not state.whole:  # Only kernels on the CPU can be looked into.
            call = call.each(lambda tensor: replace(tensor, device="cpu"))
        self._trial = Trial(
            subject, call, seed, scales, is_given, has_reference=subject.has_reference
        )
        self._is_torch, self._patience = subject.runner.library == "torch", _Patience()

    def _again(self, *observers: Observer, **how: Any) -> Run:
        trial, kernel = self._trial, self._kernel
        how |= {"observers": [_Patience(), *observers], "fill": GARBAGE, "looks": False}
        return trial.run(kernel, trial.call, trial.wanted(kernel), **how)

    @functools.cached_property
    def _tracked(self) -> Any:
        """None unless it has Triton kernels."""
        if not self._subject.interprets:
            return None
        from workbench.checks.origins.locating import Tracked

        return Tracked(self._trial, self._kernel, [self._patience], fill=GARBAGE)

    @functools.cached_property
    def _run(self) -> Run:
        return self._tracked.run if self._tracked else self._trial.trained(self._kernel)

    @functools.cached_property
    def _results(self) -> Results:
        """With each input that the call wrote to, declared or not."""
        run = self._run
        return replace(run, mutated=run.mutated | run.written).results

    def overview(self) -> Overview:
        run, tracked = self._run, self._tracked
        executions = tracked.stores.executions if tracked else []
        forward = len(executions) if not tracked or tracked.forward is None else tracked.forward
        launches = [_launched(each, index >= forward) for index, each in enumerate(executions)]
        problem = (
            f"The call raised {run.error}"
            if run.error
            else run.backward_error and f"The backward pass raised {run.backward_error}"
        )
        shapes = {label: each.shape for label, each in self._results.items()}
        return Overview(launches, shapes, problem or "", self._patience.stop)

    # The results

    @functools.cached_property
    def _comparison(self) -> Any:
        trial, kernel = self._trial, self._kernel
        if self._run.error or not (standard := values.standard_for(trial, kernel)):
            return None
        if trial.scales == Scales():
            trial.scales = judging.scales_of(trial, self._run.values, self._run.gradients)
        return values.comparison(trial, "reference", kernel, standard, self._run)

    @functools.cached_property
    def _findings(self) -> dict[str, Finding]:
        found = self._comparison.mismatches(self._results) if self._comparison else ()
        return {each.key: each for each in found}

    def wrong(self) -> list[Wrong] | None:
        """None if there is nothing to compare with."""
        if not (self._comparison and self._comparison.truth):
            return None
        return list(map(self._wrong, self._findings.values()))

    def _wrong(self, finding: Finding) -> Wrong:
        if (wrong := finding.wrong) is None:
            return Wrong(finding.key, message_of(finding), ())
        if self._tracked and not self._run.backward_error:
            from workbench.checks.origins.locating import located

            finding = located(self._trial, self._kernel, finding, self._tracked)
        errors = np.where(wrong, differences(*finding.arrays.values()), -1)
        index = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
        return Wrong(finding.key, message_of(finding), index)

    def plane(self, label: str, leading: tuple[int, ...]) -> Plane:
        got, finding = self._results[label], self._findings.get(label)
        truth = self._comparison.truth.get(label) if self._comparison else None
        expected = truth[leading] if truth is not None and truth.shape == got.shape else None
        wrong = finding.wrong[leading] if finding and finding.wrong is not None else None
        tiles = (
            self._tracked.owners(label, leading) >> 16
            if self._tracked
            else np.zeros(got[leading].shape, int)
        )
        return Plane(got[leading], expected, wrong, tiles)

    def origin(self, label: str, index: tuple[int, ...]) -> Place | None:
        return self._tracked and self._tracked.stores.place(int(self._tracked.owners(label, index)))  # type: ignore[no-any-return]

    def first_nonfinite(self) -> Place | None:
        spoilt = {k: ~np.isfinite(widen(v)) for k, v in self._results.items()}
        if (
            not (self._is_torch and any(each.any() for each in spoilt.values()))
            or self._patience.stop
        ):
            return None
        from workbench.checks.origins.nonfinite import first_nonfinite

        return first_nonfinite(self._trial, self._kernel, spoilt)

    # Inside

    def steps(self, launch: int, program: int) -> Steps:
        from workbench.interpreter.stepping import Stepper

        self._again(stepper := Stepper(launch, program))
        return Steps(stepper.steps, stepper.is_whole)

    def lines(self) -> Steps:
        if not self._is_torch:
            return Steps([])
        from workbench.debugging.lines import Lines, function_of

        self._again(inside=(lines := Lines()))
        return Steps(lines.steps, lines.is_whole, tuple(map(function_of, lines.codes)))

    def arguments(self, launch: int) -> dict[str, Any]:
        self._again(seen := _Arguments(launch, self._subject.runner))
        return seen.found

    def conflicts(self) -> list[Conflict]:
        self._again(seen := _Conflicts())
        return seen.found


class _Arguments(Observer):
    def __init__(self, launch: int, runner: Any) -> None:
        self._left, self._runner, self.found = launch + 1, runner, dict[str, Any]()

    def begin(self, launch: Any) -> None:
        self._left -= 1
        if not self._left:
            self.found = {name: self._plain(each) for name, each in launch.named.items()}
            raise InterruptedError

    def _plain(self, value: Any) -> Any:
        if self._runner.is_array(value):
            return np.array(self._runner.to_host(value))
        if isinstance(value, tuple):
            return tuple(map(self._plain, value))
        value = getattr(value, "value", value)
        return value if value is None or isinstance(value, int | float | str) else str(value)


class _Conflicts(Observer):
    def __init__(self) -> None:
        self._launch, self.found = -1, list[Conflict]()

    def prepare(self, execution: Any) -> None:
        self._launch, execution.finds_races = self._launch + 1, True

    def end(self, execution: Any) -> None:
        for race in (each for each in execution.races if not each.is_harmless):
            ours, theirs = (
                Place(site.line, self._launch, execution.launch.program_at(program))
                for site, program in (
                    (race.site, race.program),
                    (race.other_site, race.other_program),
                )
            )
            message = execution.hazard_of(race).message
            self.found.append(Conflict(message, race.buffer.name, race.offset, (ours, theirs)))


def _launched(execution: Any, is_backward: bool) -> Launched:
    from workbench.debugging.lines import function_of

    launch, counts = execution.launch, execution.counts
    loaded, stored, dots = Counter[Any](), Counter[Any](), Counter[tuple[tuple[int, ...], str]]()
    for site in execution.code.sites:
        if site.sizes:
            dots[site.sizes, site.element] += int(counts["runs"][site.number])
        for buffer in (touched := execution.touched(site)):
            size = (
                int(counts["active"][site.number]) * dtype_of(site.element).itemsize // len(touched)
            )
            loaded[buffer] += size if site.kind is not Kind.WRITE else 0
            stored[buffer] += size if site.kind is not Kind.READ else 0
    lanes = int(counts["lanes"].sum())
    return Launched(
        launch.kernel,
        (*launch.grid, 1, 1)[:3],
        is_backward,
        launch.choice.words if launch.choice else "",
        [function_of(each.fn.__code__) for each in launch.source.reach.functions],
        [Traffic(b.name, b.size * b.itemsize, loaded[b], stored[b]) for b in execution.reached],
        1 - int(counts["active"].sum()) / lanes if lanes else 0.0,
        dict(+dots),
    )
