"""`wb.playground(op)`: an op's results and gradients, plotted as its arguments are moved."""

import contextlib
import functools
from typing import Any, NamedTuple

import ipywidgets as widgets
import numpy as np

from workbench.cards.model import Card, Stack
from workbench.checks.samples import sample_calls
from workbench.checks.subject import Run, holder_arguments
from workbench.code.digests import digest
from workbench.errors import CallError
from workbench.hosted.defining import as_op
from workbench.live import trials
from workbench.live.op import Op
from workbench.runtime.examples import Example
from workbench.runtime.locks import Lock
from workbench.runtime.program import Program
from workbench.schema.arrays import copied
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Ports
from workbench.schema.spec import Spec
from workbench.views import controls, live, parts, running

# Past this many elements, a slider reports only when it is let go.
_LARGE = 2**20
_WIDTH = 660


def playground(op: Any, args: Any = None, attrs: dict[str, Any] | None = None) -> Any:
    """Return a widget that plots an op's outputs and gradients, with controls for its arguments.

    It starts from the op's latest example, lays the previous revision over the current one, and
    runs again after an edit. There is one for each op, so asking again costs nothing.

    Parameters
    ----------
    op : Op, or any target that `wb.check` takes
    args, attrs : optional
        A call to start from, in place of an example.
    """
    op = as_op("playground", op, args, attrs)
    op._program()
    start = (
        None if args is None and attrs is None else sample_calls("playground", op, args, attrs)[-1]
    )
    if view := live._views.get(op):
        view._panel.start = start
    return live.open_view(op) or Playground(op, start)


class Playground(live.View):
    def __init__(self, op: Op, start: Example | None) -> None:
        self._op, self._panel = op, PlaygroundPanel()
        self._panel.start = start
        super().__init__(op._bench, op, parts.label(op.name, "wb-title"), self._panel.widget)
        self._open()

    def _card(self) -> Card:
        return self._op._card()._replace(kind="playground of")

    def _forget(self) -> None:
        self._panel.forget()

    def _draw(self, *, idle: bool) -> None:
        if idle:
            self._panel.draw(self._op)


class PlaygroundPanel:
    def __init__(self, *above_controls: Any) -> None:
        self._lock = Lock()
        self._op: Op | None = None
        #: A call to use in place of the op's examples.
        self.start: Example | None = None
        self._drawn: object = ()
        self._program: Program | None = None
        #: By all that each was made from, so that an edit leaves the others as they are.
        self._controls: dict[object, controls.Control] = {}
        self._headings = parts.heading("Inputs"), parts.heading("Attributes")
        self._form = widgets.VBox(self._headings)
        self._runner = running.Runner(self._show)
        rerun = functools.partial(self._run, running.ASKED_SECONDS)
        again = parts.row(parts.button("Run again", "After changing data that it reads", rerun))
        side = widgets.VBox([*above_controls, self._form, again]).add_class("wb-controls")
        self._plot = widgets.Image(format="png", width=_WIDTH).add_class("wb-plot")
        self._remarks = widgets.HTML()
        parts.reveal(self._plot, False)
        results = widgets.VBox([self._remarks, self._plot]).add_class("wb-main")
        self.widget = widgets.HBox([side, results]).add_class("wb-split")

    def forget(self) -> None:
        self._drawn = ()

    def draw(self, op: Op | None) -> None:
        """Run the op, unless neither it nor its examples have changed."""
        with self._lock:
            program = op._lineage.current if op else None
            examples = [kept.example for kept in op._lineage.examples] if op else []
            examples = [self.start] if self.start else examples
            drawn = op, program, program.fingerprint.snapshot if program else None, examples
            if drawn != self._drawn:
                self._drawn = drawn
                if op and program and program.definition.hosting:
                    op, problems = parts.attempt(functools.partial(_twin, op, program, examples))
                    if op is None:
                        return self._show(None, problems)
                    program, examples = op._lineage.current, [op._lineage.examples[0].example]
                self._op, self._program = op, program
                self._arrange(self._make_controls(program, examples) if program else {})
                self._run()

    def _make_controls(
        self, program: Program, examples: list[Any]
    ) -> dict[object, controls.Control]:
        schema, origin = program.definition.schema, None
        inputs: list[Any] = [None] * len(schema.inputs)
        values = tuple(map(controls.first_value, schema.attributes))
        for example in reversed(examples):
            with contextlib.suppress(CallError):  # It may be from an older signature.
                (inputs, values), origin = program.binder.bind(*example.arguments()), example.digest
                break
        first = next((port[0] for port in inputs if port), np.empty(64, np.float32))
        rank, beside = first.ndim, Spec(first.shape[-1:], first.dtype)  # It broadcasts with that.
        made, old = {}, self._controls
        for port, arrays in zip(schema.inputs, inputs, strict=True):
            key: object = program.name, port.name, port.arity, origin
            made[key] = old.get(key) or controls.for_input(port, arrays, beside, self._run)
        for a, value in zip(schema.attributes, values, strict=True):
            key = program.name, a.name, a.type.text, digest(value).text, rank
            made[key] = old.get(key) or controls.for_attribute(a, value, rank, self._run)
        return made

    def _arrange(self, made: dict[object, controls.Control]) -> None:
        gone = [control.widget for key, control in self._controls.items() if key not in made]
        rows = [control.widget for control in made.values()]
        count = len(self._program.definition.schema.inputs) if self._program else 0
        self._controls = made
        self._form.children = [self._headings[0], *rows[:count], self._headings[1], *rows[count:]]
        for heading, below in zip(self._headings, (rows[:count], rows[count:]), strict=True):
            parts.reveal(heading, below)
        parts.discard(*gone)

    def _run(self, seconds: float | None = None) -> None:
        with self._lock:
            op, program = self._op, self._program
            given, problems = parts.attempt(lambda: [c.read() for c in self._controls.values()])
            self._runner.forget()
            if op is None or program is None:
                gone = "The op is no longer registered." if op else "There is no op to play with."
                return self._show(None, Stack([gone]))
            if given is None:
                return self._show(None, problems)
            inputs = given[: len(program.definition.schema.inputs)]
            self._pace(sum(array.size for port in inputs for array in port))
            self._runner.run(op.name, lambda: _compare(op, program, given), seconds)

    def _show(self, compared: "_Compared | None", problems: Stack) -> None:
        png, failures = parts.attempt(compared.picture) if compared else (None, Stack())
        remarks = compared.remarks if compared else []
        parts.show(self._remarks, Stack([*problems, *failures, *remarks]))
        self._plot.value = png or b""
        parts.reveal(self._plot, png)

    def _pace(self, elements: int) -> None:
        for control in self._controls.values():
            for widget in control.widget.children:
                if widget.has_trait("readout"):
                    widget.continuous_update = elements < _LARGE


