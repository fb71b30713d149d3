"""What `wb.record` gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.cards.model import Card, Code, Problem, Stack, Table, Value
from workbench.cards.shown import Shown
from workbench.live import text
from workbench.live.op import Op
from workbench.runtime.examples import Example


class Call(Shown, text.Suggesting):
    """A recorded call.

    Attributes
    ----------
    op : Op
    args : tuple
    attrs : dict
        For a captured module class, it has a copy of the module as "self".
    count : int
        How many calls had its signature.
    error : float or None
        With `compare=True`, the largest difference from the reference, as a share of the largest
        value there.
    """

    def __init__(self, op: Op, example: Example, number: int, layer: str) -> None:
        self.op, self.count = op, 0
        self.error: float | None = None
        self._example, self._number, self._layer = example, number, layer
        #: What was wrong with it, if that is why it was kept.
        self._trouble = ""
        #: The least and the greatest value of the first float input and output, in all its calls.
        self._ranges = [[math.inf, -math.inf], [math.inf, -math.inf]]

    @property
    def args(self) -> tuple[Any, ...]:
        return self._example.arguments()[0]

    @property
    def attrs(self) -> dict[str, Any]:
        return self._example.arguments()[1]

    def _count(self, *extents: tuple[float, float] | None) -> None:
        """Count one more call, with the extents of its first float input and output."""
        self.count += 1
        for each, ends in zip(self._ranges, extents, strict=True):
            if ends and (ends[0] < each[0] or ends[1] > each[1]):  # Which NaN is not.
                each[:] = min(each[0], ends[0]), max(each[1], ends[1])

    def _place(self) -> str:
        return f"call {self._number}" + (self._layer and f", in {self._layer}")

    def _card(self) -> Card:
        fields: dict[str, Value] = {
            "signature": Code(f"{self.op.name}{self._example}"),
            "count": self.count,
            "error": "" if self.error is None else f"{self.error:.3g} of the largest value",
            "trouble": Problem(self._trouble),
        }
        return Card("recorded call of", self.op.name, self._place(), fields=fields)

    def __repr__(self) -> str:
        error = "" if self.error is None else f", error {self.error:.3g}"
        return f"{self.op.name}{self._example}: {self._place()}{error}"


@dataclass
class Tally:
    """The counts of one op's calls."""

    calls: int = 0
    seconds: float = 0.0
    #: The calls whose signatures were not kept, for their number or for their size.
    past_limit: int = 0
    too_large: int = 0
    #: Those whose arguments cannot be an example, such as a sparse tensor.
    unfit: int = 0
    is_hidden: bool = False


class Calls(Shown, text.Suggesting, Sequence[Call]):
    """The calls that were kept, in order.

    Attributes
    ----------
    worst : Call or None
        With `compare=True`, the call that differed most from the reference.
    """

    def __init__(self, ops: Sequence[Op], most_bytes: int) -> None:
        self.worst: Call | None = None
        self._calls: list[Call] = []
        self._tallies = {op: Tally() for op in ops}
        self._most_bytes, self._bytes, self._seconds = most_bytes, 0, 0.0

    def __getitem__(self, index: Any) -> Any:
        return self._calls[index]

    def __len__(self) -> int:
        return len(self._calls)

    def _summary(self, tally: Tally) -> str:
        parts = [text.count(tally.calls, "call")]
        if self._seconds and tally.calls:
            parts.append(f"{tally.seconds / self._seconds:.1%} of the time")
        if tally.past_limit:
            parts.append(f"{tally.past_limit} only counted, past the limit on signatures")
        if tally.too_large:
            parts.append(
                f"{tally.too_large} only counted, past the limit of {self._most_bytes >> 20} MiB"
            )
        if tally.unfit:
            parts.append(f"{tally.unfit} only counted, since they cannot be examples")
        return ", ".join(parts + (["others hidden in compiled code"] if tally.is_hidden else []))

    def _card(self) -> Card:
        fields: dict[str, Value] = {op.name: self._summary(t) for op, t in self._tallies.items()}
        fields["worst"] = Code(repr(self.worst) if self.worst else "")
        rows: list[Any] = [
            (
                Stack([Code(f"{call.op.name}{call._example}"), Problem(_trouble(call))]),
                call.count,
                *(f"{low:.3g} to {high:.3g}" if low <= high else "-" for low, high in call._ranges),
            )
            for call in self._calls
        ]
        table = Table(("signature", "count", "input range", "output range"), rows, "no calls")
        return Card("recorded calls", fields=fields, body=table)


def _trouble(call: Call) -> str:
    return call._trouble and f"{call._trouble} ({call._place()})"
