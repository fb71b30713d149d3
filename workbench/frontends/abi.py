"""The structures of `wb/host.h`, and their contents as Python values."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

import numpy as np

from workbench.errors import CallError
from workbench.kernels.launches import Declaration
from workbench.schema.dtypes import Array, as_dtype
from workbench.schema.spec import Spec


def _structure(name: str, /, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


Tensor = _structure("Tensor", dtype=c_char_p, ndim=c_size_t, shape=POINTER(c_int64), data=c_void_p)
Attribute = _structure(
    "Attribute",
    name=c_char_p,
    type=c_int32,
    integer=c_int64,
    real=c_double,
    text=c_char_p,
    items=c_void_p,
    item_count=c_size_t,
    tensor=POINTER(Tensor),
)
Call = _structure(
    "Call",
    inputs=POINTER(Tensor),
    input_count=c_size_t,
    counts=POINTER(c_size_t),
    count_count=c_size_t,
    attributes=POINTER(Attribute),
    attribute_count=c_size_t,
)
Slot = _structure("Slot", kind=c_int32, value=c_uint64)
Launch = _structure(
    "Launch",
    entry=c_char_p,
    binary=c_char_p,
    binary_size=c_size_t,
    blocks=c_uint32,
    slots=POINTER(Slot),
    slot_count=c_size_t,
    workspace_sizes=POINTER(c_size_t),
    workspace_count=c_size_t,
)
Op = _structure("Op", op_type=c_char_p, key=c_char_p, capabilities=c_uint32, callbacks=c_void_p)
Registrar = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, c_void_p)
Take = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, c_void_p, c_size_t)

CAPABILITIES = {"infer": 1, "execute": 2, "compile": 4, "launch": 32}


def items(pointer: Any, count: int, what: str) -> list[Any]:
    if count and not pointer:
        raise CallError(f"`{what}` is null, but its count is {count}.")
    return list(pointer[:count]) if count else []


def text(value: bytes | None, what: str) -> str:
    if value is None:
        raise CallError(f"`{what}` is null.")
    return value.decode(errors="replace")


def spec_of(tensor: Any) -> Spec:
    shape = items(tensor.shape, tensor.ndim, "shape")
    if any(dim < 0 for dim in shape):
        raise CallError(f"An input has the shape {tuple(shape)}. Give every dimension.")
    return Spec(shape, _dtype(tensor.dtype))


def _dtype(name: bytes | None) -> np.dtype[Any]:
    try:
        return as_dtype(text(name, "dtype"))
    except TypeError as error:
        raise CallError(f"{error}. Spell it as NumPy does.") from None


def borrow(tensor: Any) -> Array:
    """The host's own memory, which is gone after the call: never give it to a kernel."""
    spec = spec_of(tensor)
    size = math.prod(spec.shape) * spec.dtype.itemsize
    if size and not tensor.data:
        raise CallError("A tensor's `data` is null.")
    memory: Any = (ctypes.c_char * size).from_address(tensor.data) if size else bytearray()
    return np.frombuffer(memory, spec.dtype).reshape(spec.shape)


def value_of(attribute: Any) -> Any:
    readers = [
        lambda: None,
        lambda: bool(attribute.integer),
        lambda: attribute.integer,
        lambda: attribute.real,
        lambda: text(attribute.text, "text"),
        lambda: _dtype(attribute.text),
        lambda: [
            value_of(each)
            for each in items(
                ctypes.cast(attribute.items, POINTER(Attribute)), attribute.item_count, "items"
            )
        ],
        lambda: borrow(items(attribute.tensor, 1, "tensor")[0]).copy(),
    ]
    if not 0 <= attribute.type < len(readers):
        raise CallError(f"An attribute has the unknown type {attribute.type}.")
    return readers[attribute.type]()


def tensors(values: Sequence[Array | Spec]) -> Any:
    """It borrows the arrays, which must be contiguous."""

    def one(value: Array | Spec) -> Any:
        shape = (c_int64 * value.ndim)(*(-1 if dim is None else dim for dim in value.shape))
        data = None if isinstance(value, Spec) else value.ctypes.data
        return Tensor(value.dtype.name.encode(), value.ndim, shape, data)

    return (Tensor * len(values))(*map(one, values))


def launches(declared: Declaration) -> Any:
    sizes = (c_size_t * len(declared.workspaces))(*declared.workspaces)
    made = []
    for each in declared.launches:
        slots = (Slot * len(each.slots))(*(Slot(*slot) for slot in each.slots))
        binary = each.binary, len(each.binary)
        made.append(
            Launch(each.entry.encode(), *binary, each.blocks, slots, len(slots), sizes, len(sizes))
        )
    return (Launch * len(made))(*made)
