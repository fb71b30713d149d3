"""What earlier releases wrote into pickles, in today's terms."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

#: By a module's old name, the one that has its contents now.
_HOMES = {
    "workbench.live.native": "workbench.kernels.launches",
    "workbench.runtime.launches": "workbench.kernels.launches",
    "workbench.checks.timing": "workbench.timing.measuring",
}


def _find(home: str, name: str) -> Any:
    if name.startswith("_"):  # Some tools look into every module.
        raise AttributeError(name)
    return getattr(importlib.import_module(home), name)


def install() -> None:
    """Let pickle find the modules that have moved."""
    for path, home in _HOMES.items():
        sys.modules[path] = module = ModuleType(path)
        vars(module)["__getattr__"] = functools.partial(_find, home)
