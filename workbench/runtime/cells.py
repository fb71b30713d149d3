"""Which notebook cell is running. The IPython frontend keeps this up to date."""

import contextlib
import symtable
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.runtime.locks import Lock


@dataclass(eq=False)
class Cell:
    """One run of a cell."""

    text: str
    #: Some frontends send none, so it is only ever a hint.
    id: str | None
    namespace: dict[str, Any] | None
    #: Each of ipykernel's subshells runs cells on a thread of its own.
    thread: int = field(default_factory=threading.get_ident)

    def repeats(self, other: "Cell | None") -> bool:
        """Whether `other` is an earlier run of this cell, as far as can be told."""
        if other is None or other is self:
            return False
        return other.text == self.text or (self.id is not None and other.id == self.id)

    def contains(self, code: str) -> bool:
        return bool(code) and "".join(code.split()) in "".join(self.text.split())

    @cached_property
    def assigns(self) -> set[str]:
        try:
            symbols = symtable.symtable(self.text, "<cell>", "exec").get_symbols()
        except (SyntaxError, ValueError):
            return set()
        return {symbol.get_name() for symbol in symbols if symbol.is_assigned()}


class Notebook:
    def __init__(self) -> None:
        #: Magics such as %%capture run a cell inside a cell.
        self.running: list[Cell] = []
        self.started = 0
        #: Held to start a cell, and by background work that must not overlap one.
        self.gate = Lock()
        #: Called when a cell has ended and no other is running.
        self.after_cell: list[Callable[[], None]] = []
        #: Whether %autoreload is following all modules.
        self.autoreloads: Callable[[], bool] = lambda: False
        #: Connects to an IPython shell if there is one by now, and says whether there is.
        self.connect: Callable[[], bool] = lambda: False

    def current_cell(self) -> Cell | None:
        self.connect()
        running = self.running[::-1]
        mine = (cell for cell in running if cell.thread == threading.get_ident())
        return next(mine, running[0] if running else None)

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """Wait until no cell is running, and let none start. It is for a background thread."""
        while True:
            with self.gate:
                if not self.running:
                    yield
                    return
            time.sleep(0.05)

    def runs_beside(self, cell: Cell | None) -> bool:
        """Whether another thread is running a cell."""
        return cell is not None and any(other.thread != cell.thread for other in self.running[:])


notebook = Notebook()
