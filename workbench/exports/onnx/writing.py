"""`wb.to_onnx`: a trace of op calls, as a model."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from workbench import _native
from workbench.code.digests import digest
from workbench.errors import CallError, UnsupportedError
from workbench.exports import calls
from workbench.exports.onnx import dtypes, records
from workbench.graphs.graph import Graph, trace
from workbench.graphs.nodes import Binding, Node
from workbench.graphs.plans import Plan
from workbench.graphs.values import Number, map_leaves
from workbench.live.holder import Holder
from workbench.live.revision import Revision
from workbench.schema.arrays import describe
from workbench.schema.spec import Spec

# Old enough for any ONNX Runtime that can load our library.
_IR_VERSION, _OPSET = 9, 19
# An open dimension is traced at two sizes, and whatever differs between them is open too.
_PROBES = (48, 96)


def write(subject: Any, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    if isinstance(subject, Graph):
        if attrs:
            raise CallError("to_onnx takes no attributes for a graph. Its function gives them.")
        specs = iter(subject._open_plan().trace.inputs)
        inputs = inputs or map_leaves(lambda _: next(specs)._spec, subject._layout)
        name, function, names = subject._name, subject, _parameters(subject.__wrapped__)
    elif isinstance(subject, _native.Callable):
        name = subject._lineage.name  # type: ignore[attr-defined]
        function, inputs, names = _as_function(subject, inputs, attrs)
    else:
        raise CallError(f"to_onnx got {describe(subject)}. Give it an op or a graph.")

    leaves: list[Any] = []
    map_leaves(leaves.append, list(inputs))
    is_open = any(isinstance(leaf, Spec) and None in leaf.shape for leaf in leaves)
    graphs: list[Graph] = []
    try:
        for size in _PROBES[: 1 + is_open]:
            graphs.append(trace(function, *(map_leaves(_closed(size), each) for each in inputs)))
        plans = [graph._open_plan() for graph in graphs]
        if is_open and _skeleton(plans[0]) != _skeleton(plans[1]):
            raise UnsupportedError(
                f"[{name}] makes other calls for other sizes. Give every dimension."
            )
        return _Writer(name, plans, _labels(names, inputs)).model()
    finally:
        for graph in graphs:
            graph.close()


def _as_function(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], list[str]]:
    """A function of the call's arrays alone, those arrays, and their names."""
    program = op._program()
    schema, given = program.definition.schema, list[Any]()

    def take(value: Any) -> Any:
        if value is None or type(value) in (int, float, bool):
            return value
        given.append(value if isinstance(value, Spec) else np.asarray(value))
        return calls.Slot(len(given) - 1)

    call = calls.Call(*schema.map_inputs(take, args, kwargs))
    stand_ins = [np.empty((), each.dtype) for each in given]
    ports, _ = program.binder.bind(*call.on(stand_ins))
    labels = {
        id(a): p.name + (f"_{i}" if p.label(i) != p.name else "")
        for p, port in zip(schema.inputs, ports, strict=True)
        for i, a in enumerate(port)
    }

    def function(*arrays: Any) -> Any:
        args, kwargs = call.on(arrays)
        return op(*args, **kwargs)

    return function, tuple(given), [labels[id(each)] for each in stand_ins]


