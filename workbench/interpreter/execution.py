"""One run of a launch in the native executor: what it tracks, and words for what it finds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter.buffers import Buffer
from workbench.interpreter.building import Builder
from workbench.interpreter.code import ANYWHERE
from workbench.interpreter.observers import Hazard, KernelFault, Observer
from workbench.interpreter.registers import Site, dtype_of
from workbench.schema.dtypes import Array

if TYPE_CHECKING:
    from workbench.interpreter.launching import Launch

# These follow `native/executor/machine.h` and `races.h`.
_FIELDS = ("runs", "lanes", "active", "outcomes", "buffers", "undefined", "fill")
_COUNTS = np.dtype([(name, np.int64) for name in _FIELDS])
_FAULTS = ("outside", "gap", "misaligned", "unknown", "two values", "unmet", "deadlock", "crowd")
_ACCESSES = ("reads", "writes", "atomically reads", "atomically updates")
_MOST_RESIDENT_ON_A_MULTIPROCESSOR = 32


class Race(NamedTuple):
    site: Site
    program: int
    verb: str
    other_site: Site
    other_program: int
    other_verb: str
    buffer: Buffer
    #: In elements.
    offset: int
    #: The write leaves the value as it is.
    is_harmless: bool


class Fault(NamedTuple):
    kind: str
    site: Site
    program: int
    buffer: Buffer | None
    #: In bytes.
    offset: int


class Execution:
    """The executor reads `settings`, `counts`, `buffers`, and calls `tick`, `call` and `find`."""

    def __init__(
        self,
        launch: "Launch",
        observers: Sequence[Observer] = (),
        builder: type[Builder] | None = None,
    ) -> None:
        self.launch, self.observers = launch, observers
        self.code = launch.source.code(builder or launch.builder)
        #: By site. An observer may set `fill`, for the lanes that a load leaves undefined.
        self.counts = np.zeros(len(self.code.sites), _COUNTS)
        #: The launch's buffers, and then those that it reaches by address.
        self.reached = launch.buffers
        # What an observer may ask for.
        self.finds_races = False
        #: Places in the grid: where to start, a program whose end is enough, and one to watch.
        self.first, self.last, self.watched = 0, -1, -1
        #: By buffer, an array that gets for each element `owner`, plus the program that last
        #: stored it times 65,536, plus the site.
        self.owner = 0
        self.owners: dict[Buffer, Array] = {}
        # What it has done.
        self.work = self.started = self.index = 0
        self.races: list[Race] = []
        self.fault: Fault | None = None
        self.error: Exception | None = None

    @property
    def program(self) -> tuple[int, ...]:
        """The id of the program that is calling back."""
        return self.launch.program_at(self.index)

    def touched(self, site: Site) -> list[Buffer]:
        bits = int(self.counts["buffers"][site.number])
        return [each for index, each in enumerate(self.reached) if bits >> min(index, 63) & 1]

    def may_write(self, buffer: Buffer) -> bool:
        places = (place for place, each in self.launch.places.items() if each is buffer)
        return not self.code.written.isdisjoint((ANYWHERE, *places))

    def run(self) -> None:
        if not self.error:
            with np.errstate(all="ignore"):
                fault, races, self.work, self.started = self.code.native.execute(self)
            self.races = [self._race(*each) for each in races]
            if fault:
                kind, site, program, buffer, offset = fault
                touched = self.reached[buffer] if buffer >= 0 else None
                self.fault = Fault(_FAULTS[kind], self.code.sites[site], program, touched, offset)
                self.error = self._explain(self.fault)
        self.tick(self.work, self.started)
        if self.error:
            raise self.error

    # For the executor

    @property
    def settings(self) -> tuple[Any, ...]:
        launch, gpu = self.launch, self.launch.source.gpu
        each = gpu.threads // (gpu.warp_size * launch.compiled.settings.num_warps)
        resident = gpu.multiprocessors * min(max(each, 1), _MOST_RESIDENT_ON_A_MULTIPROCESSOR)
        places = self.first, self.last, self.watched, resident
        return (
            (*launch.grid, 1, 1)[:3],
            *places,
            self.finds_races,
            self.code.narrowest,
            self.owner,
            launch.arguments,
        )

    @property
    def buffers(self) -> list[tuple[Any, ...]]:
        return [self._described(buffer, place) for place, buffer in self.launch.places.items()]

    def _described(self, buffer: Buffer, place: int) -> tuple[Any, ...]:
        uses = (
            not each.isdisjoint((ANYWHERE, place)) for each in (self.code.written, self.code.polled)
        )
        owners = self.owners[buffer].ctypes.data if buffer in self.owners else 0
        return buffer.start, buffer.bytes, buffer.itemsize, buffer.dense, buffer.axes, *uses, owners

    def tick(self, work: int, started: int) -> None:
        self.work, self.started = work, started
        for each in self.observers:
            each.progress(self)

    def call(self, index: int, memory: Any, program: int) -> None:
        instruction, self.index = self.code.calls[index], program
        assert instruction.function
        result = instruction.function(self, *(x and x.view(memory) for x in instruction.inputs))
        if instruction.out:
            out = instruction.out.view(memory)
            out[...] = np.asarray(result).astype(out.dtype, copy=False)

    def find(self, address: int) -> tuple[Any, ...] | None:
        if (buffer := Buffer.at(address)) is None:
            return None
        self.reached.append(buffer)
        return self._described(buffer, ANYWHERE)

    # Words

    def _race(self, *facts: int) -> Race:
        site, program, kind, other, other_program, other_kind, buffer, offset, is_harmless = facts
        sites, touched = self.code.sites, self.reached[buffer]
        both = (
            sites[site],
            program,
            _ACCESSES[kind],
            sites[other],
            other_program,
            _ACCESSES[other_kind],
        )
        return Race(*both, touched, offset // touched.itemsize, bool(is_harmless))

    def hazard_of(self, race: Race) -> Hazard:
        launch, line = self.launch, race.site.line
        other = launch.program_at(race.other_program)
        what = f"{race.verb} {race.buffer.name!r} at offset {race.offset}, which program "
        what += f"{other[0] if len(other) == 1 else other} "
        if race.is_harmless:
            what += (
                "also writes, with the same value"
                if race.other_verb == "writes"
                else "reads, with the value that it has"
            )
        words = launch.say(what + ("" if race.is_harmless else race.other_verb), line, race.program)
        if race.other_site.line != line:
            words += f"\nThe other access is at {race.other_site.line}"
        if not race.is_harmless:
            words += "\nPrograms run in any order. " + (
                "Only an atomic that releases, read by one that acquires, both with the scope "
                '"gpu" or "sys", orders them.'
                if any("atomic" in each.name for each in self.code.sites)
                else "Use an atomic, or give each its own elements."
            )
        place = f"{launch.kernel} {race.buffer.name}"
        return launch.hazard("races", words, line, place, is_fault=not race.is_harmless)

    def _explain(self, fault: Fault) -> Exception:
        site, check = fault.site, "races" if fault.kind in ("deadlock", "crowd") else "memory"
        what, advice = _words_for(fault)
        message = self.launch.say(what, site.line, fault.program) + (advice and f"\n{advice}.")
        if fault.kind == "unmet" and site.error:
            return site.error(message)
        if fault.kind == "unknown" and 4096 <= fault.offset < 2**48:
            return UnsupportedError(message)
        return KernelFault.of(self.launch.hazard(check, message, site.line))


def _words_for(fault: Fault) -> tuple[str, str]:
    """Return what the kernel did, and what to do about it."""
    kind, site, _, buffer, offset = fault
    if buffer is None:
        return {
            "unmet": (site.words, ""),
            "unknown": (
                f"{site.kind} at address {offset:#x}, which is in no tensor that is known here",
                "Pass the tensor, or take its data_ptr() inside the op",
            ),
            "deadlock": (
                "never leaves its loop",
                "No program changes the memory that it waits for",
            ),
            "crowd": (
                "waits for a program that cannot start",
                "All that the GPU holds at once are waiting. Launch fewer programs",
            ),
        }[kind]
    element = offset // buffer.itemsize
    if kind == "misaligned":
        size = dtype_of(site.element).itemsize
        return f"{site.kind} {size} bytes at byte {offset} of {buffer}: a misaligned address", ""
    if kind == "two values":
        what = f"stores different values from two lanes to offset {element} of {buffer}"
        return what, "A GPU may keep either. Use an atomic, or mask one of them"
    if kind == "gap":
        where, advice = "between the elements of", "Use its strides, or make it contiguous"
    elif element < -(2**30):
        where, advice = "outside", "An offset has wrapped in 32 bits. Use tl.int64"
    else:
        where, advice = "outside", "Check the mask and the offsets" if site.is_masked else "Mask it"
    return f"{site.kind} {where} {buffer}: at offset {element}", advice
