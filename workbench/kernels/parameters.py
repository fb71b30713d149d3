"""Reading a C++ kernel's parameter list, and holding it to the op's schema.

The compiler would find a mismatch too, but would explain it in terms of templates.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from workbench.errors import BuildError
from workbench.kernels.texts import code_only
from workbench.schema.schema import Arity, Attribute, Input, Port, Schema

_KERNEL = re.compile(
    r"(?:template\s*<(?P<template>[^;{}]*?)>\s*)?(?:\b(?:static|inline)\s+)*"
    r"\b(?:void|auto|int|int32_t|int64_t|long)\s+(?P<name>kernel|backward)\s*\((?P<parameters>[^;{}]*?)\)[\w\s>-]*\{"
)
_ARRAY = re.compile(r"\b(In|Out|InOut)\s*<\s*((?:[^<>]|<[^<>]*>)+?)\s*>")
_CPP_TYPES = {
    "int": "int64_t",
    "float": "double",
    "bool": "bool",
    "str": "const char*",
    "dtype": "const char*",
}


class Parameter(NamedTuple):
    text: str
    name: str
    #: "In" or "Out" for an array, with its element type. Else both are empty.
    access: str
    element: str
    is_list: bool

    @property
    def is_integral(self) -> bool:
        return bool(re.match(r"(const )?(std::)?(u?int\w*|long|size_t|unsigned|bool) ", self.text))

    def takes(self, value: object) -> bool:
        """False if it surely cannot hold an attribute's value. The kernel checks the rest."""
        if value is None:
            return bool(self.access) or "optional" in self.text
        return not (self.is_integral and isinstance(value, float | str | list | tuple))


class Prototype(NamedTuple):
    function: str
    #: The template's parameters, each with whether it has a default.
    template: dict[str, bool]
    has_block: bool
    inputs: list[Parameter]
    #: Empty if the op only writes to its inputs.
    outputs: list[Parameter]
    attributes: list[Parameter]

    @property
    def names(self) -> list[str]:
        given = [*self.inputs, *self.outputs, *self.attributes]
        return ([""] if self.has_block else []) + [parameter.name for parameter in given]


def read_prototype(text: str, schema: Schema, function: str = "kernel") -> Prototype:
    def refuse(problem: str) -> NoReturn:
        raise BuildError(f"[{schema.name}] {problem} Write:\n{_expected(schema)}")

    if (whole := as_written(text, function)) is None:
        refuse(
            f"the C++ source must define one function named `{function}` that returns void or int."
        )
    parameters, has_block = whole.inputs, whole.has_block

    outputs = list(schema.outputs)
    without_outputs = len(schema.inputs) + len(schema.attributes)
    if (
        len(parameters) == without_outputs
        and schema.mutates
        and len(outputs) <= len(schema.mutates)
    ):
        outputs = []
    wanted: list[Port | Attribute] = [*schema.inputs, *outputs, *schema.attributes]
    if len(parameters) != len(wanted):
        groups: dict[str, Sequence[Port | Attribute]] = {
            "inputs": schema.inputs,
            "outputs": outputs,
            "attributes": schema.attributes,
        }
        told = [f"the {k} ({', '.join(p.name for p in v)})" for k, v in groups.items() if v]
        refuse(
            f"the C++ kernel has {len(parameters)} parameters, but the op needs {len(wanted)}: "
            f"{', then '.join(told)}."
        )
    for parameter, declared in zip(parameters, wanted, strict=True):
        if problem := _misfit(parameter, declared):
            refuse(f"{problem}, but its C++ parameter is `{parameter.text}`.")

    inputs, rest = parameters[: len(schema.inputs)], parameters[len(schema.inputs) :]
    results, attributes = rest[: len(outputs)], rest[len(outputs) :]
    for given, names in (
        (inputs, schema.inputs),
        (results, outputs),
        (attributes, schema.attributes),
    ):
        order, theirs = [p.name for p in names], [p.name for p in given]
        if order != theirs and sorted(order) == sorted(theirs):
            refuse(
                f"the op has ({', '.join(order)}), but the C++ kernel has them in another order."
            )
    return Prototype(whole.function, whole.template, has_block, inputs, results, attributes)


def as_written(text: str, function: str = "kernel") -> Prototype | None:
    """With all of its parameters as inputs. A backward may be named `kernel` too."""
    every = list(_KERNEL.finditer(code_only(text)))
    found = [m for m in every if m["name"] == function] or [
        m for m in every if m["name"] == "kernel"
    ]
    found = [match for match in found if match["template"] != ""] or found
    if len(found) != 1:
        return None
    parts = _split(found[0]["template"] or "")
    template = {part.partition("=")[0].split()[-1]: "=" in part for part in parts}
    parameters = [_parameter(part) for part in _split(found[0]["parameters"])]
    has_block = bool(parameters) and re.search(r"\bBlock\b", parameters[0].text) is not None
    return Prototype(found[0]["name"], template, has_block, parameters[has_block:], [], [])


def _split(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [" ".join(part.split()) for part in parts if part.strip() not in ("", "void")]


def _parameter(text: str) -> Parameter:
    array = _ARRAY.search(text)
    name = re.search(r"[\s&*>](\w+)$", text.partition("=")[0].strip())
    return Parameter(
        text,
        name[1] if name else "",
        array[1].replace("InOut", "Out") if array else "",
        array[2] if array else "",
        re.search(r"\b(List|vector)\s*<", text) is not None,
    )


def _misfit(parameter: Parameter, declared: Port | Attribute) -> str:
    if isinstance(declared, Attribute):
        kind, role = declared.type.text, f"attribute {declared.name!r}"
        if parameter.access and kind and "array" not in kind:
            return f"{role} is {kind}"
        is_list = kind.startswith(("list", "tuple", "Sequence")) and "|" not in kind
        textual = re.search(r"char|string", parameter.text) is not None
        fits = {
            "float": not (parameter.is_integral or textual or parameter.is_list),
            "int": not (textual or parameter.is_list),
            "bool": not (textual or parameter.is_list),
            "str": textual and not parameter.is_list,
        }
        return "" if fits.get(kind, parameter.is_list or not is_list) else f"{role} is {kind}"
    is_input = isinstance(declared, Input)
    role = f"{'input' if is_input else 'output'} {declared.name!r}"
    access = "Out" if declared.mutated or not is_input else "In"
    if parameter.access != access:
        why = "is mutated" if declared.mutated else "is read-only" if is_input else "is written to"
        return f"{role} {why}, so it is a wb::{access}"
    if parameter.is_list != (declared.arity is Arity.DYNAMIC):
        return f"{role} is {'one array' if parameter.is_list else 'a list of arrays'}"
    return ""


def _expected(schema: Schema) -> str:
    def array(port: Port, access: str) -> str:
        kind = f"wb::{'Out' if port.mutated else access}<T>"
        return f"{f'wb::List<{kind}>' if port.arity is Arity.DYNAMIC else kind} {port.name}"

    def attribute(declared: Attribute) -> str:
        kind = declared.type.text or type(declared.default).__name__
        scalar = next(
            (_CPP_TYPES[w] for w in re.findall(r"\w+", kind) if w in _CPP_TYPES), "double"
        )
        is_list = kind.startswith(("list", "tuple", "Sequence"))
        return f"{f'wb::List<{scalar}>' if is_list else scalar} {declared.name}"

    parameters = [
        *(array(port, "In") for port in schema.inputs),
        *(array(port, "Out") for port in schema.outputs if port.arity is not Arity.OPTIONAL),
        *map(attribute, schema.attributes),
    ]
    return f"    template <class T>\n    void kernel({', '.join(parameters)})"
