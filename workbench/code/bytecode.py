"""What a function's bytecode says about the names that it uses."""

import dis
import hashlib
import marshal
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from workbench.code.origins import Import

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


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
        elif operation == "IMPORT_NAME":
            usage.imports[name, steps[at - 1].argval or (), steps[at - 2].argval] = next(
                (str(s.argval) for s in steps[at:] if s.opname.startswith("STORE_")), ""
            )
        loads_variable = operation in _GLOBAL_LOADS or operation.startswith(
            ("LOAD_DEREF", "LOAD_FAST")
        )
        if loads_variable and steps[at + 1].opname not in _ATTRIBUTE_LOADS:
            usage.used_whole.update(name if isinstance(name, tuple) else [name])

    constants = [_scan(c, usage) if isinstance(c, CodeType) else c for c in code.co_consts]
    parts: tuple[Any, ...] = (
        (code.co_code, code.co_exceptiontable, code.co_flags, constants),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
    )
    return marshal.dumps(parts, 2)  # Later versions also record what is interned or shared.
