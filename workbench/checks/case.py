"""One call to check. Its layouts are kept by name, since pickling would lose real strides."""

import enum
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.code.listing import spell_value
from workbench.schema.arrays import copied, describe
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Ports, Schema, flat, labelled, nested

CONTIGUOUS = "contiguous"
ZERO_STRIDE = "zero-stride"


def _transposed(array: Array) -> Array:
    return array.copy(order="F")


def _sliced(array: Array) -> Array:
    """Every other element of padded rows. What lies between them is nothing like the data."""
    shape = (*array.shape[:-1], 2 * array.shape[-1] + 3)
    view = np.full(shape, 77, array.dtype)[..., 1:-2:2]
    view[...] = array
    return view


def _reversed(array: Array) -> Array:
    return np.flip(np.flip(array).copy())


def _zero_stride(array: Array) -> Array:
    """Of an array whose slices along the first axis are all equal."""
    first = array[:1].copy()
    return np.ndarray(array.shape, array.dtype, first, 0, (0, *first.strides[1:]))


LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "transposed": _transposed,
    "sliced": _sliced,
    "reversed": _reversed,
    ZERO_STRIDE: _zero_stride,
}


def lay_out(array: Array, layout: str) -> Array:
    """The same values on new memory."""
    plain = layout == CONTIGUOUS or array.ndim == 0 or array.size == 0
    return array.copy() if plain else LAYOUTS[layout](array)


def repeat_first(array: Array) -> Array:
    """Values that the zero-stride layout can hold."""
    return np.repeat(array[:1], len(array), axis=0) if array.ndim else array


class Doubt(enum.IntEnum):
    """How likely a case is to lie outside what the op is meant for."""

    NONE = 0
    #: An exception is a finding only if it is a ContractError, or the reference takes the case.
    SOME = 1
    #: It is used only if it runs without any error.
    MUCH = 2


@dataclass(frozen=True)
class Yardstick:
    """What the example shows about the sizes of errors that matter."""

    input_scale: float = 1.0
    output_scale: float = 1.0
    #: The spacing of its coarsest float input at 1.
    epsilon: float = 0.0


@dataclass(frozen=True, eq=False)
class Case:
    #: Contiguous, and never handed to the op.
    inputs: Ports[Array]
    #: Those that the call names. The others take their defaults.
    attrs: dict[str, Any]
    #: For each of the flattened inputs. Empty if all are contiguous.
    layouts: tuple[str, ...] = ()
    #: The kind of values in it, as named in `cases.values`.
    values: str = "example"
    seed: int = 0
    #: Whether it is the user's own call, which the op may not decline.
    given: bool = False
    doubt: Doubt = Doubt.NONE
    #: The attributes that differ from the example's.
    varied: tuple[str, ...] = ()
    #: It asks more of a half-precision dtype than the example gives reason to.
    strained: bool = False
    yardstick: Yardstick = Yardstick()
    #: The backends that take it. Unless another is named, it is run on the first.
    backends: tuple[str, ...] = ()

    @property
    def arrays(self) -> list[Array]:
        return flat(self.inputs)

    def with_arrays(self, arrays: Iterable[Array]) -> "Case":
        """With other values, all contiguous."""
        return replace(
            self, inputs=nested(map(len, self.inputs), map(np.asarray, arrays)), layouts=()
        )

    def on_each_backend(self) -> list["Case"]:
        return [replace(self, backends=(backend,)) for backend in self.backends]

    def contiguous(self) -> "Case":
        return replace(self, layouts=())

    def widened(self) -> "Case":
        """The same values in float64."""
        wide = self.with_arrays(widen(a) if is_inexact(a.dtype) else a for a in self.arrays)
        return replace(wide, layouts=self.layouts)

    def laid_out(self) -> Ports[Array]:
        layouts = self.layouts or [CONTIGUOUS] * len(self.arrays)
        return nested(map(len, self.inputs), map(lay_out, self.arrays, layouts))

    def arguments(self, schema: Schema) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return schema.arguments(self.laid_out(), copied(self.attrs))

    def spell(self, schema: Schema) -> str:
        layouts = self.layouts or [CONTIGUOUS] * len(self.arrays)
        parts = [
            f"{label}=<{describe(array)}{'' if layout == CONTIGUOUS else ', ' + layout}>"
            for (label, array), layout in zip(
                labelled(schema.inputs, self.inputs).items(), layouts, strict=True
            )
        ]
        parts += [f"{name}={spell_value(value)}" for name, value in self.attrs.items()]
        plain = self.values in ("example", "usual") or not any(a.size for a in self.arrays)
        return f"{schema.name}({', '.join(parts)})" + ("" if plain else f", {self.values} values")


def is_real(array: Array) -> bool:
    return is_inexact(array.dtype) and array.dtype.kind != "c"


def widen(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


@functools.cache
def finfo(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def epsilon(arrays: Iterable[Array]) -> float:
    """That of the coarsest float dtype among them, or 0."""
    return max((float(finfo(a.dtype).eps) for a in arrays if is_inexact(a.dtype)), default=0.0)


def is_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(a).all() for a in arrays if is_inexact(a.dtype))


def magnitude(arrays: Iterable[Array]) -> float:
    """The largest finite absolute value of the floats among them, or 0."""
    sizes = (np.abs(widen(a)) for a in arrays if is_inexact(a.dtype))
    return max((float(np.max(a, initial=0, where=np.isfinite(a))) for a in sizes), default=0.0)
