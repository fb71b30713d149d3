"""`wb.dashboard()`: the panels in tabs, under a line of counts and any load errors."""

import ipywidgets as widgets

from workbench.cards.model import Card, Problem, Stack
from workbench.live import summaries, text
from workbench.live.workbench import Workbench
from workbench.runtime import looking
from workbench.runtime.locks import Lock
from workbench.views import live, parts
from workbench.views.bridge import BridgePanel
from workbench.views.holders import HoldersPanel
from workbench.views.ops import OpsPanel
from workbench.views.playground import PlaygroundPanel, Start

_TITLES = ("Ops", "Playground", "Holders", "Bridge")


def dashboard_of(bench: Workbench) -> live.View:
    bench._catalog.require_open()
    bench._catalog.settle_all()
    return live.open_view(bench) or Dashboard(bench)


class Dashboard(live.View):
    def __init__(self, bench: Workbench) -> None:
        def redraw() -> None:
            self._draw(idle=True)

        def choose() -> None:
            self._ops.choose(self._chooser.value)
            redraw()

        def play(start: Start) -> None:
            self._playground.open(start)
            self._tabs.value = "Playground"

        self._lock = Lock()
        self._chooser = parts.on_input(widgets.Dropdown(), choose)
        self._ops, self._playground = OpsPanel(bench, redraw, play), PlaygroundPanel(self._chooser)
        self._holders, self._bridge = HoldersPanel(bench, redraw), BridgePanel(bench, redraw)
        self._counts, self._errors = parts.label("", "wb-remark"), widgets.HTML()
        self._panels = [
            p.widget for p in (self._ops, self._playground, self._holders, self._bridge)
        ]
        # Colab does not draw ipywidgets' own Tab.
        self._tabs = parts.on_input(widgets.ToggleButtons(options=_TITLES), redraw).add_class(
            "wb-tabs"
        )
        title = parts.row(parts.label("Op workbench", "wb-title"), self._counts).add_class("wb-top")
        super().__init__(bench, bench, title, self._errors, self._tabs, *self._panels)
        self._open()

    def _card(self) -> Card:
        registry = self._bench.registry._card()
        return registry._replace(kind="dashboard")

    def _forget(self) -> None:
        self._playground.forget()

    def _is_outdated(self) -> bool:
        is_shown = self._tabs.value == "Playground"
        return self._ops.is_outdated() or (is_shown and self._playground.is_outdated())

    @looking.with_stand_ins()
    def _draw(self, *, idle: bool) -> None:
        bench = self._bench
        with self._lock:
            names = bench._catalog.native.names()
            lineages = [bench._catalog.lineages[name] for name in names]
            errors = [summaries.without_folders(state.error) for state in bench._loader.sources]
            errors += [
                str(f.error or "") for each in lineages for f in list(each.followed.values())
            ]
            for title, panel in zip(_TITLES, self._panels, strict=True):
                parts.reveal(panel, title == self._tabs.value)
            parts.show(self._errors, Stack(Problem(error.partition("\n")[0]) for error in errors))
            self._ops.draw_list(names)
            parts.offer(self._chooser, [(name, name) for name in names], self._ops.chosen)
            parts.reveal(self._chooser, names)
            self._bridge.draw()
            self._poll()
            if idle:
                op = bench.registry.get(self._ops.chosen or "")
                self._ops.draw_op(op)
        # It runs the op, which nobody has asked for while the tab is hidden.
        if idle and self._tabs.value == "Playground":
            self._playground.draw(bench.registry.get(self._chooser.value or ""))

    def _poll(self) -> None:
        bench = self._bench
        with self._lock:
            self._holders.draw()
            ops, sources = bench._catalog.native.names(), bench._loader.sources
            counts = {"op": len(ops), "holder": len(bench.holders), "source": len(sources)}
            parts.show(self._counts, " · ".join(text.count(n, noun) for noun, n in counts.items()))
