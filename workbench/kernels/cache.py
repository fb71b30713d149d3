"""Built binaries, kept on disk by the hash of all that went into them.

An entry is its binary's digest and then the binary. It is written under another name and then
renamed, so processes need no lock. The cache is only a cache: failing to use it is no error.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from workbench.kernels.launches import cache_folder

MAX_BYTES = 128 * 2**20
_DIGEST_BYTES = 32


def _folder() -> Path:
    return Path(cache_folder(), "kernels")


def fetch(key: str) -> bytes | None:
    """The binary, unless it is missing or damaged."""
    try:
        entry = (_folder() / key).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(_folder() / key)
    digest, binary = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return binary if hashlib.sha256(key.encode() + binary).digest() == digest else None


def store(key: str, binary: bytes) -> None:
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as file:
            file.write(hashlib.sha256(key.encode() + binary).digest() + binary)
        os.replace(file.name, _folder() / key)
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
