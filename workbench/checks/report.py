"""What `wb.check` returns."""

import copy
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench import errors
from workbench.calls.call import Call
from workbench.calls.numbers import differences, spell_number, widen
from workbench.calls.runner import Arguments, Runner
from workbench.cards import html, plain
from workbench.cards.model import Card, Code, Columns, Entries, HeatMap, Stack, Tags, Value
from workbench.cards.shown import Shown
from workbench.checks import reproducer
from workbench.checks.coverage import Coverage
from workbench.checks.findings import Finding, Scales
from workbench.checks.reproducer import Origin
from workbench.code.listing import spell_value
from workbench.live import text
from workbench.runtime import extensions
from workbench.runtime.examples import Example
from workbench.saving.values import Unwritable
from workbench.schema.dtypes import Array, is_inexact

#: Of the JSON formats.
VERSION = 1
_MOST_SHOWN, _MOST_IN_DATA = 12, 1000


def sentence(words: str) -> str:
    is_name = words.startswith(("infer ", "backward ", "float"))
    is_ended = words.endswith((".", ":")) or "\n" in words  # It ends in a line of code.
    return (words if is_name else words[0].upper() + words[1:]) + ("" if is_ended else ".")


def message_of(finding: Finding) -> str:
    said = [
        finding.message,
        finding.kernel and f"Found on the {finding.kernel} backend",
        finding.made_by and f"The case is from {finding.made_by}",
        finding.cause and f"Likely cause: {finding.cause}",
        finding.pattern and f"Pattern: {finding.pattern}",
        finding.origin and f"It was stored {finding.origin}",
        finding.nonfinite and f"A NaN or infinity in it was first made {finding.nonfinite}",
    ]
    return prose([each for each in said if each])


def prose(sentences: Iterable[str]) -> str:
    """Join sentences. One that ends in a line of code also ends its line."""
    ended = (sentence(each) + ("\n" if "\n" in each else " ") for each in sentences if each)
    return "".join(ended).strip()


