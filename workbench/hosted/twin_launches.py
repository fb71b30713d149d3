"""Fitting a compiled kernel's parameters to the inputs and attributes of a twin."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from workbench.hosted.twins import Twin
from workbench.kernels.base import Kernel
from workbench.kernels.launches import Declaration, Slot, SlotKind
from workbench.schema.attributes import ANY
from workbench.schema.open import lacks
from workbench.schema.schema import Arity, Attribute, Input, Port, Ports
from workbench.schema.spec import Spec

_P = inspect.Parameter


class Launching(Kernel):
    """A compiled kernel, which gets the attributes that it names, or all if it has as many."""

    launches = uses_addresses = True

    def __init__(self, kernel: Any) -> None:
        self.name, self._kernel = kernel.name, kernel

    def declare(
        self, instance: Any, inputs: Ports[Spec], outputs: Ports[Spec], attributes: Sequence[Any]
    ) -> Declaration:
        schema, (results,), target = instance.schema, outputs, instance.twin.target
        declared, extras = self._kernel.parameters(), target.host.extras(target.code)
        arrays = [p.name for p in declared if p.access == "In"]
        values = {**extras, **instance.twin.layout.templates}
        absent = [name for name in arrays if name in values and values[name] is None]
        taken = _inputs_taken(instance.twin, [name for name in arrays if name not in absent])
        ports = [(schema.inputs[i], inputs[i]) for i in taken]
        for name in absent:
            port = Input(
                name=name,
                passing=_P.POSITIONAL_OR_KEYWORD,
                default=None,
                arity=Arity.OPTIONAL,
                mutated=False,
            )
            ports.insert(arrays.index(name), (port, []))
        names = [p.name for p in declared if not p.access]
        pairs = [
            p for p in zip(schema.attributes, attributes, strict=True) if p[0].name not in absent
        ]
        known = {
            n: (Attribute(n, _P.KEYWORD_ONLY, v, ANY), v) for n, v in extras.items() if n in names
        }
        known |= {a.name: (a, value) for a, value in pairs}
        if len(names) != len(pairs) or known.keys() & names:
            if lacking := [name for name in names if name not in known]:
                raise lacks(target.name, self.label, lacking[0], [*known, *extras])
            pairs = [known[name] for name in names]
        labels = [f"out{index}" for index in range(len(results))] if results[1:] else ["out"]
        narrowed = replace(
            schema,
            parameters=(*(port for port, _ in ports), *(a for a, _ in pairs)),
            outputs=tuple(Port(label, Arity.ONE, False) for label in labels[: len(results)]),
        )
        instance.kernel = self.name
        declaration: Declaration = self._kernel.declare(
            SimpleNamespace(schema=narrowed),
            [specs for _, specs in ports],
            [[y] for y in results],
            [value for _, value in pairs],
        )

        def moved(slot: Slot) -> Slot:
            return Slot(slot.kind, taken[slot.value]) if slot.kind is SlotKind.INPUT else slot

        launches = [
            replace(each, slots=list(map(moved, each.slots))) for each in declaration.launches
        ]
        return declaration._replace(launches=launches)


def _inputs_taken(twin: Twin, names: list[str]) -> list[int]:
    """Return the indices of the call's arrays, and of the module's that C++ names, or all."""
    inputs, count = twin.layout.inputs, len(twin.layout.inputs) - len(twin.layout.own)
    wanted = names[count - len(twin.mutated & {*inputs[:count]}) :]
    lacking = [name for name in wanted if name not in inputs[count:]]
    is_misplaced = any(name in twin.target.host.extras(twin.target.code) for name in lacking)
    if lacking and twin.layout.own and (is_misplaced or len(wanted) != len(twin.layout.own)):
        raise lacks(twin.target.name, "C++ kernel", lacking[0], inputs)
    return list(range(len(inputs))) if lacking else [*range(count), *map(inputs.index, wanted)]
