"""Keeping a background thread's output out of whichever cell happens to be running."""

import contextlib
import io
import sys
import threading
from collections.abc import Iterator
from typing import Any


class _Diverted:
    """A stream that keeps what one thread writes, and passes the rest on."""

    def __init__(self, stream: Any, kept: io.StringIO) -> None:
        self.stream, self.kept = stream, kept
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> Any:
        return (self.kept if threading.get_ident() == self.thread else self.stream).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def diverted_output() -> Iterator[io.StringIO]:
    kept = io.StringIO()
    streams = {name: _Diverted(getattr(sys, name), kept) for name in ("stdout", "stderr")}
    for name, diverted in streams.items():
        setattr(sys, name, diverted)
    try:
        yield kept
    finally:
        for name, diverted in streams.items():
            diverted.thread = None  # A file that ran meanwhile may have kept it.
            if getattr(sys, name) is diverted:
                setattr(sys, name, diverted.stream)
