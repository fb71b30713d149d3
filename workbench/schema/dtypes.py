"""The element types that ops accept: the boolean and numeric ones of NumPy and ml_dtypes."""

import functools
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


@functools.cache  # NumPy works a dtype's name out anew each time.
def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether values of this dtype have gradients."""
    return "float" in dtype.name or "complex" in dtype.name


def as_dtype(value: Any) -> np.dtype[Any]:
    """The numeric dtype that `value` names, in this machine's byte order; else a TypeError."""
    if value is None:
        raise TypeError("None is not a dtype")
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        import ml_dtypes

        if not (isinstance(value, str) and isinstance(getattr(ml_dtypes, value, None), type)):
            raise TypeError(f"{value!r} is not a dtype") from None
        dtype = np.dtype(getattr(ml_dtypes, value))
    if not is_numeric(dtype):
        raise TypeError(f"{dtype} is not a boolean or numeric dtype")
    return dtype if dtype.isnative else dtype.newbyteorder()
