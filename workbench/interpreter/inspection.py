"""What a check asks of the interpreter, and what it learns from it."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from workbench.errors import CrashError

#: What new memory, or a lane that was not loaded, holds when a check wants to see if it is used.
GARBAGE = 77


class OutOfBounds(CrashError):
    """The access was not made."""


#: By kernel and place, the sizes of the grid and the integer constants. Other constants are keys.
Plan = dict[object, int]


@dataclass
class Inspection:
    #: Which of an autotuner's configurations runs, counted round if there are fewer.
    configuration: int = 0
    #: What `torch.empty` holds, if not whatever it finds.
    fill: int | None = None
    #: What a masked load with no `other` gives, at the load with that key in `undefined` or at all.
    lanes: int = 0
    only_at: object = None
    finds_races: bool = False
    #: Whether each kernel is also compiled for a GPU.
    compiles: bool = False
    #: If there is one, launches are only noted in it.
    plan: Plan | None = None
    #: A launch that makes more is cut short.
    most_accesses: float = math.inf

    #: The elements of the largest tensor in the plan.
    largest: int = 0
    is_cut_short: bool = False
    programs: int = 0
    #: How many loads and stores they made, which is what their time goes by.
    accesses: int = 0
    #: Words for each of an autotuner's configurations.
    configurations: list[str] = field(default_factory=list)
    block_sizes: set[int] = field(default_factory=set)
    #: Whether autograd was on at each launch. It is off inside an `autograd.Function`.
    autograd: set[bool] = field(default_factory=set)
    has_dot: bool = False
    #: Whether a loop carries a half precision value, or an atomic adds to one.
    sums_in_half: bool = False
    #: By load, words for the first time that it left some lanes undefined.
    undefined: dict[object, str] = field(default_factory=dict)
    #: The addresses of the storages that `fill` went into, and words for each use of it.
    fresh: set[int] = field(default_factory=set)
    unwritten: list[str] = field(default_factory=list)
    #: By the check that they belong to. Of each, the first is enough.
    faults: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)


current: ContextVar[Inspection | None] = ContextVar("inspection", default=None)


@contextlib.contextmanager
def inspecting(inspection: Inspection) -> Iterator[Inspection]:
    token = current.set(inspection)
    try:
        yield inspection
    finally:
        current.reset(token)
