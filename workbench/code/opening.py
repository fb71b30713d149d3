"""Noticing the files that users' code reads, and whether they have changed since."""

import functools
import os
import sys
import time
import weakref
import zlib
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from workbench import _native
from workbench.code import origins

_NOT_DATA = ("/dev/", "/proc/", "/sys/")
#: A file that is younger than this could change again and keep its times.
_TICK_SECONDS = 2.0
_MOST_COMPARED = 2**24

#: Each is given the frame that opens a file, its absolute path, and whether it is for writing.
listeners: list[Callable[[FrameType | None, str, bool], None]] = []


class FilesRead:
    """The files that were read while one function was running."""

    def __init__(self) -> None:
        #: By path, the status, and a checksum for as long as the status cannot be trusted.
        self._files: dict[str, tuple[Any, int | None]] = {}
        #: It grows each time that some of them are found to have changed.
        self._changes = 0

    def __bool__(self) -> bool:
        return bool(self._files or self._changes)

    def note(self, path: str, *, writing: bool) -> None:
        if writing:  # What the function writes is its own state.
            self._files.pop(path, None)
        elif path not in self._files:
            status = _status(path)
            self._files[path] = status, _checksum(path) if _is_young(status) else None

    def changes(self) -> int:
        for path, (status, checksum) in list(self._files.items()):
            is_young = _is_young(status)
            if _status(path) != status or (checksum is not None and _checksum(path) != checksum):
                self._files.pop(path, None)
                self.note(path, writing=False)
                self._changes += 1
            elif checksum is not None and not is_young:
                self._files[path] = status, None
        return self._changes


_BY_CODE: "weakref.WeakKeyDictionary[CodeType, FilesRead]" = weakref.WeakKeyDictionary()


def read_by(code: CodeType) -> FilesRead:
    """Return the files that a function reads from now on, also through what it calls."""
    install()
    return _BY_CODE.setdefault(code, FilesRead())


@functools.cache
def install() -> None:
    """Start listening, which cannot be undone."""
    _native.on_open(_on_open)


def _on_open(file: Any, mode: Any, flags: int) -> None:
    writing = flags & os.O_ACCMODE != os.O_RDONLY
    if isinstance(file, int) or (mode is None and not writing):  # As `rmtree` opens a folder.
        return
    try:
        path = os.path.abspath(os.fsdecode(file))
    except (OSError, TypeError, ValueError):
        return
    if path.startswith(_NOT_DATA) or "\0" in path or origins.is_installed(path):
        return
    frame = sys._getframe().f_back
    for listener in listeners:
        listener(frame, path, writing)
    while frame and not is_not_for_user(frame):
        if (files := _BY_CODE.get(frame.f_code)) is not None:
            files.note(path, writing=writing)
        frame = frame.f_back


def is_not_for_user(frame: FrameType) -> bool:
    """True if what the frame opens is for an import, a traceback, a compiler or the workbench."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return frame.f_code.co_name == "_find_and_load" or package in _OWN_READERS


_OWN_READERS = {"workbench", "linecache", "numba", "triton"}


def _status(path: str) -> Any:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ctime_ns, found.st_ino, found.st_size


def _is_young(status: Any) -> bool:
    return bool(status) and time.time() - status[0] / 1e9 < _TICK_SECONDS


def _checksum(path: str) -> int | None:
    """It opens the file in a way that the listener passes over."""
    if not os.path.isfile(path):
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    with open(descriptor, "rb") as file:
        return zlib.crc32(file.read(_MOST_COMPARED))
