"""The twelve types of attribute."""

import struct
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.dialects.ge import dtypes
from workbench.dialects.ge.graph.types import DataType
from workbench.dialects.ge.runtime import Tensor
from workbench.errors import UnsupportedError
from workbench.schema import attributes
from workbench.schema.dtypes import as_dtype


class Kind(NamedTuple):
    """A type, and how many lists are around it."""

    leaf: type
    depth: int

    def __repr__(self) -> str:
        return "List[" * self.depth + self.leaf.__name__ + "]" * self.depth

    def is_exactly(self, value: Any) -> bool:
        if self.depth == 0:
            return type(value) is self.leaf
        return type(value) is list and all(map(Kind(self.leaf, self.depth - 1).is_exactly, value))

    def for_callers(self) -> attributes.AttributeType:
        kind = _FOR_CALLERS[self.leaf]
        for _ in range(self.depth):
            kind = attributes.sequence(list, [kind], fixed=False)
        return kind

    def for_callbacks(self, value: Any, tensor: Callable[[Any], Tensor]) -> Any:
        """What a plugin is given for a value that `for_callers` accepted."""
        if self.depth:
            return [Kind(self.leaf, self.depth - 1).for_callbacks(item, tensor) for item in value]
        if self.leaf is float:
            return _as_float32(value)
        return tensor(value) if self.leaf is Tensor else self.leaf(value)


def _as_float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return value * np.inf


def _data_type(value: Any) -> int:
    """As a plain number, which the core can compare."""
    try:
        return int(value if isinstance(value, DataType) else dtypes.from_numpy(as_dtype(value)))
    except UnsupportedError:
        raise TypeError from None


_FOR_CALLERS: dict[type, attributes.AttributeType] = {
    **{leaf: attributes.PLAIN[leaf] for leaf in (int, float, bool, str)},
    DataType: attributes.AttributeType("DataType", _data_type),
    Tensor: attributes.ARRAY,
}

#: By the names that the earlier form's getters have for them.
_LEAVES = {"int": int, "float": float, "bool": bool, "str": str, "data_type": DataType}
KINDS = {
    prefix + name: Kind(leaf, depth)
    for depth, prefix in enumerate(("", "list_"))
    for name, leaf in _LEAVES.items()
} | {"tensor": Kind(Tensor, 0), "list_list_int": Kind(int, 2)}


def kind_of(annotation: Any) -> Kind:
    """It may be one that no attribute can have."""
    depth = 0
    while typing.get_origin(annotation) is list and len(typing.get_args(annotation)) == 1:
        annotation, depth = typing.get_args(annotation)[0], depth + 1
    return Kind(annotation, depth)
