"""What a worker says about one case."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench.cards.model import HeatMap
from workbench.code.listing import is_cell
from workbench.code.origins import display_path
from workbench.interpreter.ir import Line
from workbench.schema.dtypes import Array

_MOST_ROWS, _MOST_COLUMNS = 24, 48


class Origin(NamedTuple):
    """A step that stored or made a value. One of PyTorch's own has only the first three."""

    file: str
    line: int
    source: str
    #: Its number among the call's launches.
    launch: int | None = None
    program: tuple[int, ...] = ()
    kernel: str = ""
    configuration: str = ""
    gpu: str = ""

    def __str__(self) -> str:
        where = f"at {str(Line(self.file, self.line)).splitlines()[0]}\n    {self.source}"
        if self.launch is None:
            return where
        program = self.program[0] if len(self.program) == 1 else self.program
        tuned = self.configuration and f" with {self.configuration}"
        launch = f"launch {self.launch}, {self.kernel}{tuned} for the {self.gpu}"
        return f"by program {program} of {launch}, {where}"

    def to_dict(self) -> dict[str, Any]:
        program = None if self.launch is None else [*self.program, 0, 0][:3]
        file = "" if is_cell(self.file) else display_path(self.file)
        return self._asdict() | {"file": file, "program": program}


class Finding(NamedTuple):
    check: str
    message: str
    #: What it is about, such as an output or a line. Two findings that share it may be one fault.
    key: str = ""
    #: A "gap" is a remark on something that the check has to leave out.
    status: Literal["failed", "inconclusive", "remark", "gap"] = "failed"
    #: The kernel that it is about, if the op has several.
    kernel: str = ""
    #: The likely cause of a failure.
    cause: str = ""
    #: The call of the user's `inputs` function that made its case.
    made_by: str = ""
    #: What there is to see: "got", "expected" and so on.
    arrays: Mapping[str, Array] = {}
    picture: HeatMap | None = None
    #: Which elements of "got" are wrong, and what they have in common.
    wrong: Array | None = None
    pattern: str = ""
    #: The store of the worst of them, and the step that first made a NaN or infinity among them.
    origin: Origin | None = None
    nonfinite: Origin | None = None
    #: Whether the op raised, crashed or went out of bounds, and so gave no result.
    is_trouble: bool = False
    #: Whether an error is so near its tolerance that it may be the luck of one draw.
    is_marginal: bool = False


class Validity(enum.Enum):
    VALID = enum.auto()
    #: The op or the reference says that the op is not meant for the call.
    REFUSED = enum.auto()
    #: Nothing says either way, so the case is set aside.
    UNKNOWN = enum.auto()


class Scales(NamedTuple):
    """What an example shows about the size of an error that matters."""

    #: The spacing at 1 of its coarsest float input.
    epsilon: float = 0.0
    #: The largest absolute values.
    input: float = 1.0
    output: float = 1.0
    gradient: float = 1.0
    #: The mean absolute value of the inputs, if it is known.
    typical: float = 0.0
    is_finite: bool = True


@dataclass
class Reach:
    """Where in its code some runs of an op went, and what that cost."""

    #: The branches taken, the specialisations of kernels, the states of masks and the like.
    features: set[Any] = field(default_factory=set)
    #: Something for each thing that had to be compiled.
    compiled: set[Any] = field(default_factory=set)
    #: A count of work, in units that take roughly a microsecond.
    work: float = 0.0
    launches: int = 0
    #: Whether any of the op's Python is not a library's.
    has_own_code: bool = False
    #: The integers that Triton kernels were launched with, their constant ones, and their blocks.
    integers: set[int] = field(default_factory=set)
    constexprs: set[int] = field(default_factory=set)
    blocks: set[int] = field(default_factory=set)
    #: Words for each configuration of the autotuner that has the most.
    configurations: list[str] = field(default_factory=list)
    #: By argument, what the code compares it with. Under "", what it compares anything with.
    constants: dict[str, list[Any]] = field(default_factory=dict)


@dataclass
class Outcome:
    validity: Validity = Validity.VALID
    #: Unless it is valid: "op", "reference" or nothing for who says so, and why.
    refuser: str = ""
    reason: str = ""
    #: Whether it was refused with a `raise` of its own.
    is_guarded: bool = False
    findings: list[Finding] = field(default_factory=list)
    #: The checks that had something to look at, and the kernels that ran.
    judged: set[str] = field(default_factory=set)
    kernels: set[str] = field(default_factory=set)
    reach: Reach = field(default_factory=Reach)
    #: A checksum and the shapes of what the op should give, if that is known and finite.
    digest: int | None = None
    shapes: tuple[tuple[int, ...], ...] = ()
    scales: Scales = field(default_factory=Scales)
    hung: bool = False
    #: Whether the op asked Triton for a GPU that there is not.
    lacks_a_driver: bool = False
    #: Whether the op gave no result, for a reason that is not its own choice or a rule's.
    is_accident: bool = False
    #: The call: its tensors' shapes and dtypes, words for its constants, and the arguments that
    #: were changed and that the reference does not get.
    tensors: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)
    constants: dict[str, str] = field(default_factory=dict)
    unheard: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Finding]:
        return [each for each in self.findings if each.status == "failed"]

    @property
    def is_valid(self) -> bool:
        return self.validity is Validity.VALID

    @property
    def is_clean(self) -> bool:
        return self.is_valid and not self.failures


def heat_map(title: str, errors: Array) -> HeatMap:
    grid = errors.reshape(-1, errors.shape[-1] if errors.ndim else 1)
    for axis, most in enumerate((_MOST_ROWS, _MOST_COLUMNS)):
        starts = np.unique(np.arange(most) * grid.shape[axis] // most)
        grid = np.maximum.reduceat(grid, starts, axis)
    return HeatMap(title, grid.tolist(), errors.shape)
