"""The source text of a revision, as it was when the revision was made."""

import ast
import inspect
import os
import textwrap
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from workbench.code.bytecode import usage_of
from workbench.code.snapshot import MISSING, FunctionState, Snapshot


def spell_value(value: Any) -> str:
    """A short text for a value, with no address in it."""
    if isinstance(value, np.ndarray):
        return f"<{value.dtype} {value.shape}>"
    if hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic):
        return f"<{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}>"
    if isinstance(value, np.dtype):
        return value.name
    if type(value) in (list, tuple) and len(value) <= 16:
        if any(isinstance(item, list | tuple) and len(item) > 8 for item in value):
            return f"<{type(value).__name__}>"
        items = ", ".join(map(spell_value, value))
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    if value is None or isinstance(value, float | complex | str | np.generic):
        return textwrap.shorten(repr(value), 200)
    if isinstance(value, int) and value.bit_length() < 200:
        return repr(value)
    return value.__name__ if isinstance(value, type | FunctionType) else f"<{type(value).__name__}>"


def is_cell(filename: str) -> bool:
    return filename.startswith("<ipython") or any(
        f"{os.sep}{start}" in filename for start in ("ipykernel_", "__marimo__cell_")
    )


def locate(snapshot: Snapshot, code: Any, *, with_line: bool = False) -> str:
    """Where a function or class is written: a file's base name and line, or "a cell"."""
    state = _state_of(snapshot, code)
    if state is None:
        return "installed code"
    filename, lines = snapshot.texts[id(state.code)]
    node = _node(snapshot, code)
    number = node.lineno if node else state.code.co_firstlineno
    if is_cell(filename):
        place = f"line {number} of its cell" if with_line else "a cell"
    else:
        place = f"{os.path.basename(filename)}:{number}"
    quote = with_line and number <= len(lines)
    return f"{place}:\n    {lines[number - 1].strip()}" if quote else place


def excerpt(snapshot: Snapshot, code: Any) -> str:
    """The statement that defines a function or class, with its decorators."""
    state, node = _state_of(snapshot, code), _node(snapshot, code)
    if state is None or node is None:
        return ""
    lines = snapshot.texts[id(state.code)][1]
    return textwrap.dedent("".join(lines[_first_line(node) - 1 : node.end_lineno])).rstrip()


def listing(snapshot: Snapshot) -> str:
    """The constants that the revision uses, then its kernel, rules and helpers."""
    constants = {
        _spell_constant(snapshot, binding.name, binding.value): None
        for binding in snapshot.bindings()
        if not any(binding.place is vars(each) for each, _ in snapshot.objects.values())
        if not (binding.value is MISSING or isinstance(binding.value, ModuleType))
        and not (callable(binding.value) or hasattr(type(binding.value), "__get__"))
    }
    classes = [excerpt(snapshot, cls) for cls, _ in snapshot.classes.values()]
    functions = [
        excerpt(snapshot, state.function)
        or f"# {state.function.__name__}: no source, code {usage_of(state.code).digest[:8]}"
        for state in snapshot.functions.values()
        if state.users and not _is_method(snapshot, state)
    ]
    blocks = dict.fromkeys(["\n".join(sorted(constants)), *classes, *functions])
    return "\n\n".join(filter(None, blocks)) + "\n"


def _spell_constant(snapshot: Snapshot, name: str, value: Any) -> str:
    text, digest = spell_value(value), snapshot.data_digest(value)
    summarised = "<" in text and not isinstance(value, str) and not digest.startswith("at ")
    return f"{name} = {text}" + (f"  # contents {digest[:8]}" if summarised else "")


def _is_method(snapshot: Snapshot, state: FunctionState) -> bool:
    owner = state.function.__qualname__.rpartition(".")[0]
    return any(cls.__qualname__ == owner for cls, _ in snapshot.classes.values())


def _written(snapshot: Snapshot, code: Any) -> Any:
    """For a module its class, and for a custom op its function."""
    if id(code) in snapshot.objects:
        return next(iter(snapshot.objects[id(code)][1].values()))
    return type(code) if id(type(code)) in snapshot.classes else code


def _state_of(snapshot: Snapshot, code: Any) -> FunctionState | None:
    """The function's state, or that of a method written in the class."""
    code = _written(snapshot, code)
    members = snapshot.classes[id(code)][1].values() if id(code) in snapshot.classes else [code]
    for member in members:
        function = inspect.unwrap(getattr(member, "__func__", member))
        state = snapshot.functions.get(id(function))
        if state and state.users and (member is code or snapshot.texts[id(state.code)][1]):
            return state
    return None


def _node(snapshot: Snapshot, code: Any) -> ast.stmt | None:
    state = _state_of(snapshot, code)
    if state is None:
        return None
    line, code = state.code.co_firstlineno, _written(snapshot, code)
    around = [
        node
        for node in _statements(snapshot.texts[id(state.code)][1]).get(line, [])
        if isinstance(node, ast.ClassDef) or not isinstance(code, type)
    ]
    starting = [node for node in around if _first_line(node) == line]
    return starting[0] if starting else around[-1] if around else None


_MOST_PARSED = 16
#: By the id of a file's lines, which are kept for that. Its ops are listed one after another.
_PARSED: dict[int, tuple[list[str], dict[int, list[ast.stmt]]]] = {}


def _statements(lines: list[str]) -> dict[int, list[ast.stmt]]:
    """By line, the statements around it, outermost first."""
    if known := _PARSED.get(id(lines)):
        return known[1]
    around: dict[int, list[ast.stmt]] = {}
    try:
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, ast.stmt):
                for line in range(_first_line(node), (node.end_lineno or 0) + 1):
                    around.setdefault(line, []).append(node)
    except (SyntaxError, ValueError):
        pass
    except SystemError:  # In early releases of Python 3.11, another thread's parse upsets this one.
        return _statements(lines)
    for oldest in list(_PARSED)[:-_MOST_PARSED]:
        _PARSED.pop(oldest, None)
    _PARSED[id(lines)] = lines, around
    return around


def _first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(d.lineno for d in getattr(node, "decorator_list", ()))])
