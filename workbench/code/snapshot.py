"""Everything that a revision's code reaches, as it was at one moment.

A snapshot gives the revision its fingerprint, tells when a name that it uses has been rebound,
and keeps the old bindings for when the revision is no longer current.
"""

import contextlib
import hashlib
import importlib.util
import linecache
import sys
import types
from collections import ChainMap, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from workbench.code import origins, probes, wrappers
from workbench.code.bytecode import Usage, nested_code, usage_of
from workbench.code.digests import CODE_TYPES, Digest, Opaque, digest
from workbench.code.origins import Import
from workbench.code.probes import MISSING as MISSING, Probe

_BOOKKEEPING = {
    *(
        "__module__",
        "__qualname__",
        "__firstlineno__",
        "__slotnames__",
        "_abc_impl",
        "_backward_cls",
    ),
    *("__annotations__", "__annotate_func__", "__annotations_cache__"),
}
_SLOT_TYPES = (types.MemberDescriptorType, types.GetSetDescriptorType)
_METHOD_TYPES = (FunctionType, staticmethod, classmethod, property)
_LOOK_UP_BY_TEXT = {"globals", "eval", "exec"}


@dataclass
class FunctionState:
    function: FunctionType
    code: CodeType
    defaults: tuple[Any, ...] | None
    kwdefaults: dict[str, Any] | None
    #: False for an installed wrapper, which matters only for what it closes over.
    users: bool
    cells: list[Any]
    globals: dict[str, Any] = field(default_factory=dict)
    imports: dict[Import, ModuleType] = field(default_factory=dict)


@dataclass
class _Binding:
    place: Mapping[str, Any] | CellType
    name: str
    value: Any
    #: In a module of a loaded source, which no cell can rebind.
    sealed: bool

    def now(self) -> Any:
        if isinstance(self.place, CellType):
            return contents(self.place)
        return self.place.get(self.name, MISSING)

    def probe(self, value: Any) -> Probe:
        if isinstance(self.place, CellType):
            return probes.attribute(self.place, "cell_contents", value)
        return probes.item(self.place, self.name, value)


