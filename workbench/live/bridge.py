"""The state of a workbench's Python side."""

from typing import TYPE_CHECKING

from workbench.cards.model import Card, Problem, Stack, Tags, Value
from workbench.cards.shown import Shown
from workbench.code.digests import Opaque
from workbench.live import source, summaries, text
from workbench.runtime import hooks

if TYPE_CHECKING:
    from workbench.live.workbench import Workbench


class Bridge(Shown, Opaque, text.Suggesting):
    """Shows what a reset would act on: the sources, the hooks, and how many ops and holders."""

    def __init__(self, bench: "Workbench") -> None:
        self._bench = bench

    def _card(self) -> Card:
        bench = self._bench
        sources = Stack()
        for state in bench._loader.sources:
            ops = text.count(bench._source(state)._registered(), "op")
            sources.append(f"{source.name_of(state)} ({source.status(state)}, {ops})")
            sources.append(Problem(summaries.without_folders(state.error).partition("\n")[0]))
        status = "closed" if bench._catalog.closed else "resetting" if bench._resetting else "up"
        fields: dict[str, Value] = {
            "state": Tags([status]),
            "ops": len(bench.registry),
            "holders": len(bench.holders),
            "resets": bench._resets,
            "sources": sources or "none",
            "hooks": Stack(map(repr, hooks.due(bench._all_hooks()))) or "none",
        }
        return Card("bridge", fields=fields)