def _twin(op: Op, program: Program, examples: list[Example]) -> Any:
    hosting, before = program.definition.hosting, op._lineage.before(program)
    example = examples[-1] if examples else hosting.guess_example()
    with contextlib.suppress(CallError):  # The revision before may take other arguments.
        if before and before.definition.hosting:
            return hosting.twin_op([before, program], example)
    return hosting.twin_op([program], example)


class _Compared(NamedTuple):
    #: By revision, the arrays to plot.
    runs: dict[str, dict[str, Array]]
    first_input: tuple[str, Array] | None
    remarks: Stack

    def picture(self) -> bytes | None:
        if not next(iter(self.runs.values())):
            self.remarks.append("The op gives nothing to plot.")
            return None
        from workbench.views.plots import plot  # Matplotlib is slow to import.

        return plot(self.runs, self.first_input, _WIDTH)


def _compare(op: Op, program: Program, given: list[Any]) -> _Compared:
    """Run the revision, and the one before it, on the controls' values."""
    schema, remarks = program.definition.schema, Stack()
    inputs: Ports[Array] = given[: len(schema.inputs)]
    names = [attribute.name for attribute in schema.attributes]
    attributes = dict(zip(names, given[len(inputs) :], strict=True))
    run = functools.partial(_results, op, program, inputs, attributes, remarks)
    runs = {f"revision {program.number}": trials.attempt(program, run, again=True)}
    if before := op._lineage.before(program):
        known = {a.name for a in before.definition.schema.attributes}
        theirs = {name: value for name, value in attributes.items() if name in known}
        run = functools.partial(_results, op, before, inputs, theirs, Stack(), program)
        try:
            runs[f"revision {before.number}"] = trials.attempt(before, run)
        except Exception as error:
            remarks.append(f"Revision {before.number} is left out: {type(error).__name__}: {error}")
    ports = zip(schema.inputs, inputs, strict=True)
    return _Compared(runs, next(((p.name, port[0]) for p, port in ports if port), None), remarks)


def _results(
    op: Op,
    program: Program,
    inputs: Ports[Array],
    attributes: dict[str, Any],
    remarks: Stack,
    called_as: Program | None = None,
) -> dict[str, Array]:
    """The outputs, and the gradients of their sum. A fresh holder keeps the user's state out."""
    schema = program.definition.schema
    holder = op._lineage.open_holder(holder_arguments(op), program, listed=False)
    given = copied(inputs) if schema.mutates else inputs
    args, kwargs = (called_as or program).definition.schema.arguments(given, attributes)
    run = Run(schema, *holder.observe(args, kwargs, None)[1:])
    results = run.results()
    if "backward" in program.capabilities:
        ones = [
            [np.ones_like(y) if is_inexact(y.dtype) else None for y in port] for port in run.outputs
        ]
        try:
            results |= run.gradients(run.inputs, ones)
        except Exception as error:
            remarks.append(parts.explain(error))
    return {name.removeprefix("the ").replace("'", ""): array for name, array in results.items()}
