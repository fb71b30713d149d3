"""Drawing time against size."""

import math

from workbench.cards.markup import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    LINE,
    RED,
    Markup,
    element,
    picture,
    tint,
)
from workbench.cards.model import Chart, spell_seconds

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _RIGHT = 560, 220, 56, 36, 110
_COLOURS = BLUE, AMBER, GREEN, RED, "163,90,230", GREY


def draw(chart: Chart) -> Markup:
    points = [[math.log10(n) for n in point] for line in chart.lines.values() for point in line]
    ends: list[tuple[int, int]] = [
        (math.floor(min(ns)), math.floor(max(ns)) + 1) for ns in zip(*points, strict=True)
    ]

    (left, right), (low, high) = ends

    def x(power: float) -> float:
        return round(_LEFT + (power - left) / (right - left) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(power: float) -> float:
        return round(_HEIGHT - _BOTTOM - (power - low) / (high - low) * (_HEIGHT - _BOTTOM - 10), 1)

    def words(
        text: str, at: tuple[float, float], anchor: str, fill: str = "currentColor"
    ) -> Markup:
        return element("text", text, x=at[0], y=at[1], text_anchor=anchor, font_size=11, fill=fill)

    shapes = [words(chart.across, (x((left + right) / 2), _HEIGHT - 4), "middle")]
    for power in range(left, right + 1):
        label = f"{10 ** (power % 3)}{('', 'k', 'M', 'G')[power // 3]}"
        shapes += [words(label, (x(power), y(low) + 14), "middle")]
    for power in range(low, high + 1):
        shapes += [element("path", d=f"M{x(left)} {y(power)}H{x(right)}", stroke=LINE)]
        shapes += [words(spell_seconds(10.0**power), (_LEFT - 6, y(power) + 4), "end")]
    for index, (name, line) in enumerate(chart.lines.items()):
        ink = tint(_COLOURS[index % len(_COLOURS)], 1)
        places = [(x(math.log10(size)), y(math.log10(seconds))) for size, seconds in line]
        path = " ".join(f"{a},{b}" for a, b in places)
        shapes += [element("polyline", points=path, fill="none", stroke=ink, stroke_width=1.8)]
        shapes += [element("circle", cx=a, cy=b, r=2.5, fill=ink) for a, b in places]
        shapes += [words(name[:16], (x(right) + 12, 20 + 16 * index), "start", ink)]
    return picture(shapes, _WIDTH, _HEIGHT, "time against size")
