"""Writing elements so that text stays text, and the look that all cards share.

Styles are inline, since viewers drop style sheets. Text takes the page's own colour and tints are
translucent, so one card suits light and dark pages.
"""

import html
from collections.abc import Iterable

MONO = "font-family:Menlo,Consolas,monospace"
LINE, WASH = "rgba(128,128,128,0.35)", "rgba(128,128,128,0.09)"
GREY, GREEN, AMBER, RED, BLUE = "128,128,128", "46,160,67", "219,154,4", "229,72,77", "56,139,253"


class Markup(str):
    """A string that is HTML already."""


def join(*parts: str) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else _escape(p) for p in parts))


def element(tag: str, /, *children: str, **attributes: str | float) -> Markup:
    """An underscore in an attribute's name stands for a hyphen, or at the end for nothing."""
    written = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_escape(v) if isinstance(v, str) else f"{v:g}"}"'
        for name, v in attributes.items()
        if v != ""
    )
    return Markup(f"<{tag}{written}>{join(*children)}</{tag}>")


def picture(
    shapes: Iterable[Markup],
    width: float,
    height: float,
    label: str,
    instead: str = "",
    **look: str,
) -> Markup:
    """An SVG that shrinks to fit. A notebook that is not trusted shows `instead` in its place.

    Jupyter then drops the SVG's tags and keeps their text. That text then has no size, and what
    was in the `desc` is uncovered.
    """
    least = f"min-width:{round(0.75 * width)}px" if instead else ""
    drawn = element(
        "svg",
        *shapes,
        viewBox=f"0 0 {width:g} {height:g}",
        width=width,
        role="img",
        aria_label=label,
        style=f"display:block;margin:4px 0;max-width:100%;height:auto;{least}",
        **{"font_size": "13", **look},
    )
    instead = instead or f"Trust this notebook to see {label}."
    hidden = element("svg", element("desc", element("div", instead)), style="display:none")
    return join(element("div", drawn, style="font-size:0px;line-height:0px"), hidden)


def tint(colour: str, opacity: float = 0.2) -> str:
    return f"rgba({colour},{opacity:g})"


def _escape(text: str) -> str:
    # A lone surrogate, as in the name of a file, could not be sent to the browser.
    return html.escape(text).encode(errors="backslashreplace").decode()
