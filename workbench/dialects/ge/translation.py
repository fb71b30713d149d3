"""A prototype and an implementation, either of which may be missing, as one definition."""

import inspect
from collections.abc import Mapping
from typing import Any

from workbench.dialects.ge.custom_op import impl
from workbench.dialects.ge.custom_op.impl import IMPLEMENTATION
from workbench.dialects.ge.custom_op.proto import (
    PROTOTYPE,
    InputType,
    OpProtoDescriptor,
    OutputType,
)
from workbench.dialects.ge.instance import CallbackKernel, GeInstance, LaunchKernel
from workbench.errors import DefinitionError
from workbench.kernels.base import Kernel
from workbench.runtime.definition import Definition
from workbench.schema.annotations import EMPTY
from workbench.schema.results import result_type
from workbench.schema.schema import Arity, Attribute, Input, Port, Schema

_P = inspect.Parameter


def assemble(name: str, parts: Mapping[str, Any]) -> Definition:
    """Stored pickles name this function, so it cannot move."""
    prototype, cls = parts.get(PROTOTYPE), parts.get(IMPLEMENTATION)
    interfaces = impl.interfaces_of(cls) if cls else []
    kernels: list[Kernel] = [
        CallbackKernel(backend) for backend in (impl.kernels_of(cls) if cls else ())
    ]
    if "annotated_args" in interfaces:
        kernels.append(LaunchKernel())
    has = {
        "infer": prototype is not None,
        "compile": "compilable" in interfaces,
        "serialize": "portable" in interfaces,
    }
    defect = None
    try:
        if prototype and cls:
            impl.check_fit(prototype, cls)
    except DefinitionError as error:
        defect = error
    return Definition(
        cls or parts[PROTOTYPE].infer_func,
        _schema(prototype) if prototype else Schema(name, inspect.Signature(), (), (), None),
        builtin=kernels,
        provides=[capability for capability, present in has.items() if present],
        instance=GeInstance,
        parts=parts,
        assemble=assemble,
        defect=defect,
    )


def _schema(prototype: OpProtoDescriptor) -> Schema:
    names = tuple(each.name for each in prototype.outputs)
    parameters: list[Input | Attribute] = []
    last_needed = max(
        (i for i, p in enumerate(prototype.inputs) if p.kind != InputType.OPTIONAL), default=-1
    )
    for index, p in enumerate(prototype.inputs):
        default = None if index > last_needed else EMPTY
        arity, mutated = Arity(p.kind), p.name in names
        parameters.append(Input(p.name, _P.POSITIONAL_OR_KEYWORD, default, arity, mutated))
    for a in prototype.attrs:
        kind = a.kind.for_callers()
        value = EMPTY if a.is_required else kind.convert(a.default)
        parameters.append(Attribute(a.name, _P.KEYWORD_ONLY, value, kind))
    outputs = tuple(
        Port(each.name, Arity.DYNAMIC if each.kind == OutputType.DYNAMIC else Arity.ONE, False)
        for each in prototype.outputs
    )
    make_tuple: Any = None
    if len(names) > 1:
        try:
            make_tuple = result_type(names)._make
        except ValueError:  # A name that cannot be a field.
            make_tuple = tuple
    signature = inspect.Signature([_P(p.name, p.passing, default=p.default) for p in parameters])
    return Schema(prototype.op_type, signature, tuple(parameters), outputs, make_tuple)
