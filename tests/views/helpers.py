"""Finding and working widgets as a user would."""

import html
import io
import re
import threading

import ipywidgets as widgets
import numpy as np
import pytest
from PIL import Image


def within(widget, kind=widgets.Widget):
    """The widgets of that kind that are not hidden."""
    if widget.layout.display == "none":
        return []
    below = [each for child in getattr(widget, "children", ()) for each in within(child, kind)]
    return [widget] * isinstance(widget, kind) + below


def words(widget):
    markup = " ".join(each.value for each in within(widget, widgets.HTML)[1:])
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def button(widget, name):
    return next(each for each in within(widget) if getattr(each, "description", "") == name)


def tab(board, name):
    within(board, widgets.ToggleButtons)[0].value = name
    return board


def finish(board, name):
    """Press a button whose work goes on in the background."""
    button(board, name).click()
    for thread in [each for each in threading.enumerate() if each.name == "workbench-task"]:
        thread.join()


def controls(widget, name):
    rows = within(widget, widgets.HBox)
    return next(r.children[1:] for r in rows if f">{name}<" in getattr(r.children[0], "value", ""))


def plot(widget):
    return bytes(within(widget, widgets.Image)[0].value)


def has_colour(png, colour):
    pixels = np.asarray(Image.open(io.BytesIO(png)))
    return bool((pixels == (*bytes.fromhex(colour), 255)).all(-1).any())


def eventually(view, condition):
    changed = threading.Event()
    draw = view._draw
    view._draw = lambda **how: (draw(**how), changed.set())
    view._wake()
    while changed.wait(30):
        changed.clear()
        if condition():
            view._draw = draw
            return
    pytest.fail("the view did not follow")


def define(bench, factor):
    @bench.op
    def gain(x, *, scale: float = 1.0):
        if scale == 3:
            raise FloatingPointError("three is too much")
        return factor * scale * x

    gain.backward(lambda grad, out, x, *, scale: 2 * scale * grad)
    gain.example(np.linspace(-1, 1, 9))
    gain.revision
    return gain
