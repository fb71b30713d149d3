"""What a card is made of. Its strings are always plain text, which a renderer escapes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Tags(list[str]):
    """Short words, such as states, each in a pill of its own."""


class Code(NamedTuple):
    text: str
    #: One that Pygments knows, or "diff".
    language: str = ""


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


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence["Value"]]
    #: Stands for a table with no rows.
    empty: str = ""


class Stack(list["Value"]):
    """Values, one below the other."""


Value = str | int | Tags | Code | Problem | Bar | HeatMap | Diagram | Table | Stack


class Card(NamedTuple):
    """Its title reads `kind name, detail (status)`."""

    kind: str
    name: str = ""
    detail: str = ""
    status: Sequence[str] = ()
    #: Empty ones are left out.
    fields: Mapping[str, Value] = {}
    body: Value = ""


class Shown:
    """An object that shows itself as a card."""

    def _card(self) -> Card:
        raise NotImplementedError

    def __repr__(self) -> str:
        from workbench.cards import plain

        return plain.card(self._card())

    def _repr_html_(self) -> str:
        from workbench.cards import html

        return html.card(self._card())
