"""What `wb.timeit` returns."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.cards.model import (
    Bar,
    Card,
    Chart,
    Code,
    Problem,
    Stack,
    Table,
    Value,
    spell_figure,
    spell_seconds,
)
from workbench.cards.shown import Shown


class _Row(NamedTuple):
    revision: int
    backend: str
    #: For one call. NaN if it raised.
    seconds: float
    error: str


class Timing(_Row):
    #: Half the range of the middle half of the times, as a share of their median.
    spread = 0.0
    #: The seconds for a forward and a backward pass.
    backward: float | None = None
    #: Of the inputs and the outputs.
    bytes_per_second: float | None = None
    peak_bytes: int | None = None
    #: Why its time cannot be set beside the others', if it cannot.
    unranked = ""
    #: Whether a later revision has the very same kernel.
    repeats = False


class Timings(Shown, list[Timing]):
    _op = _call = ""
    _remarks: Sequence[str] = ()
    #: By kernel, the elements of the inputs and the seconds at each size.
    _curves: Mapping[str, Sequence[tuple[int, float]]] = {}

    def _name(self, row: Timing) -> str:
        return row.backend + (
            f" of revision {row.revision}" if row.revision != self[0].revision else ""
        )

    def _verdicts(self) -> list[str]:
        rows = [row for row in self if not row.repeats]
        ranked = sorted((r for r in rows if not (r.error or r.unranked)), key=lambda r: r.seconds)
        said = [f"{self._name(row)} is not ranked: {row.unranked}." for row in rows if row.unranked]
        if len(ranked) > 1:
            best, second = ranked[:2]
            gain, names = second.seconds / best.seconds, (self._name(best), self._name(second))
            times = spell_figure(round(gain, 1))
            if gain - 1 <= max(0.05, 2 * (best.spread + second.spread)):
                return ["{} and {} are too close to tell apart.".format(*names), *said]
            return [
                f"{names[0]} is the fastest: {times} times as fast as {names[1]}.",
                *said,
            ]
        return said

    def _card(self) -> Card:
        ranked = [row.seconds for row in self if not (row.error or row.unranked)]

        def cells(row: Timing) -> list[Value]:
            if row.error:
                return ["-", Problem(row.error), "", "", ""]
            bar = (
                None
                if row.unranked
                else Bar(f"{spell_figure(row.seconds / ranked[0])}x", row.seconds / max(ranked))
            )
            return [
                f"{spell_seconds(row.seconds)} ± {row.spread:.0%}",
                bar or "not ranked",
                spell_seconds(row.backward) if row.backward else "-",
                f"{_bytes(row.bytes_per_second)}/s" if row.bytes_per_second else "-",
                "-" if row.peak_bytes is None else _bytes(row.peak_bytes),
            ]

        header = (
            "revision",
            "backend",
            "per call",
            "relative",
            "with backward",
            "throughput",
            "peak memory",
        )
        table = Table(header, [[row.revision, row.backend, *cells(row)] for row in self])
        chart = Chart("input elements", self._curves) if self._curves else ""
        body = Stack([table, *self._verdicts(), *map(Code, self._remarks), chart])
        return Card("timings of", self._op, self._call, body=body)


def _bytes(count: float) -> str:
    power = min(4, int(math.log10(max(count, 1)) // 3))
    return f"{spell_figure(count / 1000**power)} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
