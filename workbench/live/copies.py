"""Pickling ops. An unpickled op is a copy in a workbench of its own, so it replaces nothing."""

from typing import TYPE_CHECKING, Any

from workbench.live.handle import Handle
from workbench.runtime import extensions, pickling
from workbench.runtime.definition import Definition
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.lineage import Step
from workbench.runtime.program import Program

if TYPE_CHECKING:
    from workbench.live.op import Op


def reduce(op: "Op") -> tuple[Any, ...]:
    return restore, pack(op, op._program())


def pack(op: "Op", program: Program, *luggage: Any) -> tuple[Any, ...]:
    """Pickle a revision of the op, with the luggage of `pickling.dumps`."""

    def program_of(value: Any) -> Program | None:
        if not (issubclass(type(value), Handle) and value is value._lineage.handle):
            return None
        value._lineage.workers.note_pickled()
        current: Program = value._program()
        return program if value is op else current

    op._lineage.workers.note_pickled()
    return pickling.dumps(program, program_of, *luggage)


def restore(*stored: Any) -> "Op":
    """Stored pickles name this function, so it cannot move."""
    return unpack(stored)[0]


def unpack(stored: tuple[Any, ...]) -> tuple["Op", Any]:
    handles: dict[int, Op] = {}

    def handle_for(index: int, name: str) -> "Op":
        if index not in handles:  # Ops from different workbenches may share a name.
            bench = extensions.makers["workbench"]()
            handles[index] = bench.registry._handle(bench._catalog.lineage(name))
        return handles[index]

    revisions, luggage = pickling.loads(stored, handle_for)
    for index, (fingerprint, number) in enumerate(revisions):
        op = handle_for(index, fingerprint.definition.name)
        op._catalog.swap([Step(op._lineage, Program(fingerprint, number), fingerprint)])
        if fingerprint.definition.hosting:
            fingerprint.definition.hosting.adopt(op)
    return handles[0], luggage


def pinned(program: Program) -> "Op":
    """An op in a workbench of its own that runs the revision, on the bindings that it had."""
    bench, copy = extensions.makers["workbench"](), Program(program.fingerprint, program.number)
    op: Op = bench.registry._handle(bench._catalog.lineage(program.name))
    copy.adopt(program.fingerprint, frozen=True)
    bench._catalog.swap([Step(op._lineage, copy, None)])
    if program.definition.hosting:
        program.definition.hosting.adopt(op)
    return op


def private(definition: Definition) -> "Op":
    """An op in a workbench of its own."""
    return pinned(Program(Fingerprint.of(definition), 1))