class Reach(NamedTuple):
    """The digest of all that some code reaches, and the objects there that are opaque."""

    digest: str
    opaque: list[Any]
    #: The globals, attributes and strings in the code.
    mentions: set[str]


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Snapshot:
    def __init__(self, *earlier: "Snapshot", reread: bool = False) -> None:
        """Objects that `earlier` saw too keep their digests: mutating one is not an edit.

        So does large data that any snapshot saw, unless it is to be `reread`.
        """
        self._reread = reread
        self.functions: dict[int, FunctionState] = {}
        self.classes: dict[int, tuple[type, dict[str, Any]]] = {}
        self.modules: dict[int, tuple[ModuleType, dict[str, Any]]] = {}
        #: Those that have `wrappers.parts_of`, with the parts.
        self.objects: dict[int, tuple[Any, dict[str, Any]]] = {}
        #: By the id of a function's code, its file's name and lines.
        self.texts: dict[int, tuple[str, list[str]]] = {}
        #: The installed functions and classes that it reaches, and does not look into.
        self.installed: list[Any] = []
        self._data: dict[int, Digest] = {}
        self._known: Mapping[int, Digest] = ChainMap(*(other._data for other in earlier))
        self._numbers: dict[int, int] = {}
        self._queue: deque[Any] = deque()
        self._facts: list[tuple[_Binding | None, str]] = []
        self._assigned: set[tuple[int, str]] = set()
        self._watched: list[_Binding] = []
        #: The functions whose code `%autoreload` may replace in place.
        self._patchable: list[FunctionState] = []
        self._opaque: list[Any] = []
        self._module_visits: set[tuple[int, frozenset[str] | None]] = set()

    def take(self, label: str, value: Any) -> None:
        self._facts.append((None, f"{label} {self._token(value)}"))

    def add(self, label: str, value: Any) -> str:
        """Take in a value and all that it reaches. Return the digest so far."""
        self.take(label, value)
        while self._queue:
            item = self._queue.popleft()
            if isinstance(item, type):
                self._visit_class(item)
            else:
                self._visit_function(item)
        facts = (text for b, text in self._facts if not b or b.sealed or not self._shared(b))
        return hashlib.sha256("\n".join(facts).encode(errors="replace")).hexdigest()

    def reach(self, label: str, value: Any) -> Reach:
        """That of one value by itself, with its data as this snapshot saw it."""
        alone = Snapshot(self)
        alone._assigned |= self._assigned
        return alone.so_far(alone.add(label, value))

    def so_far(self, digest: str) -> Reach:
        usages = (usage_of(state.code) for state in self.functions.values() if state.users)
        return Reach(digest, list(self.opaque()), {name for u in usages for name in u.mentions})

    def finish(self) -> None:
        self._known = {}
        self._watched = [b for b in self.bindings() if not b.sealed]
        states = self.functions.values()
        self._patchable = [s for s in states if not origins.source_loader(s.function.__globals__)]

    def bindings(self) -> Iterator[_Binding]:
        return (b for b, _ in self._facts if b and not self._shared(b))

    def is_shared(self, place: object, name: str) -> bool:
        """Whether the code itself assigns the name, which makes it state and not a constant."""
        return (id(place), name) in self._assigned

    def _shared(self, binding: _Binding) -> bool:
        return self.is_shared(binding.place, binding.name)

    def probes(self, *, as_now: bool) -> list[Probe]:
        """They fail once a cell has rebound a name, since the snapshot was made or since now."""
        found = [b.probe(b.now() if as_now else b.value) for b in self._watched]
        for state in self._patchable:
            for name, then in (("__code__", state.code), ("__defaults__", state.defaults)):
                value = getattr(state.function, name) if as_now else then
                found.append(probes.attribute(state.function, name, value))
        return found

    def watched_globals(self, namespace: object) -> set[str]:
        return {binding.name for binding in self._watched if binding.place is namespace}

    def containers(self) -> set[int]:
        """The ids of the lists, dicts and sets that it reaches by name."""
        return {id(b.value) for b in self.bindings() if isinstance(b.value, list | dict | set)}

    def opaque(self) -> Iterator[Any]:
        """The objects that it reaches and cannot look into. Ops and holders are among them."""
        return (each for data in self._data.values() for each in data.opaque)

    def names(self) -> set[str]:
        """The globals and attributes that the user's code in it mentions."""
        states = (state for state in self.functions.values() if state.users)
        return {name for s in states for code in nested_code(s.code) for name in code.co_names}

    def packages(self) -> set[str]:
        """The packages of the classes and functions in the data that it reaches."""
        code = (each for data in self._data.values() for each in data.code)
        return {str(getattr(each, "__module__", "")).partition(".")[0] for each in code}

    def is_whole(self) -> bool:
        """Whether its digest would show any change to the data that it reaches."""
        hidden = any(issubclass(type(each), Iterator) for each in self.opaque())
        return not hidden and all(data.whole for data in self._data.values())

    def namespaces(self) -> list[dict[str, Any]]:
        """The globals of the user's functions and modules in it."""
        found = [state.function.__globals__ for state in self.functions.values() if state.users]
        found += [vars(module) for module, _ in self.modules.values()]
        return list({id(each): each for each in found}.values())

    def assigned_names(self) -> set[str]:
        """The variables and attributes that the code assigns."""
        usages = [usage_of(state.code) for state in self.functions.values()]
        return {n for u in usages for n in (*u.assigns, *u.assigns_cells, *u.assigns_attributes)}

    def data_digest(self, value: Any) -> str:
        return self._data[id(value)].text if id(value) in self._data else ""

    def _token(self, value: Any) -> str:
        if value is MISSING:
            return "missing"
        if issubclass(type(value), CODE_TYPES):
            return self._code_token(value)
        if parts := wrappers.parts_of(value):
            if id(value) not in self.objects:
                self.objects[id(value)] = value, parts
                for name in parts:
                    self._bind(vars(value), name, vars(value).get(name, MISSING), sealed=False)
            return f"object {list(self.objects).index(id(value))}"
        if id(value) not in self._data:
            self._data[id(value)] = self._known.get(id(value)) or digest(
                value, reuse=not self._reread
            )
        data = self._data[id(value)]
        return " ".join([data.text, *map(self._code_token, data.code)])

    def _code_token(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            return self._module_token(value, None)
        if wrapper := wrappers.recognise(value):
            return f"compiled {self._token(wrapper.function)}"
        if name := _installed_name(value):
            self.installed.append(value)
            return name
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._numbers)
            self._queue.append(value)
        return f"#{self._numbers[id(value)]}"

    def _bind(
        self, place: Any, name: str, value: Any, sealed: bool, attributes: set[str] | None = None
    ) -> None:
        """`attributes` are the only ones taken from the value, if it is a module."""
        if not sealed and self.is_shared(place, name):
            return
        is_module = issubclass(type(value), ModuleType)
        token = self._module_token(value, attributes) if is_module else self._token(value)
        self._facts.append((_Binding(place, name, value, sealed), f"{name} {token}"))

    def _module_token(self, module: ModuleType, attributes: set[str] | None) -> str:
        namespace = vars(module)
        if isinstance(module, Opaque):
            # A source's importlib. What it imports by a computed name cannot be known.
            if attributes is not None and "import_module" not in attributes:
                return "module importlib"
            self._opaque.append(module)
            return f"at {id(module)}"
        if not origins.is_users(namespace):
            return f"module {module.__name__}"
        visit = id(module), None if attributes is None else frozenset(attributes)
        if visit in self._module_visits:
            return "module"
        self._module_visits.add(visit)
        now = namespace.copy()
        if attributes is None or "__getattr__" in now:
            names = [n for n in now if not n.startswith("__") or n == "__getattr__"]
        else:
            names = [n for n in now if n in attributes]
        _, taken = self.modules.setdefault(id(module), (module, {}))
        sealed = bool(origins.source_loader(namespace))
        for name in sorted(names):
            taken[name] = now[name]
            self._bind(namespace, name, taken[name], sealed, attributes)
        return "module"

    def _visit_function(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        usage = usage_of(code)
        cells = function.__closure__ or ()
        state = self.functions[id(function)] = FunctionState(
            function,
            code,
            function.__defaults__,
            function.__kwdefaults__ and dict(function.__kwdefaults__),
            origins.is_users(namespace),
            [contents(cell) for cell in cells],
        )
        sealed = not state.users or bool(origins.source_loader(namespace))
        self._assigned |= {(id(namespace), name) for name in usage.assigns}
        self._facts.append((None, f"function {usage.digest}"))

        def taken_from(name: str) -> set[str] | None:
            whole = name in usage.used_whole or "__dict__" in usage.attributes
            return None if whole else usage.attributes

        for name, cell, value in zip(code.co_freevars, cells, state.cells, strict=True):
            if name in usage.assigns_cells:
                self._assigned.add((id(cell), name))
                # Unlike a global, it starts afresh with each definition, so its value counts.
                self._facts.append((None, f"{name} {self._token(value)}"))
            self._bind(cell, name, value, sealed, taken_from(name))
        for key, value in [*enumerate(state.defaults or ()), *(state.kwdefaults or {}).items()]:
            self._facts.append((None, f"default {key} {self._token(value)}"))
        for name, value in vars(function).copy().items():
            self._facts.append((None, f"attribute {name} {self._token(value)}"))
        if not state.users:
            return

        names = list(usage.reads)
        if sealed and not _LOOK_UP_BY_TEXT.isdisjoint(names):
            names += [name for name in namespace.copy() if not name.startswith("__")]
        for name in names:
            state.globals[name] = namespace.get(name, MISSING)
            self._bind(namespace, name, state.globals[name], sealed, taken_from(name))
        self._visit_imports(state, usage)
        self.texts[id(code)] = code.co_filename, _read_lines(code.co_filename, namespace)

    def _visit_imports(self, state: FunctionState, usage: Usage) -> None:
        namespace = state.function.__globals__
        loader = origins.source_loader(namespace)
        for statement, variable in usage.imports.items():
            try:
                local = loader.import_local(statement) if loader else None
            except ImportError:
                if not state.code.co_exceptiontable:  # Else the function may be expecting this.
                    raise
                continue
            module = local or _imported(statement, namespace)
            if module is not None and origins.is_users(vars(module)):
                state.imports[statement] = module
                name, taken, _ = statement
                named = {*usage.attributes, *name.split(".")}
                whole = not taken and variable in usage.used_whole
                self._module_token(module, None if whole else named)

    def _visit_class(self, cls: type) -> None:
        members = {
            name: value
            for name, value in vars(cls).copy().items()
            if name not in _BOOKKEEPING and not isinstance(value, _SLOT_TYPES)
        }
        self.classes[id(cls)] = cls, members
        parents = " ".join(map(self._token, (type(cls), *cls.__bases__)))
        self._facts.append((None, f"class {cls.__name__} {parents}"))
        sealed = bool(
            origins.source_loader(getattr(sys.modules.get(cls.__module__), "__dict__", {}))
        )
        for name, value in members.items():
            if isinstance(value, _METHOD_TYPES):
                self._bind(vars(cls), name, value, sealed)
            else:
                self._facts.append((None, f"{name} {self._token(value)}"))


def _installed_name(value: Any) -> str | None:
    """The name of a function or class that no edit can change."""
    if isinstance(value, type):
        return None if origins.is_users_class(value) else f"{value.__module__}.{value.__qualname__}"
    if origins.is_users(value.__globals__):
        return None
    module = sys.modules.get(value.__module__)
    made_for_user = module is not None and origins.is_users(vars(module))
    if value.__closure__ and (made_for_user or "<locals>" in value.__qualname__):
        return None
    return f"{value.__globals__.get('__name__')}.{value.__qualname__}"


def _imported(statement: Import, namespace: Mapping[str, Any]) -> ModuleType | None:
    """The module that an ordinary import would give, if it has been imported already."""
    name, taken, level = statement
    with contextlib.suppress(ImportError):
        name = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
        return sys.modules.get(name if taken else name.partition(".")[0])
    return None


def _read_lines(filename: str, namespace: dict[str, Any]) -> list[str]:
    linecache.checkcache(filename)
    return linecache.getlines(filename, namespace)


def imported_by(function: FunctionType) -> dict[str, tuple[ModuleType, str]]:
    """By variable, the user's module that an import in the body gives, and any name taken."""
    found, namespace = dict[str, tuple[ModuleType, str]](), function.__globals__
    loader = origins.source_loader(namespace)
    for statement, variable in usage_of(function.__code__).imports.items():
        with contextlib.suppress(ImportError):
            module = (loader and loader.import_local(statement)) or _imported(statement, namespace)
            if module is not None and origins.is_users(vars(module)):
                first, *others = statement[1] or [""]
                found |= {variable: (module, first), **{name: (module, name) for name in others}}
    return found
