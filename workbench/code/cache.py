"""Built binaries and Triton's TTIR, kept on disk by the hash of their source and command.

An entry is a digest, a line of JSON with the other files that went into the binary, and the
binary. It is written under another name and then renamed, so processes need no lock. The cache
is only a cache: failing to use it is no error.
"""

import contextlib
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 128 * 2**20
_DIGEST_BYTES = 32
#: The share of the limit that may be written before the next trim, which looks at every entry.
_untrimmed_share = 0.0


class Built(NamedTuple):
    binary: bytes
    #: The files that the compiler and the linker read, each with its `version`.
    read: dict[str, str]


def is_system(path: str) -> bool:
    return path.startswith(("/usr/", "/lib", "/Library/", "/Applications/"))


def version(path: str) -> str:
    """It changes with the file. The system's are many and large, and are not edited by hand."""
    try:
        if is_system(path):
            status = os.stat(path)
            return f"{status.st_size} {status.st_mtime_ns}"
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "missing"


def cache_folder() -> str:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.getenv("XDG_CACHE_HOME") or os.path.expanduser(usual), "op-workbench")


def _folder() -> Path:
    return Path(cache_folder(), "kernels")


def fetch(key: str) -> Built | None:
    """None if it is missing or damaged, or a file that went into it has changed."""
    try:
        entry = (_folder() / key).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(_folder() / key)
    digest, body = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if hashlib.sha256(key.encode() + body).digest() != digest:
        return None
    line, _, binary = body.partition(b"\n")
    read = json.loads(line)
    return Built(binary, read) if all(version(path) == read[path] for path in read) else None


def store(key: str, built: Built) -> None:
    global _untrimmed_share
    body = json.dumps(built.read).encode() + b"\n" + built.binary
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as file:
            file.write(hashlib.sha256(key.encode() + body).digest() + body)
        os.replace(file.name, _folder() / key)
        _untrimmed_share -= len(body) / MAX_BYTES
        if _untrimmed_share < 0:
            _untrimmed_share = 0.01
            _trim()


def _trim() -> None:
    """Remove what was used longest ago, until the rest fits."""
    entries = []
    for path in _folder().iterdir():
        with contextlib.suppress(OSError):
            entries.append((path.stat().st_mtime_ns, path.stat().st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
