"""A thread that has the watched files looked at, again and again.

The system's notifications would be quicker, but they end when a folder is replaced, drown beside
a busy log, and never come from a network drive.
"""

import atexit
import logging
import threading
import time
from collections.abc import Callable

from workbench.runtime import limits

_SHORTEST_PAUSE = 0.1
# With very many files, it pauses this many times as long as it takes to look at them.
_IDLE_SHARE = 30
# The writes of one save have ended by then.
_SETTLING = 0.03

_exiting = threading.Event()


class Watcher:
    def __init__(self, is_due: Callable[[], bool], on_change: Callable[[], object]) -> None:
        self._is_due, self._on_change = is_due, on_change
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="workbench-watcher", daemon=True)
        if not _exiting.is_set():  # Python would end it in the middle of native code.
            self._thread.start()
            atexit.register(self._stop_for_good)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def interrupt(self) -> None:
        """Pass Ctrl-C on to the thread, which may be running a file that never ends."""
        limits.raise_in(self._thread.ident or 0, KeyboardInterrupt)

    def stop(self) -> None:
        atexit.unregister(self._stop_for_good)
        self._stopped.set()
        if self.alive and threading.current_thread() is not self._thread:
            self._thread.join(timeout=2)

    def _stop_for_good(self) -> None:
        _exiting.set()
        self.stop()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                began = time.thread_time()
                due = self._is_due()
                pause = max(_SHORTEST_PAUSE, _IDLE_SHARE * (time.thread_time() - began))
                if due and not self._stopped.wait(_SETTLING):
                    self._on_change()
                self._stopped.wait(min(pause, 2))
            except KeyboardInterrupt:
                continue  # It came too late for the file that it was meant for.
            except Exception:
                logging.getLogger("workbench").debug("watching failed", exc_info=True)
                self._stopped.wait(1)
