"""The file system as one load saw it. A change is told by contents, and not by timestamps."""

import contextlib
import errno
import hashlib
import os
import stat
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from workbench import _native

MAX_FILE_BYTES = 16 * 2**20
MAX_FILES = 10_000


class Listing(NamedTuple):
    """What could be imported from a folder. Editors' swap, lock and backup files cannot."""

    files: frozenset[str] = frozenset()
    folders: frozenset[str] = frozenset()
    links: frozenset[str] = frozenset()
    has_extensions: bool = False

    @property
    def is_package(self) -> bool:
        return "__init__.py" in self.files


class Unreadable(NamedTuple):
    code: int
    reason: str


class Disk:
    """Answers each question once, and remembers the answers."""

    def __init__(self, cache: "Disk | None" = None) -> None:
        self._cache = cache
        self._facts: dict[tuple[Callable[[str], Any], str], Any] = {}
        #: By fact, its file's status when the fact was last found to hold.
        self._statuses: dict[object, object] = {}
        #: The same for all of them at once: their number, their paths and their statuses.
        self._settled = -1, b"", b""

    def read(self, path: str) -> bytes | Unreadable:
        data: bytes | Unreadable = self._ask(_read, path)
        return data

    def version(self, path: str) -> object:
        """For data of any size: a value that changes with the file."""
        return self._ask(_version, path)

    def forget_version(self, path: str) -> None:
        self._facts.pop((_version, path), None)

    def list(self, folder: str) -> Listing | Unreadable:
        listing: Listing | Unreadable = self._ask(_list, folder)
        return listing

    def listing(self, folder: str) -> Listing:
        """As `list`, with nothing in a folder that cannot be read."""
        listing = self.list(folder)
        return listing if isinstance(listing, Listing) else Listing()

    def _ask(self, question: Callable[[str], Any], path: str) -> Any:
        answer = self._facts.get((question, path))
        if answer is None:
            answer = self._cache._ask(question, path) if self._cache else question(path)
            self._facts[question, path] = answer
        return answer

    def detach(self) -> None:
        """Ask the file system itself from now on."""
        self._cache = None

    def agrees_with(self, other: "Disk") -> bool:
        return all(other._ask(*key) == answer for key, answer in self._facts.copy().items())

    def is_current(self) -> bool:
        """As agreeing with a new `Disk`, but it reads only the files whose status has moved."""
        count, paths, statuses = self._settled
        if count == len(self._facts) and _native.file_statuses(paths) == statuses:
            return True
        facts, now, trusted = self._facts.copy(), time.time_ns(), True
        paths = b"".join(os.fsencode(path) + b"\0" for _, path in facts)
        statuses = _native.file_statuses(paths)
        for key, status in zip(facts, struct.iter_unpack("3q", statuses), strict=True):
            if status != self._statuses.get(key):
                if key[0](key[1]) != facts[key]:
                    return False
                if _is_settled(status[0], now):
                    self._statuses[key] = status
                else:
                    trusted = False
        self._settled = (len(facts) if trusted else -1), paths, statuses
        return True

    def now(self) -> "Disk":
        """With the same questions asked again."""
        disk = Disk()
        for key in list(self._facts):
            disk._ask(*key)
        return disk

    def lost_files(self, other: "Disk") -> bool:
        """Whether a file that had contents here is empty or missing there, as during a save."""
        before = [
            path for (_, path), data in self._facts.copy().items() if type(data) is bytes and data
        ]
        return any(other.read(path) in (b"", _MISSING) for path in before)


_MISSING = Unreadable(errno.ENOENT, os.strerror(errno.ENOENT))


def _is_settled(changed: int, now: int) -> bool:
    """Whether another write would move a file's time of change, which no program can set."""
    return now - changed > (50_000_000 if changed % 10**9 else 2 * 10**9)


def _version(path: str) -> object:
    data = _read(path)
    if isinstance(data, bytes):
        return hashlib.sha256(data).digest()
    with contextlib.suppress(OSError):
        if data.code == errno.EFBIG:
            status = os.stat(path)
            return status.st_ctime_ns, status.st_ino, status.st_size
    return data


def _unreadable(error: OSError) -> Unreadable:
    return Unreadable(error.errno or 0, error.strerror or str(error))


def _read(path: str) -> bytes | Unreadable:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe would block for ever.
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return Unreadable(errno.EINVAL, "It is not a regular file")
            if status.st_size > MAX_FILE_BYTES:
                return Unreadable(errno.EFBIG, f"It is over the limit of {MAX_FILE_BYTES >> 20} MB")
            data = os.read(descriptor, status.st_size + 1)
            if len(data) != status.st_size:  # It is being written, or the read was cut short.
                data += b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        return _unreadable(error)


def _list(folder: str) -> Listing | Unreadable:
    files, folders, links, has_extensions = set(), set(), set(), False
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "__pycache__":
                    continue
                if entry.is_symlink():
                    links.add(entry.name)
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    folders.add(entry.name)
                elif entry.name.endswith(".py"):
                    files.add(entry.name)
                has_extensions |= entry.name.endswith(".so") and "cpython" in entry.name
    except OSError as error:
        return _unreadable(error)
    return Listing(frozenset(files), frozenset(folders), frozenset(links), has_extensions)
