"""`wb.playground(op)`: an op's results and gradients, plotted as its arguments are moved."""

import contextlib
import functools
from typing import Any, NamedTuple

import ipywidgets as widgets
import numpy as np

from workbench.calls.samples import sample_examples
from workbench.cards.model import Card, Code, Problem, Stack
from workbench.code.digests import digest
from workbench.errors import CallError
from workbench.hosted.defining import as_op
from workbench.live.op import Op
from workbench.runtime.basis import Basis
from workbench.runtime.examples import Example
from workbench.runtime.locks import Lock
from workbench.runtime.program import Program
from workbench.schema.spec import Spec
from workbench.views import comparing, controls, live, parts, running
from workbench.views.comparing import GIVEN, ONES, RANDOM, Compared, Setting

# Past this many elements, a slider reports only when it is let go.
_LARGE = 2**20


class Start(NamedTuple):
    """A call to use in place of an op's examples, until those change."""

    op: Op
    example: Example
    examples: list[Example]
    #: The kernel to run, if not the one that calls run.
    kernel: str = ""


def playground(op: Any, args: Any = None, attrs: dict[str, Any] | None = None) -> Any:
    """Return a widget that plots an op's outputs and gradients, with controls for its arguments.

    It starts from the op's latest example, lays an earlier revision over the current one, and
    runs again after an edit. There is one for each op, so asking again costs nothing.

    Parameters
    ----------
    op : Op, or any target that `wb.check` takes
    args, attrs : optional
        A call to start from, in place of an example.
    """
    op = as_op("playground", op, args, attrs)
    op._program()
    start = None
    if args is not None or attrs is not None:
        start = Start(op, sample_examples("playground", op, args, attrs)[-1], op._lineage.examples)
    if view := live._views.get(op):
        view._panel.open(start)
    return live.open_view(op) or Playground(op, start)


class Playground(live.View):
    def __init__(self, op: Op, start: Start | None) -> None:
        self._op, self._panel = op, PlaygroundPanel()
        self._panel.open(start)
        super().__init__(op._bench, op, parts.label(op.name, "wb-title"), self._panel.widget)
        self._open()

    def _card(self) -> Card:
        return self._op._card()._replace(kind="playground of")

    def _forget(self) -> None:
        self._panel.forget()

    def _is_outdated(self) -> bool:
        return self._panel.is_outdated()

    def _draw(self, *, idle: bool) -> None:
        if idle:
            self._panel.draw(self._op)


