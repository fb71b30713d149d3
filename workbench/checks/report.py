"""What `wb.check` returns."""

import copy
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench import errors
from workbench.cards import plain
from workbench.cards.model import Card, Code, Shown, Stack, Table, Tags, Value
from workbench.checks import reproducer
from workbench.checks.case import CONTIGUOUS, widen
from workbench.checks.coverage import NO_TIME, Coverage
from workbench.checks.properties.rounding import differences
from workbench.checks.properties.verdict import Verdict, spell_number
from workbench.checks.reproducer import Origin
from workbench.checks.twins import as_called, reworded
from workbench.code.listing import spell_value
from workbench.live import text
from workbench.runtime.examples import Example
from workbench.saving.values import Unwritable
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Schema, labelled

#: Of the JSON formats.
VERSION = 1
_MOST_SHOWN, _MOST_IN_DATA = 12, 1000


class Result(text.Suggesting):
    """The outcome of one check.

    Attributes
    ----------
    name : str
    status : "passed", "failed", "skipped" or "inconclusive"
    message : str
    """

    def __init__(self, name: str, verdict: Verdict, schema: Schema, twin: Any = None) -> None:
        if twin:
            verdict = verdict._replace(message=reworded(verdict.message, twin))
        self.name, self.status, self.message = name, verdict.status, verdict.message
        self._verdict, self._schema, self._twin = verdict, schema, twin

    @property
    def case(self) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The smallest failing `(args, attrs)`, on new arrays in the layouts that failed."""
        call = self._verdict.case.arguments(self._schema) if self._verdict.case else None
        return as_called(self._twin, *call) if call and self._twin else call

    def _as_example(self) -> Example:
        """For the playground, with the upstream gradient that it failed on."""
        args, attrs = self.case or ((), {})
        example, arrays = Example(args, attrs, lambda value: value), self._verdict.arrays
        example.upstream = [each for name, each in arrays.items() if name.startswith("upstream")]
        if (twin := self._twin) and (case := self._verdict.case):
            own = twin.layout.fill(case.arrays, {})[1]
            example.own = {k: twin.target.host.from_host(v, twin.device) for k, v in own.items()}
        return example

    def _call(self) -> str:
        return self._verdict.case.spell(self._schema) if self._verdict.case else ""

    def _arrays(self) -> dict[str, Array]:
        """The failing call's inputs, and what it got beside what was expected."""
        case = self._verdict.case
        inputs = labelled(self._schema.inputs, case.inputs) if case else {}
        return {**{f"input {k}": v for k, v in inputs.items()}, **self._verdict.arrays}

    def _evidence(self) -> str:
        if not self._verdict.case:
            return ""
        lines = [f"Case: {self._call()}"]
        lines += [f"Unlike the example: {self._verdict.apart}"] if self._verdict.apart else []
        arrays = self._arrays() if self.status == "failed" else {}
        width = max(map(len, arrays), default=0)
        got, start = arrays.get("got"), 0
        if got is not None and got.size > _MOST_SHOWN and got.shape == arrays["expected"].shape:
            worst = int(differences(got, arrays["expected"]).argmax())
            start = worst - worst % _MOST_SHOWN
        for name, array in arrays.items():
            is_alike = got is not None and array.shape == got.shape
            lines.append(f"  {name:{width}}  {_spell(array, start if is_alike else 0)}")
        return "\n".join(lines)

    def _details(self) -> str:
        return f"{self.message}\n{self._evidence()}".strip()

    def _to_dict(self) -> dict[str, Any]:
        verdict, case = self._verdict, self._verdict.case
        found: dict[str, Any] = {"status": self.status, "message": self.message, "case": None}
        if case:
            layouts = case.layouts or [CONTIGUOUS] * len(case.arrays)
            inputs = zip(labelled(self._schema.inputs, case.inputs).items(), layouts, strict=True)
            found["case"] = {
                "call": self._call(),
                "unlike_example": verdict.apart,
                "inputs": {k: _as_data(a) | {"layout": layout} for (k, a), layout in inputs},
                "attributes": {name: _plain(value) for name, value in case.attrs.items()},
                "arrays": {name: _as_data(array) for name, array in verdict.arrays.items()},
            }
        return found

    def __eq__(self, other: object) -> bool:
        same_words = isinstance(other, Result) and repr(self) == repr(other)
        return same_words and self._verdict.picture == other._verdict.picture  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"{self.name} {self.status}: {self._details()}"


