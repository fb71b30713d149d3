"""The state of a workbench's Python side."""

from typing import TYPE_CHECKING

from workbench.live import cards, source, text
from workbench.runtime import hooks

if TYPE_CHECKING:
    from workbench.live.workbench import Workbench


class Bridge(text.Suggesting):
    """Shows what a reset would act on: the sources, the hooks, and how many ops and holders."""

    def __init__(self, bench: "Workbench") -> None:
        self._bench = bench

    def __repr__(self) -> str:
        bench = self._bench
        sources = []
        for state in bench._loader.sources:
            ops = text.count(len(state.claims), "op")
            sources.append(f"{source.name_of(state)} ({source.status(state)}, {ops})")
            sources += [f"  {line}" for line in cards.without_folders(state.error).splitlines()[:1]]
        fields: dict[str, str | list[str]] = {
            "state": "closed"
            if bench._catalog.closed
            else "resetting"
            if bench._resetting
            else "up",
            "ops": str(len(bench.registry)),
            "holders": str(len(bench.holders)),
            "resets": str(bench._resets),
            "sources": sources or "none",
            "hooks": [repr(hook) for hook in hooks.due(bench._all_hooks())] or "none",
        }
        return text.card("bridge", dict(fields))
