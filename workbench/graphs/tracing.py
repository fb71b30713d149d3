"""Recording the op calls that a function makes."""

import gc
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np

from workbench import _native
from workbench.code import origins
from workbench.errors import CallError, StaleError
from workbench.graphs.nodes import Binding, Node
from workbench.graphs.scratch import Scratch, root_of
from workbench.graphs.values import Traced, map_leaves
from workbench.live.handle import Handle
from workbench.live.holder import Holder
from workbench.runtime.locks import interruptibly
from workbench.schema import arrays
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity
from workbench.schema.spec import Spec

_CHECKED_BYTES = 2**20


class Trace:
    """The calls that one run of a function made."""

    def __init__(
        self, layout: tuple[Any, ...], specs: list[Spec], spare: Iterable[Holder] = ()
    ) -> None:
        """`spare` are the holders that an earlier trace made, to be used again in order."""
        self.specs = specs
        self.inputs = [Traced(self, spec) for spec in specs]
        #: For each input, that of its parameter, once the function has run.
        self.names: list[str] = []
        self.nodes: list[Node] = []
        self.bindings: list[Binding] = []
        #: The holders that are the graph's own.
        self.holders: list[Holder] = []
        self.result: Any = None
        #: Whether the function could have gone another way with other shapes or dtypes.
        self.reads_specs = False
        #: Arrays that the function made and ops then wrote to. Each run starts from a copy.
        self.scratch: list[Scratch] = []
        self._checksums: dict[int, int] = {}
        self._layout = layout
        self._spare: defaultdict[str, deque[Holder]] = defaultdict(deque)
        for holder in spare:
            self._spare[holder._lineage.name].append(holder)

    def run(self, function: Callable[..., Any]) -> None:
        leaves = iter(self.inputs)
        arguments = [map_leaves(lambda _: next(leaves), part) for part in self._layout]
        outer = _native.swap_recorder(self._record)
        try:
            self.result = map_leaves(self._result, interruptibly(lambda: function(*arguments)))
        finally:
            _native.swap_recorder(outer)
        self._check_constants(v for b in self.bindings for port in b.inputs for v in port)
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

    def _record(self, callee: Handle, /, *args: Any, **kwargs: Any) -> Any:
        recorder = _native.swap_recorder(None)  # A rule or an __init__ may call ops too.
        try:
            holder, backend = self._holder_for(callee)
            node = Node(len(self.nodes), callee, holder, backend, _caller())
            # Copied, since the function may go on to change a list among them.
            node.args, node.kwargs = arrays.map_nested(self._own, (args, kwargs))
            with node.blaming():
                binding = node.bind(self)
                self._check_constants(value for port in binding.inputs for value in port)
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

    def _holder_for(self, callee: Handle) -> tuple[Holder, str | None]:
        if isinstance(callee, Holder):
            return callee, None
        spare = self._spare[callee._lineage.name]
        holder = spare.popleft() if spare else callee._new_holder()
        self.holders.append(holder)
        return holder, callee._backend

    def _find_scratch(self) -> None:
        """Find the mutated constants that nothing but this trace can reach any more."""
        found = {id(root): Scratch(root) for root in self._mutated_roots()}
        if not found:
            return

        def stand_in(value: Any) -> Any:
            scratch = found.get(id(root_of(value))) if isinstance(value, np.ndarray) else None
            return scratch.stand_in(self, value) if scratch else value

        self._substitute(stand_in)
        gc.collect(0)  # The function's own cycles do not count as reaching them.
        held: dict[int, Array] = {}
        for scratch in found.values():
            if (original := scratch.original()) is None:
                self.scratch.append(scratch)
            else:
                held |= zip(map(id, scratch.values), scratch.views(original), strict=True)
        self._substitute(lambda value: held.get(id(value), value))

    def _mutated_roots(self) -> list[Array]:
        roots = [root_of(v) for b in self.bindings for v in b.mutated if isinstance(v, np.ndarray)]
        return [root for root in roots if root.flags.owndata]

    def _check_constants(self, operands: Iterable[Any]) -> None:
        """Refuse a constant that the function writes to: every node would see its last value."""
        for value in operands:
            if isinstance(value, np.ndarray) and value.nbytes <= _CHECKED_BYTES:
                checksum = zlib.crc32(value.tobytes())
                if self._checksums.setdefault(id(value), checksum) != checksum:
                    raise CallError(
                        f"The traced function changed an array ({arrays.describe(value)}) after "
                        "giving it to an op. Give the op a copy, or make the change in an op."
                    )

    def replay(self, inputs: list[Any]) -> Any:
        """Make the same calls again on other values, for an enclosing trace to record."""
        values = dict(zip(map(id, self.inputs), inputs, strict=True))
        for scratch in self.scratch:
            values |= zip(map(id, scratch.values), scratch.fresh(), strict=True)

        def now(value: Any) -> Any:
            return values.get(id(value)) if isinstance(value, Traced) else value

        for node, binding in zip(self.nodes, self.bindings, strict=True):
            args, kwargs = arrays.map_nested(now, (node.args, node.kwargs))
            ports = binding.program.definition.schema.ports_of(node.callee(*args, **kwargs))
            for old, new in zip(binding.outputs, ports, strict=True):
                values |= zip(map(id, old), new, strict=False)
        return map_leaves(now, self.result)

    def _substitute(self, function: Callable[[Any], Any]) -> None:
        for node, binding in zip(self.nodes, self.bindings, strict=True):
            node.args, node.kwargs = arrays.map_nested(function, (node.args, node.kwargs))
            binding.inputs = arrays.map_nested(function, binding.inputs)
        self.result = map_leaves(function, self.result)


def _caller() -> FrameType:
    """The user's frame that made the call being recorded."""
    frame = sys._getframe(2)
    while frame.f_back and origins.is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame
