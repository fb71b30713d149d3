"""What an op declares for one signature, for the core to replay without Python."""

import ctypes
import enum
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench import _native
from workbench.cards.model import Card, Code, Table
from workbench.cards.shown import Shown

FRESH = -1

# Never unloaded: a launch may be running, and `dlclose` is free to do nothing anyway.
# Only handles are kept, since each CDLL has a class of its own.
_HANDLES: dict[str, int] = {}


class SlotKind(enum.IntEnum):
    SCALAR = 0
    INPUT = 1
    OUTPUT = 2
    WORKSPACE = 3


class Slot(NamedTuple):
    """A scalar, or the address of one of the flattened inputs, outputs or workspaces."""

    kind: SlotKind
    value: int

    def __repr__(self) -> str:
        return f"{self.kind.name.lower()}[{self.value}]" if self.kind else str(self.value)


@dataclass(frozen=True)
class Launch:
    """One run of a binary's entry function.

    Attributes
    ----------
    binary : bytes
    entry : str
    blocks : int
    slots : list
        What the entry is given, each with a `kind` and a `value`.
    """

    binary: bytes = field(repr=False)
    entry: str
    blocks: int
    slots: Sequence[Slot]

    def _address(self) -> int:
        """Zero if it is not for this machine, which matters only if it is to run here."""
        try:
            return ctypes.cast(load_binary(self.binary)[self.entry], ctypes.c_void_p).value or 0
        except (OSError, AttributeError):
            return 0

    def _locate(self, offsets: list[int]) -> str:
        from workbench.kernels import lines

        return lines.locate(self.binary, offsets)


class Declaration(NamedTuple):
    launches: list[Launch]
    #: Their sizes in bytes.
    workspaces: list[int]
    #: For each of the flattened outputs, the input that it is, or FRESH.
    aliases: list[int]
    #: Give the launches copies of the inputs, and report a write just past the end of anything.
    guarded: bool = False


class Launches(Shown, list[Launch]):
    def _card(self) -> Card:
        rows = [(Code(x.entry), x.blocks, Code(" ".join(map(repr, x.slots)))) for x in self]
        return Card("launches", body=Table(("entry", "blocks", "slots"), rows, "no launches"))


def load_binary(binary: bytes) -> ctypes.CDLL:
    """Load a private copy, so that nothing that happens to the cache can touch running code."""
    import tempfile

    from workbench.code.cache import cache_folder

    # dlopen remembers paths, so no two binaries may ever have the same one.
    name = hashlib.sha256(binary).hexdigest()[:32] + "-"
    if name in _HANDLES:
        return ctypes.CDLL(name, handle=_HANDLES[name])

    def load_from(folder: str | None) -> ctypes.CDLL:
        with tempfile.NamedTemporaryFile(prefix=name, suffix=".so", dir=folder) as file:
            file.write(binary)
            file.flush()
            # With -ffast-math, loading it would have this thread flush tiny numbers to zero.
            library = _native.keeping_float_modes(lambda: ctypes.CDLL(file.name))
            return ctypes.CDLL(name, handle=_HANDLES.setdefault(name, library._handle))

    try:
        return load_from(None)
    except OSError:  # The folder for temporary files may forbid running them.
        return load_from(cache_folder())
