"""A loaded file, folder or package, as users see it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from workbench import errors
from workbench.cards.model import Card, Code, Problem, Value
from workbench.cards.shown import Shown
from workbench.code.digests import Opaque
from workbench.errors import LoadError
from workbench.live import summaries, text
from workbench.live.op import Op
from workbench.loading.source import SourceState

if TYPE_CHECKING:
    from workbench.live.workbench import Workbench


class _Ops(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        raise errors.NotFoundError(f"The source has no op {name!r}.{errors.suggest(name, self)}")

    def __repr__(self) -> str:
        return ", ".join(self) or "no ops"


class Source(Shown, Opaque):
    """A loaded file, folder or package. Its ops are its attributes, and follow reloads."""

    def __init__(self, bench: "Workbench", state: SourceState) -> None:
        self._bench, self._state = bench, state

    @property
    def ops(self) -> Mapping[str, Op]:
        """The ops that its files define now, by name."""
        bench = self._bench
        lineages = (bench._catalog.lineage(name) for name in sorted(self._state.claims))
        return _Ops({each.name: bench.registry._handle(each) for each in lineages})

    @property
    def error(self) -> LoadError | None:
        """Why its last load or reload failed, until one works."""
        return self._state.error

    @property
    def watched(self) -> bool:
        """Whether it follows its files. Set it to pause that, or to catch up and go on."""
        return self._state.watched

    @watched.setter
    def watched(self, on: bool) -> None:
        follower = self._bench._follower
        (follower.watch if on else follower.unwatch)(self._state)

    def unload(self) -> None:
        """Stop watching it, and remove its ops, holders, hooks and modules."""
        self._bench._loader.unload(self._state)
        self._bench._follower.rewatch()

    def __getattr__(self, name: str) -> Op:
        if name not in ("_bench", "_state") and name in self._state.claims:
            return self._bench.registry._handle(self._bench._catalog.lineage(name))
        error = text.no_attribute(self, name)
        if not name.startswith("_") and (self.error or not self._state.loaded):
            error.add_note(
                f"The source failed to load: {self.error}" if self.error else "It is unloaded."
            )
        raise error

    def _registered(self) -> int:
        lineages = self._bench._catalog.lineages
        return sum(lineages[name].current is not None for name in self._state.claims)

    def _op_table(self) -> Mapping[str, object]:
        return self._bench._catalog.lineages

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._state.claims]

    def _card(self) -> Card:
        state = self._state
        error = Problem(summaries.without_folders(state.error))
        fields: dict[str, Value] = {"ops": Code(repr(self.ops)), "error": error}
        return Card("source", name_of(state), status=[status(state)], fields=fields)


def name_of(state: SourceState) -> str:
    return ", ".join(map(os.path.basename, state.paths)) or "(empty op path)"


def status(state: SourceState) -> str:
    return "watched" if state.watched else "loaded" if state.loaded else "unloaded"
