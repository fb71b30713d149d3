"""Tells the runtime when cells start and end, and applies watched edits between them."""

import sys
import threading
import weakref
from types import FrameType
from typing import Any

from workbench import _native, errors
from workbench.code import opening, samples
from workbench.loading import imported
from workbench.loading.following import followers
from workbench.runtime import catalog
from workbench.runtime.cells import Cell, notebook


class CellHooks:
    def __init__(self, shell: Any) -> None:
        self._shell = weakref.proxy(shell)
        self._by_thread = threading.local()
        opening.install()
        notebook.autoreloads = self._autoreloads
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        for info in _cells_on_the_stack():  # `import workbench` is usually itself in a cell.
            self._begin(info)

    @property
    def _running(self) -> list[tuple[Any, Cell]]:
        """IPython's description of each cell that this thread is running, and ours."""
        running: list[tuple[Any, Cell]] = vars(self._by_thread).setdefault("running", [])
        return running

    def _autoreloads(self) -> bool:
        magics = self._shell.magics_manager.registry.get("AutoreloadMagics")
        return bool(magics and magics._reloader.enabled and magics._reloader.check_all)

    def _before(self, info: Any) -> None:
        depth = len(_cells_on_the_stack())
        while len(self._running) >= max(depth, 1):  # An interrupt can keep `_after` from running.
            self._end(failed=True)
        self._begin(info)
        _native.rearm_signals()  # The kernel has just set its own handler for Ctrl-C.
        if len(self._running) > 1:
            return
        if notebook.runs_beside(self._running[0][1]):
            if any(follower.is_due() for follower in followers):
                print("workbench: edits wait until no other cell is running", file=sys.stderr)
            return
        for follower in list(followers):
            follower.catch_up()
            news, problems = follower.report()
            if news:
                _end_in_every_workbench(
                    None, failed=False
                )  # A cell's op may use what was reloaded.
            print(news, end="")
            print(problems, end="", file=sys.stderr)

    def _after(self, result: Any) -> None:
        # It is also called for empty cells, which `_before` is not, and with None after a crash.
        if self._running and (result is None or result.info is self._running[-1][0]):
            self._end(failed=result is None or not result.success)
            if sys.modules["IPython"].version_info < (8, 15):  # Its tracebacks leave notes out.
                for note in getattr(result and result.error_in_exec, "__notes__", ()):
                    print(note, file=sys.stderr)
            for listener in () if notebook.running else tuple(notebook.after_cell):
                listener()

    def _begin(self, info: Any) -> None:
        text = getattr(info, "transformed_cell", None) or info.raw_cell
        cell = Cell(text, getattr(info, "cell_id", None), self._shell.user_global_ns)
        while True:
            try:
                with notebook.gate:
                    notebook.running.append(cell)
                    notebook.started += 1
                    samples.Occasions.note()
                break
            except KeyboardInterrupt:  # The user is tired of waiting for a background reload.
                for follower in list(followers):
                    follower.interrupt()
        self._running.append((info, cell))

    def _end(self, *, failed: bool) -> None:
        _, cell = self._running.pop()
        try:
            imported.note_new()
            _end_in_every_workbench(cell, failed=failed)
        finally:
            notebook.running.remove(cell)


def _cells_on_the_stack() -> list[Any]:
    infos: list[Any] = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_name == "run_cell_async" and not frame.f_locals.get("silent"):
            infos[:0] = [frame.f_locals["info"]] if "info" in frame.f_locals else []
        frame = frame.f_back
    return infos


def _end_in_every_workbench(cell: Cell | None, *, failed: bool) -> None:
    warnings = [m for each in list(catalog.CATALOGS) for m in each.end_cell(cell, failed=failed)]
    for message in warnings:
        errors.warn(message)
