"""An op's implementation class: its backends and interfaces, and how it must fit the prototype."""

import enum
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from workbench.dialects.ge.attributes import kind_of
from workbench.dialects.ge.custom_op.proto import (
    InputType,
    OpProtoDescriptor,
    OutputType,
    port_kind,
)
from workbench.dialects.ge.runtime import Tensor
from workbench.errors import DefinitionError
from workbench.schema.annotations import EMPTY, resolved_signature

IMPLEMENTATION = "implementation"

F = TypeVar("F")


class OpBackend(enum.Enum):
    DEVICE = "device"
    HOST = "host"


class BaseCustomOp:
    """A base class of the earlier form."""


class EagerExecuteOp(BaseCustomOp):
    """A base class of the earlier form."""


@dataclass(frozen=True)
class OpImplDescriptor:
    descriptor_key: str
    op_type: str
    module_name: str
    class_name: str
    interfaces: list[str]
    cls: type


def _mark(backend: OpBackend) -> str:
    return f"_execute_on_{backend.value}"


def register_kernel(*, backend: OpBackend) -> Callable[[F], F]:
    """Mark an `execute` as being for one backend. A class body may define one for each."""
    if not isinstance(backend, OpBackend):
        raise DefinitionError(f"backend is {backend!r}. Use OpBackend.HOST or OpBackend.DEVICE.")

    def mark(method: F) -> F:
        body = sys._getframe(1).f_locals
        if getattr(method, "__name__", None) != "execute" or "__qualname__" not in body:
            raise DefinitionError("register_kernel must decorate a method named execute.")
        if _mark(backend) in body:
            raise DefinitionError(f"{body['__qualname__']} has two kernels for {backend}.")
        if "execute" in body:
            _require_marked(body["__qualname__"], body)
            for other in map(_mark, OpBackend):  # It may have been made static since it was marked.
                if other in body and body[other] is getattr(body["execute"], "__func__", None):
                    body[other] = body["execute"]
        body[_mark(backend)] = method  # The next `execute` will take the name.
        return method

    return mark


def _require_marked(name: str, body: Any) -> None:
    last = body["execute"]
    if not any(body.get(_mark(b)) in (last, getattr(last, "__func__", last)) for b in OpBackend):
        raise DefinitionError(f"{name} has both a bare and a marked execute. Mark each of them.")


def kernels_of(cls: type) -> dict[str, str]:
    """The name of the method for each backend, in order of preference."""
    if not callable(getattr(cls, "execute", None)):
        return {}
    body = vars(next(each for each in cls.__mro__ if "execute" in vars(each)))
    marked = {b.value: _mark(b) for b in (OpBackend.HOST, OpBackend.DEVICE) if _mark(b) in body}
    if not marked:
        return {"device": "execute"}
    _require_marked(cls.__name__, body)
    last = body["execute"]
    return {
        b: "execute" if body[m] is getattr(last, "__func__", last) else m for b, m in marked.items()
    }


def interfaces_of(cls: type) -> list[str]:
    kernels = kernels_of(cls)
    has = {
        "eager_execute": "device" in kernels,
        "host_cpu_execute": "host" in kernels,
        "compilable": callable(getattr(cls, "compile", None)),
        "annotated_args": callable(getattr(cls, "declare_launch_args", None)),
        "portable": "serialize" in vars(cls) and "deserialize" in vars(cls),
    }
    return [name for name, present in has.items() if present]


def describe(op: str, cls: type) -> OpImplDescriptor:
    key = f"{cls.__module__}:{cls.__qualname__}:{op}"
    return OpImplDescriptor(key, op, cls.__module__, cls.__name__, interfaces_of(cls), cls)


