"""The dashboard's panel of ops."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from workbench.cards.model import Stack
from workbench.checks.running import check
from workbench.live import summaries
from workbench.live.op import Op
from workbench.live.workbench import Workbench
from workbench.runtime.basis import Basis
from workbench.runtime.program import Program
from workbench.timing.measuring import timeit
from workbench.views import parts, running, tasks
from workbench.views.playground import Start


class OpsPanel:
    def __init__(
        self, bench: Workbench, redraw: Callable[[], None], play: Callable[[Start], None]
    ) -> None:
        self._bench = bench
        #: The name of the op that this panel and the playground show.
        self.chosen: str | None = None
        self._shown: Program | None = None
        self._compared: object = None
        self._basis: Basis | None = None

        def choose() -> None:
            self.chosen = self._list.value
            redraw()

        self._search = parts.on_input(widgets.Text(placeholder="Search ops"), redraw)
        self._list = parts.on_input(widgets.Select(rows=14), choose)
        self._earlier = parts.on_input(widgets.Dropdown().add_class("wb-short"), redraw)
        self._card, self._source, self._diff = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self._differ = running.Runner(self._show_diff)
        self._task = tasks.Task(play)
        self._output = parts.Output(
            redraw, lambda: self._shown and bench._catalog.native.users(self._shown.name)
        )
        self._empty = parts.label("", "wb-remark")

        def act(action: Callable[[Op], object]) -> None:
            # On the op that is shown, which the list runs ahead of while a cell is running.
            if shown := self._shown:
                self._output.of(lambda: action(bench.registry[shown.name]) and None, "Working…")

        def task(text: str, tooltip: str, action: Callable[[Op], object]) -> widgets.Button:
            def start() -> None:
                if op := self._shown and bench.registry.get(self._shown.name):
                    self._task.start(op, action)

            return parts.button(text, tooltip, start)

        self._act, self._kernel = act, widgets.Dropdown()
        parts.on_input(self._kernel, lambda: act(lambda op: op.use(self._kernel.value)))
        self._switch = parts.row(parts.label("A plain call runs"), self._kernel)
        compare = self._compare = parts.row(parts.label("Compare with revision"), self._earlier)
        self._history = widgets.VBox([parts.heading("Revisions"), compare, self._diff])
        self._unregister = parts.Confirmation(
            "Unregister",
            "wb.registry.unregister(name)",
            "Drop it, with all its revisions?",
            lambda: act(lambda op: bench.registry.unregister(op.name)),
        )
        actions = parts.row(
            task("Check", "wb.check(op)", check),
            task("Time", "wb.timeit(op)", timeit),
            self._unregister.widget,
        )
        self._about = widgets.VBox([self._card, self._switch, actions])
        self._code = widgets.VBox([self._history, parts.heading("Source"), self._source])
        main = widgets.VBox(
            [self._empty, self._about, self._output.widget, self._task.widget, self._code]
        )
        side = widgets.VBox([self._search, self._list])
        self.widget = widgets.HBox([side.add_class("wb-side"), main.add_class("wb-main")])
        self.widget.add_class("wb-split")

    def choose(self, name: str) -> None:
        self.chosen = name
        with parts.drawing():
            self._search.value = ""

    def draw_list(self, names: list[str]) -> None:
        options, wanted = [], self._search.value.strip().lower()
        for name in names:
            lineage = self._bench._catalog.lineages[name]
            if program := lineage.current:
                state = ", ".join(summaries.state(lineage, program))
                if wanted in f"{name} {state}".lower():
                    options.append((f"{_shortened(name)} · {state}", name))
        parts.offer(self._list, options, self.chosen)
        self.chosen = self._list.value or (
            self.chosen if self.chosen in names else next(iter(names), None)
        )
        none_yet = "No ops yet. Define one with @wb.op, or wb.watch a folder."
        parts.show(self._empty, "" if options else "No op matches." if names else none_yet)

    def draw_op(self, op: Op | None) -> None:
        program = op._program() if op else None
        if changed := program is not self._shown:
            self._output.clear()  # It was about other code.
            self._task.clear()
            self._offer_rollback(program)
            self._differ.forget()
            self._unregister.ask(False)
        self._shown = program
        for part in (self._about, self._code):
            parts.reveal(part, op)
        if op is None or program is None:
            self._compared = self._basis = None
            return
        self._output.draw()
        self._task.draw()
        parts.show(self._card, op)
        parts.show(self._source, summaries.source_code(program))
        parts.offer(self._kernel, [(name, name) for name in program.backends], program.chosen)
        parts.reveal(self._switch, program.backends[1:])
        others = [each.number for each in reversed(op.revisions) if each.number != program.number]
        before = getattr(op._lineage.edited_from(program), "number", None)
        options = [(str(number), number) for number in others]
        parts.offer(self._earlier, options, before if changed else self._earlier.value)
        parts.reveal(self._history, others)
        compared = program, self._earlier.value
        if compared == self._compared and not self.is_outdated():
            return
        self._compared, self._basis = compared, Basis(op._lineage)
        if others:
            earlier = self._earlier.value
            self._differ.run(op.name, lambda: op.diff(earlier, program.number))

    def is_outdated(self) -> bool:
        return bool(self._basis and not self._basis.holds())

    def _offer_rollback(self, program: Program | None) -> None:
        """With a new button, since the second click of a double one is for the revision before."""

        def roll_back() -> None:
            if self._compare.children[-1] is button and program:
                parts.shield(self.widget)
                self._act(lambda op: op._program() is program and op.rollback(self._earlier.value))

        button, old = (
            parts.button("Roll back", "op.rollback(number)", roll_back),
            self._compare.children,
        )
        self._compare.children = [*old[:2], button]
        parts.discard(*old[2:])

    def _show_diff(self, diff: Any, problems: Stack) -> None:
        if self._basis:
            self._basis.note_run()
        parts.show(self._diff, diff._card().body if diff else problems)


def _shortened(name: str) -> str:
    """Long names often differ only at the end."""
    return name if len(name) <= 22 else f"{name[:10]}…{name[-11:]}"
