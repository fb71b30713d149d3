"""CANN Graph Engine's Python plugins. Importing this makes `ge` importable."""

import sys
from types import ModuleType

from workbench.dialects.ge import custom_op, graph, runtime
from workbench.dialects.ge.custom_op import proto
from workbench.dialects.ge.graph import types

__all__: list[str] = []

if "ge" in sys.modules:
    raise ImportError(
        "Another `ge` has been imported. Use the workbench's in a process of its own."
    )

_ge = ModuleType("ge", "The workbench's stand-in for CANN Graph Engine.")
vars(_ge).update(custom_op=custom_op, graph=graph, runtime=runtime, __path__=[])
sys.modules["ge"] = _ge
for _module in (custom_op, proto, graph, types, runtime):
    sys.modules[_module.__name__.removeprefix("workbench.dialects.")] = _module
