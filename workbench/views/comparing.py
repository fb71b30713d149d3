"""Running two revisions of an op on the playground's values."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.calls.numbers import random_upstream
from workbench.cards.model import Stack
from workbench.live import trials
from workbench.live.holder import holder_arguments
from workbench.live.op import Op
from workbench.runtime import limits
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program
from workbench.schema.arrays import copied
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Ports, flat, labelled, nested
from workbench.views import parts

WIDTH = 660
RANDOM, ONES, GIVEN = "random, seed 0", "ones", "the example's"


class Setting(NamedTuple):
    inputs: Ports[Array]
    attributes: dict[str, Any]
    #: The attributes that the call leaves to each revision's own default.
    defaulted: set[str]
    upstream: str
    recorded: Sequence[Any]


class Compared(NamedTuple):
    #: By revision, the arrays to plot.
    runs: dict[str, dict[str, Array]]
    first_input: tuple[str, Array] | None
    remarks: Stack

    def picture(self) -> bytes | None:
        if not next(iter(self.runs.values())):
            self.remarks.append("The op gives nothing to plot.")
            return None
        from workbench.views.plots import plot  # Matplotlib is slow to import.

        png, left_out = plot(self.runs, self.first_input, WIDTH)
        self.remarks.extend([f"There is no room for: {'; '.join(left_out)}."] if left_out else [])
        return png


def usual_rival(lineage: Lineage, program: Program) -> Program | None:
    """The revision before the edit. A kernel and then its backward count as one edit."""
    before = lineage.edited_from(program)
    if before is None or before.fingerprint.first.digest != program.fingerprint.first.digest:
        return before
    earlier, rule = lineage.edited_from(before), before.definition.rules.get("backward")
    was_left = rule.outdated if rule else earlier and "backward" in earlier.capabilities
    return earlier if was_left and earlier else before


def compare(op: Op, program: Program, before: Program | None, setting: Setting) -> Compared:
    schema, remarks = program.definition.schema, Stack()
    run = functools.partial(_results, op, program, setting, remarks)
    runs = {f"revision {program.number}": trials.attempt(program, run, again=True)}
    if before:
        declared = before.definition.schema.attributes
        wanted = {a.name for a in declared if not (a.has_default and a.name in setting.defaulted)}
        theirs = {name: value for name, value in setting.attributes.items() if name in wanted}
        run = functools.partial(
            _results, op, before, setting._replace(attributes=theirs), Stack(), program
        )
        try:
            runs[f"revision {before.number}"] = trials.attempt(before, run)
        except Exception as error:
            remarks.append(f"Revision {before.number} is left out: {type(error).__name__}: {error}")
    ports = zip(schema.inputs, setting.inputs, strict=True)
    return Compared(runs, next(((p.name, port[0]) for p, port in ports if port), None), remarks)


def _results(
    op: Op, program: Program, setting: Setting, remarks: Stack, called_as: Program | None = None
) -> dict[str, Array]:
    """The outputs and the gradients. A fresh holder keeps the user's state out."""
    schema = program.definition.schema
    holder = op._lineage.open_holder(holder_arguments(op), program, listed=False)
    given = copied(setting.inputs) if schema.mutates else setting.inputs
    args, kwargs = (called_as or program).definition.schema.arguments(given, setting.attributes)
    _, instance, inputs, attributes, outputs = holder.observe(args, kwargs, None)
    results = {f"output {k}": v.copy() for k, v in labelled(schema.outputs, outputs).items()}
    mutated = labelled(schema.inputs, schema.mutated(inputs))
    results |= {f"mutated input {k}": v.copy() for k, v in mutated.items()}
    if "backward" in program.capabilities:
        upstream, name = _upstream(outputs, setting)
        try:
            found = limits.limited(
                lambda: program.native.backward(instance, inputs, attributes, outputs, upstream)
            )
            gradients = labelled(schema.inputs, found).items()
            results |= {f"gradient of {k}": v for k, v in gradients if v is not None}
            remarks.append(f"The gradients are for an upstream gradient that is {name}.")
        except Exception as error:
            remarks.append(parts.explain(error))
    return results


def _upstream(outputs: Ports[Array], setting: Setting) -> tuple[Ports[Any], str]:
    floats = [y for y in flat(outputs) if is_inexact(y.dtype)]
    chosen = [np.ones_like(y) for y in floats]
    if setting.upstream != ONES:
        chosen = [each for each in setting.recorded if each is not None]
    if setting.upstream == RANDOM or [g.shape for g in chosen] != [y.shape for y in floats]:
        pairs = enumerate(flat(outputs))
        drawn = (random_upstream(i, y, 0) if is_inexact(y.dtype) else None for i, y in pairs)
        return nested(map(len, outputs), drawn), RANDOM
    rest = iter(chosen)
    filled = (next(rest).astype(y.dtype) if is_inexact(y.dtype) else None for y in flat(outputs))
    return nested(map(len, outputs), filled), "all ones" if setting.upstream == ONES else GIVEN
