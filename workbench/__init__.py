"""Write, run, edit and reload custom tensor ops without restarting.

`op`, `load`, `watch`, `reload`, `reset`, `on_reset`, `dashboard`, `registry`, `holders` and
`bridge` act on the current `Workbench`.
"""

import importlib as _importlib
import typing as _typing

try:
    _importlib.import_module("workbench._native")
except ModuleNotFoundError as _error:
    raise ImportError(
        f"The compiled part of workbench is not in {__path__[0]}. If that is a checkout, start "
        "Python from another folder, or use the checkout's own .venv, which `make test` sets up."
    ) from _error

from workbench import errors as _errors
from workbench.errors import (
    BuildError,
    CallError,
    ContractError,
    DefinitionError,
    InUseError,
    LoadError,
    StaleError,
    UnsupportedError,
    WorkbenchError,
)
from workbench.frontends import ipython as _ipython
from workbench.frontends import wiring as _wiring

# Each is imported on first use, so that importing the package costs little more than NumPy does.
_MODULES = {
    **dict.fromkeys(("op", "load", "watch", "reload", "reset", "on_reset"), "live.shortcuts"),
    **dict.fromkeys(("to_torch", "to_jax", "to_onnx", "onnx_session"), "exports"),
    "dashboard": "live.shortcuts",
    "playground": "views.playground",
    "Bridge": "live.bridge",
    "Changes": "runtime.claims",
    "Graph": "graphs.graph",
    "Holder": "live.holder",
    "Op": "live.op",
    "Registry": "live.registry",
    "Report": "checks.report",
    "Revision": "live.revision",
    "Source": "live.source",
    "Spec": "schema.spec",
    "Workbench": "live.workbench",
    "build_kernel": "kernels.cpp",
    "check": "checks.running",
    "timeit": "checks.timing",
    "trace": "graphs.graph",
}

__all__ = [
    "Bridge",
    "BuildError",
    "CallError",
    "Changes",
    "ContractError",
    "DefinitionError",
    "Graph",
    "Holder",
    "InUseError",
    "LoadError",
    "Op",
    "Registry",
    "Report",
    "Revision",
    "Source",
    "Spec",
    "StaleError",
    "UnsupportedError",
    "Workbench",
    "WorkbenchError",
    "bridge",
    "build_kernel",
    "check",
    "dashboard",
    "holders",
    "load",
    "on_reset",
    "onnx_session",
    "op",
    "playground",
    "registry",
    "reload",
    "reset",
    "timeit",
    "to_jax",
    "to_onnx",
    "to_torch",
    "trace",
    "watch",
]

if _typing.TYPE_CHECKING:
    from workbench.checks.report import Report
    from workbench.checks.running import check
    from workbench.checks.timing import timeit
    from workbench.exports import onnx_session, to_jax, to_onnx, to_torch
    from workbench.graphs.graph import Graph, trace
    from workbench.kernels.cpp import build_kernel
    from workbench.live.bridge import Bridge
    from workbench.live.holder import Holder
    from workbench.live.op import Op
    from workbench.live.registry import Registry
    from workbench.live.revision import Revision
    from workbench.live.shortcuts import dashboard, load, on_reset, op, reload, reset, watch
    from workbench.live.source import Source
    from workbench.live.workbench import Workbench
    from workbench.runtime.claims import Changes
    from workbench.schema.spec import Spec
    from workbench.views.playground import playground

    registry: Registry
    holders: _typing.Mapping[str, Holder]
    bridge: Bridge
else:

    def __getattr__(name: str) -> object:
        if name in ("registry", "holders", "bridge"):
            return getattr(_importlib.import_module("workbench.live.workbench").current(), name)
        if name in _MODULES:
            module = _importlib.import_module(f"workbench.{_MODULES[name]}")
            return globals().setdefault(name, getattr(module, name))
        hint = "" if name.startswith("_") else _errors.suggest(name, __all__)
        raise AttributeError(f"workbench has no attribute {name!r}.{hint}")


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: object) -> None:
    """Accept `%load_ext workbench`, which does no more than `import workbench`."""
    _ipython.connect()


_wiring.install()
