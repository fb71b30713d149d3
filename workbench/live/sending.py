"""Sending a source's functions and classes to other processes, where no import can find them."""

import functools
import hashlib
import sys
from types import FunctionType
from typing import Any

from workbench import errors
from workbench.code.origins import display_path
from workbench.loading.modules import Unit
from workbench.runtime import extensions


@functools.cache
def install() -> None:
    """Teach the pickler of `multiprocessing`, which pools and `DataLoader` use."""
    from multiprocessing.reduction import ForkingPickler

    before = getattr(ForkingPickler, "reducer_override", lambda *_: NotImplemented)
    ForkingPickler.reducer_override = lambda self, value: _reduce(value) or before(self, value)  # type: ignore[method-assign]


def _reduce(value: Any) -> tuple[Any, ...] | None:
    if not isinstance(value, FunctionType | type):
        return None
    unit = getattr(sys.modules.get(value.__module__), "__loader__", None)
    if not (isinstance(unit, Unit) and unit.text) or _find(unit, value.__qualname__) is None:
        return None
    return receive, (unit.run.path, unit.text.version_name, _digest(unit), value.__qualname__)


def receive(path: str, version: str, digest: bytes, name: str) -> Any:
    import multiprocessing

    loaders = (vars(m).get("__loader__") for key, m in sys.modules.copy().items() if "@" in key)
    for unit in (each for each in loaders if isinstance(each, Unit) and each.run.path == path):
        inherited = unit.text and unit.text.version_name == version and path not in _loaded()
        if inherited or multiprocessing.parent_process() is None:
            return _find(unit, name)
    bench = _bench()
    bench._follower.homes.refresh(bench._loader.sources)
    state = bench._loader.source_for(path)
    if not (state.loaded and state.is_current()):
        state = bench.load(path)._state
    unit = next(each for each in state.generation.units.values() if each.run.path == path)
    if _digest(unit) != digest:
        errors.warn(
            f"{display_path(path)} was edited after it was loaded, and this worker runs the newer "
            "text. Call wb.reload()."
        )
    return _find(unit, name)


@functools.cache
def _bench() -> Any:
    return extensions.makers["workbench"]()


def _loaded() -> set[str]:
    """The files that this process has loaded for what it received."""
    return {path for source in _bench()._loader.sources for path in source.paths}


def _digest(unit: Unit) -> bytes:
    return hashlib.sha256(unit.data if isinstance(unit.data, bytes) else b"").digest()


def _find(unit: Unit, name: str) -> Any:
    found: Any = unit.module
    for part in name.split("."):
        found = getattr(found, part, None)
    return found
