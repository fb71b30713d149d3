"""Telling whether some code can use Triton, or another package, without running it."""

import functools
import importlib.util
import itertools
import re
import sys
import weakref
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from workbench.code import wrappers
from workbench.code.bytecode import usage_of
from workbench.code.snapshot import Snapshot, contents

_NEVER = {"numpy", "torch", "jax", "jaxlib", "numba", "scipy", "workbench"}
_MOST_VISITED = 3000
_known: "weakref.WeakKeyDictionary[Snapshot, dict[int, tuple[Any, bool]]]" = (
    weakref.WeakKeyDictionary()
)


def uses_triton(code: Any, known: Snapshot) -> bool:
    """True if the code can launch a Triton kernel.

    `known` has read the data that the code reaches, or some of it.
    """
    if "torch" not in sys.modules:
        return False
    answers = _known.setdefault(known, {})
    if id(code) not in answers:
        answers[id(code)] = code, uses("triton", code, known)
    return answers[id(code)][1]


def uses(package: str, code: Any, known: Snapshot) -> bool:
    snapshot = Snapshot(known)
    snapshot.add("", code)
    usages = (usage_of(state.code) for state in snapshot.functions.values())
    imports = any(_may_import(package, name) for each in usages for name, _, _ in each.imports)
    return imports or _reaches(snapshot, package)


def _may_import(package: str, name: str) -> bool:
    """True if the module is the package's, or has yet to be imported and its source names that."""
    top, *inner = name.split(".")
    if (
        top == package
        or not top
        or name in sys.modules
        or top in (*_NEVER, *sys.stdlib_module_names)
    ):
        return top == package
    spec = None if top in sys.modules else importlib.util.find_spec(top)
    origin = getattr(sys.modules.get(top), "__file__", None) or getattr(spec, "origin", None) or ""
    place = Path(origin).parent.joinpath(*inner)
    files = [Path(origin)]
    if origin.endswith("__init__.py"):
        files = [place.with_suffix(".py"), *itertools.islice(place.rglob("*.py"), _MOST_VISITED)]
    pattern = re.compile(rf"^\s*(import|from) {package}\b".encode(), re.MULTILINE)
    return any(each.is_file() and pattern.search(each.read_bytes()) for each in files)


def _reaches(snapshot: Snapshot, package: str) -> bool:
    """True if the code can reach that package.

    The snapshot stops at installed code, so this goes on through that.
    """
    queue = [*snapshot.installed, *(state.function for state in snapshot.functions.values())]
    seen = set(map(id, queue))
    for value in queue:
        home = str(getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
        if package in (home, str(type(value).__module__).partition(".")[0]):
            return True
        if home not in _NEVER and home not in sys.stdlib_module_names:
            imports = usage_of(value.__code__).imports if type(value) is FunctionType else {}
            if any(_may_import(package, name) for name, _, level in imports if not level):
                return True
            new = [each for each in _used_by(value) if id(each) not in seen]
            seen.update(map(id, new))
            if len(queue) < _MOST_VISITED:
                queue += new
    return False


def _values_read(function: FunctionType) -> list[Any]:
    """Return the values of a function's closure and globals, followed through modules."""
    found = list(map(contents, function.__closure__ or ()))
    for read in (each for each in usage_of(function.__code__).paths if each.is_global):
        value = function.__globals__.get(read.name)
        for step in read.steps:
            value = vars(value).get(str(step)) if isinstance(value, ModuleType) else value
        found.append(value)
    return found


def _used_by(value: Any) -> list[Any]:
    if isinstance(value, type):
        members = [*vars(value).values(), *value.__bases__]
        return [getattr(each, "__func__", each) for each in members if _is_code(each)]
    if not isinstance(value, FunctionType):
        inner = [getattr(value, "__wrapped__", None), *wrappers.parts_of(value).values()]
        return list(filter(_is_code, inner))
    usage, found = usage_of(value.__code__), _values_read(value)
    for name, taken, _ in usage.imports:
        names = getattr(sys.modules.get(name), "__dict__", {})
        found += [names.get(each) for each in taken or usage.attributes]
    return list(filter(_is_code, found))


def _is_code(value: Any) -> bool:
    from_triton = str(type(value).__module__).startswith("triton.runtime")
    return from_triton or callable(value) or isinstance(value, classmethod)


def interpreted(function: Any) -> Any:
    """Return the function, with the Triton kernels that it launches on CPU tensors interpreted."""
    from workbench.interpreter import scope

    return functools.partial(scope.call, function)
