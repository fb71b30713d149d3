"""Checks and timings that the dashboard runs in the background."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from workbench import _native
from workbench.cards.model import Problem, Stack
from workbench.checks import progress
from workbench.checks.report import Report
from workbench.live.op import Op
from workbench.runtime import limits, looking
from workbench.runtime.basis import Basis
from workbench.runtime.cells import notebook
from workbench.views import parts, running
from workbench.views.playground import Start

#: A quick one is simply waited for.
WAIT_SECONDS = 1.0


class Task:
    """A place for the latest of them."""

    def __init__(self, play: Callable[[Start], None]) -> None:
        self._thread: threading.Thread | None = None
        #: What the op rested on when the result was made, and the call that failed then.
        self._basis: Basis | None = None
        self._failing: Any = None
        self._output, self._note = parts.Output(lambda: None, bool), widgets.HTML()
        self._cancel = parts.row(
            parts.button("Cancel", "Stop it", lambda: self.clear("Cancelled."))
        )
        self._open = parts.row(
            parts.button(
                "Open in playground",
                "The call that failed",
                lambda: play(self._failing),
            )
        )
        self._debug = parts.button("Debug", "report.debug()", self._open_debugger)
        self._open.children += (self._debug,)
        self._report: Any = None
        self._debugger = widgets.VBox()
        self.widget = widgets.VBox(
            [self._note, self._cancel, self._open, self._debugger, self._output.widget]
        )
        self.clear()

    def clear(self, words: str = "") -> None:
        thread, self._thread, self._basis, self._failing = self._thread, None, None, None
        if thread and thread.ident and thread.is_alive():
            _native.stop_kernels(thread.ident)
        self._show(words, Stack())

    def _open_debugger(self) -> None:
        if not self._debugger.children:
            debugger, remarks = parts.attempt(self._report.debug)
            parts.show(self._note, remarks)
            if debugger:
                debugger._open()
                self._debugger.children = [debugger]

    def start(self, op: Op, action: Callable[[Op], object]) -> None:
        if self._thread:
            return  # It is the second click of a double one.
        basis, restore, cells = Basis(op._lineage), looking.save_generators(), notebook.started

        def tell(words: str) -> None:
            if self._thread is not thread:
                raise KeyboardInterrupt
            self._output.put(f"{words}…", Stack())

        def run() -> None:
            progress.listener.set(tell)
            with looking.with_stand_ins(), limits.allowing(running.ASKED_SECONDS):
                result, remarks = parts.attempt(lambda: action(op))
            if notebook.started == cells:  # Or it would take back what that cell has drawn.
                restore()
            if self._thread is thread:
                self._thread, self._basis = None, basis
                basis.note_run()
                self._failing, self._report = _failing_call(op, result), result
                self._show("" if result is None else result, remarks)
                self.draw()

        thread = self._thread = threading.Thread(target=run, name="workbench-task", daemon=True)
        self._failing = None
        self._show("Working…", Stack())
        thread.start()
        thread.join(WAIT_SECONDS)

    def _show(self, result: Any, remarks: Stack) -> None:
        parts.show(self._note, "")
        parts.discard(*self._debugger.children)
        self._debugger.children = []
        self._output.widget.remove_class("wb-old")
        parts.reveal(self._cancel, self._thread)
        parts.reveal(self._open, self._failing)
        self._output.put(result, remarks)

    def draw(self) -> None:
        is_old = self._basis is not None and not self._basis.holds()
        words = "This result is out of date: something that the op uses has changed. Run it again."
        parts.show(self._note, Problem(words * is_old))
        (self._output.widget.add_class if is_old else self._output.widget.remove_class)("wb-old")


def _failing_call(op: Op, result: object) -> Start | None:
    if not (isinstance(result, Report) and result.failed):
        return None
    failure = result[result.failed[0]].failures[0]
    example = failure._as_example()
    kernel = failure._finding.kernel or ""
    return Start(op, example, op._lineage.examples, kernel) if example else None
