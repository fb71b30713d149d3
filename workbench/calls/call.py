"""One call, as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.code.listing import spell_value
from workbench.libraries.nesting import Node, Role, Slot, leaves
from workbench.schema.dtypes import Array, is_inexact

Shape = tuple[int, ...]
CONTIGUOUS, ZERO_STRIDE = "contiguous", "zero-stride"
#: What lies between a tensor's elements, and what new memory holds when a check dirties it.
GARBAGE = 77


def dense(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Return the strides of an array with no gaps, whose axes are in that order in memory."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def _sliced(shape: Shape) -> tuple[Shape, int]:
    return (*dense((*shape[:-1], 2 * shape[-1] + 3))[:-1], 2), 1


def _padded(shape: Shape) -> tuple[Shape, int]:
    """Dense rows with gaps, under swapped outer axes, as a head of a fused projection has."""
    *outer, last = range(len(shape))
    return dense((*shape[:-1], shape[-1] + 3), (*outer[::-1], last)), 0


#: From a shape of one or more dimensions to strides and a storage offset.
LAYOUTS: dict[str, Callable[[Shape], tuple[Shape, int]]] = {
    "transposed": lambda shape: (dense(shape, range(len(shape))[::-1]), 0),
    "sliced": _sliced,
    "reversed": lambda shape: (tuple(-n for n in dense(shape)), int(np.prod(shape)) - 1),
    "padded": _padded,
    "offset": lambda shape: (dense(shape), 16),
    ZERO_STRIDE: lambda shape: ((0, *dense(shape)[1:]), 0),
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array of any library. Strides and offsets count elements."""

    #: Never handed to users' code. Its own strides mean nothing.
    values: Array
    #: The values are cast to it, which they survive exactly.
    dtype: np.dtype[Any]
    #: None if it is contiguous.
    strides: Shape | None = None
    offset: int = 0
    #: The name of its layout, if it has one.
    layout: str = ""
    #: Tensors with the same name here are views of one storage.
    storage: str = ""
    #: The label of a tensor that is the very same object.
    same: str = ""
    device: Any = None
    requires_grad: bool = False
    role: Role = "input"
    #: Whether nothing else needs `values`, so that one call can have that very memory.
    is_spare: bool = False

    @staticmethod
    def of(values: Any, **more: Any) -> "Tensor":
        return Tensor(array := np.asarray(values), array.dtype, **more)

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def is_real(self) -> bool:
        return is_inexact(self.dtype) and self.dtype.kind != "c"

    @property
    def is_plain(self) -> bool:
        return self.strides is None and not self.offset

    @property
    def is_own(self) -> bool:
        """True if it belongs to a module."""
        return self.role in ("parameter", "buffer", "state")

    def array(self) -> Array:
        return self.values.astype(self.dtype, copy=False)

    def filled(self, values: Any) -> "Tensor":
        """Return it with other values and a storage of its own. Its axes keep their order."""
        array, strides = np.asarray(values).astype(self.dtype, copy=False), None
        if self.strides and array.ndim == len(self.strides) and min(self.strides) > 0:
            strides = dense(
                array.shape, np.argsort([-n for n in self.strides], kind="stable").tolist()
            )
        strides = None if strides == dense(array.shape) else strides
        return Tensor(
            array, self.dtype, strides, 0, "", "", "", self.device, self.requires_grad, self.role
        )

    def contiguous(self) -> "Tensor":
        return replace(self, strides=None, offset=0, layout="", storage="")

    def laid_out(self, layout: str) -> "Tensor":
        if not (self.shape and self.values.size):
            return self
        values, (strides, offset) = self.values, LAYOUTS[layout](self.shape)
        if layout == ZERO_STRIDE:
            values = np.broadcast_to(values[:1], self.shape)
        return replace(
            self, values=values, strides=strides, offset=offset, layout=layout, storage=""
        )

    def spell_layout(self) -> str:
        parts = [f"strides {self.strides}"] if self.strides else []
        parts += [f"storage offset {self.offset}"] if self.offset else []
        return self.layout or ", ".join(parts) or CONTIGUOUS

    def __str__(self) -> str:
        layout = "" if self.is_plain else f", {self.spell_layout()}"
        return self.same or f"<{self.dtype} {self.shape}{layout}>"


