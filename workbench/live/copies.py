"""Pickling ops. An unpickled op is a copy in a workbench of its own, so it replaces nothing."""

from typing import Any

from workbench.live.op import Op
from workbench.live.workbench import Workbench
from workbench.runtime import pickling
from workbench.runtime.definition import Definition
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.lineage import Step
from workbench.runtime.program import Program


def reduce(op: Op) -> tuple[Any, ...]:
    def program_of(value: Any) -> Program | None:
        if not issubclass(type(value), Op):
            return None
        value._lineage.workers.note_pickled()
        program: Program = value._program()
        return program

    op._lineage.workers.note_pickled()
    return restore, pickling.dumps(op._program(), program_of)


def restore(*stored: Any) -> Op:
    """Stored pickles name this function, so it cannot move."""
    handles: dict[int, Op] = {}

    def handle_for(index: int, name: str) -> Op:
        if index not in handles:  # Ops from different workbenches may share a name.
            bench = Workbench()
            handles[index] = bench.registry._handle(bench._catalog.lineage(name))
        return handles[index]

    for index, (fingerprint, number) in enumerate(pickling.loads(stored, handle_for)):
        op = handle_for(index, fingerprint.definition.name)
        op._catalog.swap([Step(op._lineage, Program(fingerprint, number), fingerprint)])
        if fingerprint.definition.hosting:
            fingerprint.definition.hosting.adopt(op)
    return handles[0]


def pinned(program: Program) -> Op:
    """An op in a workbench of its own that runs the revision, on the bindings that it had."""
    bench, copy = Workbench(), Program(program.fingerprint, program.number)
    op = bench.registry._handle(bench._catalog.lineage(program.name))
    copy.adopt(program.fingerprint, frozen=True)
    bench._catalog.swap([Step(op._lineage, copy, None)])
    if program.definition.hosting:
        program.definition.hosting.adopt(op)
    return op


def private(definition: Definition) -> Op:
    """An op in a workbench of its own."""
    return pinned(Program(Fingerprint.of(definition), 1))
