"""Reading a schema from a kernel's signature."""

import inspect
import keyword
import typing
from collections.abc import Callable, Iterable
from typing import Any

from workbench.errors import DefinitionError, suggest
from workbench.schema import annotations, arrays, attributes
from workbench.schema.annotations import EMPTY, spell
from workbench.schema.results import result_type
from workbench.schema.schema import Arity, Attribute, Input, Port, Schema


def read_schema(name: str, signature: inspect.Signature, outputs: Any, mutates: Any) -> Schema:
    """The schema for a resolved signature and the options of `wb.op`."""
    mutated = read_names(name, "mutates", mutates)
    parameters = tuple(_read_parameter(name, p, mutated) for p in signature.parameters.values())
    inputs = [p.name for p in parameters if isinstance(p, Input)]
    for unknown in mutated:
        if unknown not in inputs:
            raise DefinitionError(
                f"[{name}] mutates names {unknown!r}, which is not an input."
                f"{suggest(unknown, inputs)} The inputs are: {', '.join(inputs) or 'none'}."
            )
    ports, make_tuple = _read_outputs(name, signature.return_annotation, outputs, bool(mutated))
    return Schema(name, signature, parameters, ports, make_tuple)


def read_names(op: str, option: str, value: Any) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise DefinitionError(f"[{op}] {option} is {value!r}. Give a tuple of names.")
    if len(set(names)) < len(names):
        raise DefinitionError(f"[{op}] {option} is {value!r}. Give each name once.")
    return tuple(names)


def _read_parameter(op: str, p: inspect.Parameter, mutated: tuple[str, ...]) -> Input | Attribute:
    if p.kind is p.VAR_KEYWORD:
        raise DefinitionError(
            f"[{op}] **{p.name} leaves the attributes unknown. Name each one after a `*`."
        )
    for library, array in (("torch", "torch.Tensor"), ("jax", "jax.Array")):
        if array in spell(p.annotation):
            raise DefinitionError(
                f"[{op}] parameter {p.name!r} is {array}, but wb.op is for NumPy code. "
                f"Use wb.from_{library}."
            )
    bare = p.annotation is EMPTY or p.annotation is Any
    if p.kind is p.KEYWORD_ONLY:
        kind = attributes.ANY if bare else attributes.attribute_type(p.annotation, arrays=True)
        if kind is None:
            raise DefinitionError(
                f"[{op}] attribute {p.name!r} is {spell(p.annotation)}; use an array, "
                f"{attributes.ACCEPTED}, or no annotation."
            )
        return _attribute(op, p, kind)
    if p.kind is not p.VAR_POSITIONAL:
        if bare and p.default is not EMPTY and attributes.is_attribute_value(p.default):
            return _attribute(op, p, attributes.ANY)
        # A bare `list` could as well mean a list of arrays.
        if p.annotation is not list and (kind := attributes.attribute_type(p.annotation)):
            return _attribute(op, p, kind)
    return _input(op, p, bare, p.name in mutated)


def _attribute(op: str, p: inspect.Parameter, kind: attributes.AttributeType) -> Attribute:
    if p.default is None and kind.exact is not None and type(None) not in kind.exact:
        kind = attributes.union(kind, attributes.NONE)
    try:
        default = EMPTY if p.default is EMPTY else kind.convert(p.default)
    except TypeError:
        raise DefinitionError(
            f"[{op}] attribute {p.name!r} is {kind.text}, but its default is "
            f"{arrays.describe(p.default)}. Change one of them so that they agree."
        ) from None
    return Attribute(p.name, p.kind, default, kind)


def _input(op: str, p: inspect.Parameter, bare: bool, mutated: bool) -> Input:
    nullable = p.default is None or any(
        map(annotations.is_none, annotations.alternatives(p.annotation))
    )
    default = p.default
    if bare or annotations.is_array(p.annotation):
        arity = Arity.OPTIONAL if nullable else Arity.ONE
        arity = Arity.DYNAMIC if p.kind is p.VAR_POSITIONAL else arity
    elif annotations.is_array_list(p.annotation) and p.kind is not p.VAR_POSITIONAL:
        arity = Arity.DYNAMIC
        default = None if nullable and default is EMPTY else default
    else:
        raise DefinitionError(
            f"[{op}] parameter {p.name!r} is {spell(p.annotation)}. An input is np.ndarray or "
            f"list[np.ndarray]; an attribute is {attributes.ACCEPTED}."
        )
    if default is not EMPTY and default is not None and arity is not Arity.DYNAMIC:
        try:
            arrays.as_array(default)
        except TypeError:
            raise DefinitionError(
                f"[{op}] input {p.name!r} defaults to {arrays.describe(default)}, which is not an "
                "array. To make it an attribute, put it after a `*`."
            ) from None
    return Input(name=p.name, passing=p.kind, default=default, arity=arity, mutated=mutated)


def _read_outputs(
    op: str, annotation: Any, outputs: Any, mutates: bool
) -> tuple[tuple[Port, ...], Callable[[Iterable[Any]], Any] | None]:
    names = None if outputs is None else read_names(op, "outputs", outputs)
    origin, members = annotations.split(annotation)
    make_tuple: Callable[[Iterable[Any]], Any] | None = None
    if annotation is EMPTY or annotation is Any or (origin is tuple and not members and names):
        lone = Arity.OPTIONAL if mutates else Arity.ONE
        arities = [lone] if names is None else [Arity.ONE] * len(names)
    elif annotations.is_none(annotation):
        arities = []
    elif isinstance(origin, type) and issubclass(origin, tuple) and hasattr(origin, "_fields"):
        fields: tuple[str, ...] = origin._fields
        arities = [_output_arity(op, _field_types(op, origin).get(f, Any)) for f in fields]
        if names is None:
            names, make_tuple = fields, typing.cast(Any, origin)._make
    elif origin is tuple and members and ... not in members:
        arities, make_tuple = [_output_arity(op, member) for member in members], tuple
    else:
        arities = [_output_arity(op, annotation)]

    if names is None:
        names = tuple(f"out{i}" for i in range(len(arities))) if make_tuple else ("out",)
    elif len(names) != len(arities):
        raise DefinitionError(
            f"[{op}] outputs names {len(names)}, but the return annotation declares "
            f"{len(arities)}. Change one of them so that they agree."
        )
    elif names and outputs is not None and not isinstance(outputs, str):
        for name in names:
            if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
                raise DefinitionError(
                    f"[{op}] output name {name!r} cannot be a field of a named tuple. "
                    "Use an identifier that does not start with an underscore."
                )
        make_tuple = result_type(names)._make
    return tuple(Port(*pair, False) for pair in zip(names, arities, strict=False)), make_tuple


def _field_types(op: str, named_tuple: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(named_tuple)
    except Exception as error:
        raise DefinitionError(
            f"[{op}] the annotations of {named_tuple.__name__} cannot be evaluated ({error})."
        ) from error


def _output_arity(op: str, annotation: Any) -> Arity:
    if not any(map(annotations.is_none, annotations.alternatives(annotation))):
        if annotation is Any or annotations.is_array(annotation):
            return Arity.ONE
        if annotations.is_array_list(annotation):
            return Arity.DYNAMIC
    raise DefinitionError(
        f"[{op}] an output is annotated {spell(annotation)}. A kernel returns None, np.ndarray, "
        "list[np.ndarray], or a tuple of the last two."
    )
