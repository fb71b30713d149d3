"""A source's own modules, and the private import system that connects them.

Each module gets an `__import__` of its own, so `import utils` finds the `utils.py` beside it
without touching `sys.path`, and without anyone else's `import utils` finding it too.
"""

import builtins
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Protocol

from workbench.code import origins
from workbench.code.digests import Opaque
from workbench.code.origins import Import
from workbench.loading import discovery, imported, reads, variables
from workbench.loading.discovery import Target
from workbench.loading.disk import Disk, Unreadable
from workbench.loading.texts import Text
from workbench.runtime import extensions
from workbench.runtime.files import FileRun
from workbench.runtime.locks import Lock


class Table(Protocol):
    """The modules that an import can reach."""

    disk: Disk
    units: dict[str, "Unit"]
    outside: set[str]

    def unit(self, target: Target, roots: tuple[str, ...]) -> "Unit":
        """The target's module, which is run first if it has not been."""

    def name_of(self, location: str) -> str: ...

    def location_of(self, name: str) -> str | None: ...

    def added_roots(self) -> list[str]:
        """The folders that the source's files have put on `sys.path`."""


class Unit(Opaque):
    """One run of one file, and what it imported. It is that module's `__loader__`."""

    def __init__(self, target: Target, roots: tuple[str, ...], table: Callable[[], Table]) -> None:
        self.target, self.roots, self._current_table = target, roots, table
        #: The table that it was made for, on whatever thread it imports, until that is built.
        self.being_built: Table | None = None
        self.data: bytes | Unreadable = b""
        #: It is kept all the same, so that whoever caught the error runs again once it is mended.
        self.failed = False
        self.text: Text | None = None
        #: The locations of the modules that it imported.
        self.needs: set[str] = set()
        #: By name, the user's modules outside the source that it imported.
        self.outside: dict[str, ModuleType] = {}
        #: Of those, the ones whose variables it changed while it ran.
        self.wrote_to: set[str] = set()
        self._outside_states: dict[str, object] | None = None
        #: That of its variables when another module first imported it.
        self._state: object = None
        #: The thread that is running it holds this.
        self.running = Lock()
        #: The versions of the files that it opened, but for those that it wrote.
        self.opened: dict[str, object] = {}
        self._written: set[str] = set()
        #: Files other than modules that it read, such as C++ kernels.
        self.files: dict[str, bytes | Unreadable] = {}
        #: What it found, or did not, when it looked for a name in a folder.
        self.lookups: dict[tuple[str, str], Target | None] = {}
        # Answers are kept, so an old revision's import inside a kernel gives its own old helper.
        self._imports: dict[Import, ModuleType | None] = {}
        #: The location of its package or folder.
        self.above = os.path.dirname(target.location)
        self._real_path = os.path.realpath(target.path)
        self._folder = target.folder or os.path.dirname(target.path)

        name = table().name_of(target.location)
        self.module = ModuleType(name)
        namespace = vars(self.module)
        namespace["__loader__"] = self
        spec = importlib.machinery.ModuleSpec(name, namespace["__loader__"], origin=target.path)
        namespace["__spec__"] = spec
        namespace["__package__"] = table().name_of(self._folder)
        namespace["__builtins__"] = vars(builtins) | {"__import__": self._import}
        if target.folder:
            namespace["__path__"] = spec.submodule_search_locations = [target.folder]
        if target.has_code:
            namespace["__file__"] = self._real_path
        self.listed: Any = _Listed(self)
        self.run = FileRun(self._real_path, namespace)

    def _table(self) -> Table:
        return self.being_built or self._current_table()

    def execute(self, disk: Disk) -> None:
        self.data = disk.read(self.target.path)
        if isinstance(self.data, Unreadable):
            raise discovery.unreadable(self.target.path, self.data)
        self.text = Text(self.run.path, self.data)
        states: dict[str, object] = {}
        self._outside_states = states
        reads.running.append(entry := (vars(self.module), threading.enumerate()))
        try:
            exec(self.text.code, vars(self.module))
            for suffix, read in extensions.readers.items():
                if self.run.path.endswith(suffix):
                    # It runs as the module's last line, so what it defines is the module's.
                    scope = {"read": read, "it": (self.module, set(self.run.definitions))}
                    exec("read(*it)", vars(self.module), scope)
        finally:
            self._outside_states = None
            reads.running[:] = [other for other in reads.running if other is not entry]
            self.wrote_to = {
                name
                for name, state in states.items()
                if type(state) is tuple and _state_of(self.outside[name]) != state
            }

    def note_open(self, path: str, writing: bool) -> None:
        disk = self._table().disk
        if writing:  # Else it would reload for what it does itself.
            self._written.add(path)
            self.opened.pop(path, None)
            disk.forget_version(path)
        elif path not in self._written:
            self.opened[path] = disk.version(path)

    def has_changed_state(self) -> bool:
        """Whether its variables are not what running it afresh would give."""
        return self._state is not None and variables.state(vars(self.module)) != self._state

    def read(self, path: str) -> bytes | Unreadable:
        """Read a file on the module's behalf, so that a change to it runs the module again."""
        data = self.files[path] = self._table().disk.read(path)
        return data

    def is_outdated(self, disk: Disk, find: Callable[[str, str], Target | None]) -> bool:
        if self.target.folder and discovery.folder_target(self.target.folder, disk) != self.target:
            return True
        if self.target.has_code and disk.read(self.target.path) != self.data:
            return True
        if any(disk.read(path) != data for path, data in self.files.copy().items()):
            return True
        if any(disk.version(path) != version for path, version in self.opened.copy().items()):
            return True
        if any(sys.modules.get(name) is not module for name, module in self.outside.copy().items()):
            return True
        return any(find(*key) != found for key, found in self.lookups.copy().items())

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        # C code passes an empty list, and then looks for the module in sys.modules.
        local = fromlist != [] and self.import_local((name, tuple(fromlist or ()), level))
        if not local and (provide := extensions.providers.get(name.partition(".")[0])):
            provide()
        module = local or builtins.__import__(name, globals, locals, fromlist, level)
        if not local and not level:
            self._note_outside(name, fromlist or ())
        return _Importlib(self) if module is importlib else module

    def import_local(self, statement: Import) -> ModuleType | None:
        if statement not in self._imports:
            name, taken, level = statement
            chain = self._follow(name, level)
            if chain and taken:
                self._take(chain[-1], taken)
            elif chain:
                self.needs.update(unit.target.location for unit in chain)
            self._imports[statement] = chain[-1 if taken else 0].module if chain else None
        return self._imports[statement]

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        """`importlib.import_module`, for the source's own modules as well."""
        absolute = name.lstrip(".")
        level = len(name) - len(absolute)
        may_be_ours = not level or self._table().location_of(package or "")
        chain = self._follow(absolute, level) if may_be_ours else []
        if not chain:
            module = importlib.import_module(name, package)
            self._note_outside(module.__name__)
            return module
        self.needs.add(chain[-1].target.location)
        return chain[-1].module

    def _follow(self, name: str, level: int) -> list["Unit"]:
        """The modules along a dotted name, or none if it is not one of the source's."""
        table, parts = self._table(), name.split(".") if name else []
        if level:
            folder = os.path.normpath(os.path.join(self._folder, *[os.pardir] * (level - 1)))
            first: Target | None = discovery.folder_target(folder, table.disk)
        else:
            first = self._find_top(parts.pop(0), table)
        if first is None:
            return []
        chain = [self._reach(first)]
        for part in parts:
            child = self._child(chain[-1], part)
            if child is None:
                raise ModuleNotFoundError(f"No module named {'.' * level + name!r}", name=name)
            chain.append(child)
        return chain

    def _reach(self, target: Target) -> "Unit":
        try:
            unit = self._table().unit(target, self.roots)
        except BaseException:
            self.needs.add(target.location)
            raise
        if unit._state is None and unit._outside_states is None:  # It has finished running.
            unit._state = variables.state(vars(unit.module))
        return unit

    def _note_outside(self, name: str, taken: Iterable[str] = ()) -> None:
        for each, module in imported.named_by(name, taken).items():
            self.outside[each] = module
            self._table().outside.add(each)
            if self._outside_states is not None and each not in self._outside_states:
                self._outside_states[each] = _state_of(module)

    def _find_top(self, name: str, table: Table) -> Target | None:
        if location := table.location_of(name):
            is_folder = os.path.isdir(location)
            return discovery.folder_target(location, table.disk) if is_folder else Target(location)
        if name in sys.builtin_module_names or name == "workbench":
            return None
        for root in dict.fromkeys([*self.roots, *self._beside_link(), *table.added_roots()]):
            found = self._look(root, name)
            if found is None or (found == self.target and _is_elsewhere(name, found)):
                continue  # In math.py, `import math` means the other one.
            if found.folder and table.disk.listing(found.folder).has_extensions:
                continue  # Compiled modules cannot be loaded twice.
            if found.has_code or not _is_elsewhere(name, found):
                return found
        # The source's own folder, imported by its full name from a project's root.
        folder = self._folder
        while folder != (above := os.path.dirname(folder)):
            on_path = os.path.basename(folder) == name and above in map(os.path.abspath, sys.path)
            if on_path and not origins.is_installed(folder):
                found = discovery.folder_target(folder, table.disk)
                return None if _is_elsewhere(name, found) else found
            folder = above
        return None

    def _beside_link(self) -> list[str]:
        folder = os.path.dirname(self._real_path)
        linked = os.path.islink(self.target.path) and not origins.is_installed(folder)
        return [folder] if linked else []

    def _look(self, folder: str, name: str) -> Target | None:
        found = self.lookups[folder, name] = discovery.find(folder, name, self._table().disk)
        return found

    def _child(self, parent: "Unit", name: str) -> "Unit | None":
        found = self._look(parent.target.folder, name) if parent.target.folder else None
        if found is None:
            return None
        child = self._reach(found)
        parent.adopt(name, child)
        return child

    def adopt(self, name: str, child: "Unit") -> None:
        """Make a submodule an attribute, unless the package has given that name another meaning."""
        if name not in vars(self.module) or self._is_submodule(name):
            setattr(self.module, name, child.module)

    def _is_submodule(self, name: str) -> bool:
        value = vars(self.module)[name]
        return isinstance(value, ModuleType) and isinstance(vars(value).get("__loader__"), Unit)

    def _take(self, parent: "Unit", names: tuple[str, ...]) -> None:
        namespace = vars(parent.module)
        if names == ("*",):
            self.needs.add(parent.target.location)
            names = tuple(namespace.get("__all__", ()))
        for name in names:
            is_module = name not in namespace or parent._is_submodule(name)
            child = self._child(parent, name) if is_module else None
            self.needs.add((child or parent).target.location)


