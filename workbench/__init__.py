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
    BuildError as BuildError,
    CallError as CallError,
    ContractError as ContractError,
    CrashError as CrashError,
    DefinitionError as DefinitionError,
    InUseError as InUseError,
    LoadError as LoadError,
    StaleError as StaleError,
    UnsupportedError as UnsupportedError,
    WorkbenchError as WorkbenchError,
)
from workbench.frontends import ipython as _ipython, wiring as _wiring

# Each is imported on first use, so that importing the package costs little more than NumPy does.
_MODULES = {
    **dict.fromkeys(("op", "load", "watch", "reload", "reset", "on_reset"), "live.shortcuts"),
    **dict.fromkeys(("to_torch", "to_jax", "to_onnx", "onnx_session"), "exports"),
    **dict.fromkeys(("from_torch", "from_jax"), "hosted.defining"),
    "capture": "hosted.capturing",
    "dashboard": "live.shortcuts",
    "record": "recording.recorder",
    "save": "saving.files",
    "simulate_cuda": "simulating.simulation",
    "playground": "views.playground",
    **dict.fromkeys(("debug", "Debugger"), "views.debugger.view"),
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
    "timeit": "timing.measuring",
    "trace": "graphs.graph",
}

_OF_CURRENT = ("registry", "holders", "bridge")

if _typing.TYPE_CHECKING:
    from workbench.checks.report import Report as Report
    from workbench.checks.running import check as check
    from workbench.exports import (
        onnx_session as onnx_session,
        to_jax as to_jax,
        to_onnx as to_onnx,
        to_torch as to_torch,
    )
    from workbench.graphs.graph import Graph as Graph, trace as trace
    from workbench.hosted.capturing import capture as capture
    from workbench.hosted.defining import from_jax as from_jax, from_torch as from_torch
    from workbench.kernels.cpp import build_kernel as build_kernel
    from workbench.live.bridge import Bridge as Bridge
    from workbench.live.holder import Holder as Holder
    from workbench.live.op import Op as Op
    from workbench.live.registry import Registry as Registry
    from workbench.live.revision import Revision as Revision
    from workbench.live.shortcuts import (
        dashboard as dashboard,
        load as load,
        on_reset as on_reset,
        op as op,
        reload as reload,
        reset as reset,
        watch as watch,
    )
    from workbench.live.source import Source as Source
    from workbench.live.workbench import Workbench as Workbench
    from workbench.recording.recorder import record as record
    from workbench.runtime.claims import Changes as Changes
    from workbench.saving.files import save as save
    from workbench.schema.spec import Spec as Spec
    from workbench.simulating.simulation import simulate_cuda as simulate_cuda
    from workbench.timing.measuring import timeit as timeit
    from workbench.views.debugger.view import Debugger as Debugger, debug as debug
    from workbench.views.playground import playground as playground

    registry: Registry
    holders: _typing.Mapping[str, Holder]
    bridge: Bridge
else:
    __all__ = sorted([*_MODULES, *_OF_CURRENT, *(n for n in globals() if n.endswith("Error"))])

    def __dir__() -> list[str]:
        return list(__all__)

    def __getattr__(name: str) -> object:
        if name in _OF_CURRENT:
            return getattr(_importlib.import_module("workbench.live.workbench").current(), name)
        if name in _MODULES:
            module = _importlib.import_module(f"workbench.{_MODULES[name]}")
            return globals().setdefault(name, getattr(module, name))
        hint = "" if name.startswith("_") else _errors.suggest(name, __all__)
        raise AttributeError(f"workbench has no attribute {name!r}.{hint}")


def load_ipython_extension(shell: object) -> None:
    """Accept `%load_ext workbench`, which does no more than `import workbench`."""
    _ipython.connect()


_wiring.install()
