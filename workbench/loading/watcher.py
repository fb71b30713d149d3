"""A thread that notices changes in folders. Applying them is someone else's job."""

import atexit
import ctypes
import logging
import os
import threading
from collections.abc import Callable

import watchfiles

_THREAD_NAME = "workbench-watcher"
_exiting = threading.Event()

# watchfiles logs each change, which would print from this thread under `logging.basicConfig`.
logging.getLogger("watchfiles.main").addFilter(lambda record: record.threadName != _THREAD_NAME)


class Watcher:
    def __init__(self, folders: Callable[[], set[str]], on_change: Callable[[], bool]) -> None:
        """`on_change` returns False if it is a bad moment, and is then called again shortly."""
        self._folders, self._on_change = folders, on_change
        self._stopped = False
        self._watching: set[str] = set()
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name=_THREAD_NAME, daemon=True)
        if not _exiting.is_set():  # Python would end it in the middle of native code.
            self._thread.start()
            atexit.register(self._stop_for_good)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def restart(self) -> None:
        """Move to other folders, if they have changed."""
        if self._folders() != self._watching:
            self._wake.set()

    def interrupt(self) -> None:
        """Pass Ctrl-C on to the thread, which may be running a file that never ends."""
        identity = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(KeyboardInterrupt))

    def stop(self) -> None:
        atexit.unregister(self._stop_for_good)
        self._stopped = True
        self._wake.set()
        if self.alive and threading.current_thread() is not self._thread:
            self._thread.join(timeout=2)

    def _stop_for_good(self) -> None:
        _exiting.set()
        self.stop()

    def _run(self) -> None:
        polling = None
        while not self._stopped:
            try:
                self._watch(polling)
            except (FileNotFoundError, KeyboardInterrupt):
                continue  # A folder has just gone, or an interrupt came too late.
            except Exception:
                logging.getLogger("workbench").debug("watching failed", exc_info=True)
                polling = True  # Most likely the system is out of inotify watches.
                self._wake.wait(1)

    def _watch(self, polling: bool | None) -> None:
        self._wake.clear()
        if self._stopped:
            return
        # Whatever changed before the watch was in place has to be looked for once.
        due = True
        folders = self._watching = self._folders()

        def matters(_: object, path: str) -> bool:
            return os.path.dirname(path) in folders or path in folders

        # A folder's parent tells when the folder is replaced, which ends the watch on it.
        for changes in watchfiles.watch(
            *folders | set(map(os.path.dirname, folders)),
            watch_filter=matters,
            recursive=False,
            step=30,
            debounce=400,
            rust_timeout=100,
            yield_on_timeout=True,
            stop_event=self._wake,
            force_polling=polling,
            ignore_permission_denied=True,
        ):
            if any(path in folders for _, path in changes):
                return
            if (due or changes) and not self._stopped:
                due = not self._on_change()
