"""A progress bar for a run that is not over at once. It leaves nothing behind."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Self

from workbench.checks.findings import Finding
from workbench.runtime.cells import notebook

DELAY = 0.5
_STAGES = 5
_WIDGET = "application/vnd.jupyter.widget-view+json"
#: A picture of one clear pixel, which nbval does not compare either.
_NOTHING = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)

#: Set by a view, which then gets the stage in words, often, and may raise to stop the run.
listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


class Progress:
    def __init__(self, title: str, tell: Callable[[str], None] | None = None) -> None:
        """`tell` gets the words in place of a bar."""
        self._title, self._tell, self.cases = title, tell or listener.get(), 0
        self._done, self._stage, self._failure = 0, "trying the examples", ""
        # A thread's output would land in whichever cell is running.
        is_shown = threading.current_thread() is threading.main_thread() and not self._tell
        self._due = time.monotonic() + DELAY if is_shown or self._tell else float("inf")
        self._due -= DELAY if self._tell else 0
        self._bar: Any = None
        self._display: Any = None

    def begin(self, stage: str) -> None:
        self._done, self._stage = min(self._done + 1, _STAGES - 1), stage
        self.tick()

    def show(self, failure: Finding) -> None:
        """Show the first failure while the search goes on."""
        if not self._failure:
            self._failure = f"{failure.check} fails: {failure.message.splitlines()[0]}"
            self._due = (
                min(self._due, time.monotonic())
                if self._bar is not None or self._tell
                else self._due
            )
            self.tick()

    def tick(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + 0.2
        words = self._failure or f"{self._stage}{f', {self.cases} cases' if self.cases else ''}"
        if self._tell:
            return self._tell(f"{self._title}: {words}")
        self._bar = self._open() if self._bar is None else self._bar
        self._bar.n = self._done
        self._bar.set_postfix_str(words)

    def _open(self) -> Any:
        from tqdm import tqdm

        options: dict[str, Any] = {"desc": self._title, "total": _STAGES, "leave": False}
        options["bar_format"] = "{desc} {bar:10} [{elapsed}{postfix}]"
        if not (notebook.connect() and _is_a_kernel()):
            return tqdm(**options, disable=None)  # Only on a terminal, and not in a log.
        from IPython.display import display
        from ipywidgets import Label

        self._label = label = Label()
        # With no text form, which nbval would compare although it depends on timing.
        view = {"model_id": label.model_id, "version_major": 2, "version_minor": 0}
        self._display = display({_WIDGET: view}, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        line = SimpleNamespace(write=lambda text: setattr(label, "value", text.strip()), flush=bool)
        return tqdm(**options, file=line, ascii=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._display:
            # JupyterLab would keep the widget in the notebook if nothing took its place.
            self._display.update({"image/png": _NOTHING}, raw=True)
            for widget in (self._label.layout, self._label.style, self._label):
                widget.close()


def _is_a_kernel() -> bool:
    from IPython.core.getipython import get_ipython

    return hasattr(get_ipython(), "kernel")
