"""Matching the parameters of a rule, or of an added kernel, to its op's schema."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from workbench.errors import DefinitionError, suggest
from workbench.schema.dtypes import is_inexact
from workbench.schema.open import OpenForm, OpenSchema
from workbench.schema.schema import Arity, Ports, Schema, spell_signature

_P = inspect.Parameter
NEEDS_GRAD = "needs_grad"
_wanted: ContextVar[Sequence[bool] | None] = ContextVar("wanted", default=None)


@contextlib.contextmanager
def wanting(needs: Sequence[bool] | None) -> Iterator[None]:
    """Say which of its declared inputs the backward rule that runs next has to differentiate."""
    token = _wanted.set(needs)
    try:
        yield
    finally:
        _wanted.reset(token)


def take_wanted() -> Sequence[bool] | None:
    """It is not passed on to the ops that the rule calls."""
    wanted = _wanted.get()
    _wanted.set(None)
    return wanted


def needs_of(inputs: Ports[Any]) -> tuple[bool, ...]:
    floats = [any(is_inexact(each.dtype) for each in port) for port in inputs]
    return tuple(a and b for a, b in zip(floats, take_wanted() or floats, strict=True))


def require_plain(op: str, function: Any) -> None:
    lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise DefinitionError(
            f"[{op}] {function.__name__} is a generator or async. Make it return its result."
        )


def signature_of(op: str, function: Any) -> inspect.Signature:
    """Its annotations are left unread."""
    require_plain(op, function)
    try:
        return inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"[{op}] the function's signature is unknown. Use a def.") from error


def form_of(schema: Schema, kind: str, function: Any) -> Any:
    form: Any = OpenForm if isinstance(schema, OpenSchema) else RuleForm
    return form(schema, kind, signature_of(schema.name, function))


class RuleForm:
    """How to call one rule. Inputs go by position, or by name if it uses all of their names.

    Attributes go by name, and the rule may leave out any of them.
    """

    def __init__(self, schema: Schema, kind: str, signature: inspect.Signature) -> None:
        self._schema, self._kind, self._signature = schema, kind, signature
        self._leading = ("grad", "out") if kind == "backward" else ()
        if self._leading and schema.mutates:
            raise DefinitionError(
                f"[{schema.name}] writes to {', '.join(schema.mutates)}, so it cannot have a "
                "backward. Return new arrays instead of mutating."
            )
        names = [attribute.name for attribute in schema.attributes]
        parameters = list(signature.parameters.values())
        positional = [p for p in parameters if p.kind <= _P.POSITIONAL_OR_KEYWORD]
        self._starred = any(p.kind is _P.VAR_POSITIONAL for p in parameters)
        if len(positional) < len(self._leading):
            self._refuse("it needs the output's gradient and the output first.")
        positional = positional[len(self._leading) :]

        #: For each parameter before a star, an attribute's name or an input's index.
        self.slots = self._match(positional, names)
        self._keywords = [p.name for p in parameters if p.kind is _P.KEYWORD_ONLY]
        self._takes_needs = bool(self._leading) and NEEDS_GRAD in {*self._keywords} - {*names}
        self._keywords = [k for k in self._keywords if k != NEEDS_GRAD or not self._takes_needs]
        for name in self._keywords:
            if name not in names:
                self._refuse(f"the op has no attribute {name!r}.{suggest(name, names)}")
        if any(p.kind is _P.VAR_KEYWORD for p in parameters):
            self._keywords = [name for name in names if name not in self.slots]
        #: The indices of the attributes that the rule takes.
        self.reads = [i for i, name in enumerate(names) if name in [*self.slots, *self._keywords]]

    def _match(self, positional: list[inspect.Parameter], attributes: list[str]) -> list[str | int]:
        inputs = [p.name for p in self._schema.inputs]
        takers = [p for p in positional if p.name not in attributes]
        for extra in takers[len(inputs) :]:
            hint = suggest(extra.name, attributes)
            if hint or extra.default is _P.empty or positional[-1].name in attributes:
                self._refuse(f"the op has no input or attribute for {extra.name!r}.{hint}")
        if len(takers) < len(inputs) and not self._starred:
            self._refuse(f"it takes {len(takers)} of the op's {len(inputs)} inputs.")
        order = [p.name for p in takers[: len(inputs)]]
        if sorted(order) == sorted(inputs):
            order = inputs
        return [
            p.name if p.name in attributes else order.index(p.name)
            for p in positional
            if p.name in attributes or p.name in order
        ]

    def _refuse(self, problem: str) -> NoReturn:
        expected = [*self._leading, *(p.name for p in self._schema.inputs)]
        if self._schema.attributes:
            expected += ["*", *(p.name for p in self._schema.attributes)]
        raise DefinitionError(
            f"[{self._schema.name}] {spell_signature(self._kind, self._signature)} does not fit "
            f"{self._schema.spell_call()}: {problem} Write {self._kind}({', '.join(expected)})."
        )

    def call(
        self, rule: Callable[..., Any], inputs: Ports[Any], values: Sequence[Any], *leading: Any
    ) -> Any:
        declared = self._schema.inputs
        attributes = {a.name: v for a, v in zip(self._schema.attributes, values, strict=True)}
        nested = [
            p.nest(port) if port or p.default is not None else None
            for p, port in zip(declared, inputs, strict=True)
        ]
        args = [attributes[slot] if isinstance(slot, str) else nested[slot] for slot in self.slots]
        if self._starred:
            rest = [i for i in range(len(declared)) if i not in self.slots]
            for i in rest:
                spread = declared[i].arity is Arity.DYNAMIC and (
                    len(rest) == 1 or declared[i].passing is _P.VAR_POSITIONAL
                )
                args += inputs[i] if spread else [nested[i]]
        keywords = {name: attributes[name] for name in self._keywords}
        if self._leading:
            needs = needs_of(inputs)
            keywords |= {NEEDS_GRAD: needs} if self._takes_needs else {}
        return rule(*leading, *args, **keywords)

    def differentiate(
        self, rule: Any, gradients: Ports[Any], outputs: Ports[Any], inputs: Ports[Any], values: Any
    ) -> Ports[Any]:
        schema = self._schema
        leading = schema.nest_outputs(gradients), schema.nest_outputs(outputs)
        if schema.make_tuple and len(schema.outputs) == 1:
            leading = leading[0][0], leading[1][0]
        return schema.convert_gradients(self.call(rule, inputs, values, *leading), inputs)
