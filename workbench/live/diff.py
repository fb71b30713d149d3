"""How two revisions of an op differ, in their source and on the op's examples."""

import difflib
from typing import Any

import numpy as np

from workbench.cards.model import Card, Code, Stack
from workbench.cards.shown import Shown
from workbench.live import trials
from workbench.live.holder import holder_arguments
from workbench.runtime import looking
from workbench.runtime.examples import Example
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program
from workbench.schema.arrays import describe
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Ports, labelled

#: By name, an array, or the error that came in its place.
Results = dict[str, Array | Exception]


class Diff(Shown):
    """The source diff between two revisions, and how each example's results moved."""

    def __init__(self, lineage: Lineage, old: Program | None, new: Program) -> None:
        self._name, self._lines, self._examples = new.name, list[str](), dict[str, list[str]]()
        if old is None:
            self._remark = f"{new.name} has no revision before {new.number} to compare with"
            return
        texts = [p.listing().splitlines() for p in (old, new)]
        labels = [f"{p.name}, revision {p.number}" for p in (old, new)]
        self._lines += difflib.unified_diff(texts[0], texts[1], labels[0], labels[1], lineterm="")
        same = f"{labels[0]} and revision {new.number} have the same source text"
        self._remark = f"revision {old.number} to {new.number}" if self._lines else same
        with looking.leaving_no_trace():
            self._run_examples(lineage, old, new)

    def _run_examples(self, lineage: Lineage, old: Program, new: Program) -> None:
        for number, example in enumerate(lineage.examples, 1):
            call = f"example {number}: {new.name}{example}"
            for remark, backends in _pairs(old, new).items():
                sides = zip((old, new), backends, strict=True)
                results = (run(lineage, *side, example) for side in sides)
                self._examples[call + remark] = _compare(*results)

    def _card(self) -> Card:
        body = Stack([Code("\n".join(self._lines[2:]), "diff") if self._lines else self._remark])
        for call, lines in self._examples.items():
            body += [Code(call), *(Code(f"  {line}") for line in lines)]
        return Card("diff of", self._name, self._remark if self._lines else "", body=body)

    def __repr__(self) -> str:
        lines = list(self._lines or [self._remark])
        for call, movements in self._examples.items():
            lines += ["", call, *(f"  {line}" for line in movements)]
        return "\n".join(line.rstrip() for line in lines)


def _pairs(old: Program, new: Program) -> dict[str, tuple[str | None, str | None]]:
    """The kernels to compare: those that plain calls run, and any other that has changed."""

    def digest(program: Program, name: str) -> str:
        fingerprint, label = program.fingerprint, program.definition.kernels[name].label
        return fingerprint.kernels.get(label, fingerprint.first).digest

    both = [name for name in new.backends if name in old.backends]
    changed = [name for name in both if digest(old, name) != digest(new, name)]
    others = [name for name in changed if not name == old.chosen == new.chosen]
    return {"": (None, None), **{f", on {name}": (name, name) for name in others}}


def run(
    lineage: Lineage, program: Program, backend: str | None, example: Example
) -> Results | Exception:
    """Outputs, mutated inputs and gradients. A fresh holder keeps the user's state out of it."""
    if hosting := program.definition.hosting:
        try:
            twin = hosting.twin_op([program], example)
        except Exception as error:
            return error
        return run(twin._lineage, twin._program(), backend, twin._lineage.examples[0])
    schema = program.definition.schema

    def call() -> Results:
        holder = lineage.open_holder(holder_arguments(lineage.handle), program, listed=False)
        _, instance, inputs, attributes, outputs = holder.observe(*example.arguments(), backend)
        results = labelled(schema.outputs, outputs) | labelled(
            schema.inputs, schema.mutated(inputs)
        )
        if backend or "backward" not in program.capabilities:  # The kernels share one rule.
            return dict(results)
        return results | _gradients(program, instance, inputs, attributes, outputs)

    try:
        with looking.own_warning_filters("ignore"), np.errstate(all="ignore"):
            return trials.attempt(program, call)
    except Exception as error:
        return error


def _gradients(program: Program, *call: Any) -> Results:
    """For a random upstream gradient, since an even one hides much, as all of a softmax's."""
    rng, outputs = np.random.default_rng(0), call[-1]
    upstream = [
        [
            rng.uniform(0.5, 1.5, y.shape).astype(y.dtype) if is_inexact(y.dtype) else None
            for y in port
        ]
        for port in outputs
    ]
    try:
        found: Ports[Array | None] = program.native.backward(*call, upstream)  # type: ignore[call-arg]
    except Exception as error:
        return {"backward": error}
    named = labelled(program.definition.schema.inputs, found)
    return {f"gradient of {name}": each for name, each in named.items() if each is not None}


def _compare(old: Results | Exception, new: Results | Exception) -> list[str]:
    if isinstance(old, Exception) or isinstance(new, Exception):
        return [f"before: {_outcome(old)}", f"after:  {_outcome(new)}"]
    names = dict.fromkeys([*old, *new])
    movements = [f"{name}: {movement(old.get(name), new.get(name))}" for name in names]
    return movements or ["no outputs"]


def _outcome(result: Results | Exception) -> str:
    if isinstance(result, Exception):
        return f"{type(result).__name__}: {result}"
    return ", ".join(f"{name} {describe(array)}" for name, array in result.items())


def movement(old: Array | Exception | None, new: Array | Exception | None) -> str:
    if isinstance(old, Exception) or isinstance(new, Exception):
        return f"raises {_outcome(new)}" if isinstance(new, Exception) else "no longer raises"
    if old is None or new is None:
        return f"added, {describe(new)}" if old is None else f"removed, was {describe(old)}"
    same_spec = (old.shape, old.dtype) == (new.shape, new.dtype)
    spec = describe(new) if same_spec else f"{describe(old)} -> {describe(new)}"
    if old.shape != new.shape:
        return spec
    a, b = (_comparable(array) for array in (old, new))
    with np.errstate(all="ignore"):
        moved = (a != b) & ~((a != a) & (b != b))
        if not moved.any():
            return f"{spec}, same values"
        largest = np.abs(a[moved].astype(complex) - b[moved].astype(complex)).max()
    return f"{spec}, {moved.sum()} of {moved.size} values moved, by at most {largest:.3g}"


def _comparable(array: Array) -> Any:
    """At least one-dimensional, and of a dtype that NumPy compares with any other."""
    wide = complex if "complex" in array.dtype.name else float
    return np.atleast_1d(array if array.dtype.type.__module__ == "numpy" else array.astype(wide))
