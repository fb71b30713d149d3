"""Keeping open views up to date: at the end of each cell, and from one thread in between."""

import logging
import threading
import time
from typing import Any

import ipywidgets as widgets

from workbench.cards.model import Card
from workbench.cards.shown import Shown
from workbench.live.workbench import Workbench
from workbench.runtime.cells import notebook
from workbench.views import parts

# Calls are not events, so their counts are looked at this often.
_POLL_SECONDS = 1.0
# After a redraw, so that a burst of events costs few of them.
_REST_SECONDS = 0.05


class View(Shown, widgets.VBox):  # type: ignore[misc]
    """A widget that follows a workbench until either is closed."""

    def __init__(self, bench: Workbench, subject: object, *children: Any) -> None:
        super().__init__([widgets.HTML(parts.STYLE).add_class("wb-style"), *children])
        self.add_class("wb").add_class("tex2jax_ignore").add_class("mathjax_ignore")
        self._bench, self._subject = bench, subject
        self._due = threading.Event()
        self._unsubscribe = bench._catalog.events.subscribe(self._wake)

    def _card(self) -> Card:
        """What stands for it where widgets cannot be shown."""
        raise NotImplementedError

    def _draw(self, *, idle: bool) -> None:
        """Unless `idle`, a cell is running, and it must neither use an op nor run one."""
        raise NotImplementedError

    def _forget(self) -> None:
        """Have the next drawing run the op, even if nothing seems to have changed."""
        raise NotImplementedError

    def _poll(self) -> None:
        """Draw what changes without an event."""

    def _is_outdated(self) -> bool:
        """True if data has changed that a result on show came from, which is no event."""
        raise NotImplementedError

    def _open(self) -> None:
        self._draw(idle=True)
        _views[self._subject] = self
        _start_following()

    def _wake(self) -> None:
        self._due.set()
        _woken.set()

    def _follow(self, *, idle: bool) -> None:
        if self._bench._catalog.closed:
            return self.close()
        if not (self._due.is_set() or (idle and self._is_outdated())):
            return self._poll()
        self._due.clear()  # What has to wait for a running cell is drawn at its end.
        self._draw(idle=idle)

    def close(self) -> None:
        """Stop following, and free every widget in it."""
        if self.comm is not None:
            if _views.get(self._subject) is self:
                del _views[self._subject]
            self._unsubscribe()
            parts.discard(*self.children, self.layout)
            super().close()

    # ipywidgets 7 would show itself through this, with no static form.
    _ipython_display_ = None

    def _repr_mimebundle_(self, **options: Any) -> Any:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        static = {"text/plain": repr(self), "text/html": self._repr_html_()}
        return static | ({"application/vnd.jupyter.widget-view+json": view} if self.comm else {})


_views: dict[object, View] = {}
_woken = threading.Event()
_thread: threading.Thread | None = None


def open_view(subject: object) -> View | None:
    """The one that is open, drawn afresh as a new one would be."""
    if view := _views.get(subject):
        view._forget()
        view._draw(idle=True)
    return view


def _follow_all(level: int = logging.DEBUG) -> None:
    for view in list(_views.values()):
        try:
            view._follow(idle=not notebook.running)
        except Exception:  # On the thread, what it read was changing, and an event is on its way.
            logging.getLogger("workbench").log(level, "a view could not be drawn", exc_info=True)


def _after_cell() -> None:
    for view in list(_views.values()):
        view._due.set()  # Not all that a cell can do, such as removing a hook, is an event.
    _follow_all(logging.WARNING)


def _run() -> None:
    while True:
        _woken.wait(_POLL_SECONDS if _views else None)
        _woken.clear()
        with notebook.gate:  # No cell begins while it waits for an op.
            _follow_all()
        time.sleep(_REST_SECONDS)


def _start_following() -> None:
    global _thread
    if _thread is None or not _thread.is_alive():
        _thread = threading.Thread(target=_run, name="workbench-views", daemon=True)
        _thread.start()
    _woken.set()


notebook.after_cell.append(_after_cell)
