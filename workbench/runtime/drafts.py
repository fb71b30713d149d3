"""What a cell or a script has defined for one op, and which older attachments go with it."""

from dataclasses import replace
from types import FrameType

from workbench.code import origins
from workbench.kernels.base import Attachable
from workbench.runtime.attachments import Attachment, Use
from workbench.runtime.cells import Cell
from workbench.runtime.definition import Definition
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.program import Program


class Draft:
    """A cell's lasts until the cell ends, and a script's until the op is first used."""

    def __init__(self, cell: Cell | None, base: Program | None) -> None:
        self.cell = cell
        #: The revision that was current when the run first touched the op.
        self.base = base
        self._before = base.fingerprint if base else None
        #: The base's definition, with what this run attached to the base's first kernel.
        self._inherited = base.definition if base else None
        #: The op as this run defined it, with its own attachments.
        self.own: Definition | None = None
        self._written: Definition | None = None
        #: The revision that this run has made so far. A later commit takes its place and number.
        self.made: Program | None = None
        self.uncommitted = True
        #: The ordinary import that defined the kernel. Its failure may be caught, and not be ours.
        self.importing: FrameType | None = None

    @property
    def definition(self) -> Definition:
        definition = self.own or self._inherited
        assert definition is not None
        return definition

    def lacks(self, definition: Definition) -> bool:
        """Whether it is another part of what this run has begun to define."""
        return self._written is not None and definition.complements(self._written)

    def define(self, definition: Definition, newest: Definition | None) -> bool:
        """Take a kernel, or a part to go with the newest's others. Say if the run had one."""
        again = self.own is not None and not self.lacks(definition)
        if self.own and not again:
            definition = replace(definition, attached=self.own.attached)
        self._written = definition.completed_by(self._written)
        self.own, self.uncommitted = self._written.completed_by(newest), True
        return again

    def attach(self, value: Attachable) -> None:
        attached = self.definition.attach(value, own=self.own is not None)
        if self.own:
            self.own = attached
        else:
            self._inherited = attached
        self.uncommitted = True

    def resolve(
        self, latest: Fingerprint | None, warnings: list[str], *, ended: bool, failed: bool
    ) -> Fingerprint:
        """What to commit. `latest` is what is current, and `ended` says that no more will come."""
        if self.own:  # Plugins patch a part after they register it.
            self.own = self.own.with_parts(self.own.parts)
        if self.own is None or self._inherited is None or self._before is None:
            return Fingerprint.of(self.definition, latest, self._before).following(self._before)
        before, cell = self._before, self.cell
        failed |= self.importing is not None and origins.has_failed(self.importing)

        def still_to_come(each: Attachment) -> bool:
            if ended or cell is None:
                return failed
            return cell.contains(each.value.excerpt(before.snapshot))

        notes: list[str] = []
        inherited = replace(before, definition=self._inherited)
        written = Fingerprint.of(self.own, latest, before)
        result = written.succeeding(inherited, notes, still_to_come)
        had = [each.value for each in self._inherited.attached.values()]
        lost = [v.label for v in had if not (result.definition.has(v) or isinstance(v, Use))]
        if failed and lost:
            warnings.append(
                f"[{self.own.name}] its cell or module failed before it gave the new kernel its "
                f"{' and '.join(lost)}, so the earlier kernel and rules stay. "
                "Mend it and run it again."
            )
            self.own = None
            return before.revised(self._inherited)
        warnings += notes if ended else []
        return result