class Report(Shown, text.Suggesting, Mapping[str, Result]):
    """The result of each check of one revision of an op, by the check's name."""

    def __init__(
        self,
        op: str,
        revision: int,
        results: Iterable[Result],
        coverage: Coverage | None = None,
        origin: Origin | None = None,
    ) -> None:
        self._op, self._revision = op, revision
        self._coverage, self._origin = coverage or Coverage(), origin
        self._results = {result.name: result for result in results}

    @property
    def failed(self) -> list[str]:
        """The names of the checks that failed."""
        return [name for name, result in self.items() if result.status == "failed"]

    @property
    def ok(self) -> bool:
        """Whether no check failed. A report is true if it is ok."""
        return not self.failed

    def raise_if_failed(self) -> None:
        """Raise an `AssertionError`, which is a `WorkbenchError` too, with every failure."""
        if self.failed:
            failures = "\n".join(repr(self[name]) for name in self.failed)
            raise errors.CheckError(f"[{self._op}] failed {', '.join(self.failed)}.\n{failures}")

    def reproducer(self) -> str:
        """The text of a script that fails as the first failed check did, until the op is mended."""
        if not self.failed:
            raise errors.UnsupportedError(f"[{self._op}] no check failed, so nothing to reproduce.")
        if self._origin is None:
            raise errors.UnsupportedError(
                f"[{self._op}] this report is a copy. Check the op again."
            )
        result = self[self.failed[0]]
        assert result._verdict.case
        failure = result.name, result.message, result._verdict.case, result._schema, result._twin
        try:
            return reproducer.script(self._origin, *failure)
        except Unwritable as error:
            raise errors.UnsupportedError(
                f"[{self._op}] no script can be written: {error}."
            ) from None

    def to_dict(self) -> dict[str, Any]:
        """The report as plain JSON data, with a "version"."""
        coverage = self._coverage
        return {
            "version": VERSION,
            "op": self._op,
            "revision": self._revision,
            "ok": self.ok,
            "failed": self.failed,
            "checks": {name: result._to_dict() for name, result in self.items()},
            "tried": copy.deepcopy(
                {k: getattr(coverage, k) for k in ("dtypes", "ranks", "sizes", "attributes")}
            ),
            "declined": [{"call": call, "error": e} for e, call in coverage.declined.items()],
            "not_tried": list(coverage.not_tried),
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_origin": None}  # It holds the live op.

    def __bool__(self) -> bool:
        return self.ok

    def __getitem__(self, name: str) -> Result:
        if name not in self._results:
            raise errors.NotFoundError(f"No check is named {name!r}.{errors.suggest(name, self)}")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _scope(self) -> dict[str, list[str]]:
        coverage = self._coverage
        left = coverage.not_tried if self.ok else [] if coverage.is_whole else [NO_TIME]
        return {
            "tried": coverage.tried() if self.ok else [],
            "declined": [f"{call} ({error})" for error, call in coverage.declined.items()],
            "not tried": ["; ".join(left)] if left else [],
        }

    def _card(self) -> Card:
        status = f"failed {', '.join(self.failed)}" if self.failed else "ok"
        rows: list[list[Value]] = [
            [
                name,
                Tags([r.status]),
                Stack([r.message, Code(r._evidence()), *_pictures(r._verdict)]),
            ]
            for name, r in self.items()
        ]
        rows += [[label, "", Stack(lines)] for label, lines in self._scope().items() if lines]
        body = Table(("check", "status", "what it found"), rows)
        return Card("check of", self._op, f"revision {self._revision}", [status], body=body)

    def __repr__(self) -> str:
        width = max(len(result.status) for result in self.values())
        fields = {}
        for name, result in self.items():
            status = result.status.upper() if result.status == "failed" else result.status
            parts = result._details().splitlines()
            first, *rest = (line for part in parts for line in textwrap.wrap(part, 84 - width))
            fields[name] = Stack(
                [f"{status:{width}}  {first}", *(f"{'':{width}}  {x}" for x in rest)]
            )
        for label, lines in self._scope().items():
            fields[label] = Stack(x for line in lines for x in textwrap.wrap(line, 86))
        return plain.card(self._card()._replace(fields=fields, body=""))


def _pictures(verdict: Verdict) -> list[Value]:
    small, large = verdict.picture, verdict.pattern
    if large and not (small and small.shape == large.shape):
        return [small or "", large._replace(title=f"{large.title}, as it was first found")]
    return [small or ""]


def _spell(array: Array, start: int) -> str:
    numbers = [spell_number(each) for each in array.flat[start : start + _MOST_SHOWN]]
    if array.size > _MOST_SHOWN:
        before, after = (
            [f"... {start} more"] if start else [],
            ["..."] if start + _MOST_SHOWN < array.size else [],
        )
        return f"[{', '.join([*before, *numbers, *after])}]"
    return str(np.array(numbers, str).reshape(array.shape).tolist()).replace("'", "")


def _as_data(array: Array) -> dict[str, Any]:
    wide = widen(array) if is_inexact(array.dtype) else array
    values = _plain(wide.tolist()) if array.size <= _MOST_IN_DATA else None
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}


def _plain(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number, so those are strings."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float | complex) and not (type(value) is float and math.isfinite(value)):
        return str(value)
    return value if value is None or type(value) in (bool, int, float, str) else spell_value(value)