def storage_of(tensors: Sequence[Tensor]) -> Array:
    """Return new memory that holds those views of it, which have one dtype."""
    reaches = (
        t.offset
        + sum(
            max(0, step * (n - 1))
            for step, n in zip(t.strides or dense(t.shape), t.shape, strict=True)
        )
        for t in tensors
    )
    memory = np.zeros(max(reaches) + 1, tensors[0].dtype)
    if memory.size < 2**22:  # Large gaps are left untouched, so that they take no memory.
        memory[...] = np.array(GARBAGE).astype(memory.dtype)
    for each in tensors:
        view_of(memory, each)[...] = each.values
    return memory


def view_of(memory: Array, tensor: Tensor) -> Array:
    strides = [step * memory.itemsize for step in tensor.strides or dense(tensor.shape)]
    return np.ndarray(tensor.shape, memory.dtype, memory, tensor.offset * memory.itemsize, strides)


@dataclass(frozen=True, eq=False)
class Call:
    #: Every argument by name, as a template with a `Slot` for each tensor.
    arguments: Mapping[str, Any]
    tensors: Mapping[str, Tensor]
    #: The arguments that are left to their defaults.
    defaulted: frozenset[str] = frozenset()
    #: How many of the arguments go by position.
    positional: int = 0
    #: The template of the module that is called, and by each of its sizes, what that is now.
    module: Node | None = None
    sizes: Mapping[int, int] = field(default_factory=dict)
    #: The dtype that autocast is on for.
    autocast: str = ""
    #: Which of an autotuner's configurations runs.
    configuration: int = 0
    #: A gradient or None for each output, if they were recorded.
    upstream: Sequence[Array | None] = ()

    def __post_init__(self) -> None:
        assert all(each.same in ("", *self.tensors) for each in self.tensors.values())

    @property
    def elements(self) -> int:
        return sum(each.values.size for each in self.tensors.values())

    @property
    def is_plain(self) -> bool:
        return all(each.is_plain for each in self.tensors.values())

    @property
    def has_objects(self) -> bool:
        """True if an argument is an object, whose state a call may change."""
        kinds = (each.kind for each in self.arguments.values() if type(each) is Node)
        return not all(issubclass(kind, list | tuple | dict) for kind in kinds)

    def labels_in(self, name: str) -> list[str]:
        return [each.label for each in leaves(self.arguments[name]) if type(each) is Slot]

    @property
    def constants(self) -> dict[str, Any]:
        """The arguments that hold no tensor. A list among them is a list again."""
        return {
            name: list(each.parts.values()) if type(each) is Node and each.kind is list else each
            for name, each in self.arguments.items()
            if type(each) not in (Slot, Node) or not self.labels_in(name)
        }

    def with_tensors(self, changed: Mapping[str, Tensor]) -> "Call":
        """A tensor that was the same object as a changed one is one no longer."""
        kept = {k: replace(t, same="") if t.same in changed else t for k, t in self.tensors.items()}
        return replace(self, tensors=kept | dict(changed))

    def with_argument(self, name: str, value: Any, tensors: Mapping[str, Tensor] = {}) -> "Call":
        gone = self.labels_in(name)
        kept = {k: replace(t, same="") if t.same in gone else t for k, t in self.tensors.items()}
        if type(value) is list:
            value = Node(list, dict(enumerate(value)))
        return replace(
            self,
            arguments={**self.arguments, name: value},
            tensors={k: t for k, t in kept.items() if k not in gone} | dict(tensors),
            defaulted=self.defaulted - {name},
        )

    def each(self, change: Callable[[Tensor], Tensor]) -> "Call":
        return replace(self, tensors={label: change(t) for label, t in self.tensors.items()})

    def contiguous(self) -> "Call":
        return self.each(Tensor.contiguous)

    def widened(self, dtype: str) -> "Call":
        """Return the call with the same values, none of them in a narrower float than that."""
        real, wide = np.dtype(dtype), np.result_type(dtype, np.complex64)

        def widen(tensor: Tensor) -> Tensor:
            wanted = real if tensor.is_real else wide if tensor.dtype.kind == "c" else tensor.dtype
            is_wider = wanted.itemsize > tensor.dtype.itemsize
            return replace(tensor, dtype=wanted) if is_wider else tensor

        return replace(self.each(widen), autocast="")

    def spell(self, op: str) -> str:
        tensors = [f"{k}={t}" for k, t in self.tensors.items() if t.role != "state"]
        given = {k: v for k, v in self.constants.items() if k not in self.defaulted}
        named = [
            f"{k}={f'<{v.kind.__name__}>' if type(v) is Node else spell_value(v)}"
            for k, v in given.items()
        ]
        shown = tensors if len(tensors) < 13 else [*tensors[:12], "..."]
        mode = f", under autocast to {self.autocast}" if self.autocast else ""
        return f"{op}({', '.join([*shown, *named])}){mode}"
