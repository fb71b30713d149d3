"""The schema of an op whose arguments only a call can sort into inputs and attributes."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.errors import DefinitionError, suggest
from workbench.schema.schema import Schema, spell_signature

_P = inspect.Parameter


@dataclass(frozen=True)
class OpenSchema(Schema):
    """It has a signature, and no declared parameters."""

    #: What else a kernel or rule may ask for by name: a module's parameters and attributes.
    #: None if each call brings a module of its own.
    extras: Collection[str] | None = ()

    @property
    def outline(self) -> object:
        return list(self.signature.parameters)


def _offer(name: str, known: Iterable[str]) -> str:
    names = [each for each in dict.fromkeys(known) if each != "self"]
    return f"{suggest(name, names)} There are: {', '.join(names)}."


def lacks(op: str, asker: str, name: str, known: Iterable[str]) -> DefinitionError:
    return DefinitionError(
        f"[{op}] its {asker} asks for {name!r}, which is not there.{_offer(name, known)}"
    )


class OpenForm:
    """How to call a rule or an added kernel. It gets what it names, and other inputs in order."""

    reads = ()

    def __init__(self, schema: OpenSchema, kind: str, signature: inspect.Signature) -> None:
        self._leading = 2 * (kind == "backward")
        self._parameters = list(signature.parameters.values())
        own = schema.signature.parameters.values()
        known = [
            *schema.signature.parameters,
            *(signature.parameters if schema.extras is None else schema.extras),
        ]
        known += ["needs_grad"] if kind == "backward" else []
        self._op, self._kind = schema.name, kind
        positional = [p for p in self._parameters if p.kind <= _P.VAR_POSITIONAL]
        required = [p for p in self._parameters[self._leading :] if p.default is _P.empty]
        strange = [
            p for p in required if p.name not in known and p.kind <= _P.POSITIONAL_OR_KEYWORD
        ]
        keywords = [p for p in required if p.name not in known and p.kind is _P.KEYWORD_ONLY]
        unnamed = [p for p in own if p.name not in signature.parameters]
        problem = ""
        if len(positional) < self._leading and _P.VAR_POSITIONAL not in [
            p.kind for p in positional
        ]:
            problem = "it needs the output's gradient and the output first."
        elif keywords and not any(p.kind is _P.VAR_KEYWORD for p in own):
            problem = f"the op has no {keywords[0].name!r}.{_offer(keywords[0].name, known)}"
        elif len(strange) > len(unnamed) and not any(p.kind is _P.VAR_POSITIONAL for p in own):
            problem = (
                f"the op has nothing for {strange[-1].name!r}.{_offer(strange[-1].name, known)}"
            )
        if problem:
            raise DefinitionError(
                f"[{schema.name}] {spell_signature(kind, signature)} does not fit "
                f"{schema.spell_call()}: {problem}"
            )

    def apply(
        self,
        function: Callable[..., Any],
        given: Mapping[str, Any],
        inputs: list[str],
        extras: Mapping[str, Any],
        *leading: Any,
    ) -> Any:
        """`given` has the call's arguments in order, and `inputs` names those with arrays."""
        args, kwargs, _ = self.arguments(given, inputs, extras)
        return function(*leading, *args, **kwargs)

    def arguments(
        self, given: Mapping[str, Any], inputs: list[str], extras: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any], list[str]]:
        """What it gets by position and by name, and the names of what it does not get."""
        starred = [p.kind for p in self._parameters[: self._leading]].count(_P.VAR_POSITIONAL)
        parameters = self._parameters[0 if starred else self._leading :]
        named = {p.name for p in parameters}
        # Inputs first, and then whatever else it leaves a place for.
        spare = sorted((name for name in given if name not in named), key=lambda n: n not in inputs)
        args, kwargs, values = list[Any](), dict[str, Any](), ChainMap[str, Any](given, extras)  # type: ignore[arg-type]
        for p in parameters:
            if p.kind is _P.VAR_POSITIONAL:
                args += [given[name] for name in given if name in spare]
                spare = []
            elif p.kind is _P.VAR_KEYWORD:
                kwargs |= {name: given[name] for name in spare}
                spare = []
            elif p.kind is _P.KEYWORD_ONLY and (p.name in values or p.default is not _P.empty):
                kwargs |= {p.name: values[p.name]} if p.name in values else {}
            elif p.name in values:
                args.append(values[p.name])
            elif p.kind is _P.KEYWORD_ONLY:
                raise lacks(self._op, self._kind, p.name, values)
            elif spare and (spare[0] in inputs or p.default is _P.empty):
                args.append(given[spare.pop(0)])
            elif p.default is not _P.empty:
                args.append(p.default)
            else:
                raise lacks(self._op, self._kind, p.name, values)
        return args, kwargs, spare
