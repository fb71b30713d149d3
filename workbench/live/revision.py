"""One version of an op, as users see it."""

from typing import Any

from workbench import _native
from workbench.cards.model import Card, Table, Tags
from workbench.cards.shown import Shown
from workbench.errors import StaleError, UnsupportedError
from workbench.live import summaries
from workbench.live.handle import Handle
from workbench.live.holder import Holder
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program


class Revision(Shown, Handle):
    """One version of an op. Calling it runs that version, with the bindings that it had."""

    def __init__(self, lineage: Lineage, program: Program, backend: str | None = None) -> None:
        self._lineage, self._kept, self._backend = lineage, program, backend

    def _route(self) -> _native.Holder:
        program = self._kept
        if program.ended:
            raise StaleError(
                f"[{program.name}] revision {program.number} ended with its op. "
                "Take a current one from op.revisions."
            )
        if self._target is None or self._target.closed:
            self._target = self._lineage.open_holder({}, program, listed=False)
            self._target.disposable = False
            program.own_holders.add(self._target)
        return self._target

    def _program(self) -> Program:
        return self._kept

    def _new_holder(self) -> Holder:
        self._route()
        op = self._lineage.handle
        native = self._lineage.open_holder({}, self._kept)
        holder: Holder = op._bench.holders._add(self._lineage, native)
        return holder

    @property
    def number(self) -> int:
        """Its number. An op's revisions count from 1."""
        return self._kept.number

    @property
    def source(self) -> str:
        """The text of its kernel, rules, helpers and constants, as they were."""
        return self._kept.listing()

    def __reduce__(self) -> Any:
        raise UnsupportedError(
            f"[{self._kept.name}] a revision cannot be pickled or copied. "
            f"Pickle the op after op.rollback({self.number})."
        )

    def _status(self) -> Tags:
        program = self._kept
        return Tags(
            ["current"]
            if program is self._lineage.current
            else (["ended"] if program.ended else [])
        )

    def _card(self) -> Card:
        program = self._kept
        fields = {**summaries.program_fields(program), "source": summaries.source_code(program)}
        return Card("", program.name, f"revision {program.number}", self._status(), fields)


class Revisions(Shown, list[Revision]):
    """An op's kept revisions, oldest first."""

    def _card(self) -> Card:
        rows = [
            (r.number, Tags(r._kept.capabilities), summaries.origin(r._kept), r._status())
            for r in self
        ]
        header = ("revision", "capabilities", "defined in", "state")
        return Card("revisions", body=Table(header, rows, "no revisions"))


def revision_of(lineage: Lineage, program: Program) -> Revision:
    revision: Revision = program.handle or Revision(lineage, program)
    program.handle = revision
    return revision
