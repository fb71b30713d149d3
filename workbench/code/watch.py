"""Noticing that data has changed which something was made from."""

import re
from collections.abc import Callable, Collection
from typing import Any

from workbench import _native
from workbench.code import digests
from workbench.code.probes import Probe
from workbench.code.walk import ABSENT, INSIDE, Walk


class Watch:
    def __init__(self, walk: Callable[..., Walk], ignored: Collection[str] = ()) -> None:
        """`walk` goes through the data as it is at that moment, and takes a `Walk`'s options."""
        self.walk = walk
        #: The labels of what the code itself writes to. That is its state, and not its input.
        self._own = set(ignored)
        self.last = walk(ignored=self._own)
        #: Always this very list, which others hold too.
        self.probes: list[Probe] = list(self.last.probes)

    def take_changed(self, *, anyway: bool = False) -> list[str]:
        """The names of what has changed since the last time. Something equal is no change.

        `anyway` is for when the walk may start from other objects.
        """
        if not (anyway or _native.any_probe_fails(self.probes)):
            return []
        before, self.last = self.last, self.walk(ignored=self._own, known=self.last.digests)
        self.probes[:] = self.last.probes
        facts, changed = self.last.facts, []
        for label, old in before.facts.items():
            if facts.get(label) == {ABSENT}:  # Deleting a name leaves what was made from it true.
                facts[label] = old
            elif old not in ({ABSENT}, facts.get(label, old)):
                changed.append(label.removesuffix(INSIDE))
        return _outermost(changed)

    def extend(self, walk: Walk) -> None:
        """Watch what that walk found too."""
        self.probes += [probe for probe in walk.probes if probe.label not in self._own]
        for label, texts in walk.facts.items():
            self.last.facts.setdefault(label, set()).update(texts)

    def reread(self) -> None:
        """Have the next walk read the data that is too large to probe."""
        for value in self.last.unwatched.values():
            digests.forget(value)
            self.last.digests.pop(id(value), None)

    def note_own_changes(self, assigned: Collection[str]) -> None:
        """The code has just run. Of named things, it can have changed those in `assigned`."""

        def is_own(probe: Probe) -> bool:
            name = probe.label.rpartition(".")[2]
            could = not name.isidentifier() or name in assigned
            return bool(probe.label) and could and _native.probe_fails(probe)

        self._own.update(probe.label for probe in self.probes if is_own(probe))
        self.probes[:] = [probe for probe in self.probes if probe.label not in self._own]

    @property
    def unwatched(self) -> list[str]:
        return _outermost(list(self.last.unwatched))


def _outermost(labels: list[Any]) -> list[str]:
    """Those that are not inside another of them."""
    every = {label for label in labels if label}
    return sorted(
        label
        for label in every
        if not any(label[: step.start()] in every for step in re.finditer(r"[.\[]", label))
    )
