"""The dashboard's panel of holders."""

from collections.abc import Callable

import ipywidgets as widgets

from workbench.cards import html
from workbench.cards.markup import element
from workbench.errors import StaleError
from workbench.live import text
from workbench.live.holder import Holder
from workbench.live.workbench import Workbench
from workbench.views import parts


class HoldersPanel:
    def __init__(self, bench: Workbench, redraw: Callable[[], None]) -> None:
        self._bench = bench
        self._output = parts.Output(
            redraw, lambda: [h._row()[1::2] for h in bench.holders.values()]
        )
        self._search = parts.on_input(widgets.Text(placeholder="Search holders"), redraw)
        self._rows: parts.Rows = parts.Rows(lambda id: _Row(id, self._act), 20)
        self.widget = widgets.VBox([self._search, self._rows.widget, self._output.widget])

    def _act(self, id: str, action: Callable[[Holder], object]) -> None:
        if holder := self._bench.holders.get(id):
            parts.shield(self._rows.box)
            self._output.of(lambda: action(holder) and None)

    def draw(self) -> None:
        wanted, holders = self._search.value.strip().lower(), self._bench.holders.items()
        none = "No holders. Calling an op opens its default one, and op.holder() another."
        found = {id: holder for id, holder in holders if wanted in id.lower()}
        self._rows.show(found, "No holder matches." if holders else none)
        self._output.draw()


class _Row:
    """It keeps only the id, since a holder closes when the user lets go of it."""

    def __init__(self, id: str, act: Callable[[str, Callable[[Holder], object]], None]) -> None:
        self._revision = ""
        self._drawn: bool | None = None
        self._cells = widgets.HTML().add_class("wb-fill").add_class("wb-cells")
        self._pin = widgets.ToggleButton(description="Pin", tooltip="Keep it on this revision")
        parts.on_input(self._pin, lambda: act(id, self._switch))
        close = parts.button("Close", "holder.close()", lambda: act(id, Holder.close))
        self.widget = parts.row(self._cells, self._pin, close)

    def _switch(self, holder: Holder) -> None:
        wanted, self._drawn = self._pin.value, None
        if not wanted:
            holder.unpin()
        elif (now := holder._row()[1]) != self._revision:
            raise StaleError(
                f"Holder {holder.id} has moved on to revision {now}, and is not pinned."
            )
        else:
            holder._native.pin_in_place()
            holder._catalog.events.emit("pinned", holder.id)

    def show(self, holder: Holder) -> None:
        id, self._revision, calls, state = holder._row()
        cells = id, f"revision {self._revision}", text.count(calls, "call"), state
        self._cells.value = html.fragment(*(element("div", html.value(cell)) for cell in cells))
        if self._drawn != (pinned := holder._native.pinned):  # Or it could undo a click.
            self._drawn = self._pin.value = pinned
