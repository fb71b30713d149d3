"""What a function's bytecode says about the names that it uses."""

import dis
import hashlib
import marshal
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from workbench.code.origins import Import

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Read(NamedTuple):
    """One use of a variable, such as `cfg.layers[0]`."""

    name: str
    is_global: bool
    #: An attribute is its name, and a constant index is in a tuple.
    steps: tuple[str | tuple[Any], ...]
    #: The attribute that the value is assigned to, as in `self.w = W`, if that is all its use.
    stored_as: str = ""


@dataclass
class Usage:
    """It covers the functions and classes nested in the code too."""

    #: Equal for code that differs only in comments, layout or position.
    digest: str = ""
    reads: dict[str, None] = field(default_factory=dict)
    assigns: set[str] = field(default_factory=set)
    assigns_cells: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    #: Variables that are used other than to take an attribute.
    used_whole: set[str] = field(default_factory=set)
    #: Each with the variable that it first binds.
    imports: dict[Import, str] = field(default_factory=dict)
    paths: dict[Read, None] = field(default_factory=dict)
    assigns_attributes: set[str] = field(default_factory=set)
    assigns_items: bool = False
    #: Its globals, attributes and string constants.
    mentions: set[str] = field(default_factory=set)


_USAGES: "weakref.WeakKeyDictionary[CodeType, Usage]" = weakref.WeakKeyDictionary()


def usage_of(code: CodeType) -> Usage:
    usage = _USAGES.get(code)
    if usage is None:
        usage = Usage()
        usage.digest = hashlib.sha256(_scan(code, usage)).hexdigest()
        _USAGES[code] = usage
    return usage


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and classes inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _follow(name: str, is_global: bool, after: list[dis.Instruction]) -> Read | None:
    """What the instructions after a load take from it. None if they only assign into it."""
    path: list[str | tuple[Any]] = []
    while after:
        first, second = after[0], after[min(1, len(after) - 1)]
        if first.opname in _ATTRIBUTE_LOADS:
            path.append(first.argval)
            after = after[1:]
        elif (first.opname, second.opname) == ("LOAD_CONST", "BINARY_SUBSCR"):
            path.append((first.argval,))
            after = after[2:]
        elif first.opname == "STORE_ATTR":
            return None
        else:
            break
    return Read(name, is_global, tuple(path), _stored_as(after))


def _stored_as(after: list[dis.Instruction]) -> str:
    """The attribute that the value on the stack goes to, as in `self.w, self.n = W, 0`."""
    depth, targets = 0, after  # How many values are above it.
    for at, step in enumerate(after):
        unpacks = [s.opname for s in after[at : at + 2]] == ["BUILD_TUPLE", "UNPACK_SEQUENCE"]
        if (step.opname == "SWAP" or unpacks) and step.argval > depth:
            targets = after[at + 1 + unpacks + 2 * (step.argval - 1 - depth) :]
            break
        depth += dis.stack_effect(step.opcode, step.arg, jump=False)
        if depth <= 0:
            break
    names = [step.opname for step in targets[:2]]
    stored = names[1:] == ["STORE_ATTR"] and names[0].startswith(("LOAD_FAST", "LOAD_DEREF"))
    return str(targets[1].argval) if stored and isinstance(targets[0].argval, str) else ""


def _scan(code: CodeType, usage: Usage) -> bytes:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        operation, name = step.opname, step.argval
        if operation in _GLOBAL_LOADS:
            usage.reads[name] = None
        elif operation in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            usage.assigns.add(name)
        elif operation in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars:
            usage.assigns_cells.add(name)
        elif operation in (*_ATTRIBUTE_LOADS, "IMPORT_FROM"):
            usage.attributes.add(name)
        elif operation == "STORE_ATTR":
            usage.assigns_attributes.add(name)
        elif operation == "STORE_SUBSCR":
            usage.assigns_items = True
        elif operation == "IMPORT_NAME":
            usage.imports[name, steps[at - 1].argval or (), steps[at - 2].argval] = next(
                (str(s.argval) for s in steps[at:] if s.opname.startswith("STORE_")), ""
            )
        loads_variable = operation in _GLOBAL_LOADS or operation.startswith(
            ("LOAD_DEREF", "LOAD_FAST")
        )
        if loads_variable and steps[at + 1].opname not in _ATTRIBUTE_LOADS:
            usage.used_whole.update(name if isinstance(name, tuple) else [name])
        if loads_variable:
            *others, last = name if isinstance(name, tuple) else [name]
            usage.paths |= {Read(other, False, ()): None for other in others}
            if read := _follow(last, operation in _GLOBAL_LOADS, steps[at + 1 : at + 40]):
                usage.paths[read] = None

    usage.mentions.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
    constants = [_scan(c, usage) if isinstance(c, CodeType) else c for c in code.co_consts]
    parts: tuple[Any, ...] = (
        (code.co_code, code.co_exceptiontable, code.co_flags, constants),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
    )
    return marshal.dumps(parts, 2)  # Later versions also record what is interned or shared.
