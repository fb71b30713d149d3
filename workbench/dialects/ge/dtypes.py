"""Graph Engine's data types as NumPy's, and the packing of those narrower than a byte."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.dialects.ge.graph.types import DataType
from workbench.errors import UnsupportedError
from workbench.schema.dtypes import Array, as_dtype

# The others are spelt as in NumPy.
_NAMES = {
    DataType.DT_FLOAT: "float32",
    DataType.DT_DOUBLE: "float64",
    DataType.DT_BF16: "bfloat16",
    DataType.DT_FLOAT8_E8M0: "float8_e8m0fnu",
    DataType.DT_FLOAT6_E3M2: "float6_e3m2fn",
    DataType.DT_FLOAT6_E2M3: "float6_e2m3fn",
    DataType.DT_FLOAT4_E2M1: "float4_e2m1fn",
}
_BY_NAME = {_NAMES.get(each, each.name[3:].lower()): each for each in DataType}

PACKED_BITS = {
    DataType.DT_UINT1: 1,
    DataType.DT_INT2: 2,
    DataType.DT_UINT2: 2,
    DataType.DT_INT4: 4,
    DataType.DT_FLOAT4_E2M1: 4,
    DataType.DT_FLOAT6_E3M2: 6,
    DataType.DT_FLOAT6_E2M3: 6,
}


@functools.cache
def to_numpy(data_type: DataType) -> np.dtype[Any]:
    try:
        return as_dtype(_NAMES.get(data_type, data_type.name[3:].lower()))
    except TypeError:
        raise UnsupportedError(
            f"{data_type.name} has no NumPy dtype, so it cannot run here."
        ) from None


@functools.cache
def from_numpy(dtype: np.dtype[Any]) -> DataType:
    if dtype.name not in _BY_NAME:
        raise UnsupportedError(f"Graph Engine has no data type for {dtype}. Cast the array.")
    return _BY_NAME[dtype.name]


def byte_count(data_type: DataType, shape: Sequence[int]) -> int:
    bits = PACKED_BITS.get(data_type) or 8 * to_numpy(data_type).itemsize
    return -1 if -1 in shape else -(-math.prod(shape) * bits // 8)


def pack(array: Array, bits: int) -> Array:
    """Its elements' low bits, one after another, lowest first."""
    each = np.unpackbits(
        np.ravel(array).view(np.uint8)[:, None], axis=1, count=bits, bitorder="little"
    )
    return np.packbits(each, axis=None, bitorder="little")


def unpack(packed: Array, data_type: DataType, shape: Sequence[int]) -> Array:
    bits, size = PACKED_BITS[data_type], math.prod(shape)
    each = np.unpackbits(packed, count=size * bits, bitorder="little").reshape(size, bits)
    return np.packbits(each, axis=1, bitorder="little").view(to_numpy(data_type)).reshape(shape)
