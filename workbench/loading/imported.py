"""The user's modules that are imported the ordinary way, as from PYTHONPATH or `pip install -e`.

There is one copy of each, shared with the notebook. After an edit it is imported afresh, and so
are the followed modules that import it.
"""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from workbench.code import origins
from workbench.code.origins import display_path
from workbench.errors import LoadError
from workbench.loading import names, reads
from workbench.loading.disk import Disk
from workbench.runtime import limits
from workbench.runtime.locks import Lock, WeakSet

#: How many times some module has been imported afresh.
refreshes = 0
#: Each has `follow_modules`, which is given the old modules by name after a refresh.
subscribers: WeakSet[Any] = WeakSet()


class _Known:
    def __init__(self, module: ModuleType, path: str) -> None:
        self.module, self.spec, self.path = module, module.__spec__, path
        self.seen = _opened.pop(module.__name__, Disk())
        data = self.seen.read(path)
        self._text = data if isinstance(data, bytes) else b""
        #: Whether it is older than the files in `seen`, or than a module that it imported.
        self.outdated = _was_edited_since_import(module, path)

    def needs(self) -> set[str]:
        taken = names.imports_in(self._text, self.module.__package__ or "")
        return {name for each in taken for name in names_of(each.module, [each.name])}


_known: dict[str, _Known] = {}
_opened: dict[str, Disk] = {}
_lock = Lock()
_scanned: set[str] = set()


def _note_open(namespace: dict[str, Any], path: str, writing: bool) -> None:
    if not origins.source_loader(namespace):
        disk = _opened.setdefault(namespace["__name__"], Disk())
        disk.forget_version(path) if writing else disk.version(path)


reads.listeners.append(_note_open)


def _was_edited_since_import(module: ModuleType, path: str) -> bool:
    with contextlib.suppress(OSError, TypeError):  # The import wrote or checked the bytecode.
        cached = os.path.getmtime(vars(module).get("__cached__"))  # type: ignore[arg-type]
        return not sys.dont_write_bytecode and cached < os.path.getmtime(path) < time.time()
    return False


def names_of(module: str, taken: Iterable[str]) -> list[str]:
    """The modules that a statement may give, or give a way to."""
    parts = module.split(".")
    inner = [f"{module}.{name}" for name in taken if name]
    return [module, *inner] if inner else [".".join(parts[: i + 1]) for i in range(len(parts))]


def _find(name: str) -> _Known | None:
    module, known = sys.modules.get(name), _known.get(name)
    if type(module) is not ModuleType or name == "__main__":
        return None
    spec = vars(module).get("__spec__")
    if known and known.module is module and known.spec is spec:  # Or the user has reloaded it.
        return known
    path = getattr(spec, "origin", None) or ""
    plain = type(getattr(spec, "loader", None)) in (importlib.machinery.SourceFileLoader, _Loader)
    if not plain or "site-packages" in path or origins.is_installed(path) or spec.name != name:  # type: ignore[union-attr]
        return None
    _known[name] = _Known(module, path)
    return _known[name]


def note_new() -> None:
    """Remember the texts of the modules that have been imported since the last time."""
    if len(sys.modules) != len(_scanned):
        every = set(sys.modules.copy())
        for name in every - _scanned:
            _find(name)
        _scanned.clear()
        _scanned.update(every)


def named_by(module: str, taken: Iterable[str] = ()) -> dict[str, ModuleType]:
    """Those of the user's that an import statement, which has just run, names."""
    found = {name: known.module for name in names_of(module, taken) if (known := _find(name))}
    _followed(found)
    return found


def _followed(roots: Iterable[str]) -> dict[str, _Known]:
    found: dict[str, _Known] = {}
    queue = list(roots)
    for name in queue:
        if name not in found and (known := _find(name)):
            found[name] = known
            queue += [*known.needs(), name.rpartition(".")[0]]
    return found


def due_files(roots: Iterable[str], skip: Callable[[str], bool]) -> list[Disk]:
    """Nothing if all is current. Otherwise the files of all the followed modules, as they are."""
    followed = _followed(roots)
    return [known.seen.now() for known in followed.values()] if _changed(followed, skip) else []


