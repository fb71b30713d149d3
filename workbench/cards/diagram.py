"""Drawing a graph from top to bottom, in rows of boxes with rows of edge labels between."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from workbench.cards.markup import BLUE, GREY, MONO, Markup, element, picture, tint
from workbench.cards.model import Box, Diagram

_MOST_BOXES, _MOST_LETTERS = 60, 40
_LETTER, _MARGIN, _GAP = 7.3, 14, 16
_INK = tint(GREY, 0.9)


@dataclass(eq=False)
class _Item:
    """A box, a label, or with neither a lane for an edge to pass through a row."""

    box: Box | None = None
    label: str = ""
    above: list["_Item"] = field(default_factory=list)
    x: float = 0
    top: float = 0
    bottom: float = 0

    @property
    def width(self) -> float:
        if self.box:
            letters = max(len(_short(self.box.title)), 0.85 * len(_short(self.box.remark)))
            return max(24 + _LETTER * letters, 14 * len(self.above))
        return 0.85 * _LETTER * len(_short(self.label))

    @property
    def height(self) -> float:
        return 26 + 14 * bool(self.box.remark) if self.box else 14


def draw(diagram: Diagram, instead: Markup) -> Markup:
    rows = _rows(diagram.boxes[:_MOST_BOXES])
    if not rows:
        return Markup()
    _place(rows)
    items = [item for row in rows for item in row]
    width = round(max(item.x + item.width / 2 for item in items) + 2)
    height = round(max(item.bottom for item in items) + 2)
    more = len(diagram.boxes) - _MOST_BOXES
    shapes = (shape for item in items for shape in (*_edges(item), *_shapes(item)))
    look = {"fill": "currentColor", "text_anchor": "middle", "font_family": MONO.partition(":")[2]}
    drawn = picture(shapes, width, height, "the graph", instead, **look)
    rest = element("div", f"and {more} more", style="opacity:0.7") if more > 0 else ""
    return element("div", drawn, rest, style="max-height:720px;overflow:auto")


def _depths(boxes: Sequence[Box]) -> list[int]:
    """Each box is as high as it can be, except that an input sits just above its first user."""
    depths: list[int] = []
    made: dict[int, int] = {}
    for box in boxes:
        depths.append(max((made[value] + 2 for value in box.takes), default=0))
        made |= dict.fromkeys(box.makes, depths[-1])
    for i, box in enumerate(boxes):
        users = [d for d, user in zip(depths, boxes, strict=True) if box.makes.keys() & user.takes]
        if not box.takes and users:
            depths[i] = min(users) - 2
    return depths


def _rows(boxes: Sequence[Box]) -> list[list[_Item]]:
    rows: dict[int, list[_Item]] = defaultdict(list)
    lanes: dict[int, dict[int, _Item]] = {}

    def add(depth: int, item: _Item) -> _Item:
        rows[depth].append(item)
        return item

    def reach(value: int, depth: int) -> _Item:
        lane = lanes[value]
        for each in range(max(lane) + 1, depth + 1):
            lane[each] = add(each, _Item(above=[lane[each - 1]]))
        return lane[depth]

    for box, depth in zip(boxes, _depths(boxes), strict=True):
        item = add(depth, _Item(box, above=[reach(value, depth - 1) for value in box.takes]))
        for value, label in box.makes.items():
            lanes[value] = {depth + 1: add(depth + 1, _Item(label=label, above=[item]))}
    return [rows[depth] for depth in sorted(rows)]


def _place(rows: list[list[_Item]]) -> None:
    """Put each item under those that feed it, as far as its neighbours allow."""
    y = 2.0
    for row in rows:
        wishes = {item: fmean(a.x for a in item.above) for item in row if item.above}
        row.sort(key=lambda item: wishes.get(item, float("inf")))
        edge = -float("inf")
        for item in row:
            wish = wishes.get(item, 0 if edge == -float("inf") else edge)
            item.x = max(wish, edge + item.width / 2)
            edge = item.x + item.width / 2 + _GAP
        shift = fmean(wish - item.x for item, wish in wishes.items()) if wishes else 0
        height = max(item.height for item in row)
        for item in row:
            item.x, item.top, item.bottom = item.x + shift, y, y + height
        y += height + _MARGIN + 8 * (not any(item.box for item in row))
    left = min(item.x - item.width / 2 for row in rows for item in row)
    for item in (item for row in rows for item in row):
        item.x = round(item.x - left + 2)


def _edges(item: _Item) -> Iterator[Markup]:
    is_lane = not item.box and not item.label
    for i, source in enumerate(item.above):  # From left to right in the call's order.
        x = item.x + round((i - (len(item.above) - 1) / 2) * item.width / (len(item.above) + 1))
        end = item.top - 5 * bool(item.box)
        middle = (source.bottom + end) / 2
        curve = source.x, middle, x, middle, x, end
        path = f"M{source.x:g} {source.bottom:g}C{' '.join(f'{number:g}' for number in curve)}"
        yield element(
            "path", d=path + (f"V{item.bottom:g}" if is_lane else ""), fill="none", stroke=_INK
        )
        if item.box:
            yield element("path", d=f"M{x - 3.5:g} {end - 1:g}h7l-3.5 6z", fill=_INK)


def _shapes(item: _Item) -> Iterator[Markup]:
    if item.label:
        yield _words(item.label, item.x, item.top + 11, small=True)
    if box := item.box:
        colour, width = BLUE if box.is_op else GREY, round(item.width)
        size = {"y": item.top, "width": width, "height": item.bottom - item.top}
        look = {"fill": tint(colour, 0.14), "stroke": tint(colour, 0.8)}
        yield element("rect", x=item.x - width / 2, rx=5 if box.is_op else 13, **size, **look)
        middle = (item.top + item.bottom) / 2 + 4
        yield _words(box.title, item.x, middle - 7 * bool(box.remark), small=False)
        if box.remark:
            yield _words(box.remark, item.x, middle + 7, small=True)


def _words(text: str, x: float, y: float, *, small: bool) -> Markup:
    return element("text", _short(text), x=x, y=y, font_size=12 - 2 * small, opacity=1 - small / 4)


def _short(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + "…"
