"""One node of our domain in a session: exported by us, or written by hand."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from workbench import _native
from workbench.errors import CallError, ContractError, LoadError, suggest
from workbench.exports import calls
from workbench.exports.onnx import dtypes, records
from workbench.live.holder import Holder
from workbench.live.workbench import Workbench
from workbench.runtime.program import Program
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity, Attribute, Schema, flat, nested
from workbench.schema.spec import Spec

TICKET = "workbench failure #"
_MOST_FAILURES = 64
_tickets = itertools.count()


class Bound(NamedTuple):
    """A node as the native site reads it, for one revision."""

    holder: _native.Holder
    program: Program
    backend: str | None
    counts: list[int]
    attributes: tuple[Any, ...]


class Shared:
    """What the nodes of one session have in common."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self.holders: dict[object, Holder] = {}
        #: ONNX Runtime carries only a message, which has the key of the exception.
        self.failures: dict[int, BaseException] = {}


class Node:
    def __init__(self, proto: Any, shared: Shared) -> None:
        name, registry = proto.op_type, shared.bench.registry
        if name not in registry:
            raise LoadError(
                f"The model needs the op {name!r}, which is not defined. Define it, or wb.load its "
                f"file, before making the session.{suggest(name, registry)}"
            )
        self.op, self._shared, self._label = registry[name], shared, proto.name or proto.output[0]
        self._present = [bool(each) for each in proto.input]
        given = {attribute.name: attribute for attribute in proto.attribute}
        exported = given.get(records.ATTRIBUTE)
        self._record = records.loads(name, exported.s) if exported else None
        self._attributes = {} if exported else {k: _value(name, v) for k, v in given.items()}
        #: Equal for nodes that share a holder.
        self.key = self._record.holder[0] if self._record and self._record.holder else object()

    def bind(self) -> Bound:
        """The native site calls this whenever the op may have changed."""
        holder = self._holder()
        instance, record = holder.follow(), self._record
        calls.refuse_mutation(instance, "ONNX")
        schema = instance.program.definition.schema
        counts, names = self._counts(schema), [port.name for port in schema.outputs]
        for index, name in enumerate(record.outputs if record else ()):
            if name in names and names.index(name) != index:
                raise ContractError(
                    f"[{schema.name}] its output {name!r} has moved since the model was exported. "
                    "Export it again."
                )
        declared = {attribute.name: attribute for attribute in schema.attributes}
        given = {k: _fitted(schema.name, declared.get(k), v) for k, v in self._attributes.items()}
        stand_ins = [[np.empty(())] * count for count in counts]
        arguments = schema.arguments(stand_ins, record.attributes if record else given)
        _, attributes = instance.program.binder.bind(*arguments)
        return Bound(
            holder, instance.program, record.backend if record else None, counts, attributes
        )

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        bound = self.bind()
        pairs = nested(bound.counts, [(spec.shape, spec.dtype) for spec in inputs])
        prepared = bound.program.prepare(bound.holder, "infer", pairs, bound.attributes)
        return flat(prepared.outputs or []) if prepared else self.infer(inputs)

    def keep(self, error: BaseException) -> str:
        error.add_note(f"in ONNX node {self._label!r}")
        failures, ticket = self._shared.failures, next(_tickets)
        failures[ticket] = error
        for old in list(failures)[:-_MOST_FAILURES]:
            failures.pop(old, None)
        return f"{TICKET}{ticket}: {type(error).__name__}: {error}".encode(
            errors="replace"
        ).decode()

    def _holder(self) -> _native.Holder:
        """A class gets an instance for each node, as in a graph."""
        if not self.op._program().definition.is_class:
            return self.op._route()
        holders = self._shared.holders
        if self.key not in holders or holders[self.key]._native.closed:
            arguments = self._record.holder[1] if self._record and self._record.holder else {}
            holders[self.key] = self.op.holder(**arguments)
        return holders[self.key]._route()

    def _counts(self, schema: Schema) -> list[int]:
        names = [port.name for port in schema.inputs]
        if self._record and self._record.inputs.keys() <= set(names):
            counts = [self._record.inputs.get(name, 0) for name in names]
            in_order = [name for name in names if name in self._record.inputs] == [
                *self._record.inputs
            ]
        elif self._record:  # They have been renamed.
            counts, in_order = [*self._record.inputs.values()], True
        else:
            counts, in_order = self._by_position(schema), True
        fits = len(counts) == len(names) and sum(counts) == sum(self._present)
        if not (
            fits
            and in_order
            and all(p.takes(n) for p, n in zip(schema.inputs, counts, strict=True))
        ):
            raise CallError(
                f"[{schema.name}] is called as {schema.spell_call()}, which the "
                f"{sum(self._present)} inputs of node {self._label!r} do not fit. "
                "Mend the node, or export it again."
            )
        return counts

    def _by_position(self, schema: Schema) -> list[int]:
        """An empty name is an absent input, and the first dynamic input takes what is to spare."""
        present, counts = list(self._present), []
        for index, port in enumerate(schema.inputs):
            needed = sum(later.arity is Arity.ONE for later in schema.inputs[index + 1 :])
            taken = max(0, len(present) - needed) if port.arity is Arity.DYNAMIC else 1
            counts.append(sum(present[:taken]))
            del present[:taken]
        return counts


def _value(op: str, attribute: Any) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert, value))
        if isinstance(value, float):
            return float(str(np.float32(value)))  # 0.1, and not 0.10000000149.
        return value.decode() if isinstance(value, bytes) else value

    if attribute.ref_attr_name or attribute.type not in _PLAIN_KINDS:
        raise CallError(
            f"[{op}] attribute {attribute.name!r} of its node is not a number, a string, a list of "
            "those or a tensor. Give it one of them."
        )
    if attribute.type == AttributeProto.TENSOR:
        array: Array = numpy_helper.to_array(attribute.t)
        return array
    return convert(helper.get_attribute_value(attribute))


_PLAIN_KINDS = {
    getattr(AttributeProto, kind)
    for kind in ("FLOAT", "INT", "STRING", "FLOATS", "INTS", "STRINGS", "TENSOR")
}


def _fitted(op: str, attribute: Attribute | None, value: Any) -> Any:
    """ONNX writes a boolean or a dtype as an integer, and a tuple as a list."""
    if attribute is None:
        return value
    kind = attribute.type.text or type(attribute.default).__name__
    if isinstance(value, list):
        items = list(map(bool, value)) if "bool" in kind and {*value} <= {0, 1} else value
        return tuple(items) if kind == "tuple" else items
    if type(value) is int and "int" not in kind:
        if "bool" in kind and value in (0, 1):
            return bool(value)
        if "dtype" in kind:
            return dtypes.dtype_of(op, value)
    return value