def _changed(followed: dict[str, _Known], skip: Callable[[str], bool]) -> set[str]:
    due = (name for name, k in followed.items() if k.outdated or not k.seen.is_current())
    return {name for name in due if not skip(followed[name].path)}


def refresh(
    roots: Iterable[str],
    skip: Callable[[str], bool] = lambda _: False,
    also: Collection[str] = (),
) -> list[str]:
    """Import afresh what has changed, except the paths to `skip`. Return the modules' names.

    A failure raises `LoadError`, and leaves the old modules in place.
    """
    global refreshes
    with _lock:
        followed = _followed(roots)
        due = _changed(followed, skip) | (followed.keys() & set(also))
        while more := {n for n, k in followed.items() if n not in due and k.needs() & due}:
            due |= more
        if not due:
            return []
        # Python lists a module once it has run, so this is the order that worked before.
        old = {name: followed[name].module for name in sys.modules.copy() if name in due}
        others = [known for name, known in _known.items() if name not in due]
        with _replacing(old):
            for name in reversed(old):
                if os.path.exists(followed[name].path):
                    limits.limited(functools.partial(importlib.import_module, name))
        for known in others:
            known.outdated |= bool(known.needs() & due)
        _followed(old)
        refreshes += 1
        names.rebind(old)
        for subscriber in subscribers:
            subscriber.follow_modules(old)
        return sorted(old)


class _Loader(importlib.machinery.SourceFileLoader):
    """It compiles the text itself: bytecode on disk knows only a file's size and second."""

    def get_code(self, name: str) -> Any:
        linecache.cache.pop(self.path, None)
        data = _opened.setdefault(name, Disk()).read(self.path)
        with contextlib.suppress(OSError):
            os.unlink(importlib.util.cache_from_source(self.path))
        return self.source_to_code(data if isinstance(data, bytes) else b"", self.path)

    def exec_module(self, module: ModuleType) -> None:
        for name, child in sys.modules.copy().items():  # The submodules that stay.
            if name.rpartition(".")[0] == module.__name__:
                setattr(module, name.rpartition(".")[2], child)
        super().exec_module(module)


class _Finder(NamedTuple):
    old: dict[str, ModuleType]

    def find_spec(self, name: str, *_: Any) -> Any:
        path = self.old[name].__file__ if name in self.old else None
        if not (path and os.path.exists(path)):
            return None
        return importlib.util.spec_from_file_location(name, path, loader=_Loader(name, path))


@contextlib.contextmanager
def _replacing(old: dict[str, ModuleType]) -> Iterator[None]:
    """Take the modules out of the import system, and put them back if the block fails."""
    finder: Any = _Finder(old)
    homes = {name: vars(sys.modules[name.rpartition(".")[0]]) for name in old if "." in name}
    held = [n for n in homes if homes[n].get(n.rpartition(".")[2]) is old[n]]
    importlib.invalidate_caches()
    sys.meta_path.insert(0, finder)
    try:
        for name in old:
            del sys.modules[name]
            _opened.pop(name, None)
        for name in held:
            del homes[name][name.rpartition(".")[2]]
        yield
    except BaseException as error:
        sys.modules.update(old)
        for name in held:
            homes[name][name.rpartition(".")[2]] = old[name]
        if isinstance(error, KeyboardInterrupt):
            raise
        raise _explain(error, old) from error
    finally:
        sys.meta_path.remove(finder)


def _explain(error: BaseException, old: dict[str, ModuleType]) -> LoadError:
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    own = [
        (path, line)
        for path, line in places
        if os.path.isfile(path) and not origins.is_installed(path)
    ]
    path, line = own[-1] if own else (next(iter(old.values())).__file__ or "", 1)
    return LoadError(
        f"{display_path(path)}:{line}: {type(error).__name__}: {getattr(error, 'msg', error)}\n"
        "The ops that use it keep its last good version.",
        path=path,
    )
