"""The element types that ONNX Runtime can hand to an op."""

from typing import Any

import numpy as np

from workbench.errors import UnsupportedError
from workbench.schema.dtypes import as_dtype

# By ONNX's number for each. The library in native/hosts has the same table.
_NAMES = dict(enumerate(("float32", "uint8", "int8", "uint16", "int16", "int32", "int64"), 1))
_NAMES |= enumerate(("bool", "float16", "float64", "uint32", "uint64"), 9)
_NAMES |= enumerate(
    ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 16
)
_NUMBERS = {name: number for number, name in _NAMES.items()}


def number_of(op: str, dtype: np.dtype[Any]) -> int:
    if dtype.name not in _NUMBERS:
        raise UnsupportedError(f"[{op}] ONNX Runtime has no tensors of {dtype}. Use another dtype.")
    return _NUMBERS[dtype.name]


def dtype_of(op: str, number: int) -> np.dtype[Any]:
    if number not in _NAMES:
        raise UnsupportedError(
            f"[{op}] its node has a tensor of ONNX type {number}. Ops take booleans and real "
            "numbers, of a byte or more each."
        )
    return as_dtype(_NAMES[number])
