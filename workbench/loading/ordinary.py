"""Modules that were imported the ordinary way, from files that a source has loaded too."""

import contextlib
import os
import sys
import time
from types import ModuleType
from typing import Any

from workbench.code import origins
from workbench.loading.modules import Unit


def file_of(namespace: dict[str, Any]) -> str | None:
    """The real path of an ordinarily imported module of the user's."""
    path = namespace.get("__file__")
    if not isinstance(path, str) or origins.source_loader(namespace):
        return None
    return None if namespace.get("__name__") == "__main__" else os.path.realpath(path)


def mirror(units: list[Unit]) -> None:
    """Point the ordinary copies of these modules at the objects that the ops now use."""
    by_path = {unit.run.path: unit for unit in units if unit.text and not unit.failed}
    stems = {os.path.basename(unit.target.location).removesuffix(".py") for unit in units}
    for name, module in sys.modules.copy().items() if by_path else ():
        if name.rpartition(".")[2] not in stems or not isinstance(module, ModuleType):
            continue
        namespace = vars(module)
        if unit := by_path.get(file_of(namespace) or ""):
            fresh = vars(unit.module).copy()
            for key in {*namespace, *fresh}:
                if key.startswith("__") or isinstance(namespace.get(key), ModuleType):
                    continue
                if key in fresh:
                    namespace[key] = fresh[key]
                else:
                    namespace.pop(key, None)


def distrust_bytecode(namespace: dict[str, Any]) -> None:
    """Remove a `.pyc` that the next edit could leave valid: it knows only the second and size."""
    path, cached = file_of(namespace), namespace.get("__cached__")
    if path and isinstance(cached, str) and cached != path and not origins.is_installed(path):
        with contextlib.suppress(OSError):
            if time.time() - os.path.getmtime(path) < 2:
                os.unlink(cached)
