"""Matching the parameters of a rule, or of an added kernel, to its op's schema."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from workbench.errors import DefinitionError, suggest
from workbench.schema.open import OpenForm, OpenSchema
from workbench.schema.schema import Arity, Ports, Schema, spell_signature

_P = inspect.Parameter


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
        return rule(*leading, *args, **{name: attributes[name] for name in self._keywords})
