"""Taking annotations apart."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.errors import DefinitionError
from workbench.schema.spec import Spec

EMPTY: Any = inspect.Parameter.empty
SEQUENCES = (list, tuple, collections.abc.Sequence)


def resolved_signature(op: str, function: Callable[..., Any]) -> inspect.Signature:
    """The function's signature, with the annotations that are strings evaluated."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise DefinitionError(
            f"[{op}] the signature of {function!r} cannot be read. Wrap it in a def."
        ) from error
    scope = getattr(inspect.unwrap(function), "__globals__", {})

    def resolve(annotation: Any) -> Any:
        try:
            return _evaluate(annotation, scope)
        except Exception as error:
            raise DefinitionError(
                f"[{op}] the annotation {annotation!r} cannot be evaluated ({error}). "
                "Import what it names at the top of the cell or file."
            ) from error

    return signature.replace(
        parameters=[
            p.replace(annotation=resolve(p.annotation)) for p in signature.parameters.values()
        ],
        return_annotation=resolve(signature.return_annotation),
    )


def _evaluate(annotation: Any, scope: dict[str, Any]) -> Any:
    if not isinstance(annotation, str | typing.ForwardRef) and not typing.get_args(annotation):
        return annotation
    import numpy.typing as npt

    # Names that are often imported only for type checkers.
    usual = {**vars(typing), "np": np, "npt": npt, **{n: getattr(npt, n) for n in npt.__all__}}
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, usual, scope)["it"]


def split(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """`list[int]` as `(list, (int,))`, and a plain type with no arguments."""
    origin = typing.get_origin(annotation) or annotation
    if type(origin).__name__ == "TypeAliasType":
        return split(origin.__value__)
    if annotation is None:
        return types.NoneType, ()
    return typing.Union if origin is types.UnionType else origin, typing.get_args(annotation)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the annotation alone."""
    origin, arguments = split(annotation)
    if origin is not typing.Union:
        return (annotation,)
    return tuple(each for member in arguments for each in alternatives(member))


def is_none(annotation: Any) -> bool:
    return split(annotation)[0] is types.NoneType


def is_array(annotation: Any) -> bool:
    """Whether it is an array type, or a union such as ArrayLike that admits arrays."""
    origins = [split(member)[0] for member in alternatives(annotation)]
    return any(o is np.ndarray or getattr(o, "__name__", "") == "_SupportsArray" for o in origins)


def is_array_list(annotation: Any) -> bool:
    members = [member for member in alternatives(annotation) if not is_none(member)]
    if len(members) != 1:
        return False
    origin, arguments = split(members[0])
    if origin is tuple and arguments[1:] != (...,):
        return False
    return any(origin is kind for kind in SEQUENCES) and bool(arguments) and is_array(arguments[0])


def specs_as_arrays(annotation: Any) -> Any:
    """The annotation that a kernel would have where an `infer` rule has this one."""
    origin, arguments = split(annotation)
    if origin is Spec:
        return np.ndarray
    if origin is typing.Union or (arguments and origin in SEQUENCES):
        return origin[tuple(map(specs_as_arrays, arguments))]
    return annotation


def spell(annotation: Any) -> str:
    return inspect.formatannotation(annotation)
