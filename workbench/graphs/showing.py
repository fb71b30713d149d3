"""A graph as a table, for text, and as a diagram."""

import functools
import inspect
from typing import Any

from workbench.cards import plain
from workbench.cards.model import Box, Card, Diagram, Table
from workbench.code import listing
from workbench.graphs.nodes import Binding
from workbench.graphs.plans import Plan
from workbench.graphs.values import Number, map_leaves, spell
from workbench.live import text


def input_names(function: Any, layout: tuple[Any, ...]) -> list[str]:
    """For each array among the arguments, its parameter's name, with an index if it has several."""
    try:
        bound = inspect.signature(function).bind(*layout).arguments
    except (TypeError, ValueError):
        bound = {"input": layout}
    names: list[str] = []
    for name, argument in bound.items():
        places: list[Any] = []
        map_leaves(places.append, argument)
        names += [name if each is argument else f"{name}[{i}]" for i, each in enumerate(places)]
    return names


def listed(title: str, plan: Plan) -> str:
    returned = ", ".join(_name(plan, value) for value in plan.results) or "nothing"
    detail = f"{text.count(len(plan.bindings), 'node')}, returns {returned}"
    return plain.card(Card("graph", title, detail, body=_table(plan)))


def _table(plan: Plan) -> Table:
    name = functools.partial(_name, plan)
    rows = [(name(i), "input", spell(plan.specs[i])) for i in range(len(plan.trace.inputs))]
    for binding in plan.bindings:
        operands = [name(value) for port in binding.inputs for value in port] + _given(binding)
        outputs = [value for port in binding.outputs for value in port]
        call = f"{binding.program.name}({', '.join(operands)})"
        specs = ", ".join(spell(plan.specs[value]) for value in outputs)
        rows.append((", ".join(map(name, outputs)), call, specs))
    rows = rows if len(rows) <= 40 else [*rows[:30], ("...", "", ""), *rows[-9:]]
    return Table(("value", "from", "is"), rows)


def drawn(title: str, plan: Plan) -> Card:
    boxes: list[Box] = []
    made: set[int] = set()

    def add(box: Box) -> None:
        for value in sorted({*box.takes} - made):
            add(_source(plan, value))
        boxes.append(box)
        made.update(box.makes)

    for binding in plan.bindings:
        operands = [value for port in binding.inputs for value in port]
        numbers = [repr(value.value) for value in operands if isinstance(value, Number)]
        takes = [value for value in operands if not isinstance(value, Number)]
        makes = {value: spell(plan.specs[value]) for port in binding.outputs for value in port}
        add(Box(binding.program.name, ", ".join(numbers + _given(binding)), takes, makes, True))
    for index, value in enumerate(plan.results):
        add(Box(f"result {index}" if plan.results[1:] else "result", "", [value], {}))
    return Card(
        "graph", title, text.count(len(plan.bindings), "node"), body=Diagram(boxes, _table(plan))
    )


def _source(plan: Plan, value: int) -> Box:
    """The box for a value that no node makes."""
    if (index := _constant(plan, value)) is not None:
        array = plan.constants[index]
        return Box("constant", "", [], {value: f"{array.dtype} {array.shape}"})
    title = plan.trace.names[value] if value < len(plan.trace.inputs) else "scratch"
    return Box(title, "", [], {value: spell(plan.specs[value])})


def _constant(plan: Plan, value: int) -> int | None:
    index = value - len(plan.trace.inputs) - sum(len(each.values) for each in plan.trace.scratch)
    return index if 0 <= index < len(plan.constants) else None


def _name(plan: Plan, value: int | Number) -> str:
    if isinstance(value, Number):
        return repr(value.value)
    if value < len(plan.trace.inputs):
        return plan.trace.names[value]
    index = _constant(plan, value)
    return f"%{value}" if index is None else listing.spell_value(plan.constants[index])


def _given(binding: Binding) -> list[str]:
    """The attributes that are not at their defaults."""
    declared = binding.program.definition.schema.attributes
    return [
        f"{attribute.name}={listing.spell_value(value)}"
        for attribute, value in zip(declared, binding.attributes, strict=True)
        if value is not attribute.default
    ]
