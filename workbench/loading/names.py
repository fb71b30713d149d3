"""The names that import statements bind, and keeping a notebook's on the newest modules."""

import ast
import contextlib
import functools
import importlib.util
import linecache
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple


class Taken(NamedTuple):
    """One name in an import statement. `name` is empty unless it comes after `from`."""

    module: str
    name: str
    variable: str


@functools.lru_cache(maxsize=1024)
def imports_in(text: str | bytes, package: str = "") -> list[Taken]:
    found = []
    with contextlib.suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                found += [Taken(each.name, "", each.asname or "") for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                found += [Taken(module, each.name, each.asname or each.name) for each in node.names]
    return found


def main_imports() -> Iterator[tuple[dict[str, Any], Taken]]:
    """The imports in the notebook's cells or the script, with its globals."""
    namespace = vars(sys.modules["__main__"])
    texts = [*namespace.get("_ih", ()), "".join(linecache.getlines(namespace.get("__file__", "")))]
    return ((namespace, each) for text in texts if "import" in text for each in imports_in(text))


def rebind(old: dict[str, ModuleType]) -> None:
    """Point the names that the notebook imported at the new modules, unless it has rebound them."""
    for namespace, taken in list(main_imports()):
        before, now = old.get(taken.module), sys.modules.get(taken.module)
        if before is None or now is None or not taken.name:
            continue
        public = (name for name in vars(before) if not name.startswith("_"))
        pairs = [(n, n) for n in public] if taken.name == "*" else [(taken.name, taken.variable)]
        for name, variable in pairs:
            if name in vars(now) and namespace.get(variable, old) is vars(before).get(name):
                namespace[variable] = vars(now)[name]
    namespace = vars(sys.modules["__main__"])
    for variable, value in namespace.copy().items():
        if type(value) is ModuleType and old.get(value.__name__) is value:
            namespace[variable] = sys.modules.get(value.__name__, value)
