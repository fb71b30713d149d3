"""Recording the op calls that a function makes."""

import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np

from workbench import _native
from workbench.errors import CallError, StaleError
from workbench.graphs.nodes import Binding, Node
from workbench.graphs.values import Traced, map_leaves
from workbench.live.holder import Holder
from workbench.schema import arrays
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity
from workbench.schema.spec import Spec


class Trace:
    """The calls that one run of a function made."""

    def __init__(
        self, layout: tuple[Any, ...], specs: list[Spec], spare: Iterable[Holder] = ()
    ) -> None:
        """`spare` are the holders that an earlier trace made, to be used again in order."""
        self.specs = specs
        self.inputs = [Traced(self, spec) for spec in specs]
        self.nodes: list[Node] = []
        self.bindings: list[Binding] = []
        #: The holders that are the graph's own.
        self.holders: list[Holder] = []
        self.result: Any = None
        #: Whether the function could have gone another way with other shapes or dtypes.
        self.reads_specs = False
        #: Arrays that the function made and ops then wrote to. Each run starts from a copy.
        self.scratch: list[tuple[Traced, Array]] = []
        self._layout = layout
        self._spare: defaultdict[str, deque[Holder]] = defaultdict(deque)
        for holder in spare:
            self._spare[holder._lineage.name].append(holder)

    def run(self, function: Callable[..., Any]) -> None:
        leaves = iter(self.inputs)
        arguments = [map_leaves(lambda _: next(leaves), part) for part in self._layout]
        outer = _native.swap_recorder(self._record)
        try:
            self.result = map_leaves(self._result, function(*arguments))
        finally:
            _native.swap_recorder(outer)
        self._find_scratch()

    def _result(self, value: Any) -> Any:
        if isinstance(value, Traced):
            return self._own(value)
        try:
            return arrays.as_array(value)
        except TypeError as error:
            raise CallError(f"The traced function's result cannot be used: {error}.") from None

    def _own(self, value: Any) -> Any:
        if isinstance(value, Traced) and value._owner is not self:
            raise StaleError("This traced value is from another trace. Pass it in as an argument.")
        return value

    def _record(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = _native.swap_recorder(None)  # A rule or an __init__ may call ops too.
        try:
            holder, backend = self._holder_for(callee)
            node = Node(len(self.nodes), holder, backend, _caller())
            node.args, node.kwargs = (
                tuple(map(self._keep, args)),
                {k: self._keep(v) for k, v in kwargs.items()},
            )
            with node.blaming():
                binding = node.bind(self)
                if any(isinstance(value, Traced) for value in binding.attributes):
                    raise CallError(
                        f"[{binding.program.name}] an attribute cannot be a traced value. "
                        "Make it an input."
                    )
        finally:
            _native.swap_recorder(recorder)
        self.nodes.append(node)
        self.bindings.append(binding)
        schema = binding.program.definition.schema
        self.reads_specs |= any(port.arity is Arity.DYNAMIC for port in schema.outputs)
        return schema.nest_outputs(binding.outputs)

    def _keep(self, value: Any) -> Any:
        """The argument, safe from later changes to the list that it may be."""
        return (
            type(value)(map(self._keep, value))
            if type(value) in (list, tuple)
            else self._own(value)
        )

    def _holder_for(self, callee: Any) -> tuple[Holder, str | None]:
        if isinstance(callee, Holder):
            return callee, None
        spare = self._spare[callee._lineage.name]
        holder = spare.popleft() if spare else callee._new_holder()
        self.holders.append(holder)
        return holder, callee._backend

    def _find_scratch(self) -> None:
        """Find the mutated constants that nothing but this trace can reach any more."""
        mutated = {
            id(value): weakref.ref(value)
            for binding in self.bindings
            for declared, port in zip(
                binding.program.definition.schema.inputs, binding.inputs, strict=True
            )
            for value in port
            if declared.mutated and isinstance(value, np.ndarray) and value.flags.owndata
        }
        if not mutated:
            return
        copies = {key: arrays.copied(ref()) for key, ref in mutated.items()}
        stand_ins = {key: Traced(self, Spec(a.shape, a.dtype)) for key, a in copies.items()}
        self._substitute(lambda value: stand_ins.get(id(value), value))
        held = {id(stand_ins[key]): ref() for key, ref in mutated.items() if ref() is not None}
        self._substitute(lambda value: held.get(id(value), value))
        self.scratch = [
            (stand_ins[key], copies[key]) for key, ref in mutated.items() if ref() is None
        ]

    def _substitute(self, function: Callable[[Any], Any]) -> None:
        def within(value: Any) -> Any:
            return (
                type(value)(map(within, value)) if type(value) in (list, tuple) else function(value)
            )

        for node, binding in zip(self.nodes, self.bindings, strict=True):
            node.args, binding.inputs = within(node.args), within(binding.inputs)
            node.kwargs = {name: within(value) for name, value in node.kwargs.items()}
        self.result = map_leaves(function, self.result)


def _caller() -> FrameType:
    """The user's frame that made the call being recorded."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("workbench."):
        frame = frame.f_back
    return frame