class PlaygroundPanel:
    def __init__(self, *above_controls: Any) -> None:
        self._lock = Lock()
        self._op: Op | None = None
        self._start: Start | None = None
        #: The kernel that was picked, or nothing for the one that calls run.
        self._picked = ""
        self._basis: Basis | None = None
        self._compared: Compared | None = None
        self._problems = Stack()
        self._drawn: tuple[Any, ...] = None, None
        self._program: Program | None = None
        self._before: Program | None = None
        #: The example that the controls were made from.
        self._example: Example | None = None
        self._has_example = False
        #: By all that each was made from, so that an edit leaves the others as they are.
        self._controls: dict[object, controls.Control] = {}
        self._headings = parts.heading("Inputs"), parts.heading("Attributes")
        self._form = widgets.VBox(self._headings)
        self._runner = running.Runner(self._show)
        rerun = functools.partial(self._run, running.ASKED_SECONDS)
        again = parts.row(parts.button("Run again", "With a longer time limit", rerun))
        self._rival = parts.on_input(widgets.Dropdown(), lambda: self.draw(self._drawn[0]))
        self._upstream = parts.on_input(widgets.Dropdown(), self._run)
        self._kernel = parts.on_input(widgets.Dropdown(), self._pick)
        self._indices = parts.Indices(self._paint)
        self._choices = [
            parts.row(parts.label(words), choice.add_class("wb-fill"))
            for words, choice in (
                ("Compare with", self._rival),
                ("Upstream gradient", self._upstream),
                ("Kernel", self._kernel),
            )
        ]
        side = widgets.VBox([*above_controls, self._form, *self._choices, again])
        self._plot = widgets.Image(format="png", width=comparing.WIDTH).add_class("wb-plot")
        self._remarks = widgets.HTML()
        parts.reveal(self._plot, False)
        results = widgets.VBox([self._indices.widget, self._plot, self._remarks]).add_class(
            "wb-main"
        )
        self.widget = widgets.HBox([side.add_class("wb-controls"), results]).add_class("wb-split")

    def forget(self) -> None:
        self._drawn = (*self._drawn[:2], None)

    def open(self, start: Start | None) -> None:
        self._start, self._picked = start, start.kernel if start else ""

    def is_outdated(self) -> bool:
        return bool(self._basis and not self._basis.holds())

    def _pick(self) -> None:
        self._picked = self._kernel.value
        self.draw(self._drawn[0])

    def draw(self, op: Op | None) -> None:
        """Run the op, unless nothing has changed that the plot came from."""
        with self._lock:
            program = op._lineage.current if op else None
            examples, start = op._lineage.examples if op else [], self._start
            if start and start.op is op and start.examples == examples:
                examples = [start.example]
            elif start or self._drawn[0] is not op:
                self.open(None)
            before = self._offer_rivals(op, program) if op and program else None
            snapshot = program.fingerprint.snapshot if program else None
            drawn = op, program, snapshot, examples, before, self._kernel.value
            if drawn == self._drawn and not self.is_outdated():
                return None
            self._basis = Basis(op._lineage) if op and program else None
            self._drawn, self._has_example = drawn, bool(examples)
            if op and program and program.definition.hosting:
                op, problems = parts.attempt(functools.partial(_twin, program, before, examples))
                if op is None:
                    return self._show(None, problems)
                *earlier, program = op._lineage.history
                before, examples = next(iter(earlier), None), op._lineage.examples
            self._op, self._program, self._before = op, program, before
            self._arrange(self._make_controls(program, examples) if program else {})
            self._run()

    def _offer_rivals(self, op: Op, program: Program) -> Program | None:
        others = {
            each.number: each for each in reversed(op._lineage.history) if each is not program
        }
        usual = getattr(comparing.usual_rival(op._lineage, program), "number", 0)
        options = [("no revision", 0), *((f"revision {number}", number) for number in others)]
        parts.offer(self._rival, options, self._rival.value if program is self._drawn[1] else usual)
        parts.reveal(self._choices[0], others)
        parts.reveal(self._choices[1], "backward" in program.capabilities)
        kernels = [("the one that calls run", ""), *((name, name) for name in program.backends)]
        parts.offer(self._kernel, kernels, self._picked)
        parts.reveal(self._choices[2], program.backends[1:])
        return others.get(self._rival.value)

    def _make_controls(
        self, program: Program, examples: list[Any]
    ) -> dict[object, controls.Control]:
        schema, origin = program.definition.schema, None
        inputs: list[Any] = [None] * len(schema.inputs)
        values = tuple(map(controls.first_value, schema.attributes))
        last, self._example = self._example, None
        for example in reversed(examples):
            with contextlib.suppress(CallError):  # It may be from an older signature.
                (inputs, values), origin = program.binder.bind(*example.arguments()), example.digest
                self._example = example
                break
        kinds = ([GIVEN] if self._example and self._example.upstream else []) + [RANDOM, ONES]
        is_new = kinds[0] == GIVEN and not (last and last.digest == origin)
        parts.offer(
            self._upstream, [(k, k) for k in kinds], GIVEN if is_new else self._upstream.value
        )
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
            pairs = list(
                zip(program.definition.schema.attributes, given[len(inputs) :], strict=True)
            )
            named = self._example._kwargs if self._example else {}
            setting = Setting(
                inputs,
                {a.name: value for a, value in pairs},
                {a.name for a, v in pairs if a.name not in named and repr(v) == repr(a.default)},
                self._upstream.value,
                self._example.upstream if self._example else (),
                self._kernel.value or None,
            )
            work = functools.partial(comparing.compare, op, program, self._before, setting)
            self._runner.run(op.name, work, seconds)

    def _show(self, compared: Compared | None, problems: Stack) -> None:
        op = self._drawn[0]
        if (
            op
            and not (compared or self._has_example)
            and any(type(p) is Problem and p.text for p in problems)
        ):
            problems = _advice(op, problems)
        if self._basis:
            self._basis.note_run()
        self._compared, self._problems = compared, problems
        self._indices.offer(compared.leading_shape() if compared else ())
        self._paint()

    def _paint(self) -> None:
        compared = self._compared
        drawn, failures = parts.attempt(lambda: compared and compared.picture(self._indices.value))
        png, remarks = drawn or (None, [])
        parts.show(self._remarks, Stack([*failures, *remarks, *self._problems]))
        self._plot.value = png or b""
        parts.reveal(self._plot, png)

    def _pace(self, elements: int) -> None:
        for control in self._controls.values():
            for widget in control.widget.children:
                if widget.has_trait("readout"):
                    widget.continuous_update = elements < _LARGE


def _advice(op: Op, problems: Stack) -> Stack:
    errors = (each.text.splitlines() for each in problems if type(each) is Problem and each.text)
    said = next(line for line in reversed(next(errors)) if not line.startswith((" ", "in op ")))
    names = ", ".join(
        name for name, p in op.__signature__.parameters.items() if p.default is p.empty
    )
    words = (
        f"{op.name} has no example, and does not take the inputs that were guessed. Set their "
        f"shapes and dtypes here, or give it one: {op.name}.example({names})."
    )
    return Stack([words, Code(said)])


def _twin(program: Program, before: Program | None, examples: list[Example]) -> Any:
    hosting = program.definition.hosting
    example = examples[-1] if examples else hosting.guess_example()
    with contextlib.suppress(CallError):  # The revision before may take other arguments.
        if before and before.definition.hosting:
            return hosting.twin_op([before, program], example)
    return hosting.twin_op([program], example)
