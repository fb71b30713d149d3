"""Saving for a backward pass only what its rule reads, so that the rest may be overwritten."""

import inspect
import weakref
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch

from workbench.code.bytecode import usage_of
from workbench.exports.calls import Call, Slot
from workbench.exports.torch import passes
from workbench.runtime.instance import Instance
from workbench.runtime.program import Program
from workbench.schema.schema import Arity

_METADATA = {"shape", "ndim", "size", "dtype"}
_UNSEEN_READS = {"locals", "vars", "eval", "exec", "_getframe", "currentframe", "breakpoint"}


class _Reads(NamedTuple):
    """For each declared input and output, whether the rule may read its values."""

    inputs: list[bool]
    outputs: list[bool]
    #: Whether each is one array, so that tensors given by position line up with them.
    single: bool


_reads: "weakref.WeakKeyDictionary[Program, _Reads]" = weakref.WeakKeyDictionary()


def _read_by_rule(program: Program) -> _Reads:
    definition, schema = program.definition, program.definition.schema
    single = all(port.arity is Arity.ONE for port in (*schema.inputs, *schema.outputs))
    single &= schema.parameters[: len(schema.inputs)] == tuple(schema.inputs)
    everything = _Reads([True] * len(schema.inputs), [True] * len(schema.outputs), single)
    if definition.twin:  # Its gradient is computed again from the inputs.
        return everything._replace(outputs=["backward" in definition.code.target.rules])
    rule, form = definition.rules.get("backward"), definition.forms.get("backward")
    function = (
        rule.value.code if rule else inspect.getattr_static(definition.code, "backward", None)
    )
    if form is None or type(function) is not FunctionType or hasattr(function, "__wrapped__"):
        return everything
    code, usage = function.__code__, usage_of(function.__code__)
    if code.co_flags & inspect.CO_VARARGS or usage.mentions & _UNSEEN_READS:
        return everything
    _, out, *names = code.co_varnames[rule is None : code.co_argcount]

    def uses(name: str) -> list[Any]:
        steps = (read.steps[:1] for read in usage.paths if read.name == name and not read.is_global)
        return [
            each[0] if each else None for each in steps if not _METADATA.issuperset(each or [0])
        ]

    taken = {slot for name, slot in zip(names, form.slots, strict=False) if uses(name)}
    count, of_out = len(schema.outputs), uses(out)
    by_index = count > 1 and all(type(use) is tuple and type(use[0]) is int for use in of_out)
    chosen = {use[0] % count for use in of_out} if by_index else set(range(count * bool(of_out)))
    inputs = [index in taken for index in range(len(schema.inputs))]
    return _Reads(inputs, [index in chosen for index in range(count)], single)


def needed(call: Call, instance: Instance, tensors: Sequence[Any], counts: list[int]) -> list[bool]:
    """For each of the tensors, and then of the outputs."""
    program = instance.program
    reads = _reads.get(program) or _reads.setdefault(program, _read_by_rule(program))
    if reads.single and call.args is None and len(tensors) == len(reads.inputs):
        return reads.inputs + reads.outputs
    ports = zip(passes.places(call, instance, tensors).inputs, reads.inputs, strict=True)
    idle = {each.index for port, read in ports if not read for each in port if type(each) is Slot}
    outputs = [
        read for read, count in zip(reads.outputs, counts, strict=True) for _ in range(count)
    ]
    return [index not in idle for index in range(len(tensors))] + outputs


def hollow(shape: Any, dtype: Any) -> Any:
    """What a rule gets in the place of a tensor whose values it does not read."""
    tensor = torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device="cpu")
    # With `create_graph`, the gradient needs a history for a second derivative to be refused.
    return tensor.requires_grad_(torch.is_grad_enabled() and passes.is_differentiable(tensor))
