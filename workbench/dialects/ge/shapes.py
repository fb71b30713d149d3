"""Shapes and formats. Those taken from a tensor expire with it."""

import math
from typing import Any, Self

from workbench.dialects.ge.graph.types import Format
from workbench.errors import InvalidError, StaleError

_MAX_RANK = 25


class Life:
    """One run of a callback."""

    __slots__ = ("alive",)

    def __init__(self) -> None:
        self.alive = True


FOR_EVER = Life()


def expired(what: object) -> StaleError:
    return StaleError(
        f"This {type(what).__name__} expired when the callback that was given it returned. "
        "Copy what you need from it while the callback runs."
    )


class Borrowed:
    __slots__ = ("_life", "_value")
    _life: Life
    _value: Any

    @classmethod
    def _of(cls, value: Any, life: Life = FOR_EVER) -> Self:
        view = cls.__new__(cls)
        view._value, view._life = value, life
        return view

    def _get(self) -> Any:
        if not self._life.alive:
            raise expired(self)
        return self._value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._get() == other._get()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._value if self._life.alive else 'expired'})"


def require(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind and (not isinstance(value, kind) or isinstance(value, bool)):
        raise TypeError(f"{what} must be {kind.__name__}, not {type(value).__name__}.")
    return value


def checked_dims(dims: Any) -> list[int]:
    if len(require(dims, list, "A shape")) > _MAX_RANK:
        raise InvalidError(f"A shape has at most {_MAX_RANK} dimensions, not {len(dims)}.")
    return [require(dim, int, "A dimension") for dim in dims]


def checked_index(index: int, count: int) -> int:
    if not 0 <= (index if type(index) is int else require(index, int, "An index")) < count:
        raise IndexError(f"Index {index} is not one of the {count} that there are.")
    return index


class Shape(Borrowed):
    __slots__ = ()

    def __init__(self, dims: list[int] | None = None) -> None:
        self._value, self._life = checked_dims([] if dims is None else dims), FOR_EVER

    @property
    def dims(self) -> list[int]:
        return list(self._get())

    @property
    def dim_num(self) -> int:
        return len(self._get())

    @property
    def size(self) -> int:
        dims: list[int] = self._get()
        return -1 if any(dim < 0 for dim in dims) else math.prod(dims)

    def is_scalar(self) -> bool:
        return not self._get()

    def get_dim(self, index: int) -> int:
        return self.dims[checked_index(index, self.dim_num)]

    def set_dim(self, index: int, value: int) -> None:
        self._get()[checked_index(index, self.dim_num)] = require(value, int, "A dimension")

    def append_dim(self, value: int) -> Self:
        self._get()[:] = checked_dims([*self._get(), value])
        return self

    def set_scalar(self) -> None:
        self._get().clear()


class StorageShape(Borrowed):
    __slots__ = ()

    def __init__(
        self, origin_shape: list[int] | None = None, storage_shape: list[int] | None = None
    ) -> None:
        empty = origin_shape is None and storage_shape is None
        self._value = (
            ([], []) if empty else (checked_dims(origin_shape), checked_dims(storage_shape))
        )
        self._life = FOR_EVER

    @property
    def origin_shape(self) -> Shape:
        return Shape._of(self._get()[0], self._life)

    @property
    def storage_shape(self) -> Shape:
        return Shape._of(self._get()[1], self._life)

    def set_origin_shape(self, shape: Shape) -> None:
        self._get()[0][:] = require(shape, Shape, "The shape").dims

    def set_storage_shape(self, shape: Shape) -> None:
        self._get()[1][:] = require(shape, Shape, "The shape").dims


class ExpandDimsType(Borrowed):
    """Which dimensions are added: one bit each, lowest first, under a length in the top 8 bits."""

    __slots__ = ()
    _MOST = 56

    def __init__(self, rule: str | int = 0) -> None:
        if isinstance(rule, str):
            if len(rule) > self._MOST or rule.strip("01"):
                raise InvalidError(f"{rule!r} must be at most {self._MOST} zeros and ones.")
            rule = len(rule) << self._MOST | int(rule[::-1] or "0", 2)
        self._value, self._life = [require(rule, int, "The rule") % 2**64], FOR_EVER

    @property
    def full_size(self) -> int:
        return int(self._get()[0] >> self._MOST)

    def is_expand_index(self, index: int) -> bool:
        return bool(self._get()[0] >> checked_index(index, self._MOST) & 1)

    def set_expand_index(self, index: int) -> None:
        self._get()[0] |= 1 << checked_index(index, self._MOST)


class StorageFormat(Borrowed):
    __slots__ = ()

    def __init__(
        self,
        origin_format: Format = Format.FORMAT_ND,
        storage_format: Format = Format.FORMAT_ND,
        expand_dims_type: ExpandDimsType | None = None,
    ) -> None:
        self._value, self._life = [Format(origin_format), Format(storage_format), [0]], FOR_EVER
        if expand_dims_type is not None:
            self.set_expand_dims_type(expand_dims_type)

    @property
    def origin_format(self) -> Format:
        return Format(self._get()[0])

    @property
    def storage_format(self) -> Format:
        return Format(self._get()[1])

    @property
    def expand_dims_type(self) -> ExpandDimsType:
        return ExpandDimsType._of(self._get()[2], self._life)

    def set_origin_format(self, value: Format) -> None:
        self._get()[0] = Format(value)

    def set_storage_format(self, value: Format) -> None:
        self._get()[1] = Format(value)

    def set_expand_dims_type(self, value: ExpandDimsType) -> None:
        self._get()[2][:] = require(value, ExpandDimsType, "The rule")._get()
