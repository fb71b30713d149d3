"""Tells the runtime when cells start and end, and applies watched edits between them."""

import sys
import weakref
from types import FrameType
from typing import Any

from workbench.loading.following import followers
from workbench.runtime import catalog
from workbench.runtime.cells import Cell, notebook


class CellHooks:
    def __init__(self, shell: Any) -> None:
        self._shell = weakref.proxy(shell)
        #: IPython's description of each running cell, and ours.
        self._running: list[tuple[Any, Cell]] = []
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        for info in _cells_on_the_stack():  # `import workbench` is usually itself in a cell.
            self._begin(info)

    def _before(self, info: Any) -> None:
        depth = len(_cells_on_the_stack())
        while len(self._running) >= max(depth, 1):  # An interrupt can keep `_after` from running.
            self._end(failed=True)
        self._begin(info)
        if len(self._running) > 1:
            return
        for follower in list(followers):
            follower.catch_up()
            news, problems = follower.report()
            if news:
                catalog.end_cell(None, failed=False)  # A cell's op may use what was reloaded.
            print(news, end="")
            print(problems, end="", file=sys.stderr)

    def _after(self, result: Any) -> None:
        # It is also called for empty cells, which `_before` is not, and with None after a crash.
        if self._running and (result is None or result.info is self._running[-1][0]):
            self._end(failed=result is None or not result.success)
            for listener in () if self._running else tuple(notebook.after_cell):
                listener()

    def _begin(self, info: Any) -> None:
        text = getattr(info, "transformed_cell", None) or info.raw_cell
        cell = Cell(text, getattr(info, "cell_id", None), self._shell.user_global_ns)
        while True:
            try:
                with notebook.gate:
                    notebook.running.append(cell)
                break
            except KeyboardInterrupt:  # The user is tired of waiting for a background reload.
                for follower in list(followers):
                    follower.interrupt()
        self._running.append((info, cell))

    def _end(self, *, failed: bool) -> None:
        _, cell = self._running.pop()
        try:
            catalog.end_cell(cell, failed=failed)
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
