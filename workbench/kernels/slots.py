"""Writing a C++ kernel's arguments as launch slots. `wb/kernel.h` reads them back."""

import enum
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.kernels.launches import Slot, SlotKind
from workbench.schema.spec import Spec


class _Tag(enum.IntEnum):
    NONE = 0
    INT = 1
    FLOAT = 2
    TEXT = 3
    LIST = 4
    ARRAY = 5
    INLINE_ARRAY = 6


def scalars(*values: int) -> list[Slot]:
    return [Slot(SlotKind.SCALAR, int(value) % 2**64) for value in values]


def absent() -> list[Slot]:
    return scalars(_Tag.NONE)


def array(spec: Spec, address: Slot) -> list[Slot]:
    return [*scalars(_Tag.ARRAY), *_layout(spec), address]


def sequence(items: Iterable[list[Slot]]) -> list[Slot]:
    listed = list(items)
    return [*scalars(_Tag.LIST, len(listed)), *(slot for item in listed for slot in item)]


def attribute(value: Any) -> list[Slot]:
    """Raises TypeError for a value that C++ has no form for."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = np.dtype(value).name
    if value is None:
        return absent()
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return scalars(_Tag.INT, value)
    if isinstance(value, float):
        return scalars(_Tag.FLOAT, *struct.unpack("Q", struct.pack("d", value)))
    if isinstance(value, str):
        data = value.encode(errors="replace")
        return scalars(_Tag.TEXT, len(data)) + _bytes(data)
    if isinstance(value, list | tuple):
        return sequence(map(attribute, value))
    if isinstance(value, np.ndarray):
        layout = _layout(Spec(value.shape, value.dtype))
        return scalars(_Tag.INLINE_ARRAY) + layout + _bytes(value.tobytes())
    raise TypeError


def _layout(spec: Spec) -> list[Slot]:
    return scalars(
        spec.dtype.itemsize << 8 | ord(spec.dtype.kind), spec.size or 0, spec.ndim, *spec.shape
    )


def _bytes(data: bytes) -> list[Slot]:
    """With at least one zero after it."""
    return scalars(*np.frombuffer(data + bytes(8 - len(data) % 8), np.uint64).tolist())
