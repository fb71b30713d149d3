"""The pieces that panels are built from."""

import contextlib
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import ipywidgets as widgets

from workbench.cards import html
from workbench.cards.model import Code, Problem, Stack, Value
from workbench.cards.shown import Shown
from workbench.code.listing import is_cell
from workbench.code.origins import is_ours
from workbench.loading.quiet import diverted_output

STYLE = f"<style>{resources.files(__package__).joinpath('style.css').read_text('utf-8')}</style>"
_MOST_OUTPUT = 4000

_drawing = threading.local()


def show(widget: Any, content: Value | Shown) -> None:
    if isinstance(content, Shown):
        widget.value = html.card(content._card())
    else:
        widget.value = html.fragment(inside) if (inside := html.value(content)) else ""


def row(*children: Any) -> Any:
    return widgets.HBox(children).add_class("wb-row")


def label(text: str, style: str = "wb-label") -> Any:
    widget = widgets.HTML().add_class(style)
    show(widget, text)
    return widget


def heading(text: str) -> Any:
    return label(text, "wb-heading")


def button(text: str, tooltip: str, action: Callable[[], object], **options: Any) -> Any:
    widget = widgets.Button(description=text, tooltip=tooltip, **options)
    widget.on_click(lambda _: action())
    return widget


def on_input(widget: Any, action: Callable[[], object], trait: str = "value") -> Any:
    """Call `action` when the user changes the widget, and not when a view does."""
    widget.observe(lambda _: getattr(_drawing, "depth", 0) or action(), trait)
    return widget


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    _drawing.depth = getattr(_drawing, "depth", 0) + 1
    try:
        yield
    finally:
        _drawing.depth -= 1


def offer(widget: Any, options: Sequence[tuple[str, Any]], chosen: Any) -> None:
    """Set a list's options, and choose `chosen` if it is one of them, or else the first."""
    values = [value for _, value in options]
    with drawing(), widget.hold_sync():
        if tuple(options) != widget.options:
            widget.options = tuple(options)
        widget.value = chosen if chosen in values else next(iter(values), None)


def reveal(widget: Any, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def discard(*doomed: Any) -> None:
    """Closing a widget leaves its children, layout and style open."""
    for widget in doomed:
        if isinstance(widget, widgets.Widget):
            own = getattr(widget, "layout", None), getattr(widget, "style", None)
            discard(*getattr(widget, "children", ()), *own)
            widget.close()


def explain(error: BaseException) -> Problem:
    """The error with its traceback, less the frames that are the workbench's own."""
    told = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = told
    while link:
        link.stack[:] = [frame for frame in link.stack if not is_ours(frame.filename)]
        for frame in link.stack:
            frame.filename = "a cell" if frame.line and is_cell(frame.filename) else frame.filename
        link = link.__cause__ or link.__context__
    return Problem("".join(told.format()).strip())


def attempt(action: Callable[[], object]) -> tuple[Any, Stack]:
    """What it returned, or None; and what it printed and raised, for showing in place."""
    result, failure = None, Problem("")
    with diverted_output() as output:
        try:
            result = action()
        except BaseException as error:
            failure = explain(error)
    return result, Stack([Code(output.getvalue()[-_MOST_OUTPUT:].strip()), failure])


def shield(box: Any) -> None:
    """Have the browser pass over clicks in it for a moment."""
    was = "wb-acted-0" in box._dom_classes
    with box.hold_sync():
        box.remove_class(f"wb-acted-{int(not was)}").add_class(f"wb-acted-{int(was)}")


class Output:
    """A place for what an action gave."""

    def __init__(self, redraw: Callable[[], None], causes: Callable[[], object]) -> None:
        """An error stays until it is dismissed, or until what `causes` gives has changed."""
        self._result, self._remarks = widgets.HTML(), widgets.HTML().add_class("wb-fill")
        self._redraw, self._causes, self._caused_by = redraw, causes, object()
        self._problems = row(self._remarks, button("Dismiss", "Hide this", lambda: self._tell("")))
        self.widget = widgets.VBox([self._result, self._problems])
        self.clear()

    def clear(self) -> None:
        self.put("", Stack())

    def _tell(self, remarks: Value) -> None:
        show(self._remarks, remarks)
        reveal(self._problems, self._remarks.value)

    def put(self, result: Value | Shown, remarks: Stack) -> None:
        self._caused_by = self._causes()
        show(self._result, result)
        self._tell(remarks)

    def draw(self) -> None:
        if self._remarks.value and self._causes() != self._caused_by:
            self._tell("")

    def of(self, action: Callable[[], object], meanwhile: str = "") -> None:
        self.put(meanwhile, Stack())
        result, remarks = attempt(action)
        self._redraw()
        self.put(result if isinstance(result, Shown) else "", remarks)


class Confirmation:
    """A button for what cannot be undone, which asks first."""

    def __init__(
        self, verb: str, tooltip: str, question: str, action: Callable[[], object]
    ) -> None:
        def confirm() -> None:
            if self._question.layout.display is None:  # The second click of a double one is not.
                self.ask(False)
                action()

        self._start = button(f"{verb}…", tooltip, lambda: self.ask(True))
        self._question = row(
            label(question, "wb-question"),
            button(f"Yes, {verb.lower()}", tooltip, confirm, button_style="danger"),
            button("Cancel", "Leave it as it is", lambda: self.ask(False)),
        )
        self.widget = row(self._start, self._question)
        self.ask(False)

    def ask(self, asking: bool) -> None:
        reveal(self._question, asking)
        reveal(self._start, not asking)


class Rows:
    """A list with a row of its own for each item, so that a click cannot reach another."""

    def __init__(self, make: Callable[[Any], Any], most: int) -> None:
        """`make` gives the row for a key, which has a `widget` and can `show` the item."""
        self._make, self._most = make, most
        self._rows: dict[Any, Any] = {}
        self.box, self._remark = widgets.VBox().add_class("wb-rows"), label("", "wb-remark")
        self.widget = widgets.VBox([self.box, self._remark])

    def show(self, items: Mapping[Any, Any], empty: str) -> None:
        old, keys = self._rows, list(items)[: self._most]
        self._rows = {key: old.get(key) or self._make(key) for key in keys}
        with drawing():
            for key, each in self._rows.items():
                each.show(items[key])
        self.box.children = [each.widget for each in self._rows.values()]
        discard(*(each.widget for key, each in old.items() if key not in self._rows))
        more = len(items) - len(keys)
        show(self._remark, f"and {more} more" if more else "" if items else empty)


class Indices:
    """A field for the index on each leading axis of an array. With none, it is hidden."""

    def __init__(self, changed: Callable[[], object], words: str = "Leading indices") -> None:
        self._changed, self._label = changed, label(words)
        self._fields: list[Any] = []
        self.widget = row(self._label)
        self.offer(())

    @property
    def value(self) -> tuple[int, ...]:
        return tuple(each.value for each in self._fields)

    def offer(self, sizes: Sequence[int], chosen: Sequence[int] = ()) -> None:
        discard(*self._fields[len(sizes) :])
        del self._fields[len(sizes) :]
        while len(self._fields) < len(sizes):
            field = widgets.BoundedIntText(0, min=0).add_class("wb-index")
            self._fields.append(on_input(field, self._changed))
        with drawing():
            for field, size in zip(self._fields, sizes, strict=True):
                field.max, field.description = max(size - 1, 0), f"of {size}"
            for field, index in zip(self._fields, chosen, strict=False):
                field.value = index
        self.widget.children = [self._label, *self._fields]
        reveal(self.widget, sizes)
