"""All that is known under one op's name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from workbench import _native, errors
from workbench.code.probes import Probe
from workbench.code.snapshot import Reach
from workbench.runtime import kept, looking
from workbench.runtime.cells import Cell
from workbench.runtime.definition import Definition
from workbench.runtime.events import some
from workbench.runtime.examples import INPUTS, Example, KeptExample, Note
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.locks import WeakSet
from workbench.runtime.program import Program
from workbench.runtime.workers import Workers

KEPT_REVISIONS = 20


class Owner(Protocol):
    """A source, as far as its ops know it."""

    @property
    def error(self) -> Exception | None: ...


@dataclass(frozen=True, eq=False)
class Claim:
    """A file's definition of an op."""

    path: str
    fingerprint: Fingerprint
    examples: list[Example | Note]


@dataclass
class Notice:
    """A warning from a background thread, for the next caller of any op that it concerns."""

    message: str | None

    def deliver(self) -> None:
        message, self.message = self.message, None
        if message:
            errors.warn(message)


class Lineage:
    """It outlives unregistering and resets, so handles come back and numbers are not reused."""

    def __init__(self, name: str, entry: _native.Entry, siblings: dict[str, "Lineage"]) -> None:
        self.name = name
        self.entry = entry
        #: All of its workbench's, by name.
        self.siblings = siblings
        #: The user's `Op`, once there is one.
        self.handle: Any = None
        self.current: Program | None = None
        self.history: list[Program] = []
        self.last_number = 0
        #: Its examples and notes.
        self.given: list[KeptExample] = []
        #: The latest calls that a check has failed on, in any revision.
        self.failures: list[Example] = []
        #: By source. There are several when sources overlap.
        self.claims: dict[Owner, Claim] = {}
        #: Whether the current kernel is a claim's, and not a cell's.
        self.from_file = False
        #: By label, the files that its C++ is watched in, unless a source's file attached it.
        self.followed: dict[str, Owner] = {}
        self.notice: Notice | None = None
        #: The ops with a kernel that stands in for this op's first one.
        self.dependents: WeakSet[Lineage] = WeakSet()
        #: Whether a kernel that one of its own stands in for may have changed.
        self.touched = False
        self.default_holder: _native.Holder | None = None
        self._holders: WeakSet[_native.Holder] = WeakSet()
        self._holders_made = 0
        self._programs: WeakSet[Program] = WeakSet()
        #: On what the current revision's names stood for when it became current.
        self.bound: list[Probe] = []
        #: It runs under locks whenever a call might now run something else.
        self.on_change: Callable[[], None] = lambda: None
        self.changes = 0
        self.workers = Workers()
        #: What is recording its calls.
        self.listener: Any = None
        #: For a captured op, the `hosted.capturing.Capture` that has put it in another's place.
        self.capture: Any = None
        self._stand_ins: dict[str, kept.StandIn] = {}
        #: The names of the large data that the user has been told of.
        self._too_large: set[str] = set()

    @property
    def fingerprint(self) -> Fingerprint | None:
        return program.fingerprint if (program := self.current) else None

    @property
    def examples(self) -> list[Example]:
        return [each.example for each in self.given if isinstance(each.example, Example)]

    @property
    def rolled_back(self) -> bool:
        return self.current is not None and self.current.frozen

    def program_for(
        self, fingerprint: Fingerprint, *candidates: Program | None, number: int | None = None
    ) -> Program:
        """The first candidate that can run as `fingerprint`, or else a new program."""
        for program in filter(None, candidates):
            same = program.fingerprint.digest == fingerprint.digest
            if same and not program.is_tied_to_own_objects(fingerprint):
                return program
        return Program(fingerprint, number or self.last_number + 1)

    def install(
        self, program: Program, fingerprint: Fingerprint | None, undo: Program | None
    ) -> None:
        """Record a swap that the registry has made. With no `fingerprint`, it is a rollback.

        `undo` is a revision that the same run made earlier, which leaves the history.
        """
        if self.current and self.current is not program:
            self.current.adopt(self.current.fingerprint, frozen=True)
        if fingerprint and self.current and not program.parent and self.current is not program:
            program.parent = undo.parent if undo else self.current.number
        if fingerprint:
            program.adopt(fingerprint, frozen=False)
            program.kept.stand_ins = self._stand_ins = kept.stand_ins(fingerprint, self._stand_ins)
        self.bound[:] = program.fingerprint.snapshot.probes(as_now=not fingerprint)
        self.current = program
        history = [each for each in self.history if each is program or each is not undo]
        self.history = (history if program in history else [*history, program])[-KEPT_REVISIONS:]
        self.last_number = max(self.last_number, program.number)
        self._programs.add(program)
        program.listen(self.listener)
        program.on_switch = self.note_change
        self.note_change()

    def listen(self, listener: Any) -> None:
        self.listener = listener
        for program in list(self._programs):
            program.listen(listener)
        self.note_change()

    def note_change(self) -> None:
        self.changes += 1
        self.on_change()

    def is_rebound(self, cell: Cell | None) -> bool:
        """Whether a name that the current revision uses has been bound again."""
        if (program := self.current) is None:
            return False
        if _native.any_probe_fails(self.bound):
            return True
        # Running `K = 3` again changes no object, but it does end a rollback to another K.
        if cell is None or not program.frozen:
            return False
        return bool(cell.assigns & program.fingerprint.snapshot.watched_globals(cell.namespace))

    def keep_watching(self, fingerprint: Fingerprint, drafted: Definition) -> None:
        """A draft's kernels stand in for what they did when it was written, not committed."""
        for name, stand_in in self._stand_ins.items():
            same = stand_in.definition.code is drafted.code is fingerprint.definition.code
            if same and name in fingerprint.definition.added:
                stand_in.digests = stand_in.digests_of(fingerprint, name)[0], stand_in.digests[1]

    def begin_watching(self, fingerprint: Fingerprint) -> list[str]:
        """Note what a definition's added kernels stand in for. Warn once of each large thing."""
        self._stand_ins = kept.stand_ins(fingerprint, self._stand_ins)
        found = kept.too_large(fingerprint, self._stand_ins)
        new = [name for name in found if name not in self._too_large]
        self._too_large.update(new)
        if not new:
            return []
        return [
            f"[{self.name}] {some(new)} is too large to watch, so {found[new[0]]} will not follow "
            "a change to it in place. Bind the name to a new object instead."
        ]

    def originals(self) -> list["Lineage"]:
        """Itself, and the ops that its first kernel calls, however indirectly."""
        found = [self]
        for lineage in found:  # It grows as ops turn up.
            if program := lineage.current:
                found += [
                    op for op in lineage._called(program.fingerprint.first) if op not in found
                ]
        return found

    def reached(self) -> list["Lineage"]:
        """Itself, and the ops that any of its kernels and rules call, however indirectly."""
        found = [self]
        for lineage in found:  # It grows as ops turn up.
            if program := lineage.current:
                reach = program.fingerprint.snapshot.so_far("")
                found += [op for op in lineage._called(reach) if op not in found]
        return found

    def _called(self, reach: Reach) -> list["Lineage"]:
        """The ops that some code holds, or names where it can look them up."""
        tables = [self.siblings] if "registry" in reach.mentions else []
        called = []
        for each in reach.opaque:
            if hasattr(type(each), "_op_table"):
                tables.append(each._op_table())
            elif hasattr(type(each), "_callees"):
                called += each._callees()
        called += [table[name] for table in tables for name in reach.mentions if name in table]
        return list(dict.fromkeys(called))

    def note_originals(self, is_settled: Callable[["Lineage"], bool]) -> None:
        """Record what the attached kernels stand in for, unless that is recorded already."""
        if (program := self.current) is None:
            return
        builtin = [kernel.name for kernel in program.definition.builtin]
        for kernel in (a for name, a in program.definition.added.items() if name not in builtin):
            followed = self._called(program.fingerprint.kernels[kernel.value.label])
            followed = [each for op in followed if op is not self for each in op.originals()]
            for lineage in self.originals():
                lineage.dependents.add(self)
                if lineage.current and is_settled(lineage) and lineage not in followed:
                    kernel.against.setdefault(lineage, _digest(lineage.current, program))

    def touch_dependents(self) -> None:
        for lineage in self.dependents:
            lineage.touched = lineage.entry.pending = True
            lineage.note_change()

    def warn_if_older(self) -> None:
        """Once for each change."""
        program = self.current
        if program and (kernel := program.definition.added.get(program.chosen)):
            told, changed = set(kernel.warned), changed_originals(program)
            if not looking.active():
                kernel.warned.clear()
                kernel.warned.update(changed.items())
            if changed.items() - told:
                errors.warn(
                    f"[{self.name}] its {kernel.value.title} still runs, but is older than the "
                    f"Python kernel of {some(list(changed))}. Check that they agree, with wb.check."
                )

    def revision(self, number: object) -> Program:
        for program in self.history:
            if program.number == number:
                return program
        numbers = ", ".join(str(program.number) for program in self.history)
        raise errors.NotFoundError(f"[{self.name}] has no revision {number!r}. It keeps {numbers}.")

    def before(self, program: Program) -> Program | None:
        earlier = [each for each in self.history if each.number < program.number]
        return earlier[-1] if earlier else None

    def edited_from(self, program: Program) -> Program | None:
        """After a rollback and an edit, it is not the one just before."""
        parents = (p for p in self.history if p.number == program.parent and p is not program)
        return next(parents, None) or self.before(program)

    def open_holder(
        self, arguments: dict[str, Any], pinned: Program | None = None, *, listed: bool = True
    ) -> _native.Holder:
        self._holders_made += listed
        id = f"{self.name}#{self._holders_made if listed else 0}"
        holder = _native.Holder(self.entry, id, arguments, pinned.native if pinned else None)
        holder.disposable = looking.active()
        self._holders.add(holder)
        return holder

    @property
    def has_calls(self) -> bool:
        """True if a check has something to start from: an example, or an `inputs` function."""
        notes = (each.example for each in self.given if isinstance(each.example, Note))
        return bool(self.examples) or any(each.digest == INPUTS for each in notes)

    def close_holders(self, reason: str) -> None:
        for holder in list(self._holders):
            holder.close(reason)

    def end(self) -> list[Program]:
        """Forget the revisions. They are returned so that the caller picks when they die."""
        if self.capture:
            self.capture.release()
        ended = list(self._programs)
        for program in ended:
            program.ended = True
            for holder in list(program.own_holders):
                holder.close("its revision ended")
        self._programs.clear()
        self.current, self.history, self.given, self.bound[:] = None, [], [], []
        self.from_file, self.notice, self.followed = False, None, {}
        self._stand_ins, self._too_large = {}, set()
        self.note_change()
        return ended


