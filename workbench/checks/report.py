"""What `wb.check` returns."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from workbench import errors
from workbench.cards import plain
from workbench.cards.model import Card, Code, Shown, Stack, Table, Tags, Value
from workbench.checks.properties.verdict import Verdict
from workbench.checks.twins import as_called
from workbench.live import text
from workbench.schema.schema import Schema


class Result(text.Suggesting):
    """The outcome of one check.

    Attributes
    ----------
    name : str
    status : "passed", "failed", "skipped" or "inconclusive"
    message : str
    """

    _twin: Any = None

    def __init__(self, name: str, verdict: Verdict, schema: Schema, twin: Any = None) -> None:
        self.name, self.status, self.message = name, verdict.status, verdict.message
        self._verdict, self._schema, self._twin = verdict, schema, twin

    @property
    def case(self) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The smallest failing `(args, attrs)`, on new arrays in the layouts that failed."""
        call = self._verdict.case.arguments(self._schema) if self._verdict.case else None
        return as_called(self._twin, *call) if call and self._twin else call

    def _call(self) -> str:
        return self._verdict.case.spell(self._schema) if self._verdict.case else ""

    def _details(self) -> str:
        return self.message + (f"\nCase: {self._call()}" if self._verdict.case else "")

    def __eq__(self, other: object) -> bool:
        same_words = isinstance(other, Result) and repr(self) == repr(other)
        return same_words and self._verdict.picture == other._verdict.picture  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"{self.name} {self.status}: {self._details()}"


class Report(Shown, text.Suggesting, Mapping[str, Result]):
    """The result of each check of one revision of an op, by the check's name."""

    def __init__(self, op: str, revision: int, results: Iterable[Result]) -> None:
        self._op, self._revision = op, revision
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

    def _card(self) -> Card:
        status = f"failed {', '.join(self.failed)}" if self.failed else "ok"
        rows: list[list[Value]] = [
            [name, Tags([r.status]), Stack([r.message, Code(r._call()), r._verdict.picture or ""])]
            for name, r in self.items()
        ]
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
        return plain.card(self._card()._replace(fields=fields, body=""))
