"""A trace with its values numbered, as the native executor runs it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import _native
from workbench.graphs.nodes import Binding
from workbench.graphs.tracing import Trace
from workbench.graphs.values import Number, Traced, map_leaves
from workbench.schema.dtypes import Array


class Place:
    """A value's number, as a leaf of a container."""

    def __init__(self, number: int) -> None:
        self.number = number


class Plan:
    def __init__(self, trace: Trace, bindings: list[Binding]) -> None:
        self.trace = trace
        leaves: list[Any] = []
        map_leaves(leaves.append, trace.result)
        operands = [value for binding in bindings for port in binding.inputs for value in port]
        constants = {id(v): v for v in (*operands, *leaves) if isinstance(v, np.ndarray)}
        self.constants: list[Array] = list(constants.values())
        given = [
            *trace.inputs,
            *(value for each in trace.scratch for value in each.values),
            *self.constants,
        ]
        made = [value for binding in bindings for port in binding.outputs for value in port]
        numbers = {id(value): number for number, value in enumerate(given + made)}

        def numbered(ports: list[list[Any]]) -> list[list[Any]]:
            return [
                [v if isinstance(v, Number) else numbers[id(v)] for v in port] for port in ports
            ]

        #: The native plan borrows from these.
        self.bindings = [
            replace(b, inputs=numbered(b.inputs), outputs=numbered(b.outputs)) for b in bindings
        ]
        self.specs = [value._spec if isinstance(value, Traced) else None for value in given + made]
        self.results = [numbers[id(leaf)] for leaf in leaves]
        self.result = map_leaves(lambda leaf: Place(numbers[id(leaf)]), trace.result)
        self.mutated = {value for binding in self.bindings for value in binding.mutated}
        self._all_made = not self.mutated and min(self.results, default=0) >= len(given)
        self.native = _native.Plan(self.bindings, len(given), self.results)

    def execute(
        self, inputs: list[Array], observer: Callable[..., None] | None
    ) -> list[Any] | None:
        """The results' leaves, or None if an op has been edited since the plan was made."""
        given = inputs + self.constants
        if scratch := self.trace.scratch:
            given[len(inputs) : len(inputs)] = [view for each in scratch for view in each.fresh()]
        position: list[int] = []
        try:
            results = self.native.execute(given, observer, position)
        except BaseException as error:
            if position and position[0] < len(self.bindings):
                self.trace.nodes[position[0]].blame(error)
            raise
        if results is None:
            return None
        if self._all_made:
            return results
        # The caller owns each result, unless it is one that the caller passed in to be mutated.
        mine = {id(array): number in self.mutated for number, array in enumerate(given)}
        return [r if mine.get(id(r), True) else r.copy() for r in results]

    def nest(self, leaves: list[Any]) -> Any:
        if type(self.result) is Place:
            return leaves[0]
        each = iter(leaves)
        return map_leaves(lambda _: next(each), self.result)
