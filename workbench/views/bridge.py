"""The dashboard's panel of sources, reset and events."""

import time
from collections.abc import Callable

import ipywidgets as widgets

from workbench.cards.model import Code, Problem, Stack, Table, Tags
from workbench.live import text
from workbench.live.source import Source
from workbench.live.workbench import Workbench
from workbench.runtime import hooks
from workbench.runtime.claims import Changes, combine
from workbench.views import parts


class BridgePanel:
    def __init__(self, bench: Workbench, redraw: Callable[[], None]) -> None:
        self._bench = bench
        loading, resetting = self._outputs = [
            parts.Output(redraw, self._failures) for _ in range(2)
        ]
        self._sources = parts.Rows(lambda _: _Row(loading), 50)
        self._hooks, self._log = widgets.HTML(), widgets.HTML().add_class("wb-log")

        def reset() -> None:
            loading.clear()
            resetting.of(bench.reset, "Resetting…")

        ask = parts.Confirmation("Reset", "wb.reset()", "Drop every op, holder and source?", reset)
        reload = parts.button(
            "Reload", "wb.reload()", lambda: loading.of(self._reload, "Reloading…")
        )
        sources = parts.heading("Sources"), self._sources.widget, parts.row(reload), loading.widget
        resets = parts.heading("Reset hooks"), self._hooks, ask.widget, resetting.widget
        self.widget = widgets.VBox([*sources, *resets, parts.heading("Events"), self._log])

    def _failures(self) -> list[object]:
        lineages = list(self._bench._catalog.lineages.values())
        files = (each for lineage in lineages for each in list(lineage.followed.values()))
        return [
            each.error
            for each in (*self._bench._loader.sources, *files, self._bench._follower.homes)
        ]

    def _reload(self) -> Changes:
        """It also brings back the files' ops that were unregistered."""
        bench, changes = self._bench, self._bench.reload()
        sources = bench._loader.sources
        gone = [name for state in sources for name in state.claims if name not in bench.registry]
        return combine(changes, bench._loader.reload(sources, gone)) if gone else changes

    def draw(self) -> None:
        bench = self._bench
        empty = "No sources. Load a file or a folder with wb.load or wb.watch."
        self._sources.show({state: bench._source(state) for state in bench._loader.sources}, empty)
        for output in self._outputs:
            output.draw()
        due = Stack(Code(repr(hook)) for hook in hooks.due(bench._all_hooks()))
        parts.show(self._hooks, due or "None. Add one with @wb.on_reset.")
        rows = [
            (time.strftime("%H:%M:%S", time.localtime(when)), Tags([kind]), summary)
            for when, kind, summary in list(bench._catalog.events.log)[:-51:-1]
        ]
        parts.show(self._log, Table(("time", "event", ""), rows, "Nothing has happened yet."))


class _Row:
    _source: Source
    _drawn: object = None

    def __init__(self, output: parts.Output) -> None:
        self._about = widgets.HTML().add_class("wb-fill")
        self._watch = widgets.ToggleButton(description="Watch", tooltip="source.watched")

        def switch() -> None:
            try:
                self._source.watched = self._watch.value
            finally:
                self._drawn = None

        parts.on_input(self._watch, lambda: output.of(switch))
        self.widget = parts.row(self._about, self._watch)

    def show(self, source: Source) -> None:
        self._source, state = source, source._state
        if self._drawn != (drawn := (source, source.watched)):  # Or it could undo a click.
            self._drawn, self._watch.value = drawn, source.watched
        title = Code(f"{state.label} · {text.count(source._registered(), 'op')}")
        parts.show(self._about, Stack([title, Problem(str(source.error or ""))]))
