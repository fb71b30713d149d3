"""What the worker of a debugger answers. It is plain data."""

from typing import NamedTuple

from workbench.interpreter.ir import Line
from workbench.interpreter.observers import Place
from workbench.interpreter.steps import Step
from workbench.schema.dtypes import Array


class Function(NamedTuple):
    name: str
    first: Line
    text: str

    @property
    def lines(self) -> list[Line]:
        return [
            self.first._replace(number=self.first.number + n)
            for n in range(len(self.text.splitlines()))
        ]


class Traffic(NamedTuple):
    tensor: str
    #: In bytes.
    size: int
    loaded: int
    stored: int


class Launched(NamedTuple):
    kernel: str
    grid: tuple[int, ...]
    is_backward: bool
    configuration: str
    #: The kernel, and then its jitted helpers.
    functions: list[Function]
    traffic: list[Traffic]
    #: Of all the lanes of its loads and stores.
    masked_share: float
    #: By the sizes and the element of a `tl.dot`, how often one ran.
    dots: dict[tuple[tuple[int, ...], str], int]


class Overview(NamedTuple):
    launches: list[Launched]
    #: By label, the shape of each output, mutated input and gradient.
    results: dict[str, tuple[int, ...]]
    #: Why the call did not end, and where.
    problem: str = ""
    stop: Place | None = None


class Wrong(NamedTuple):
    label: str
    message: str
    #: The index of the element that differs most.
    worst: tuple[int, ...]


class Plane(NamedTuple):
    """The last two axes of a result."""

    got: Array
    expected: Array | None
    wrong: Array | None
    #: A number for each element, which is the same for those that one program stored. 0 is none.
    tiles: Array


class Conflict(NamedTuple):
    """The two accesses of a race."""

    message: str
    tensor: str
    offset: int
    places: tuple[Place, Place]


class Steps(NamedTuple):
    steps: list[Step]
    #: False if there were more than are kept.
    is_whole: bool = True
    #: For PyTorch code, the functions that ran.
    functions: tuple[Function, ...] = ()
