"""Running two revisions of an op on the playground's values."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.calls.numbers import random_upstream
from workbench.cards.model import Stack, Value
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
    #: None stands for the one that calls of each revision run.
    kernel: str | None


class Compared(NamedTuple):
    #: By revision, the arrays to plot.
    runs: dict[str, dict[str, Array]]
    first_input: tuple[str, Array] | None
    remarks: Stack

    def leading_shape(self) -> tuple[int, ...]:
        shapes = (each.shape[:-2] for each in next(iter(self.runs.values())).values())
        return max(shapes, key=len, default=())

    def picture(self, leading: tuple[int, ...]) -> tuple[bytes | None, list[Value]]:
        """Return the plot at those leading indices, and the remarks to go under it."""
        if not next(iter(self.runs.values())):
            return None, [*self.remarks, "The op gives nothing to plot."]
        from workbench.views.plots import plot  # Matplotlib is slow to import.

        png, left_out = plot(self.runs, self.first_input, WIDTH, leading)
        more = [f"There is no room for: {'; '.join(left_out)}."] if left_out else []
        return png, [*self.remarks, *more]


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
    results = trials.attempt(program, run, again=True)  # It may move calls to another kernel.
    runs = {_title(program, setting): results}
    remarks += [f"The plot is of {next(iter(runs))}."] if program.backends[1:] else []
    if before:
        declared = before.definition.schema.attributes
        wanted = {a.name for a in declared if not (a.has_default and a.name in setting.defaulted)}
        theirs = {name: value for name, value in setting.attributes.items() if name in wanted}
        kernel = setting.kernel if setting.kernel in before.backends else None
        setting = setting._replace(attributes=theirs, kernel=kernel)
        run = functools.partial(_results, op, before, setting, Stack(), program)
        try:
            runs[_title(before, setting)] = trials.attempt(before, run)
        except Exception as error:
            remarks.append(f"Revision {before.number} is left out: {type(error).__name__}: {error}")
    ports = zip(schema.inputs, setting.inputs, strict=True)
    return Compared(runs, next(((p.name, port[0]) for p, port in ports if port), None), remarks)


def _title(program: Program, setting: Setting) -> str:
    kernel = f", kernel {setting.kernel or program.chosen}" if program.backends[1:] else ""
    return f"revision {program.number}{kernel}"


def _results(
    op: Op, program: Program, setting: Setting, remarks: Stack, called_as: Program | None = None
) -> dict[str, Array]:
    """The outputs and the gradients. A fresh holder keeps the user's state out."""
    schema = program.definition.schema
    holder = op._lineage.open_holder(holder_arguments(op), program, listed=False)
    given = copied(setting.inputs) if schema.mutates else setting.inputs
    args, kwargs = (called_as or program).definition.schema.arguments(given, setting.attributes)
    _, instance, inputs, attributes, outputs = holder.observe(args, kwargs, setting.kernel)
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
