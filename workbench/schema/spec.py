"""The shape and dtype of an array, without its data."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from workbench.errors import ContractError
from workbench.schema.dtypes import as_dtype


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """The shape and dtype of an array: what an `infer` rule takes and returns.

    Parameters
    ----------
    shape : sequence of int or None
        None stands for a dimension that only the kernel can know.
    dtype : dtype-like
        A boolean or numeric dtype of NumPy or ml_dtypes.
    """

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: Iterable[SupportsIndex | None] | int, dtype: Any) -> None:
        dims = shape if isinstance(shape, Iterable) else (shape,)
        try:
            object.__setattr__(self, "shape", tuple(map(_dimension, dims)))
            object.__setattr__(self, "dtype", as_dtype(dtype))
        except (TypeError, OverflowError) as error:
            refusal = ContractError(f"Spec({shape!r}, {dtype!r}) is not valid: {error}.")
            refusal._shapes = [shape] if isinstance(error, OverflowError) else []
            raise refusal from None

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None if a dimension is unknown."""
        return None if any(dim is None for dim in self.shape) else math.prod(self.shape)

    def replace(
        self, shape: Iterable[SupportsIndex | None] | int | None = None, dtype: Any = None
    ) -> "Spec":
        """Return a copy with another shape, another dtype, or both."""
        return Spec(self.shape if shape is None else shape, self.dtype if dtype is None else dtype)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def _dimension(dim: SupportsIndex | None) -> int | None:
    if dim is None:
        return None
    if type(dim).__name__ == "SymInt":  # PyTorch's, which would be fixed by reading its value.
        return dim  # type: ignore[return-value]
    size = operator.index(dim)
    if not 0 <= size < 2**63:
        raise OverflowError(f"{size} is not a size; write None for an unknown dimension")
    return size
