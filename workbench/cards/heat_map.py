"""Drawing where two arrays differ."""

import math

from workbench.cards.markup import GREY, RED, Markup, element, picture, tint
from workbench.cards.model import HeatMap

_NOT_FINITE = "rgb(163,90,230)"
_STEPS = 4


def draw(heat: HeatMap) -> Markup:
    rows, columns = len(heat.cells), len(heat.cells[0])
    side = max(8, min(22, 480 // columns, 200 // rows))
    worst = max((cell for row in heat.cells for cell in row if math.isfinite(cell)), default=0)

    def colour(cell: float) -> str:
        if not math.isfinite(cell):
            return _NOT_FINITE
        # Few shades, so that another machine's rounding draws the same picture.
        return tint(RED, (1 + round(_STEPS * cell / worst)) / (1 + _STEPS)) if cell else tint(GREY)

    squares = (
        element("rect", x=j * side, y=i * side, width=side - 1, height=side - 1, fill=colour(cell))
        for i, row in enumerate(heat.cells)
        for j, cell in enumerate(row)
    )
    key = {"agrees": 0.0, f"differs, by up to {worst:.2g}": worst} if worst else {"agrees": 0.0}
    if any(not math.isfinite(cell) for row in heat.cells for cell in row):
        key["not finite"] = math.inf
    blocks = (
        "; a square is the worst of its block" if rows * columns < math.prod(heat.shape) else ""
    )
    return element(
        "div",
        element("div", f"{heat.title}, {heat.shape}{blocks}", style="opacity:0.7"),
        picture(squares, columns * side, rows * side, f"where {heat.title} differs"),
        *(
            element("span", element("span", "■ ", style=f"color:{colour(cell)}"), f"{words}\u2003")
            for words, cell in key.items()
        ),
        style="font-size:12px;margin:4px 0",
    )
