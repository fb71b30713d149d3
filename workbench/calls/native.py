"""The runner of ops that have a schema, and that the native core calls."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.calls.call import Call
from workbench.calls.runner import REFERENCE, Arguments, Arrays, Live, Runner, parameters_of
from workbench.libraries.nesting import Joiner, Node
from workbench.live.op import Op
from workbench.runtime import looking
from workbench.runtime.program import Program
from workbench.schema.arrays import copied
from workbench.schema.dtypes import is_inexact
from workbench.schema.rules import wanting
from workbench.schema.schema import Arity, Ports, Schema, flat, labelled, nested

_P = inspect.Parameter


class NativeRunner(Runner):
    def __init__(self, op: Op, program: Program, reference: Any, init: dict[str, Any]) -> None:
        """`init` is for the `__init__` of an op that is a class."""
        super().__init__(op, program, reference)
        self.has_backward, self._init = "backward" in program.capabilities, init
        self._attributes = {each.name: each for each in self.schema.attributes}
        self._holder: Any = None

    def carried(self) -> dict[str, Any]:
        return {"init": self._init}

    def choices(self, name: str) -> Sequence[Any]:
        return self._attributes[name].type.choices if name in self._attributes else ()

    def accepts(self, name: str, value: Any) -> bool:
        if name not in self._attributes:
            return False
        try:
            self._attributes[name].type.convert(value)
        except TypeError:
            return False
        return True

    def may_be_tensor(self, name: str) -> bool:
        return name not in self._attributes

    def is_optional(self, name: str, *, surely: bool = False) -> bool:
        return any(p.name == name and p.arity is Arity.OPTIONAL for p in self.schema.inputs)

    def writable(self, call: Call) -> set[str]:
        return {label for name in self.schema.mutates for label in call.labels_in(name)}

    @functools.cached_property
    def _named(self) -> list[str]:
        """The attributes that the reference gets by name."""
        parameters = parameters_of(self.reference)
        takes_all = any(p.kind is _P.VAR_KEYWORD for p in parameters.values())
        named = (k for k, a in self._attributes.items() if a.passing is _P.KEYWORD_ONLY)
        return [name for name in named if name in parameters or takes_all or not parameters]

    def ignored(self, call: Call) -> set[str]:
        named = (k for k, a in self._attributes.items() if a.passing is _P.KEYWORD_ONLY)
        return set(named) - set(self._named)

    def read(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        ports, values = self.program.binder.bind(args, dict(kwargs))
        call = self.take_apart(
            {p.name: p.nest(v) for p, v in zip(self.schema.inputs, ports, strict=True)}
        )
        pairs = list(zip(self.schema.attributes, values, strict=True))
        attributes = {
            a.name: Node(list, dict(enumerate(v))) if type(v) is list else copied(v)
            for a, v in pairs
        }
        defaulted = frozenset(a.name for a, v in pairs if a.name not in kwargs and v is a.default)
        return replace(call, arguments={**call.arguments, **attributes}, defaulted=defaulted)

    def _ports(self, given: Mapping[str, Any]) -> Ports[Any]:
        values = ((p, given[p.name]) for p in self.schema.inputs)
        return [[] if v is None else v if p.arity is Arity.DYNAMIC else [v] for p, v in values]

    def spread(self, call: Call, given: Mapping[str, Any]) -> Arguments:
        named = {
            name: copied(given[name]) for name in self._attributes if name not in call.defaulted
        }
        return self.schema.arguments(self._ports(given), named)

    def reference_call(self, call: Call, arrays: Arrays) -> Callable[[], Any]:
        """The reference's own names for the inputs do not matter, even in a dialect."""
        joiner = Joiner(arrays)
        given = {name: joiner.join(each) for name, each in call.arguments.items()}
        attributes = {name: copied(given[name]) for name in self._attributes}
        args, _ = Schema.arguments(self.schema, self._ports(given), attributes)
        while args and args[-1] is None:
            args = args[:-1]
        has_signature = bool(parameters_of(self.reference))
        named = (name for name in self._named if has_signature or name not in call.defaulted)
        return functools.partial(self.reference, *args, **{k: attributes[k] for k in named})

    def _new_holder(self) -> Any:
        """Return one that no earlier call has left state in, nor in the ops that it calls."""
        looking.drop_stand_ins()
        if self._holder is None or self.program.definition.is_class:
            self._holder = self.op._lineage.open_holder(self._init, self.program, listed=False)
        return self._holder

    def start(
        self, call: Call, kernel: str, wanted: Collection[str] | None, after: Live | None = None
    ) -> Live:
        arrays, schema = self.build(call.tensors), self.schema
        if kernel == REFERENCE:
            return self._expected(call, arrays, self.reference_call(call, arrays)())
        holder, joiner = after.instance if after else self._new_holder(), Joiner(arrays)
        args, kwargs = self.spread(call, {k: joiner.join(v) for k, v in call.arguments.items()})
        # An exposed call has no read-only views, copies or shape check that hide faults.
        _, instance, inputs, values, outputs = holder.expose(args, kwargs, kernel)
        named = labelled(schema.outputs, outputs)
        live = Live(labelled(schema.inputs, inputs), named, instance=holder)
        live.constants = dict(zip(self._attributes, values, strict=True))

        def pullback(upstream: Arrays) -> Arrays:
            gradients = nested(map(len, outputs), map(upstream.get, named))
            needed = {k for k, t in call.tensors.items() if (t.same or k) in (wanted or ())}
            needs = [not needed.isdisjoint(call.labels_in(p.name)) for p in schema.inputs]
            with wanting(needs):
                found = self.program.native.backward(instance, inputs, values, outputs, gradients)
            named_found = labelled(schema.inputs, found)
            for label, tensor in call.tensors.items():  # One array that is given twice gets both.
                if tensor.same and all(named_found[k] is not None for k in (label, tensor.same)):
                    named_found[tensor.same] = named_found[tensor.same] + named_found[label]
            return {k: g for k, g in named_found.items() if k in (wanted or ())}

        if wanted and self.has_backward:
            live.pullback = pullback
            live.differentiable = [k for k, y in named.items() if is_inexact(y.dtype)]
        return live

    def call_shielded(self, call: Call, kernel: str) -> None:
        """Call it as a user's call would, so that the core checks the infer rule and the writes."""
        self._new_holder().observe(*self.arguments(call), kernel)

    def _expected(self, call: Call, arrays: Arrays, result: Any) -> Live:
        """For an op that mutates, the reference may do the same, or return the new values."""
        schema, mutated = self.schema, [k for k in call.tensors if k in self.writable(call)]
        if mutated and all(port.arity is Arity.OPTIONAL for port in schema.outputs):
            new = result if isinstance(result, tuple | list) else [] if result is None else [result]
            return Live(arrays | dict(zip(mutated, new, strict=False)), {})
        if mutated and result is None:
            return Live(arrays, {})
        result = tuple(result) if schema.make_tuple and isinstance(result, list) else result
        ports = schema.ports_of(result, "the reference returned")
        if not any(np.any(arrays[k] != call.tensors[k].values) for k in mutated):
            arrays |= dict.fromkeys(mutated)  # It says nothing about them.
        return Live(arrays, labelled(schema.outputs, ports) if flat(ports) else {})