class Step(NamedTuple):
    """One op's part in a swap. See `Lineage.install`."""

    lineage: Lineage
    program: Program
    fingerprint: Fingerprint | None
    undo: Program | None = None

    @classmethod
    def to(cls, lineage: Lineage, fingerprint: Fingerprint, *candidates: Program | None) -> "Step":
        return cls(lineage, lineage.program_for(fingerprint, *candidates), fingerprint)


def left_behind(edited: list[Lineage]) -> list[str]:
    """A warning, if worker processes are running with copies of these ops."""
    if not (names := [each.name for each in edited if each.workers.take_new()]):
        return []
    return [
        f"Worker processes that are running keep the old {some(names)}. Start new ones, as by "
        "making the DataLoader or the pool again."
    ]


def changed_originals(program: Program) -> dict[str, str]:
    """By op, the digests of the first kernels that are newer than the chosen kernel."""
    kernel = program.definition.added.get(program.chosen)
    return {
        lineage.name: _digest(now, program)
        for lineage, before in (kernel.against.copy().items() if kernel else ())
        if (now := lineage.current) and _digest(now, program) != before
    }


def _digest(original: Program, of: Program) -> str:
    """What an added kernel relies on: its own op's first kernel, and what other ops run."""
    return original.fingerprint.first.digest if original is of else original.behaviour
