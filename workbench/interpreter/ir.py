"""Reading TTIR, in MLIR's generic form, into typed operations and attributes."""

import functools
import linecache
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.code.listing import is_cell

_HEAD = re.compile(r'(?:(%.*?) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|->|[<>()\[\]{},]')
_TYPE = re.compile(r"(tensor<)?((?:\d+x)*)(!tt\.ptr<|!tt\.tensordesc<)?(.*)")


class Type(NamedTuple):
    shape: tuple[int, ...]
    #: Such as "i32" or "bf16", or else "ptr", "block" for a block pointer, or "descriptor".
    element: str
    #: For those three, the element that it points to. A descriptor's may begin with "u".
    pointee: str = ""


class Line(NamedTuple):
    file: str = ""
    number: int = 0

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        place = f"line {self.number} of its cell"
        place = place if is_cell(self.file) else f"{os.path.basename(self.file)}:{self.number}"
        return f"{place}:\n    {self.source}"


@dataclass(eq=False, slots=True)
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    #: The labels of the blocks that it may go to.
    successors: list[str]
    #: Integers, booleans, strings and tuples of integers. Anything else is kept as its text.
    attributes: Mapping[str, Any]
    regions: "list[list[Block]]" = field(default_factory=list)
    types: tuple[Type, ...] = ()
    operand_types: tuple[Type, ...] = ()
    #: It has no file if it is in Triton's own library.
    line: Line = field(default_factory=Line)

    def inside(self) -> "Iterator[Operation]":
        """Yield the operations inside it, and then itself."""
        for block in (block for region in self.regions for block in region):
            for operation in block.operations:
                yield from operation.inside()
        yield self


@dataclass(slots=True)
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


def parse(text: str) -> dict[str, Operation]:
    """Return the module's functions by name. The kernel is the first."""
    lines = _Lines(dict(re.findall(r"^(#loc\d*) = (.*)", text, re.MULTILINE)))
    stack = [Operation("", [], [], [], {}, [[Block()]])]
    for row in filter(None, map(str.strip, text.split("\n"))):
        if row[0] == "^":
            region = stack[-1].regions[-1]
            region[:] = [*(region if region[-1].operations else region[:-1]), _block(row)]
        elif row == "}, {":
            stack[-1].regions.append([Block()])
        elif row[0] == "}":
            _finish(stack.pop(), row[2:], lines)
        elif row[0] != "#":
            operation, rest = _operation(row)
            stack[-1].regions[-1][-1].operations.append(operation)
            if rest.endswith("({"):
                operation.attributes = _attributes(rest[:-2])
                operation.regions.append([Block()])
                stack.append(operation)
            else:
                _finish(operation, rest, lines)
    (module,) = stack[0].regions[0][0].operations
    return {each.attributes["sym_name"]: each for each in module.regions[0][0].operations}


def _operation(row: str) -> tuple[Operation, str]:
    match = _HEAD.fullmatch(row)
    assert match, row
    results: list[str] = []
    for name, _, count in (each.partition(":") for each in _names(match[1])):
        results += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return Operation(match[2], results, _names(match[3]), _names(match[4]), {}), match[5]


def _names(listed: str | None) -> list[str]:
    return listed.split(", ") if listed else []


def _finish(operation: Operation, rest: str, lines: "_Lines") -> None:
    rest, _, place = rest.rpartition(" loc(")
    rest, _, results = rest.rpartition(" -> ")
    operation.types, operation.line = _types(results), lines[place[:-1]]
    rest, _, operands = rest.rpartition(" : (")
    operation.operand_types = _types(f"({operands}")
    operation.attributes = {**operation.attributes, **_attributes(rest)}


def _block(row: str) -> Block:
    label, _, rest = row.partition("  //")[0].removesuffix(":").partition("(")
    pairs = [each.partition(" loc(")[0].partition(": ") for each in _split(rest[:-1])]
    return Block(label, [name for name, _, _ in pairs], [_type(kind) for _, _, kind in pairs])


def _split(text: str) -> list[str]:
    """Split at the commas that are outside all brackets and strings."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "<([{") - (token[0] in ">)]}")
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()] if text.strip() else []


@functools.lru_cache(maxsize=4096)
def _types(text: str) -> tuple[Type, ...]:
    return tuple(map(_type, _split(text[1:-1] if text[0] == "(" else text)))


def _type(text: str) -> Type:
    match = _TYPE.match(text)
    assert match, text
    shape = tuple(map(int, match[2].split("x")[:-1]))
    if not match[3]:
        return Type(shape, re.split(r"\W", match[4])[0])
    inner = _type(match[4])
    if "desc" in match[3] or inner.shape:
        kind = "descriptor" if "desc" in match[3] else "block"
        return Type(inner.shape, kind, inner.element.removeprefix("s"))
    return Type(shape, "ptr", inner.element)


@functools.lru_cache(maxsize=4096)
def _attributes(text: str) -> Mapping[str, Any]:
    """Read the properties and the attributes, which are both optional: `<{...}> {...}`."""
    text = text.strip()
    text = text[2:].replace("}> {", ", ").removesuffix(">") if text[:1] == "<" else text[1:]
    pairs = (each.partition(" = ") for each in _split(text[:-1]))
    return {name: _value(value) if value else True for name, _, value in pairs}


def _value(text: str) -> Any:
    if text.startswith(('"', "@")):
        return _unescaped(text.removeprefix("@").strip('"'))
    if text.startswith("array<"):
        return tuple(map(int, re.findall(r" (-?\d+)", text)))
    literal = text.partition(" : ")[0]
    literal = literal[6:-1] if literal.startswith("dense<") else literal
    if re.fullmatch(r"\[[-\d, ]*\]", literal):
        return tuple(map(int, _split(literal[1:-1])))
    if re.fullmatch(r"-?\d+", literal):
        return int(literal)
    return {"true": True, "false": False}.get(literal, literal)


def _unescaped(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes.fromhex(match[1].decode())

    return os.fsdecode(re.sub(rb"\\(\\|[0-9A-F]{2})", byte, text.encode()))


class _Lines(dict[str, Line]):
    """The line that each of a module's locations stands for."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self._aliases = aliases

    def __missing__(self, place: str) -> Line:
        text = self._aliases.get(place, place)
        if found := re.search(r'"([^"]*)":(\d+):', text):
            file = _unescaped(found[1])
            is_library = f"{os.sep}triton{os.sep}language{os.sep}" in file
            line = Line() if is_library else Line(file, int(found[2]))
        else:
            inner = re.search(r"#loc\d*", text)
            line = self[inner[0]] if inner else Line()
        return self.setdefault(place, line)
