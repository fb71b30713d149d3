"""Reading TTIR from its text."""

import linecache
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.code import origins
from workbench.code.listing import is_cell
from workbench.errors import UnsupportedError
from workbench.schema.dtypes import as_dtype

_VALUE = re.compile(r"%[\w$.#-]+")
_NOISE = re.compile(r'"(?:\\.|[^"\\])*"|#loc\d*')
_OPERATION = re.compile(r'(?:(%[^=]*?) = )?"?([\w.]+)"?(.*)')
_DTYPES = {
    **{f"{u}i{bits}": f"int{bits}" for u in ("", "u", "s") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "i1": "bool",
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
}


class Type(NamedTuple):
    """For a pointer or a descriptor, the dtype is that of what it points to."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_pointer: bool

    @staticmethod
    def of(text: str) -> "Type":
        found = re.search(r"((?:\d+x)*)(?:!tt\.ptr<)*([a-z]+\d\w*)", text.partition("<")[2] or text)
        if not found or found[2] not in _DTYPES:
            raise UnsupportedError(f"Triton's type {text} cannot be computed without a GPU.")
        shape = tuple(map(int, found[1].split("x")[:-1]))
        return Type(shape, as_dtype(_DTYPES[found[2]]), "!tt.ptr" in text)


class Line(NamedTuple):
    file: str = ""
    number: int = 0

    def __str__(self) -> str:
        place = f"line {self.number} of its cell"
        place = place if is_cell(self.file) else f"{os.path.basename(self.file)}:{self.number}"
        return f"{place}:\n    {linecache.getline(self.file, self.number).strip()}"


@dataclass(eq=False)
class Operation:
    name: str
    results: list[str]
    #: All that follows its name on its first line.
    text: str
    #: In the order of the text. For a loop, the names that it binds are among them.
    operands: list[str]
    regions: "list[list[Block]]" = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    line: Line = field(default_factory=Line)

    def attribute(self, name: str, default: str = "") -> str:
        found = re.search(rf'\b{name} = "?(array<[^>]*>|[-\w]+)', self.text)
        return found[1] if found else default

    def inside(self) -> "Iterator[Operation]":
        """Each comes after those inside it, and it comes last itself."""
        for block in (block for region in self.regions for block in region):
            for operation in block.operations:
                yield from operation.inside()
        yield self


@dataclass
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


def values_in(text: str) -> list[str]:
    return _VALUE.findall(_NOISE.sub("", text))


def parse(text: str, types: Sequence[str]) -> Operation:
    """The module. `types` are those of all results, in the order of `Operation.inside`."""
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)", text, re.MULTILINE))
    stack = [Operation("", [], "", [], [[Block()]])]
    for line in filter(None, map(str.strip, text.split("\n"))):
        if line.startswith("#"):
            continue
        if line.startswith("^"):
            region, block = stack[-1].regions[-1], Block(re.split("[(:]", line)[0], values_in(line))
            region[:] = [*region, block] if region[-1].operations else [*region[:-1], block]
            continue
        if line.startswith("}"):
            operation = stack.pop()
        else:
            operation = _operation(line)
            stack[-1].regions[-1][-1].operations.append(operation)
        if line.endswith("{"):
            operation.regions.append([Block()])
            stack.append(operation)
        elif place := re.search(r"loc\((#loc\d*)\)$", line):
            operation.line = _line(aliases, place[1])
    (module,), rest = stack[0].regions[0][0].operations, iter(types)
    for operation in module.inside():
        operation.types = [Type.of(next(rest)) for _ in operation.results]
    return module


def _operation(line: str) -> Operation:
    match = _OPERATION.fullmatch(line)
    assert match, line
    results: list[str] = []
    for name, count in re.findall(r"(%[\w$.-]+)(?::(\d+))?", match[1] or ""):
        results += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return Operation(match[2], results, match[3], values_in(match[3]))


def _line(aliases: dict[str, str], alias: str) -> Line:
    """The innermost that is not in Triton itself."""
    text = aliases[alias]
    while "#loc" in text:
        text = re.sub(r"#loc\d*", lambda match: aliases[match[0]], text)
    for escaped, number in re.findall(r'"([^"]*)":(\d+):', text):
        data = re.sub(rb"\\([0-9A-F]{2})", lambda m: bytes([int(m[1], 16)]), escaped.encode())
        file = os.fsdecode(data)
        if not (f"{os.sep}triton{os.sep}language{os.sep}" in file and origins.is_installed(file)):
            return Line(file, int(number))
    return Line()
