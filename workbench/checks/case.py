"""One call to check. Its layouts are kept by name, since pickling would lose real strides."""

import enum
import functools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.code.listing import spell_value
from workbench.schema.arrays import copied, describe, strided_copy
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Ports, Schema, flat, labelled, nested

#: A float's spacing at 1 is above the first in half precision, and below the second in double.
HALF, DOUBLE = 1e-4, 1e-8
#: An example with more elements is checked as it is, and varied only at smaller sizes.
HUGE = 2**20
CONTIGUOUS = "contiguous"
ZERO_STRIDE = "zero-stride"
#: In a recipe, the strides that the example's own arrays have.
AS_GIVEN = "given"


def _transposed(array: Array) -> Array:
    return array.copy(order="F")


def _sliced(array: Array) -> Array:
    """Every other element of padded rows. What lies between them is nothing like the data."""
    shape = (*array.shape[:-1], 2 * array.shape[-1] + 3)
    view = np.full(shape, 77, array.dtype)[..., 1:-2:2]
    view[...] = array
    return view


def _padded(array: Array) -> Array:
    """Dense rows with gaps, under swapped outer axes, as a head of a fused projection has."""
    *outer, last = range(array.ndim)
    order = (*outer[::-1], last)
    shape = (*array.shape[-2::-1], array.shape[-1] + 3)
    view = np.full(shape, 77, array.dtype)[..., :-3].transpose(order)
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
    "padded": _padded,
    ZERO_STRIDE: _zero_stride,
}


def lay_out(array: Array, layout: str) -> Array:
    """The same values on new memory."""
    plain = layout == CONTIGUOUS or array.ndim == 0 or array.size == 0
    if not plain and layout not in LAYOUTS:
        steps = re.findall(r"-?\d+", layout)
        return strided_copy(array, tuple(int(step) * array.itemsize for step in steps))
    return array.copy() if plain else LAYOUTS[layout](array)


def layout_of(array: Array) -> str:
    """With its strides counted in elements."""
    plain = array.flags.c_contiguous or any(step % array.itemsize for step in array.strides)
    return CONTIGUOUS if plain else f"strides {tuple(n // array.itemsize for n in array.strides)}"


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
    #: It is unlike the example, and used only if the reference takes it. Only a difference from
    #: the reference, or an accident, is a failure.
    BEYOND = 3
    #: The same, but an accident counts as a refusal.
    FAR = 4


@dataclass(frozen=True)
class Yardstick:
    """What the example shows about the sizes of errors that matter."""

    input_scale: float = 1.0
    output_scale: float = 1.0
    #: The spacing of its coarsest float input at 1.
    epsilon: float = 0.0
    #: How many of its dimensions are short.
    short: float = math.inf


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
    #: The kinds of `cases.twists` that were applied to it.
    twists: tuple[str, ...] = ()
    #: Which of an autotuner's configurations runs, and words for that.
    configuration: tuple[int, str] = (0, "")
    #: For the example, its own layouts and any upstream gradients that were recorded with it.
    strides: tuple[str, ...] = ()
    upstream: tuple[Array | None, ...] = ()

    @property
    def is_beyond(self) -> bool:
        return self.doubt >= Doubt.BEYOND

    @property
    def is_huge(self) -> bool:
        """Whether each run costs so much that what smaller cases can show is left to them."""
        return sum(array.size for array in self.arrays) > HUGE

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

    def widened(self, dtype: str = "float64") -> "Case":
        """The same values."""
        wide = self.with_arrays(
            a.astype(dtype) if is_real(a) else widen(a) if is_inexact(a.dtype) else a
            for a in self.arrays
        )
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
        more = ([f"{self.values} values"] if not plain else []) + [self.configuration[1]]
        return ", ".join([f"{schema.name}({', '.join(parts)})", *filter(None, more)])


def is_real(array: Array) -> bool:
    return is_inexact(array.dtype) and array.dtype.kind != "c"


def widen(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


@functools.cache
def finfo(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def epsilon(arrays: Iterable[Array]) -> float:
    """That of the coarsest float dtype among them, or 0."""
    return max((float(finfo(a.dtype).eps) for a in arrays if is_inexact(a.dtype)), default=0.0)


def is_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(a).all() for a in arrays if is_inexact(a.dtype))


def count_short(arrays: Iterable[Array]) -> int:
    """The dimensions of size 1 or 2."""
    return sum(size <= 2 for array in arrays for size in array.shape)


def magnitude(arrays: Iterable[Array]) -> float:
    """The largest finite absolute value of the floats among them, or 0."""
    return max((_magnitude(a) for a in arrays if is_inexact(a.dtype) and a.size), default=0.0)


def _magnitude(array: Array) -> float:
    if array.dtype.kind == "f" and math.isfinite(
        most := max(-float(array.min()), float(array.max()))
    ):
        return most
    sizes = np.abs(widen(array))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
