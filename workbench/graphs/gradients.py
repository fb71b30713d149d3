"""Chaining the backward rules of a graph's nodes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.errors import CallError, UnsupportedError
from workbench.graphs.plans import Place, Plan
from workbench.graphs.values import map_leaves, match_leaves
from workbench.live import text
from workbench.live.pullback import Pullback, as_gradient
from workbench.runtime.instance import Instance
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Ports
from workbench.schema.spec import Spec


def _pairs(ports: Iterable[tuple[list[Any], list[Array]]]) -> list[tuple[Any, Array]]:
    return [pair for numbers, port in ports for pair in zip(numbers, port, strict=False)]


class Tape:
    """Watches one run, and keeps what the nodes that depend on the graph's inputs need."""

    def __init__(self, plan: Plan, inputs: list[Array]) -> None:
        self.plan = plan
        self.inputs = [Spec(array.shape, array.dtype) for array in inputs]
        #: For each such node: its index, its pullback if it has one, and the values that it set.
        self.steps: list[tuple[int, Pullback | None, set[int]]] = []
        #: For a value that an in-place op has returned, all the values that are that array.
        self._names: dict[Any, set[int]] = {}
        self._active = {number for number, array in enumerate(inputs) if is_inexact(array.dtype)}

    def __call__(
        self,
        index: int,
        instance: Instance,
        inputs: Ports[Array],
        attributes: tuple[Any, ...],
        outputs: Ports[Array],
    ) -> None:
        binding = self.plan.bindings[index]
        declared = binding.program.definition.schema.inputs
        ports = zip(declared, binding.inputs, inputs, strict=True)
        mutated = [(numbers, port) for p, numbers, port in ports if p.mutated]
        for value, array in _pairs(zip(binding.outputs, outputs, strict=True)):
            for other, original in _pairs(mutated):
                if array is original:
                    self._names[value] = names = self._names.setdefault(other, {other})
                    names.add(value)
        if self._active.isdisjoint(value for port in binding.inputs for value in port):
            return
        written = {
            name
            for value, array in _pairs([*zip(binding.outputs, outputs, strict=True), *mutated])
            for name in self._names.get(value, [value])
            if is_inexact(array.dtype)
        }
        self._active |= written
        has_rule = "backward" in binding.program.capabilities
        self.steps.append(
            (index, Pullback(instance, inputs, attributes, outputs) if has_rule else None, written)
        )


class GraphPullback:
    """Maps gradients of a graph's results to gradients of its inputs, on the revisions that ran."""

    def __init__(self, tape: Tape, layout: tuple[Any, ...], results: list[Array | None]) -> None:
        self._plan, self._inputs, self._layout = tape.plan, tape.inputs, layout
        self._results = [r if r is None else Spec(r.shape, r.dtype) for r in results]
        self._steps: list[tuple[int, Pullback]] = []
        needed = set(self._plan.results)
        for index, pullback, written in reversed(tape.steps):
            if needed.isdisjoint(written):
                continue
            binding = self._plan.bindings[index]
            if pullback is None:
                mutates = binding.program.definition.schema.mutates
                attach = "Attach one with @op.backward."
                remedy = "It mutates, so it cannot have one." if mutates else attach
                raise UnsupportedError(
                    f"[{binding.program.name}] has no backward, and the graph's gradient passes "
                    f"through it. {remedy} It is {self._plan.trace.nodes[index]}"
                )
            needed.update(value for port in binding.inputs for value in port)
            self._steps.append((index, pullback))

    @text.saying_what_it_takes(lambda _: "A graph's pullback takes the gradient of its result.")
    def __call__(self, grad: Any) -> Any:
        """Return a gradient for each argument: bare if there is one, and None for integers.

        Parameters
        ----------
        grad
            Laid out as the graph's result. None stands for a part that was not used.
        """
        gradients: dict[Any, Array] = {}

        def add(value: Any, gradient: Array | None) -> None:
            if gradient is not None:
                gradients[value] = (
                    np.asarray(gradients[value] + gradient) if value in gradients else gradient
                )

        try:
            given = list(match_leaves(self._plan.result, grad))
        except ValueError as error:
            raise CallError(
                f"The graph's pullback got {error}. Lay it out as the result."
            ) from None
        for index, (value, spec, each) in enumerate(
            zip(self._plan.results, self._results, given, strict=True)
        ):
            if spec and each is not None:
                gradient = as_gradient("graph", f"result {index}", spec, each)
                add(value, gradient if gradient is None else gradient.copy())
        for index, pullback in self._steps:
            binding = self._plan.bindings[index]
            upstream = [[gradients.pop(value, None) for value in port] for port in binding.outputs]
            if all(gradient is None for port in upstream for gradient in port):
                continue
            with self._plan.trace.nodes[index].blaming():
                ports = pullback._on_ports(upstream)
            for values, port in zip(binding.inputs, ports, strict=True):
                for value, gradient in zip(values, port, strict=True):
                    add(value, gradient)

        def of_input(place: Place) -> Array | None:
            spec = self._inputs[place.number]
            if not is_inexact(spec.dtype):
                return None
            found = gradients.get(place.number)
            return np.zeros(spec.shape, spec.dtype) if found is None else found

        nested = tuple(map_leaves(of_input, part) for part in self._layout)
        return nested[0] if len(nested) == 1 else nested

    def __reduce__(self) -> Any:
        raise UnsupportedError(
            "A pullback cannot be pickled or copied. Call it, and keep the result."
        )

    def __repr__(self) -> str:
        return "pullback of a graph"
