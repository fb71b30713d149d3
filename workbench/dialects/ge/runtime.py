"""`ge.runtime`: tensors and their descriptions."""

import enum
import math
from collections.abc import Sequence
from typing import Any

from workbench.dialects.ge import dtypes
from workbench.dialects.ge.graph.types import DataType, Format
from workbench.dialects.ge.shapes import (
    ExpandDimsType,
    Life,
    Shape,
    StorageFormat,
    StorageShape,
    checked_dims,
    expired,
    require,
)

__all__ = [
    "ExpandDimsType",
    "Shape",
    "StorageFormat",
    "StorageShape",
    "Tensor",
    "TensorDesc",
    "TensorPlacement",
]


class TensorPlacement(enum.IntEnum):
    ON_DEVICE_HBM = 0
    ON_HOST = 1
    FOLLOWING = 2
    ON_DEVICE_P2P = 3
    END = 4


class Scope(Life):
    """What the tensors of one callback have in common."""

    __slots__ = ("placement",)

    def __init__(self, placement: TensorPlacement) -> None:
        self.alive, self.placement = True, placement


_ND = (Format.FORMAT_ND, Format.FORMAT_ND, 0)


class Tensor:
    """A view of contiguous memory, which a callback is lent. Use `ctypes` on its `addr`."""

    __slots__ = ("_address", "_format", "_origin", "_scope", "_storage", "_type")

    def __init__(
        self,
        scope: Scope,
        address: int,
        data_type: DataType,
        storage: Sequence[int],
        origin: Sequence[int] | None = None,
        format: tuple[Format, Format, int] = _ND,
    ) -> None:
        self._scope, self._address, self._type, self._format = scope, address, data_type, format
        self._storage, self._origin = storage, storage if origin is None else origin

    def _live(self) -> Scope:
        if not self._scope.alive:
            raise expired(self)
        return self._scope

    @property
    def addr(self) -> int:
        self._live()
        return self._address

    @property
    def size(self) -> int:
        """In bytes."""
        return dtypes.byte_count(self.data_type, self._storage)

    @property
    def shape_size(self) -> int:
        self._live()
        return -1 if -1 in self._storage else math.prod(self._storage)

    @property
    def data_type(self) -> DataType:
        self._live()
        return self._type

    @property
    def placement(self) -> TensorPlacement:
        return self._live().placement

    @property
    def shape(self) -> StorageShape:
        return StorageShape._of(([*self._origin], [*self._storage]), self._live())

    @property
    def origin_shape(self) -> Shape:
        return Shape._of([*self._origin], self._live())

    @property
    def storage_shape(self) -> Shape:
        return Shape._of([*self._storage], self._live())

    @property
    def format(self) -> StorageFormat:
        origin, storage, rule = self._format
        return StorageFormat._of([origin, storage, [rule]], self._live())

    @property
    def origin_format(self) -> Format:
        return self.format.origin_format

    @property
    def storage_format(self) -> Format:
        return self.format.storage_format

    @property
    def expand_dims_type(self) -> ExpandDimsType:
        return self.format.expand_dims_type

    def __repr__(self) -> str:
        inside = f"{self._type.name}, {[*self._storage]}" if self._scope.alive else "expired"
        return f"Tensor({inside})"


class TensorDesc:
    """A shape and a data type: what a prototype takes and returns. -1 is an unknown dimension."""

    __slots__ = ("_shape", "_type")

    def __init__(self, shape: StorageShape | list[int] | None, data_type: DataType) -> None:
        self.shape, self.data_type = shape, data_type

    @property
    def shape(self) -> StorageShape:
        return self._shape

    @shape.setter
    def shape(self, value: Any) -> None:
        if isinstance(value, StorageShape):
            self._shape = StorageShape(*value._get())
        else:
            dims = checked_dims([] if value is None else value)
            self._shape = StorageShape(dims, dims)

    @property
    def data_type(self) -> DataType:
        return self._type

    @data_type.setter
    def data_type(self, value: DataType) -> None:
        self._type: DataType = require(value, DataType, "The data type")

    def __repr__(self) -> str:
        return f"TensorDesc({self.shape.storage_shape.dims}, {self._type.name})"
