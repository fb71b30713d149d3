"""The dashboard's panel of holders."""

from collections.abc import Callable

import ipywidgets as widgets

from workbench.cards import html
from workbench.cards.markup import element
from workbench.live import text
from workbench.live.holder import Holder
from workbench.live.workbench import Workbench
from workbench.views import parts


class HoldersPanel:
    def __init__(self, bench: Workbench, redraw: Callable[[], None]) -> None:
        self._bench = bench
        output = parts.Output(redraw)
        self._search = parts.on_input(widgets.Text(placeholder="Search holders"), redraw)
        empty = "No holders. Calling an op opens its default one, and op.holder() another."
        self._rows = parts.Rows(lambda: _Row(bench, output), 20, empty)
        self.widget = widgets.VBox([self._search, self._rows.widget, output.widget])

    def draw(self) -> None:
        wanted = self._search.value.strip().lower()
        self._rows.show(
            [holder for id, holder in self._bench.holders.items() if wanted in id.lower()]
        )


class _Row:
    def __init__(self, bench: Workbench, output: parts.Output) -> None:
        self._id = ""  # And not the holder, which closes when the user lets go of it.

        def pin() -> None:
            holder = bench.holders[self._id]
            (holder.pin if self._pin.value else holder.unpin)()

        self._cells = widgets.HTML().add_class("wb-fill").add_class("wb-cells")
        self._pin = widgets.ToggleButton(description="Pin", tooltip="holder.pin()")
        parts.on_input(self._pin, lambda: output.of(pin))
        close = parts.button(
            "Close", "holder.close()", lambda: output.of(lambda: bench.holders[self._id].close())
        )
        self.widget = parts.row(self._cells, self._pin, close)

    def show(self, holder: Holder) -> None:
        id, revision, calls, state = holder._row()
        cells = id, f"revision {revision}", text.count(calls, "call"), state
        self._cells.value = html.fragment(*(element("div", html.value(cell)) for cell in cells))
        self._id, self._pin.value = holder.id, holder._native.pinned
