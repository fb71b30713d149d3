"""Keeping tracebacks and debuggers on the text that was compiled, whatever is on disk now."""

import _imp
import functools
import importlib.util
import io
import itertools
import linecache
from types import CodeType
from typing import Any

from workbench.runtime.locks import when_collected

_VERSIONS = itertools.count(1)


class Text:
    """One version of a file. It goes by the file's path until it is retired."""

    def __init__(self, path: str, data: bytes) -> None:
        self._path = path
        try:
            self.code: CodeType = compile(data, path, "exec", dont_inherit=True)
            self.source = importlib.util.decode_source(data)
        except (SyntaxError, ValueError) as error:
            if getattr(error, "lineno", None):
                raise
            # A null byte or a wrong encoding comes without a place.
            line = data.count(b"\n", 0, getattr(error, "start", max(data.find(0), 0))) + 1
            message = f"{getattr(error, 'msg', error)}. Save the file as UTF-8 text"
            raise SyntaxError(message, (path, line, 0, None)) from None
        self._lines = io.StringIO(self.source).readlines()
        self.version_name = f"{path} (version {next(_VERSIONS)})"
        when_collected(self, functools.partial(_forget, (path, self.version_name), self._lines))
        self._rename(self.version_name)
        self.publish()

    def line(self, number: int) -> str:
        return "".join(self._lines[number - 1 : number])

    def publish(self) -> None:
        self._rename(self._path)

    def retire(self) -> None:
        """Give the path up to a newer text. Existing functions and tracebacks follow."""
        _forget((self._path,), self._lines)
        self._rename(self.version_name)

    def _rename(self, filename: str) -> None:
        # With no timestamp, linecache never goes back to the disk for it.
        linecache.cache[filename] = len(self.source), None, self._lines, filename
        _imp._fix_co_filename(self.code, filename)  # type: ignore[attr-defined]


def _forget(filenames: tuple[str, ...], lines: list[str]) -> None:
    for filename in filenames:
        entry: Any = linecache.cache.get(filename, ())
        if len(entry) > 2 and entry[2] is lines:
            linecache.cache.pop(filename, None)
