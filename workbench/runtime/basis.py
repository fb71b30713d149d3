"""All that a result of an op depended on, so that a view can tell when it is out of date."""

import functools

from workbench.code.watch import Watch
from workbench.runtime import kept
from workbench.runtime.examples import Note
from workbench.runtime.lineage import Lineage


class Basis:
    """The op and those that it calls: their code, chosen kernels, examples and data."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self._holds = lineage, True
        self._facts = self._read()
        programs = [each.current for each in lineage.reached() if each.current]
        roots = [
            root for each in programs for root in kept.all_code(each.definition, each.runnable)
        ]
        roots += [each.example.value for each in lineage.given if isinstance(each.example, Note)]
        self._assigned = {
            n for each in programs for n in each.fingerprint.snapshot.assigned_names()
        }
        self._watch = Watch(functools.partial(kept.WithFiles, roots))

    def _read(self) -> list[object]:
        programs = [each.current for each in self._lineage.reached()]
        facts = [each and (each.fingerprint.digest, each.chosen) for each in programs]
        return [*(each.example for each in self._lineage.given), *facts]

    def note_run(self) -> None:
        """The op has just run here. What that has changed is its own state."""
        self._watch.note_own_changes(self._assigned)

    def holds(self) -> bool:
        self._holds = self._holds and not self._watch.take_changed()
        return self._holds and self._facts == self._read()