def _parameters(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _labels(names: list[str], inputs: Iterable[Any]) -> list[str]:
    labels = []
    for index, argument in enumerate(inputs):
        name, leaves = names[index] if index < len(names) else f"input_{index}", list[Any]()
        map_leaves(leaves.append, argument)
        lone = len(leaves) == 1 and leaves[0] is argument
        labels += [name] if lone else [f"{name}_{i}" for i in range(len(leaves))]
    return labels


def _closed(size: int) -> Callable[[Any], Any]:
    def close(leaf: Any) -> Any:
        if not isinstance(leaf, Spec):
            return leaf
        return leaf.replace(shape=[size if dim is None else dim for dim in leaf.shape])

    return close


def _skeleton(plan: Plan) -> object:
    steps = [
        (
            b.program.name,
            b.attributes,
            b.outputs,
            [[getattr(v, "value", v) for v in port] for port in b.inputs],
        )
        for b in plan.bindings
    ]
    return digest((steps, plan.constants)).text


class _Writer:
    def __init__(self, name: str, plans: list[Plan], labels: list[str]) -> None:
        self._name, self._plans, self._plan = name, plans, plans[0]
        self._names: dict[int, str] = {}
        self._taken: set[str] = set()
        self._holders: dict[Any, int] = {}
        self._initializers: list[Any] = []
        self._specs = dict(enumerate(self._plan.specs))
        for value, label in enumerate(labels):
            self._names[value] = self._unique(label)
        self._inputs = [self._info(value) for value in range(len(labels))]

    def model(self) -> Any:
        plan = self._plan
        for binding in plan.bindings:
            instance = binding.holder.follow()
            calls.require_infer(instance, "ONNX")
            calls.refuse_mutation(instance, "ONNX")
        for value, array in enumerate(plan.constants, len(self._inputs)):
            self._names[value], self._specs[value] = (
                self._constant(array),
                Spec(array.shape, array.dtype),
            )
        made = {
            v: (b, p, i)
            for b in plan.bindings
            for p, port in zip(b.program.definition.schema.outputs, b.outputs, strict=True)
            for i, v in enumerate(port)
        }
        for value in dict.fromkeys([*(v for v in plan.results if v in made), *made]):
            binding, port, i = made[value]
            stem = port.name + (f"_{i}" if port.label(i) != port.name else "")
            self._names[value] = self._unique(
                stem if value in plan.results else f"{binding.program.name}_{stem}"
            )
        nodes = list(
            itertools.starmap(self._node, zip(plan.trace.nodes, plan.bindings, strict=True))
        )
        outputs, unused = [], dict.fromkeys(made)
        for value in plan.results:
            outputs.append(self._info(value))
            if unused.pop(value, "not made, or returned already"):
                outputs[-1].name = self._unique("out")
                nodes.append(helper.make_node("Identity", [self._names[value]], [outputs[-1].name]))
        graph = helper.make_graph(
            nodes,
            self._name,
            self._inputs,
            outputs,
            self._initializers,
            value_info=list(map(self._info, unused)),
        )
        opsets = [
            helper.make_opsetid("", _OPSET),
            helper.make_opsetid(records.DOMAIN, records.VERSION),
        ]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="op-workbench"
        )

    def _unique(self, stem: str) -> str:
        names = (
            f"{stem}_{n}" if n else stem
            for n in itertools.count(len(self._taken) * (stem in self._taken))
        )
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name

    def _constant(self, array: Any) -> str:
        dtypes.number_of(self._name, array.dtype)
        self._initializers.append(numpy_helper.from_array(array, self._unique("constant")))
        return str(self._initializers[-1].name)

    def _info(self, value: int) -> Any:
        spec, other = self._specs[value], self._plans[-1].specs[value] or self._specs[value]
        if spec is None or other is None:
            raise UnsupportedError(
                f"[{self._name}] calls an op on a result whose shape only its kernel knows, so the "
                "dtypes after that are unknown. Export each part by itself."
            )
        shape = [a if a == b else None for a, b in zip(spec.shape, other.shape, strict=False)]
        return helper.make_tensor_value_info(
            self._names[value], dtypes.number_of(self._name, spec.dtype), shape
        )

    def _node(self, node: Node, binding: Binding) -> Any:
        schema = binding.program.definition.schema
        for index in node.defaulted(schema):
            raise UnsupportedError(
                f"[{schema.name}] a model cannot follow edits to the default of input "
                f"{schema.inputs[index].name!r}. Give that input, or make it an attribute."
            )
        operands = [value for port in binding.inputs for value in port]
        firm = [
            spec.dtype for v in operands if not isinstance(v, Number) and (spec := self._specs[v])
        ]
        inputs = [
            self._constant(v.beside(firm)) if isinstance(v, Number) else self._names[v]
            for v in operands
        ]
        by_position = {
            p.name
            for p in schema.parameters[: len(node.args)]
            if p.passing < inspect.Parameter.VAR_POSITIONAL
        }
        record = records.Record(
            {
                p.name: len(port)
                for p, port in zip(schema.inputs, binding.inputs, strict=True)
                if port
            },
            [port.name for port in schema.outputs],
            {
                a.name: value
                for a, value in zip(schema.attributes, binding.attributes, strict=True)
                if value is not a.default or a.name in node.kwargs or a.name in by_position
            },
            node.backend,
            self._holder(node, binding),
        )
        outputs = [self._names[value] for port in binding.outputs for value in port]
        made = helper.make_node(
            schema.name, inputs, outputs, f"{schema.name}_{node.index}", domain=records.DOMAIN
        )
        made.attribute.append(
            helper.make_attribute(records.ATTRIBUTE, records.dumps(schema.name, record))
        )
        return made

    def _holder(self, node: Node, binding: Binding) -> tuple[int, dict[str, Any]] | None:
        callee, program = node.callee, binding.program
        if isinstance(callee, Revision) or binding.holder.pinned:
            raise UnsupportedError(
                f"[{program.name}] a model cannot be held to one revision. Export the op itself."
            )
        if not isinstance(callee, Holder) or not program.definition.is_class:
            return None
        if callee.calls:
            raise UnsupportedError(
                f"[{program.name}] holder {callee.id} has been called, and a model cannot hold its "
                "state. Export with a new holder."
            )
        return self._holders.setdefault(callee, len(self._holders)), binding.holder.arguments
