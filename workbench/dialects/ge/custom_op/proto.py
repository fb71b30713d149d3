"""`ge.custom_op.proto`: an op's prototype, which is its schema and its shape rule."""

import enum
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench.dialects.ge.attributes import KINDS, Kind, kind_of
from workbench.dialects.ge.runtime import Tensor, TensorDesc
from workbench.errors import DefinitionError, InvalidError
from workbench.live.workbench import current
from workbench.schema.annotations import EMPTY, resolved_signature, spell

PROTOTYPE = "prototype"


class InputType(enum.IntEnum):
    REQUIRED = 0
    OPTIONAL = 1
    DYNAMIC = 2


class OutputType(enum.IntEnum):
    REQUIRED = 0
    DYNAMIC = 1


@dataclass(frozen=True)
class OpInput:
    name: str
    index: int
    kind: InputType


@dataclass(frozen=True)
class OpOutput:
    name: str
    index: int
    kind: OutputType


@dataclass(frozen=True)
class OpAttr:
    name: str
    index: int
    kind: Kind
    is_required: bool
    default: Any


@dataclass(frozen=True)
class OpProtoDescriptor:
    op_type: str
    inputs: tuple[OpInput, ...]
    attrs: tuple[OpAttr, ...]
    outputs: tuple[OpOutput, ...]
    infer_func: Callable[..., Any]


def get_registered_op_proto_by_op_type(op_type: str) -> OpProtoDescriptor | None:
    """The prototype, as the running cell or load has it, or None."""
    catalog = current()._catalog
    definition = catalog.newest(catalog.lineages[op_type]) if op_type in catalog.lineages else None
    return definition.parts.get(PROTOTYPE) if definition else None


def port_kind(annotation: Any, tensor: type) -> InputType | None:
    """Graph Engine reads `Optional[T]`, and not `T | None`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is tensor:
        return InputType.REQUIRED
    if origin is typing.Union and set(arguments) == {tensor, type(None)}:
        return InputType.OPTIONAL
    return InputType.DYNAMIC if origin is list and arguments == (tensor,) else None


def read_prototype(
    op: str, function: Any, mutates_args: Any, output_names: Any
) -> OpProtoDescriptor:
    if not inspect.isfunction(function):
        raise DefinitionError(f"[{op}] register_op must decorate a function.")
    signature = resolved_signature(op, function)
    inputs: list[OpInput] = []
    attrs: list[OpAttr] = []
    for p in signature.parameters.values():
        if p.kind is p.KEYWORD_ONLY:
            attrs.append(_attribute(op, p, len(attrs)))
            continue
        kind = port_kind(p.annotation, TensorDesc)
        if kind is None or p.default is not EMPTY or p.kind > p.POSITIONAL_OR_KEYWORD:
            raise DefinitionError(
                f"[{op}] `{p}` cannot be an input. Annotate it TensorDesc, Optional[TensorDesc] "
                "or List[TensorDesc], with no default and no star; put attributes after a `*`."
            )
        inputs.append(OpInput(p.name, len(inputs), kind))
    kinds = _output_kinds(op, signature.return_annotation)
    names = _output_names(
        op, [each.name for each in inputs], len(kinds), mutates_args, output_names
    )
    outputs = tuple(OpOutput(name, index, kinds[index]) for index, name in enumerate(names))
    return OpProtoDescriptor(op, tuple(inputs), tuple(attrs), outputs, function)


def _attribute(op: str, p: inspect.Parameter, index: int) -> OpAttr:
    kind = kind_of(p.annotation)
    if kind not in KINDS.values():
        raise DefinitionError(
            f"[{op}] attribute `{p}` must be annotated int, float, bool, str, DataType, a List of "
            "one of those, List[List[int]] or Tensor."
        )
    required = p.default is EMPTY
    if not required and (kind.leaf is Tensor or not kind.is_exactly(p.default)):
        rule = "cannot have a default" if kind.leaf is Tensor else f"needs exactly a {kind!r}"
        raise DefinitionError(f"[{op}] attribute {p.name!r} defaults to {p.default!r}, but {rule}.")
    return OpAttr(p.name, index, kind, required, None if required else p.default)


def _output_kinds(op: str, annotation: Any) -> list[OutputType]:
    if annotation is None or annotation is type(None):
        return []
    is_tuple = typing.get_origin(annotation) is tuple
    kinds = [
        port_kind(each, TensorDesc)
        for each in (typing.get_args(annotation) if is_tuple else [annotation])
    ]
    if not kinds or None in kinds or InputType.OPTIONAL in kinds:
        written = "missing" if annotation is EMPTY else spell(annotation)
        raise DefinitionError(
            f"[{op}] the return annotation is {written}. Write None, TensorDesc, "
            "List[TensorDesc], or a Tuple of the last two."
        )
    return [OutputType(kind is InputType.DYNAMIC) for kind in kinds]


def _output_names(op: str, inputs: list[str], count: int, mutates: Any, given: Any) -> list[str]:
    def is_pair(item: Any) -> bool:
        return isinstance(item, tuple | list) and [type(part) for part in item] == [str, int]

    if not isinstance(mutates, list | tuple) or not (
        all(isinstance(m, str) for m in mutates) or all(map(is_pair, mutates))
    ):
        raise DefinitionError(
            f"[{op}] mutates_args is {mutates!r}. Give a tuple of input names, or a tuple of "
            "(name, output_index) pairs."
        )
    if given is not None and not (
        isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    ):
        raise DefinitionError(f"[{op}] output_names is {given!r}. Give a tuple of names.")
    if given is not None and mutates:
        raise InvalidError(f"[{op}] has both mutates_args and output_names. Use one of them.")

    names = [f"output{index}" for index in range(count)] if given is None else list(given)
    pairs = [(m, index) if isinstance(m, str) else m for index, m in enumerate(mutates)]
    for name, index in pairs:
        if name not in inputs or not 0 <= index < count or names[index] in inputs:
            raise InvalidError(
                f"[{op}] mutates_args makes {name!r} output {index}. Name one of the inputs "
                f"({', '.join(inputs)}), and each of the {count} outputs at most once."
            )
        names[index] = name
    if len(names) != count or len(set(names)) != count or "" in names:
        raise InvalidError(f"[{op}] needs {count} different output names, but has {names}.")
    return names
