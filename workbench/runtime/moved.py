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


def attachments_of(record: dict[str, Any]) -> list[tuple[Any, int]]:
    """The values and their orders. Format 1 kept the C++ kernel among the rules."""
    from workbench.runtime.attachments import Rule

    return [
        (
            code if kind == "cpp" else Rule(kind, code),
            0 if kind in record.get("outdated", ()) else 1,
        )
        for kind, code in record["rules"].items()
    ]
