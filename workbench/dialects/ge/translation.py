"""A prototype and an implementation, either of which may be missing, as one definition."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from workbench.dialects.ge.custom_op import impl
from workbench.dialects.ge.custom_op.impl import IMPLEMENTATION
from workbench.dialects.ge.custom_op.proto import (
    PROTOTYPE,
    InputType,
    OpProtoDescriptor,
    OutputType,
)
from workbench.dialects.ge.instance import GeInstance
from workbench.errors import DefinitionError, UnsupportedError
from workbench.runtime.definition import Definition
from workbench.runtime.instance import Instance, Translated
from workbench.runtime.program import Program
from workbench.schema.annotations import EMPTY
from workbench.schema.results import result_type
from workbench.schema.schema import Arity, Attribute, Input, Port, Schema

_P = inspect.Parameter


def assemble(name: str, parts: Mapping[str, Any]) -> Definition:
    """Stored pickles name this function, so it cannot move."""
    prototype, cls = parts.get(PROTOTYPE), parts.get(IMPLEMENTATION)
    if prototype is None:
        schema = Schema(name, inspect.Signature(), (), (), None)
        return _Definition(cls, schema, (None, ()), parts=parts, assemble=assemble)
    defect = None
    try:
        if cls is not None:
            impl.check_fit(prototype, cls)
    except DefinitionError as error:
        defect = error
    kernel = cls or prototype.infer_func
    return _Definition(
        kernel, _schema(prototype), (None, ()), parts=parts, assemble=assemble, defect=defect
    )


def _schema(prototype: OpProtoDescriptor) -> Schema:
    names = tuple(each.name for each in prototype.outputs)
    parameters: list[Input | Attribute] = []
    last_needed = max(
        (i for i, p in enumerate(prototype.inputs) if p.kind != InputType.OPTIONAL), default=-1
    )
    for index, p in enumerate(prototype.inputs):
        default = None if index > last_needed else EMPTY
        parameters.append(
            Input(
                name=p.name,
                passing=_P.POSITIONAL_OR_KEYWORD,
                default=default,
                arity=Arity(p.kind),
                mutated=p.name in names,
            )
        )
    for a in prototype.attrs:
        kind = a.kind.for_callers()
        parameters.append(
            Attribute(
                a.name, _P.KEYWORD_ONLY, EMPTY if a.is_required else kind.convert(a.default), kind
            )
        )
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


@dataclass(frozen=True)
class _Definition(Translated):
    @property
    def own_backends(self) -> dict[str, bool]:
        cls = self.parts.get(IMPLEMENTATION)
        if cls is None:
            return {}
        launches = {"launch": True} if "annotated_args" in impl.interfaces_of(cls) else {}
        return dict.fromkeys(impl.kernels_of(cls), False) | launches

    @property
    def provides(self) -> list[str]:
        interfaces = (
            impl.interfaces_of(self.parts[IMPLEMENTATION]) if IMPLEMENTATION in self.parts else []
        )
        has = {
            "infer": PROTOTYPE in self.parts,
            "execute": False in self.own_backends.values(),
            "compile": "compilable" in interfaces,
            "serialize": "portable" in interfaces,
            "launch": "annotated_args" in interfaces,
        }
        return [name for name, present in has.items() if present]

    def instantiate(self, program: Program, arguments: dict[str, Any]) -> Instance:
        if PROTOTYPE not in self.parts:
            _need_prototype(self.name)
        if self.defect:
            raise DefinitionError(str(self.defect))
        return GeInstance(program, arguments)


def _need_prototype(op: str) -> NoReturn:
    raise UnsupportedError(
        f"[{op}] needs a prototype. Graph Engine would take it from C++; here, write one:\n"
        f"    @register_op(op_type={op!r})\n"
        "    def infer(x: TensorDesc, *, alpha: float = 1.0) -> TensorDesc:\n"
        "        return TensorDesc(x.shape, x.data_type)"
    )
