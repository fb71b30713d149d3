"""`wb.debug` and `wb.Debugger`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from workbench.calls.samples import runner_for
from workbench.cards.model import Card, Code, Problem, Stack
from workbench.checks import reproducer
from workbench.checks.report import Failure
from workbench.checks.running import subject_of
from workbench.checks.subject import Subject
from workbench.debugging import wording
from workbench.debugging.inspection import Inspection, Launch, Origin
from workbench.debugging.session import Session
from workbench.errors import WorkbenchError
from workbench.runtime.examples import REFERENCE
from workbench.views import live, parts


def debug(
    op: Any,
    args: Any = None,
    attrs: Mapping[str, Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
) -> "Debugger":
    """Look inside one call: who stored each element, and each variable line by line.

    The call and its backward pass run in another process, and again after each edit.

    Parameters
    ----------
    op : Op, or any target that `wb.check` takes
    args, attrs : optional
        By default, the op's latest example.
    reference : callable, optional
        By default, the op's own.

    Returns
    -------
    Debugger
    """
    subject, origin = subject_of("debug", op, args, attrs, reference)
    return Debugger(Inspection(subject, origin.target, reference))


def debugger_of(origin: reproducer.Origin, failure: Failure) -> "Debugger":
    """It runs the op as it is now, which may have been edited since the check."""
    runner, call, finding = failure._runner, failure._call, failure._finding
    assert runner
    op, target = runner.op, origin.target
    reference = (
        op._catalog.notes(op._lineage).get(REFERENCE)
        if origin.reference is None
        else origin.reference
    )
    subject = Subject(
        runner_for(op, op._program(), reference), [], None, origin.rtol, origin.atol, gpu=origin.gpu
    )
    inspection = Inspection(
        subject,
        target,
        origin.reference,
        call,
        finding.kernel,
        failure._seed,
        failure._scales,
        failure._is_example,
    )
    return Debugger(inspection, finding.key)


class Debugger(live.View):
    """One call of an op, as a widget and as text. `wb.debug` and `report.debug` return one."""

    def __init__(self, inspection: Inspection, result: str = "") -> None:
        """`result` is the label of the one to show first."""
        self._inspection, self._first = inspection, result
        inspection.refresh()
        inspection.overview  # noqa: B018 (The call runs now, on the data as it is.)
        self._said, self._body = widgets.HTML(), widgets.VBox()
        self._panels: Any = None
        self._drawn = 0
        title = parts.label(f"Debugger of {inspection.subject.name}", "wb-title")
        super().__init__(
            inspection.subject.runner.op._bench, object(), title, self._said, self._body
        )

    @property
    def launches(self) -> list[Launch]:
        """The Triton launches of the forward and then the backward pass."""
        self._inspection.refresh()
        return list(map(self._inspection.launch, range(len(self._inspection.overview.launches))))

    def origin(self, index: Any, output: int | str = 0) -> Origin | None:
        """Return who last stored that element, or None if no kernel did.

        `output` counts the outputs, then any inputs that were written to, and then the gradients.
        The result has `launch`, `program`, `line` and `source`.
        """
        (inspection := self._inspection).refresh()
        return inspection.origin_at(
            inspection.ask(Session.origin, *inspection.element(index, output))
        )

    @property
    def first_nonfinite(self) -> Origin | None:
        """The first step that made a NaN or an infinity which reaches a result, or None."""
        (inspection := self._inspection).refresh()
        return (
            inspection.origin_at(inspection.ask(Session.first_nonfinite))
            if inspection.overview.results
            else None
        )

    def close(self) -> None:
        """End its worker, and free its widgets."""
        if self.comm is not None:
            self._inspection.close()
        super().close()

    def _card(self) -> Card:
        self._inspection.refresh()
        return wording.card(self._inspection)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Nothing is drawn until it is shown, so a script pays only for what it asks."""
        if self.comm and not self._panels:
            self._open()
        return super()._repr_mimebundle_(**options)

    def _is_outdated(self) -> bool:
        return self._drawn != self._inspection.generation or self._inspection.is_outdated()

    def _act(self, action: Callable[[], object]) -> Callable[[], None]:
        """An error in a handler would otherwise go to a log that nobody sees."""

        @functools.wraps(action)
        def act() -> None:
            try:
                action()
            except WorkbenchError as error:
                parts.show(self._said, Problem(str(error)))

        return act

    def _draw(self, *, idle: bool) -> None:
        if idle:
            if self._is_outdated():
                self._body.add_class("wb-old")
            self._act(self._follow_edit)()

    def _follow_edit(self) -> None:
        (inspection := self._inspection).refresh()
        if self._drawn == inspection.generation:
            return
        is_first, self._drawn = not self._panels, inspection.generation
        if is_first:
            from workbench.views.debugger.program import ProgramPanel
            from workbench.views.debugger.results import ResultsPanel

            program = ProgramPanel(inspection, self._act)
            self._panels = program, ResultsPanel(inspection, self._act, program.open)
            self._body.children = [each.widget for each in reversed(self._panels)]
        program, results = self._panels
        parts.show(self._said, Stack([Code(inspection.spell_call()), *wording.verdict(inspection)]))
        if not is_first:
            program.open()
        results.open(self._first)
        if is_first and ((place := self._trouble()) or not program.is_open):
            program.open(place)
        self._body.remove_class("wb-old")

    def _trouble(self) -> Any:
        """Return the place of a fault, of a race or of the first NaN."""
        inspection, overview = self._inspection, self._inspection.overview
        races = inspection.ask(Session.conflicts) if overview.launches else []
        first = inspection.ask(Session.first_nonfinite) if overview.results else None
        return overview.stop or (races[0].places[0] if races else first)