def check_class(op: str, cls: Any) -> None:
    if not isinstance(cls, type) or inspect.isabstract(cls):
        raise DefinitionError(f"[{op}] register_op_impl must decorate a concrete class.")
    if ("serialize" in vars(cls)) != ("deserialize" in vars(cls)):
        raise DefinitionError(
            f"[{op}] {cls.__name__} must define both serialize and deserialize, or neither."
        )
    if not interfaces_of(cls):
        raise DefinitionError(
            f"[{op}] {cls.__name__} has none of execute, compile, declare_launch_args and "
            "serialize. Add one."
        )
    try:
        inspect.signature(cls).bind()
        for method, arguments in (("serialize", ()), ("deserialize", (b"",))):
            if method in vars(cls):
                signature_of(op, cls, method).bind(*arguments)
    except TypeError as error:
        raise DefinitionError(
            f"[{op}] {cls.__name__} must be built and serialized with no arguments, and "
            f"deserialized with one: {error}."
        ) from None


def signature_of(op: str, cls: type, method: str) -> inspect.Signature:
    signature = resolved_signature(op, getattr(cls, method))
    bound = isinstance(inspect.getattr_static(cls, method), staticmethod | classmethod)
    return (
        signature if bound else signature.replace(parameters=[*signature.parameters.values()][1:])
    )


def takes_context(cls: type, method: str) -> bool:
    """Whether it is the earlier `execute(self, ctx)`."""
    names = list(inspect.signature(getattr(cls, method)).parameters)
    return names[inspect.isfunction(inspect.getattr_static(cls, method)) :] == ["ctx"]


def is_earlier_form(cls: type) -> bool:
    return issubclass(cls, BaseCustomOp) or any(
        takes_context(cls, method)
        or inspect.signature(getattr(cls, method)).return_annotation is EMPTY
        for method in kernels_of(cls).values()
    )


def check_fit(prototype: OpProtoDescriptor, cls: type) -> None:
    """Hold the methods' signatures to the prototype, without building an instance."""
    inputs = [InputType(each.kind) for each in prototype.inputs]
    outputs = [
        InputType.DYNAMIC if each.kind == OutputType.DYNAMIC else InputType.REQUIRED
        for each in prototype.outputs
    ]
    for method in kernels_of(cls).values():
        if not takes_context(cls, method):
            _check_method(prototype, cls, method, inputs)
    for method in ("compile", "declare_launch_args"):
        if callable(getattr(cls, method, None)):
            _check_method(prototype, cls, method, inputs + outputs)


def _check_method(
    prototype: OpProtoDescriptor, cls: type, method: str, ports: list[InputType]
) -> None:
    signature = signature_of(prototype.op_type, cls, method)
    name = "execute" if "execute" in method else method
    parameters = list(signature.parameters.values())
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    attributes = [each.name for each in prototype.attrs]
    misfits = [
        *(
            p
            for p, port in zip(positional, ports, strict=False)
            if port_kind(p.annotation, Tensor) != port
        ),
        *(
            p
            for p, a in zip(keywords, prototype.attrs, strict=False)
            if kind_of(p.annotation) != a.kind
        ),
    ]
    misfit = next((p for p in misfits if p.annotation is not EMPTY), None)
    returns = (None, type(None), EMPTY) if name == "execute" else (None, type(None))
    problems = {
        "it has *args or **kwargs": len(positional) + len(keywords) < len(parameters),
        f"it takes {len(positional)} tensors, not {len(ports)}": len(positional) != len(ports),
        f"its attributes must be {attributes}": [p.name for p in keywords] != attributes,
        f"`{misfit}` has another type there": misfit is not None,
        "it must be annotated `-> None`": signature.return_annotation not in returns,
    }
    if problem := next((text for text, holds in problems.items() if holds), None):
        names = [each.name for each in prototype.inputs]
        names += [f"out{each.index}" for each in prototype.outputs][: len(ports) - len(names)]
        written = ", ".join(["self", *names, *(["*"] if attributes else []), *attributes])
        raise DefinitionError(
            f"[{prototype.op_type}] {cls.__name__}.{name} does not fit the prototype: {problem}. "
            f"Write {name}({written}) -> None."
        )
