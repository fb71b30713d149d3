"""Turning what callers pass into plain NumPy arrays. A refusal is a TypeError with the reason."""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench import _native
from workbench.schema.dtypes import Array, as_dtype, is_inexact, is_numeric

# DLPack's device types and type codes.
_NUMPY = tuple(map(int, re.findall(r"\d+", np.__version__)[:3]))
_HOST_DEVICES = {1, 3, 11}
_DEVICES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA", 14: "oneAPI"}
_TYPE_CODES = {
    4: "bfloat16",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}


def describe(value: object) -> str:
    """A few words on a value, for messages."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}"
    if isinstance(value, list | tuple):
        return f"a {'list' if isinstance(value, list) else 'tuple'} of {len(value)}"
    if value is None or isinstance(value, float | bool | str):
        return repr(value)[:60]
    if isinstance(value, int) and value.bit_length() < 200:
        return repr(value)
    return f"an object of type {type(value).__name__}"


def is_number(value: object) -> bool:
    """Whether it is a bare Python number, which has no dtype of its own."""
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def as_array(value: Any) -> Array:
    """A plain array on the value's own memory where it has any, and a new one otherwise."""
    if type(value) is np.ndarray:
        array = value
    elif "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise TypeError("it is a masked array, and the mask would be lost. Use .filled()")
    elif hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        array = _from_dlpack(value)
    elif hasattr(value, "__cuda_array_interface__"):
        raise _elsewhere("CUDA")
    else:
        try:
            array = np.asarray(value)
        except (ValueError, RuntimeError) as error:
            raise TypeError(str(error).rstrip(".")) from error
    if not is_numeric(array.dtype):
        raise TypeError(f"it is {describe(value)}, not an array of booleans or numbers")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_writable_array(value: Any) -> Array:
    """As `as_array`, if the caller would see a write to the result."""
    array = as_array(value)
    if array is not value and array.flags.owndata:
        raise TypeError(
            f"the op writes to it, but {describe(value)} would be copied first and the write "
            "lost. Pass a NumPy array in native byte order"
        )
    if array is not value and not array.flags.writeable and _NUMPY < (2, 2, 5):
        raise TypeError(
            f"the op writes to it, which for {describe(value)} needs NumPy 2.2.5 or later. "
            "Pass its .numpy() instead"
        )
    if not array.flags.writeable:
        raise TypeError("the op writes to it, but it is read-only. Pass a copy")
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        sys.modules["torch"].autograd.graph.increment_version(value)  # It may have been saved.
    return array


def number_beside(number: Any, dtypes: list[np.dtype[Any]]) -> Array:
    """A bare number as a rank-0 array of the dtype that NumPy gives it beside those."""
    # A real number never widens a float. Older releases of ml_dtypes would have it do so.
    idle = not isinstance(number, complex) and any(map(is_inexact, dtypes))
    numbers = () if idle else (number,)
    try:
        dtype = np.result_type(*dtypes, *numbers)
    except TypeError:  # float16 and bfloat16, for one, have no common type.
        dtype = np.result_type(next(filter(is_inexact, dtypes), dtypes[0]), *numbers)
    try:
        return as_array(np.array(number, dtype))
    except OverflowError:
        raise TypeError(f"{describe(number)} does not fit in {dtype}") from None


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """The value with `function` applied to all in it that is not a plain list, tuple or dict."""
    if type(value) in (list, tuple):
        return type(value)(map_nested(function, item) for item in value)
    if type(value) is dict:
        return {name: map_nested(function, item) for name, item in value.items()}
    return function(value)


def copied(value: Any) -> Any:
    """The value with copies of the arrays in it, each in its own layout."""
    return map_nested(_copy, value)


def strided_copy(array: Array, strides: tuple[int, ...] | None = None) -> Array:
    """With the very same strides, or with those. Large gaps take no memory."""
    if not array.size or (strides is None and array.flags.c_contiguous) or array.dtype.hasobject:
        return array.copy()
    steps = array.strides if strides is None else strides
    reaches = [stride * (size - 1) for stride, size in zip(steps, array.shape, strict=True)]
    span = sum(map(abs, reaches)) + array.itemsize
    # What lies between the elements is nothing like them.
    memory = np.full(span, 0x47, np.uint8) if span < 2**20 else np.zeros(span, np.uint8)
    copy: Array = np.ndarray(
        array.shape, array.dtype, memory, -sum(min(n, 0) for n in reaches), steps
    )
    copy[...] = array
    return copy


def with_strides(value: Any) -> Any:
    """As `copied`, but with gaps, repeats and reversals kept too."""
    return map_nested(lambda a: strided_copy(a) if type(a) is np.ndarray else _copy(a), value)


def _copy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    try:
        value = value.detach() if getattr(value, "requires_grad", False) is True else value
        return as_array(value).copy(order="K") if hasattr(value, "__dlpack__") else value
    except TypeError:
        return value  # Binding it will say what is wrong.


def _elsewhere(device: str) -> TypeError:
    return TypeError(
        f"it is on a GPU or other device ({device}), and ops run on the CPU. "
        "Copy it to the host first, with .cpu() for instance"
    )


class _Relabelled:
    """Offers NumPy a tensor of a type that it refuses as unsigned integers of the same size."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.code = -1

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        self.code = _native.relabel_dlpack(capsule)
        return capsule


def _from_dlpack(tensor: Any) -> Array:
    exporter: Any = _Relabelled(tensor)
    try:
        device = int(tensor.__dlpack_device__()[0])
        if device not in _HOST_DEVICES:
            raise _elsewhere(_DEVICES.get(device, f"DLPack device type {device}"))
        if callable(getattr(tensor, "resolve_neg", None)) and tensor.is_neg():
            # PyTorch exports such a view without its sign.
            return _from_dlpack(tensor.resolve_neg()).copy()
        array: Array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"it cannot be shared ({str(error).rstrip('.')})") from error
    return array.view(as_dtype(_TYPE_CODES[exporter.code])) if exporter.code >= 0 else array
