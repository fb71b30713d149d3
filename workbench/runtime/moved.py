"""What earlier releases wrote into pickles, in today's terms."""

import sys
from types import ModuleType
from typing import Any


def _from_launches(name: str) -> Any:
    if name.startswith("_"):  # Some tools look into every module.
        raise AttributeError(name)
    from workbench.kernels import launches

    return getattr(launches, name)


def install() -> None:
    """Let pickle find the modules that have moved."""
    for path in ("workbench.live.native", "workbench.runtime.launches"):
        sys.modules[path] = module = ModuleType(path)
        vars(module)["__getattr__"] = _from_launches
