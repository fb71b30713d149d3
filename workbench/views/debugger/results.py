"""The debugger's pictures of a result, of what was expected, and of their difference."""

import itertools
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import numpy as np

from workbench.calls.numbers import differences, spell_number
from workbench.cards import html
from workbench.cards.markup import element
from workbench.cards.model import Code
from workbench.debugging import wording
from workbench.debugging.facts import Plane
from workbench.debugging.inspection import Inspection
from workbench.debugging.session import Session
from workbench.interpreter.observers import Place
from workbench.schema.dtypes import Array
from workbench.views import parts
from workbench.views.debugger import pictures

#: The places to click along a picture's side. One that has several elements takes the worst.
_MOST_TARGETS = 32
_numbers = itertools.count()


class ResultsPanel:
    def __init__(
        self, inspection: Inspection, act: Callable[..., Any], go: Callable[[Place], None]
    ) -> None:
        """`act` wraps a handler, and `go` shows a place in a kernel."""
        self._inspection, self._go = inspection, go
        self._label = parts.on_input(
            widgets.Dropdown().add_class("wb-wide"), act(self._change_result)
        )
        self._index = parts.Indices(act(self.select), "Element")
        self._grid, self._said = widgets.HTML().add_class("wb-style"), widgets.HTML()
        self._class = f"wb-grid-{next(_numbers)}"
        self._titles = [parts.label("") for _ in range(3)]
        self._images = [widgets.HTML().add_class("wb-image") for _ in range(3)]
        # With no script of our own, a click can reach Python only through a widget's buttons.
        self._targets = [
            widgets.ToggleButtons().add_class("wb-targets").add_class(self._class) for _ in range(3)
        ]
        for each in self._targets:
            parts.on_input(each, act(lambda each=each: self._click(each.value)))
        self._figures = [
            widgets.VBox([title, widgets.Box([image, targets]).add_class("wb-layers")]).add_class(
                "wb-figure"
            )
            for title, image, targets in zip(self._titles, self._images, self._targets, strict=True)
        ]
        figures = widgets.HBox(self._figures).add_class("wb-figures")
        choices = parts.row(self._label, self._index.widget)
        self.widget = widgets.VBox(
            [parts.heading("Results"), choices, self._grid, figures, self._said]
        )

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._inspection.overview.results[self._label.value]

    def open(self, label: str = "") -> None:
        """Show the first wrong result, or stay at the same element after an edit."""
        results, before = self._inspection.overview.results, self._label.value
        shown = [k for k, shape in results.items() if all(shape)]
        parts.reveal(self.widget, shown)
        if not shown:
            return
        wrong = [each.label for each in self._inspection.ask(Session.wrong) or ()]
        options = [(k + (", wrong" if k in wrong else ""), k) for k in shown]
        parts.offer(
            self._label, options, before or (label if label in shown else next(iter(wrong), None))
        )
        if before == self._label.value:
            self._index.offer(self._shape)
            self._draw()
        else:
            self._change_result()

    def _change_result(self) -> None:
        wrong = self._inspection.ask(Session.wrong) or ()
        worst = next((each.worst for each in wrong if each.label == self._label.value), ())
        self._index.offer(self._shape, worst or [0] * len(self._shape))
        self.select()

    def _plane(self) -> tuple[Plane, Array]:
        """Return it with its errors."""
        plane = self._inspection.ask(Session.plane, self._label.value, self._index.value[:-2])
        if plane.expected is None:
            return plane, np.asarray(~np.isfinite(pictures.real(plane.got)), float)
        return plane, differences(plane.got, plane.expected)

    def _click(self, target: int | None) -> None:
        plane, gaps = self._plane()
        grid = pictures.as_grid(gaps, -1)
        down, across = (pictures.step_for(size, _MOST_TARGETS) for size in grid.shape)
        row, column = np.multiply(divmod(target or 0, -(-grid.shape[1] // across)), (down, across))
        block = grid[row : row + down, column : column + across]
        i, j = np.unravel_index(block.argmax(), block.shape)
        flat = min((row + i) * grid.shape[1] + column + j, plane.got.size - 1)
        inner = map(int, np.unravel_index(flat, plane.got.shape))
        self._index.offer(self._shape, (*self._index.value[:-2], *inner))
        self.select()

    def select(self) -> None:
        if place := self._draw():
            self._go(place)

    def _draw(self) -> Place | None:
        (plane, gaps), index = self._plane(), self._index.value
        got, expected, inner = plane.got, plane.expected, index[-2:]
        ends = pictures.range_of(got if expected is None else expected)
        wrong = np.zeros(got.shape, bool) if plane.wrong is None else plane.wrong
        figures = {
            "Got, {:.3g} to {:.3g}".format(*pictures.range_of(got)): pictures.coloured(got, ends)
        }
        if expected is not None:
            figures["Expected, {:.3g} to {:.3g}".format(*ends)] = pictures.coloured(expected, ends)
            title = (
                f"{wrong.sum()} wrong, by up to {gaps[wrong].max():.3g}"
                if wrong.any()
                else "none wrong"
            )
            figures[f"Difference: {title}"] = pictures.errors(gaps, wrong)
        tiles = pictures.as_grid(plane.tiles)
        chosen = divmod(int(np.ravel_multi_index(inner, got.shape)) if inner else 0, tiles.shape[1])
        outlines, height = pictures.outlines(tiles, chosen), min(200, 24 * len(tiles))
        for number, figure in enumerate(self._figures):
            parts.reveal(figure, number < len(figures))
        for (title, pixels), label, image in zip(
            figures.items(), self._titles, self._images, strict=False
        ):
            parts.show(label, title)
            image.value = element(
                "div",
                pictures.drawn(pixels, title, f"width:100%;height:{height}px"),
                outlines,
                style="position:relative",
            )
        self._offer_targets(tiles.shape)
        place = self._inspection.ask(Session.origin, self._label.value, index)
        launches = self._inspection.overview.launches
        words = f"{list(index) or 'It'} is {spell_number(got[inner])}"
        words += "." if expected is None else f", and {spell_number(expected[inner])} is expected."
        if launches:
            words += (
                f" It was stored {wording.spell_place(place, launches)}"
                if place
                else " No kernel stored it."
            )
        hint = (
            "Click an element to see the program that stored it. Lines mark the programs' tiles."
            if launches
            else ""
        )
        hint += (
            f" The vector is drawn in rows of {tiles.shape[1]}."
            if got.ndim == 1 < len(tiles)
            else ""
        )
        self._said.value = html.fragment(
            element("div", hint, style="opacity:0.7;font-size:12px"), html.value(Code(words))
        )
        return place

    def _offer_targets(self, shape: tuple[int, ...]) -> None:
        steps = [pictures.step_for(size, _MOST_TARGETS) for size in shape]
        rows, columns = (
            [f"{min(step, size - at)}fr" for at in range(0, size, step)]
            for size, step in zip(shape, steps, strict=True)
        )
        rule = f"grid-template: {' '.join(rows)} / {' '.join(columns)}"
        self._grid.value = f"<style>.{self._class} > div {{ {rule} }}</style>"
        for each in self._targets:
            with parts.drawing():
                if len(each.options) != len(rows) * len(columns):
                    each.options = [(str(n), n) for n in range(len(rows) * len(columns))]
                each.value = None