def _state_of(module: ModuleType) -> object:
    return variables.state(vars(module), with_code=False)


def _note_open(namespace: dict[str, Any], path: str, writing: bool) -> None:
    if isinstance(unit := namespace.get("__loader__"), Unit):
        unit.note_open(path, writing)


reads.listeners.append(_note_open)


class _Listed:
    """Stands for a unit's module in `sys.modules`, where pickle and dataclasses look for it.

    Its `__file__` is one that only `linecache` knows, so that `%autoreload` leaves it alone.
    """

    def __init__(self, unit: Unit) -> None:
        self.__dict__ = vars(unit.module)

    @property
    def __file__(self) -> str:
        text: Text | None = vars(self)["__loader__"].text
        if text is None:
            raise AttributeError("__file__")
        return text.version_name


class _Importlib(ModuleType, Opaque):
    """What `import importlib` gives a source's module."""

    def __init__(self, unit: Unit) -> None:
        super().__init__("importlib")
        self.import_module = unit.import_module

    def reload(self, module: ModuleType) -> ModuleType:
        """A source's own module is always fresh."""
        return module if origins.source_loader(vars(module)) else importlib.reload(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib, name)


def _is_elsewhere(name: str, local: Target) -> bool:
    """Whether an ordinary import finds a real module of that name, other than this one."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return name in sys.modules
    if spec is None:
        return False
    if spec.origin is None:  # Folders with no __init__.py.
        return any(map(origins.is_installed, spec.submodule_search_locations or ()))
    return os.path.realpath(spec.origin) != os.path.realpath(local.path)
