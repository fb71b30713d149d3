"""Write, run, edit and reload custom tensor ops without restarting.

`op`, `load`, `watch`, `reload`, `reset`, `on_reset`, `registry`, `holders` and `bridge` act on
the current `Workbench`.
"""

import functools as _functools
import importlib as _importlib
import importlib.util as _util
import inspect as _inspect
import typing as _typing

if _util.find_spec("workbench._native") is None:
    raise ImportError(
        f"The compiled part of workbench is not in {__path__[0]}. If that is a checkout, start "
        "Python from another folder, or use the checkout's own .venv, which `make test` sets up."
    )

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
from workbench.live import workbench as _workbench
from workbench.live.bridge import Bridge
from workbench.live.holder import Holder
from workbench.live.op import Op
from workbench.live.registry import Registry
from workbench.live.revision import Revision
from workbench.live.source import Source
from workbench.live.workbench import Workbench
from workbench.runtime.cells import notebook as _notebook
from workbench.runtime.claims import Changes
from workbench.schema.spec import Spec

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
    "Revision",
    "Source",
    "Spec",
    "StaleError",
    "UnsupportedError",
    "Workbench",
    "WorkbenchError",
    "bridge",
    "build_kernel",
    "holders",
    "load",
    "on_reset",
    "op",
    "registry",
    "reload",
    "reset",
    "timeit",
    "trace",
    "watch",
]

_T = _typing.TypeVar("_T", bound=_typing.Callable[..., _typing.Any])


def _on_current(method: _T) -> _T:
    """A function that calls that method of whichever workbench is current at the time."""
    name = method.__name__

    @_functools.wraps(getattr(Workbench, name))
    def function(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        return getattr(_workbench.current(), name)(*args, **kwargs)

    function.__module__, function.__qualname__ = __name__, name
    vars(function)["__signature__"] = _inspect.signature(method)
    return _typing.cast(_T, function)


op = _on_current(_workbench.current().op)
load = _on_current(_workbench.current().load)
watch = _on_current(_workbench.current().watch)
reload = _on_current(_workbench.current().reload)
reset = _on_current(_workbench.current().reset)
on_reset = _on_current(_workbench.current().on_reset)

registry: Registry
holders: _typing.Mapping[str, Holder]
bridge: Bridge

# These are imported on first use, to keep `import workbench` quick.
_LAZY = {
    "Graph": "graphs.graph",
    "build_kernel": "kernels.cpp",
    "timeit": "checks.timing",
    "trace": "graphs.graph",
}

if _typing.TYPE_CHECKING:
    from workbench.checks.timing import timeit
    from workbench.graphs.graph import Graph, trace
    from workbench.kernels.cpp import build_kernel
else:

    def __getattr__(name: str) -> object:
        if name in _LAZY:
            return getattr(_importlib.import_module(f"workbench.{_LAZY[name]}"), name)
        if name in ("registry", "holders", "bridge"):
            return getattr(_workbench.current(), name)
        hint = "" if name.startswith("_") else _errors.suggest(name, __all__)
        raise AttributeError(f"workbench has no attribute {name!r}.{hint}")


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: object) -> None:
    """Accept `%load_ext workbench`, which does no more than `import workbench`."""
    _ipython.connect()


_notebook.connect = _ipython.connect
_ipython.connect()
