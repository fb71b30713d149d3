"""The values that a lowered kernel computes, and where in a program's memory each is kept."""

import enum
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter.ir import Line
from workbench.schema.dtypes import Array, as_dtype

#: By TTIR's name. Integers have no sign there.
_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"f8{name}": f"float8_{name.lower()}" for name in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ")
    },
    "i1": "bool",
    "bf16": "bfloat16",
    "ptr": "int64",
}


def dtype_of(element: str) -> np.dtype[Any]:
    if element not in _DTYPES:
        raise UnsupportedError(f"Triton's type {element} cannot be computed without a GPU.")
    return as_dtype(_DTYPES[element])


def is_float(element: str) -> bool:
    return element[0] in "fb"


def held_as(element: str) -> str:
    """Return the element that registers hold in its place. Narrow floats are kept rounded."""
    if is_float(element):
        return "f64" if element == "f64" else "f32"
    return {"i1": "i8", "ptr": "i64"}.get(element, element)


@dataclass(eq=False, slots=True)
class Register:
    bytes: int
    #: Whether it is the same in all programs, and so is computed once.
    is_shared: bool = False
    offset: int = -1


class Value(NamedTuple):
    register: Register
    shape: tuple[int, ...]
    element: str
    pointee: str = ""

    @property
    def lanes(self) -> int:
        return math.prod(self.shape)

    @property
    def held(self) -> str:
        return held_as(self.element)

    @property
    def raw(self) -> str:
        """The integer of the same width as its lanes."""
        return f"i{self.held[1:]}"

    def view(self, memory: Any) -> Array:
        dtype = dtype_of("i1" if self.element == "i1" else self.held)
        return np.ndarray(self.shape, dtype, memory, self.register.offset)


class Kind(enum.StrEnum):
    READ = "loads"
    WRITE = "stores"
    ATOMIC = "updates"


@dataclass(eq=False)
class Site:
    """A place in a kernel whose runs are counted, or that can fail."""

    number: int
    #: The name of TTIR's operation.
    name: str
    line: Line
    #: For an access, its kind, its element, and whether it is an atomic addition.
    kind: Kind | None = None
    element: str = ""
    adds: bool = False
    is_masked: bool = False
    #: What the kernel does if a requirement there is not met, and the error for that.
    words: str = ""
    error: type[Exception] | None = None
    #: For a dot, its M, K and N.
    sizes: tuple[int, ...] = ()


@dataclass(eq=False, slots=True)
class Label:
    position: int = -1


@dataclass(eq=False, slots=True)
class Instruction:
    #: The name of one of the native executor's steps.
    name: str
    out: Value | None
    inputs: Sequence[Value | None]
    lanes: int
    numbers: Sequence[int | Label | Register]
    site: Site | None
    line: Line
    #: For a call of Python, the function. It gets the execution, and the inputs as arrays.
    function: Callable[..., Any] | None = field(default=None)

    def registers(self) -> list[Register]:
        return [each.register for each in (self.out, *self.inputs) if each]


def allocate(instructions: Sequence[Instruction], start: int) -> int:
    """Give each register an offset, and return the bytes in all. Programs begin at `start`.

    One whose value is no longer needed makes way for another, so that they stay in the cache.
    """
    first: dict[Register, int] = {}
    last: dict[Register, int] = {}
    loops = [(start, len(instructions) - 1)]
    for position, instruction in enumerate(instructions):
        for register in instruction.registers():
            first.setdefault(register, position)
            last[register] = position
        target = instruction.numbers[0] if instruction.numbers else None
        if isinstance(target, Label) and target.position <= position:
            loops.append((target.position, position))
    starting, ending = defaultdict(list), defaultdict(list)
    for register, begin in first.items():  # One that crosses a loop's edge lives for all its turns.
        end = last[register]
        starting[
            min([begin, *(head for head, back in loops if head <= begin <= back < end)])
        ].append(register)
        ending[max([end, *(back for head, back in loops if begin < head <= end)])].append(register)
    free, size = defaultdict[int, list[int]](list), 0
    for position in range(len(instructions)):
        for register in starting[position]:
            if spare := free[register.bytes]:
                register.offset = spare.pop()
            else:
                register.offset = size + -size % (64 if register.bytes >= 64 else 8)
                size = register.offset + max(register.bytes, 8)
        for register in ending[position]:
            free[register.bytes].append(register.offset)
    return size
