"""Pieces of the functions that stand for ops."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from workbench.saving.script import Script
from workbench.saving.values import joined
from workbench.schema.schema import Arity, Schema

_P = inspect.Parameter


class Text(str):
    """Python source that stands in for a value, while a rule's form says what goes where."""

    dtype = np.dtype("float32")

    def __repr__(self) -> str:
        return str(self)


def snake(name: str) -> str:
    return (
        re.sub(r"\W+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower().strip("_")
    )


def call(script: Script, function: str, args: Iterable[Any], kwargs: Mapping[str, Any] = {}) -> str:
    def spell(value: Any) -> str:
        if type(value) is list:
            return f"[{', '.join(map(spell, value))}]"
        return value if isinstance(value, Text) else script.spell(value, "default")

    return joined(
        f"{function}(", [*map(spell, args), *(f"{k}={spell(v)}" for k, v in kwargs.items())]
    )


def asking(
    script: Script, schema: Schema, form: Any, function: str, *leading: Text, spec: str = ""
) -> str:
    """Return the call of a NumPy op's rule or kernel. Each input goes through `spec`, if given."""
    inputs = (
        (p.arity is Arity.DYNAMIC, f"{spec}({p.name})" if spec else p.name) for p in schema.inputs
    )
    ports = [[Text("*" * is_list + each)] for is_list, each in inputs]
    attributes = [Text(each.name) for each in schema.attributes]
    return call(script, function, *form.call(lambda *a, **k: (a, k), ports, attributes, *leading))


def parameters(script: Script, signature: inspect.Signature) -> list[str]:
    """Return them as a `def` has them, with their defaults and no annotations."""
    found, before = [], None
    for p in signature.parameters.values():
        found += ["/"] * (before is _P.POSITIONAL_ONLY is not p.kind)
        found += ["*"] * (p.kind is _P.KEYWORD_ONLY and before not in (p.kind, _P.VAR_POSITIONAL))
        default = "" if p.default is p.empty else f"={script.spell(p.default, p.name)}"
        found.append(f"{_stars(p)}{p.name}{default}")
        before = p.kind
    return found + ["/"] * (before is _P.POSITIONAL_ONLY)


def _stars(p: inspect.Parameter) -> str:
    return {_P.VAR_POSITIONAL: "*", _P.VAR_KEYWORD: "**"}.get(p.kind, "")  # type: ignore[call-overload, no-any-return]


def passed_on(signature: inspect.Signature) -> list[Text]:
    """Return the arguments with which a function calls another of the same signature."""
    return [
        Text(f"{p.name}={p.name}" if p.kind is _P.KEYWORD_ONLY else f"{_stars(p)}{p.name}")
        for p in signature.parameters.values()
    ]


def definition(
    name: str, names: Iterable[str], body: Iterable[str], about: str | None = None
) -> str:
    words = (about or "").replace("\\", "\\\\").replace('"""', r"\"\"\"")
    docstring = (
        [f'"""{words}{chr(10) * (chr(10) in words or words.endswith(chr(34)))}"""'] if words else []
    )
    return f"{joined(f'def {name}(', names)}:\n" + textwrap.indent(
        "\n".join([*docstring, *body]), "    "
    )
