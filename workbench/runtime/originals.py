"""The Python kernels that a C++ kernel stands in for: its op's, and those of the ops that it calls.

It cannot follow their edits, so it has to say when there has been one.
"""

from collections.abc import Callable
from typing import Any

from workbench import _native, errors
from workbench.runtime.definition import CPP, Fingerprinted
from workbench.runtime.events import some
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program


class Originals:
    """Their digests when the C++ kernel was written, which keeps this alive."""

    def __init__(self, owner: Lineage, is_waiting: Callable[[Lineage], bool]) -> None:
        self.owner = owner
        #: None for one that was waiting to be committed, until it is.
        self.digests: dict[Lineage, str | None] = {owner: None}
        self._told: dict[str, str] = {}
        self._is_waiting = is_waiting
        owner.copied_in.add(self)

    def add_callees_of(self, source: Fingerprinted) -> None:
        handles: list[Any] = [h for h in source.kernel_objects if isinstance(h, _native.Callable)]
        for lineage in (handle._lineage for handle in handles):
            if lineage not in self.digests:
                self.digests[lineage] = None
                lineage.copied_in.add(self)
                if not self._is_waiting(lineage):
                    self.note_committed(lineage)

    def note_committed(self, lineage: Lineage) -> None:
        if self.digests[lineage] is None and lineage.current:
            self.digests[lineage] = lineage.current.source.kernel_digest
            self.add_callees_of(lineage.current.source)

    def changed(self) -> dict[str, str]:
        """By name, the digests of those that are no longer as they were."""
        return {
            lineage.name: program.source.kernel_digest
            for lineage, before in self.digests.copy().items()
            if (program := lineage.current) and before not in (None, program.source.kernel_digest)
        }

    def warn(self) -> None:
        """Once for each change."""
        told, self._told = self._told, self.changed()
        if self._told.items() - told.items():
            errors.warn(
                f"[{self.owner.name}] its C++ kernel still runs, but is older than the Python "
                f"kernel of {some(list(self._told))}. Check that they agree, with wb.check."
            )


def originals_of(program: Program | None) -> Originals | None:
    """If a plain call runs its C++ kernel."""
    if program is None or next(iter(program.backends), None) != CPP:
        return None
    originals: Originals | None = program.definition.rules[CPP].function.originals
    return originals
