"""Cards as HTML."""

from workbench.cards import chart, diagram, heat_map, highlighting
from workbench.cards.markup import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    LINE,
    MONO,
    RED,
    WASH,
    Markup,
    element,
    join,
    tint,
)
from workbench.cards.model import (
    Bar,
    Card,
    Chart,
    Code,
    Columns,
    Diagram,
    Entries,
    HeatMap,
    Problem,
    Stack,
    Table,
    Tags,
    Value,
)

_MOST_ROWS = 100
# By a tag's first word.
_TONES = {
    **dict.fromkeys(("current", "passed", "ok", "up", "watched", "added"), GREEN),
    **dict.fromkeys(("rolled", "rule", "pinned", "behind", "inconclusive", "waiting"), AMBER),
    **dict.fromkeys(("failed", "stale", "removed"), RED),
    "changed": BLUE,
}
_CELL = "text-align:left;vertical-align:top;border:none;padding:3px 16px 3px 0;line-height:20px"
_BLOCK = f"{MONO};font-size:12px;line-height:18px;white-space:pre-wrap;overflow-wrap:break-word"


def card(shown: Card) -> Markup:
    title = element(
        "div",
        element("span", f"{shown.kind} ", style="opacity:0.7" if shown.name else ""),
        element("b", shown.name, style=f"{MONO};font-size:14px"),
        element("span", f" {shown.detail} ", style="opacity:0.7;margin:0 4px"),
        value(Tags(shown.status)),
        style=f"padding:6px 12px;background:{WASH}"
        + (";font-weight:600" if not shown.name else ""),
    )
    rows = [
        _row(
            element("td", label, style=f"{_CELL};opacity:0.7;white-space:nowrap;width:1px"),
            element("td", inside, style=f"{_CELL};padding-right:0"),
        )
        for label, each in shown.fields.items()
        if (inside := value(each))
    ]
    content = join(_rows(*rows) if rows else "", value(shown.body))
    return fragment(
        title,
        element("div", content, style="padding:6px 12px 8px;overflow-x:auto") if content else "",
        style=f"border:1px solid {LINE};border-radius:6px;max-width:940px;overflow:hidden",
    )


def fragment(*children: str, style: str = "") -> Markup:
    """The outermost element. Its classes keep a `$` in the text from being typeset."""
    style = f"font-size:13px;line-height:20px;text-align:left;{style}"
    return element("div", *children, class_="tex2jax_ignore mathjax_ignore", style=style)


def value(shown: Value) -> Markup:
    match shown:
        case "" | Code("") | Problem("") | Columns(""):
            return Markup()
        case str() | int():
            return element("span", str(shown), style="white-space:pre-wrap")
        case Tags():
            return join(*(part for word in shown for part in (_tag(word), " ")))
        case Code(text, ""):
            return element("div", text, style=f"{_BLOCK};line-height:20px")
        case Code(text, language):
            style = f"{_BLOCK};background:{WASH};border-radius:4px;padding:6px 10px;margin:3px 0"
            return element("div", highlighting.highlight(text.strip("\n"), language), style=style)
        case Columns(text):
            return element("div", text, style=f"{_BLOCK};white-space:pre;overflow-x:auto")
        case Entries():
            return join(*(_entry(*each) for each in shown))
        case Problem(text):
            style = f"background:{tint(RED, 0.12)};border-left:3px solid {tint(RED, 1)}"
            style += (
                ";overflow-wrap:anywhere" if max(map(len, text.split()), default=0) > 60 else ""
            )
            return element("div", text, style=f"{_BLOCK};{style};padding:4px 10px;margin:2px 0")
        case Bar(label, fraction):
            size = f"display:inline-block;height:9px;width:{max(2, round(90 * fraction))}px"
            bar = element("span", style=f"{size};background:{tint(BLUE, 0.8)}")
            return element("span", bar, " ", label, style="white-space:nowrap")
        case HeatMap():
            return heat_map.draw(shown)
        case Diagram():
            return diagram.draw(shown, value(shown.listed))
        case Chart():
            return chart.draw(shown)
        case Stack():
            return join(*(element("div", inside) for each in shown if (inside := value(each))))
        case Table():
            return _table(shown) if shown.rows else value(shown.empty)


def _entry(name: str, tags: Tags, shown: Value) -> Markup:
    head = element("span", f"{name} ", style="display:inline-block;min-width:92px"), value(tags)
    return element(
        "div",
        element("div", *head, style="flex:0 0 190px"),
        element("div", value(shown), style="flex:1 1 360px;min-width:0"),
        style="display:flex;flex-wrap:wrap;padding:3px 0",
    )


def _tag(word: str) -> Markup:
    tone = tint(_TONES.get(word.partition(" ")[0].rstrip(":"), GREY), 0.24)
    shape = "border-radius:9px;padding:1px 8px;font-size:12px;font-weight:400;white-space:nowrap"
    return element("span", word, style=f"background:{tone};{shape}")


def _table(table: Table) -> Markup:
    heading = f"{_CELL};opacity:0.7;font-weight:400;border-bottom:1px solid {LINE}"
    more = len(table.rows) - _MOST_ROWS
    return join(
        _rows(
            _row(*(element("th", name, style=heading) for name in table.header)),
            *(
                _row(*(element("td", value(cell), style=_CELL) for cell in row))
                for row in table.rows[:_MOST_ROWS]
            ),
        ),
        element("div", f"and {more} more", style="opacity:0.7") if more > 0 else "",
    )


def _row(*cells: Markup) -> Markup:
    return element("tr", *cells, style="background:none")


def _rows(*rows: Markup) -> Markup:
    style = "border-collapse:collapse;table-layout:auto;width:100%;margin:0;font-size:13px"
    return element("table", *rows, style=f"{style};color:inherit")
