"""What a card is made of. Its strings are always plain text, which a renderer escapes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Tags(list[str]):
    """Short words, such as states, each in a pill of its own."""


class Code(NamedTuple):
    text: str
    #: One that Pygments knows, or "diff".
    language: str = ""


class Columns(NamedTuple):
    """Text whose lines must stay aligned, so that it scrolls and is never wrapped."""

    text: str


class Problem(NamedTuple):
    text: str


class Bar(NamedTuple):
    label: str
    fraction: float


class HeatMap(NamedTuple):
    """Where two arrays differ, as a small grid. Each cell stands for the worst of a block."""

    title: str
    #: The absolute differences, which are infinite for a NaN on one side, and 0 within tolerance.
    cells: list[list[float]]
    shape: tuple[int, ...]


class Box(NamedTuple):
    """A node of a diagram. It takes and makes values, which are known by their numbers."""

    title: str
    remark: str
    takes: Sequence[int]
    #: With the label for each one's edges.
    makes: Mapping[int, str]
    is_op: bool = False


class Diagram(NamedTuple):
    #: Each comes after those that make what it takes.
    boxes: Sequence[Box]
    #: The same, for where it cannot be drawn.
    listed: "Table"


class Chart(NamedTuple):
    """Seconds against a size, on logarithmic axes."""

    across: str
    lines: Mapping[str, Sequence[tuple[int, float]]]


def spell_figure(number: float) -> str:
    """To three digits, with no exponent if it is large."""
    return f"{number:,.0f}" if number >= 99.5 else f"{number:.3g}"


def spell_seconds(seconds: float) -> str:
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (0, "us")) if seconds >= pair[0])
    return f"{spell_figure(seconds / (scale or 1e-6))} {unit}"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence["Value"]]
    #: Stands for a table with no rows.
    empty: str = ""


class Entries(list[tuple[str, Tags, "Value"]]):
    """Named and tagged values. Where there is little room, each goes below its name."""


class Stack(list["Value"]):
    """Values, one below the other."""


Value = (
    str
    | int
    | Tags
    | Code
    | Columns
    | Problem
    | Bar
    | HeatMap
    | Diagram
    | Chart
    | Table
    | Entries
    | Stack
)


class Card(NamedTuple):
    """Its title reads `kind name, detail (status)`."""

    kind: str
    name: str = ""
    detail: str = ""
    status: Sequence[str] = ()
    #: Empty ones are left out.
    fields: Mapping[str, Value] = {}
    body: Value = ""
