"""Tensors as arrays and arrays as tensors, on the same memory."""

import functools
from typing import Any

import numpy as np
import torch

from workbench.errors import UnsupportedError
from workbench.schema.dtypes import Array, as_dtype

# What neither side will pass to the other crosses as integers of its size.
_CARRIERS = {1: (torch.uint8, np.uint8), 2: (torch.int16, np.int16)}


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        found = as_dtype(str(dtype).removeprefix("torch."))
        if torch_dtype(found) == dtype:
            return found
    except (TypeError, UnsupportedError):
        pass
    raise UnsupportedError(f"Ops cannot take {dtype}, which NumPy has nothing like. Convert it.")


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    found = getattr(torch, dtype.name, None)
    is_packed = dtype.type.__module__ == "ml_dtypes" and "int" in dtype.name
    if not isinstance(found, torch.dtype) or is_packed:
        raise UnsupportedError(f"PyTorch has no {dtype}. Have the op use another dtype.")
    return found


def to_array(tensor: Any) -> Array:
    try:
        array: Array = tensor.numpy()  # Even one that requires grad, while grad mode is off.
        return array
    except (TypeError, RuntimeError):
        pass
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise UnsupportedError("Ops take dense tensors, not sparse or nested ones. Convert it.")
    dtype, plain = numpy_dtype(tensor.dtype), tensor.detach().resolve_conj().resolve_neg()
    if dtype.type.__module__ == "ml_dtypes" and dtype.itemsize in _CARRIERS:
        plain = plain.view(_CARRIERS[dtype.itemsize][0])
    viewed: Array = plain.numpy().view(dtype)
    return viewed


def to_tensor(array: Array) -> Any:
    try:
        return torch.from_numpy(array)
    except ValueError:  # Its strides are negative.
        return to_tensor(array.copy())
    except TypeError:
        dtype = torch_dtype(array.dtype)
    if array.itemsize not in _CARRIERS:
        return torch.from_numpy(array.view(array.dtype.name))
    return to_tensor(array.view(_CARRIERS[array.itemsize][1])).view(dtype)
