"""The ops that a Python kernel calls. Its C++ kernel cannot follow their edits, and must say so."""

from collections.abc import Callable

from workbench import _native, errors
from workbench.runtime.definition import CPP, Fingerprinted
from workbench.runtime.events import some
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program


class Callees:
    """Their kernels as they were when a C++ kernel was added, which keeps this alive."""

    def __init__(
        self, caller: Lineage, source: Fingerprinted, is_waiting: Callable[[Lineage], bool]
    ) -> None:
        self.caller = caller
        #: None for one that was waiting to be committed, until it is.
        self.digests: dict[Lineage, str | None] = {}
        self._told: dict[str, str] = {}
        self._is_waiting = is_waiting
        self._add_those_of(source)

    def _add_those_of(self, source: Fingerprinted) -> None:
        for each in source.kernel_objects:
            lineage = (
                getattr(each, "_lineage", None) if isinstance(each, _native.Callable) else None
            )
            if lineage and lineage is not self.caller and lineage not in self.digests:
                self.digests[lineage] = None
                lineage.called_by.add(self)
                if not self._is_waiting(lineage):
                    self.note_committed(lineage)

    def note_committed(self, lineage: Lineage) -> None:
        if self.digests[lineage] is None and lineage.current:
            self.digests[lineage] = lineage.current.source.kernel_digest
            self._add_those_of(lineage.current.source)

    def changed(self) -> dict[str, str]:
        """By name, the digests of those that are no longer as they were."""
        return {
            lineage.name: program.source.kernel_digest
            for lineage, before in list(self.digests.items())
            if (program := lineage.current) and before not in (None, program.source.kernel_digest)
        }

    def warn(self) -> None:
        """Once for each change."""
        told, self._told = self._told, self.changed()
        if self._told.items() - told.items():
            errors.warn(
                f"[{self.caller.name}] its C++ kernel still runs, but is older than "
                f"{some(list(self._told))}, which its Python kernel calls. "
                "Check that the two agree, with wb.check."
            )


def callees_of(program: Program | None) -> Callees | None:
    """If a plain call runs its C++ kernel."""
    if program is None or next(iter(program.backends), None) != CPP:
        return None
    callees: Callees | None = program.definition.rules[CPP].function.callees
    return callees