@dataclass(repr=False, eq=False)
class Failure(Shown, text.Suggesting):
    """One way in which an op fails a check.

    Attributes
    ----------
    message : str
    case : tuple
        The smallest failing `(args, attrs)`, on new arrays in the layouts that failed.
    """

    _finding: Finding
    _runner: Runner | None
    _call: Call | None
    #: Words for how the call differs from the example, and for its autotune configuration.
    _apart: str = ""
    _tuned: str = ""
    #: The picture of the case as it was found, since a small one shows no pattern.
    _pattern: HeatMap | None = None
    _scales: Scales = Scales()  # noqa: RUF009
    _seed: int = 0
    _is_example: bool = False

    def __post_init__(self) -> None:
        call, self.message = self._call, message_of(self._finding)
        self._spelled = (
            call.spell(self._runner.op.name) + self._tuned if call and self._runner else ""
        )
        self._kept: Arguments | None = None

    @property
    def case(self) -> Arguments | None:
        return self._runner.arguments(self._call) if self._runner and self._call else self._kept

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the runner, which holds the live op."""
        call = self._call and Call(self._call.constants, self._call.tensors)
        return vars(self) | {"_runner": None, "_call": call, "_kept": self.case}

    def _as_example(self) -> Example | None:
        """Return the case as an example for the playground, with the upstream gradient that it
        failed on.
        """
        if not (self._runner and self._call) or any(
            t.device == "meta" for t in self._call.tensors.values()
        ):
            return None
        example = Example(*self._runner.arguments(self._call), lambda value: value)
        example.upstream = [v for k, v in self._finding.arrays.items() if k.startswith("upstream")]
        own = {k: t for k, t in self._call.tensors.items() if t.is_own}
        example.own, example.autocast = self._runner.build(own), self._call.autocast
        return example

    def _inputs(self) -> dict[str, Any]:
        tensors = self._call.tensors.items() if self._call else ()
        return {label: each for label, each in tensors if each.role != "state"}

    def _evidence(self) -> Stack:
        if not self._spelled:
            return Stack()
        lines = [f"Case: {self._spelled}"]
        lines += [f"Unlike the example: {self._apart}"] if self._apart else []
        inputs = list(self._inputs().items())[:_MOST_SHOWN]
        arrays = {f"input {k}": t.values for k, t in inputs if t.device != "meta"} | dict(
            self._finding.arrays
        )
        width = max(map(len, arrays), default=0)
        got, start = arrays.get("got"), 0
        if got is not None and got.size > _MOST_SHOWN and got.shape == arrays["expected"].shape:
            worst = int(differences(got, arrays["expected"]).argmax())
            start = worst - worst % _MOST_SHOWN
        alike = [k for k, each in arrays.items() if got is not None and each.shape == got.shape]
        numbers = {k: _numbers(each, start if k in alike else 0) for k, each in arrays.items()}
        widths = [max(map(len, each)) for each in zip(*(numbers[k] for k in alike), strict=True)]
        numbers |= {k: list(map(str.rjust, numbers[k], widths)) for k in alike}
        rows = (
            f"  {k:{width}}  {_spell(each, numbers[k], start if k in alike else 0)}"
            for k, each in arrays.items()
        )
        return Stack([Code("\n".join(lines)), Columns("\n".join(rows))])

    def _card(self) -> Card:
        return Card("failure", body=Stack([self.message, self._evidence(), *self._pictures()]))

    def _pictures(self) -> list[Value]:
        small, large = self._finding.picture, self._pattern
        if large and not (small and small.shape == large.shape):
            return [small or "", large._replace(title=f"{large.title}, as it was first found")]
        return [small or ""]

    def _to_dict(self) -> dict[str, Any]:
        call, inputs = self._call, self._inputs().items()
        given = {k: v for k, v in call.constants.items() if k not in call.defaulted} if call else {}
        case = {
            "call": self._spelled,
            "unlike_example": self._apart,
            "inputs": {k: _as_data(t.values) | {"layout": t.spell_layout()} for k, t in inputs},
            "attributes": {name: _plain(value) for name, value in given.items()},
            "arrays": {name: _as_data(array) for name, array in self._finding.arrays.items()},
        }
        finding = self._finding
        return {
            "message": self.message,
            "case": case if call else None,
            "origin": finding.origin and finding.origin.to_dict(),
            "first_nonfinite": finding.nonfinite and finding.nonfinite.to_dict(),
            "pattern": finding.pattern or None,
        }

    def __repr__(self) -> str:
        return f"{self.message}\n{plain.text(self._evidence())}".strip()


class Result(Shown, text.Suggesting):
    """The outcome of one check.

    Attributes
    ----------
    name : str
    status : "passed", "failed", "skipped" or "inconclusive"
    message : str
    failures : list
        Each has a `message` and a `case`, and a cause of its own.
        The nearest to the example is first.
    """

    def __init__(
        self, name: str, status: str, message: str, *, remarks: str = "", is_partial: bool = False
    ) -> None:
        self.name, self.status, self.message, self.failures = name, status, message, list[Failure]()
        #: What limits a pass, which is in the message too, and whether it leaves something out.
        self._remarks, self._is_partial = remarks, is_partial

    @staticmethod
    def of(name: str, failures: list[Failure]) -> "Result":
        result = Result(name, "failed", failures[0].message)
        result.failures = failures
        return result

    @property
    def case(self) -> Arguments | None:
        """The smallest `(args, attrs)` of the first failure."""
        return self.failures[0].case if self.failures else None

    def _details(self) -> str:
        return "\nAlso: ".join(map(repr, self.failures)) or self.message

    def _stack(self) -> Stack:
        parts = (
            [
                f"Also: {each.message}" if index else each.message,
                each._evidence(),
                *each._pictures(),
            ]
            for index, each in enumerate(self.failures)
        )
        return Stack([each for part in parts for each in part] or [self.message])

    def _card(self) -> Card:
        return Card("check", self.name, status=[self.status], body=self._stack())

    def _to_dict(self) -> dict[str, Any]:
        failures = [each._to_dict() for each in self.failures]
        case = failures[0]["case"] if failures else None
        return {"status": self.status, "message": self.message, "case": case, "failures": failures}

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Result) and repr(self) == repr(other)):
            return False
        return [each._pictures() for each in self.failures] == [
            each._pictures() for each in other.failures
        ]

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
        doubts: Sequence[str] = (),
    ) -> None:
        """`doubts` say why it is inconclusive, unless it has failed."""
        self._op, self._revision, self._doubts = op, revision, list(doubts)
        self._coverage, self._origin = coverage or Coverage(), origin
        self._results = {result.name: result for result in results}

    @property
    def failed(self) -> list[str]:
        """The names of the checks that failed."""
        return [name for name, result in self.items() if result.status == "failed"]

    @property
    def status(self) -> str:
        """One of "passed", "failed" and "inconclusive", which means that too little was seen."""
        return "failed" if self.failed else "inconclusive" if self._doubts else "passed"

    @property
    def ok(self) -> bool:
        """True if it searched and found nothing. A report is true if it is ok."""
        return self.status == "passed"

    def raise_if_failed(self) -> None:
        """Raise an `AssertionError`, which is a `WorkbenchError` too, unless it is ok."""
        if self.failed:
            failures = "\n".join(repr(self[name]) for name in self.failed)
            raise errors.CheckError(f"[{self._op}] failed {', '.join(self.failed)}.\n{failures}")
        if self._doubts:
            raise errors.CheckError(f"[{self._op}] is inconclusive. {' '.join(self._doubts)}")

    def reproducer(self) -> str:
        """Return a script that fails as the first failed check did, until the op is mended."""
        if not self.failed:
            raise errors.UnsupportedError(f"[{self._op}] no check failed, so nothing to reproduce.")
        return self._reproducer(self.failed[0], self[self.failed[0]].failures[0])

    def _reproducer(self, check: str, failure: Failure) -> str:
        if not (self._origin and failure._runner and failure._call):
            raise errors.UnsupportedError(
                f"[{self._op}] this report is a copy. Check the op again."
            )
        failed = reproducer.Failed(
            check,
            failure.message,
            failure._call,
            failure._scales,
            failure._seed,
            failure._is_example,
        )
        try:
            return _Script(reproducer.script(self._origin, failure._runner, failed))
        except Unwritable as error:
            raise errors.UnsupportedError(
                f"[{self._op}] no script can be written: {error}."
            ) from None

    def debug(self, check: str | None = None) -> Any:
        """Open a failure's case in a `wb.Debugger`, on the kernel and configuration that failed.

        By default, it is that of the first check that failed.
        """
        if not (self.failed if check is None else self[check].failures):
            what = "no check failed" if check is None else f"{check} did not fail"
            raise errors.UnsupportedError(
                f"[{self._op}] {what}. To look at any call, use wb.debug."
            )
        failure = self[check or self.failed[0]].failures[0]
        if not (self._origin and failure._runner and failure._call):
            raise errors.UnsupportedError(
                f"[{self._op}] this report is a copy. Check the op again."
            )
        if any(each.device == "meta" for each in failure._call.tensors.values()):
            raise errors.UnsupportedError(f"[{self._op}] this case is too large to run.")
        return extensions.views["debugger"]((self._origin, failure))

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain JSON data, with a "version"."""
        coverage = self._coverage
        return {
            "version": VERSION,
            "op": self._op,
            "revision": self._revision,
            "status": self.status,
            "ok": self.ok,
            "failed": self.failed,
            "checks": {name: result._to_dict() for name, result in self.items()},
            "tried": copy.deepcopy(
                {k: getattr(coverage, k) for k in ("dtypes", "ranks", "sizes", "attributes")}
            ),
            "declined": [{"call": call, "error": e} for e, call in coverage.declined.items()],
            "set_aside": [{"call": call, "reason": e} for e, call in coverage.set_aside.items()],
            "not_tried": coverage.not_tried(),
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
        left = [] if self.failed else coverage.not_tried()
        return {
            "inconclusive": [] if self.failed else self._doubts,
            "tried": [] if self.failed else coverage.tried(),
            "declined": [f"{call} ({error})" for error, call in coverage.declined.items()],
            "set aside": [f"{call} ({reason})" for reason, call in coverage.set_aside.items()],
            "not tried": ["; ".join(left)] if left else [],
        }

    def _card(self) -> Card:
        status = (
            f"failed {', '.join(self.failed)}" if self.failed else "ok" if self.ok else self.status
        )
        body = Entries((name, Tags([r.status]), r._stack()) for name, r in self.items())
        body += [(label, Tags(), Stack(lines)) for label, lines in self._scope().items() if lines]
        return Card("check of", self._op, f"revision {self._revision}", [status], body=body)

    def __repr__(self) -> str:
        width = max(len(result.status) for result in self.values())
        fields = {}
        for name, result in self.items():
            status = result.status.upper() if result.status == "failed" else result.status
            parts = result._details().splitlines()
            wrapped = ([p] if p[:1] == " " else textwrap.wrap(p, 84 - width) for p in parts)
            first, *rest = (line for each in wrapped for line in each)
            fields[name] = Stack(
                [f"{status:{width}}  {first}", *(f"{'':{width}}  {x}" for x in rest)]
            )
        for label, lines in self._scope().items():
            fields[label] = Stack(x for line in lines for x in textwrap.wrap(line, 86))
        return plain.card(self._card()._replace(fields=fields, body=""))


class _Script(str):
    """Python source, which a notebook shows as such."""

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return html.fragment(html.value(Code(str(self), "python")))


def _numbers(array: Array, start: int) -> list[str]:
    return [spell_number(each) for each in array.flat[start : start + _MOST_SHOWN]]


def _spell(array: Array, numbers: list[str], start: int) -> str:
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
    """Return the value as JSON data.

    JSON has no NaN, infinity or complex number, so those are strings.
    """
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float | complex) and not (type(value) is float and math.isfinite(value)):
        return str(value)
    return value if value is None or type(value) in (bool, int, float, str) else spell_value(value)
