"""Running ops for a view, on threads that hold no lock and that nothing waits long for."""

import threading
from collections.abc import Callable
from typing import Any

from workbench.cards.model import Problem, Stack
from workbench.runtime import limits, looking
from workbench.runtime.cells import notebook
from workbench.runtime.locks import Lock
from workbench.views import parts

#: How long the view waits, and how long each call may take before it is stopped.
WAIT_SECONDS, LIMIT_SECONDS = 4.0, 20.0
#: The limit when the user has pressed a button.
ASKED_SECONDS = 120.0


class Runner:
    """For one place in a view, which shows the result of the latest work that it was given."""

    def __init__(self, show: Callable[[Any, Stack], None]) -> None:
        """`show` gets what the work returned, or None, and what it printed and raised."""
        self._show = show
        self._lock = Lock()
        #: The thread whose result is to be shown when it comes.
        self._awaited: threading.Thread | None = None

    def forget(self) -> None:
        self._awaited = None

    def run(self, op: str, work: Callable[[], object], seconds: float | None = None) -> None:
        outcome: list[tuple[Any, Stack]] = []
        restore, cells = looking.save_generators(), notebook.started

        def run() -> None:
            with looking.with_stand_ins(), limits.allowing(seconds or LIMIT_SECONDS):
                result = parts.attempt(work)
            if notebook.started == cells:  # Or it would take back what that cell has drawn.
                restore()
            with self._lock:
                outcome.append(result)
                if self._awaited is thread:
                    self._show(*result)

        thread = threading.Thread(target=run, name="workbench-view-run", daemon=True)
        self.forget()
        thread.start()
        thread.join(WAIT_SECONDS)
        with self._lock:
            if outcome:
                return self._show(*outcome[0])
            self._awaited = thread
            restore()
            late = f"[{op}] did not return within {WAIT_SECONDS:.0f} seconds, and is still running."
            self._show(None, Stack([Problem(late)]))
