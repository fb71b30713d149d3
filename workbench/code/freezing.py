"""Copies of a revision's code that keep the bindings in its snapshot."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from workbench.code import origins, wrappers
from workbench.code.bytecode import usage_of
from workbench.code.snapshot import MISSING, FunctionState, Snapshot, contents


class _Scope(dict[str, Any]):
    """Globals with some names fixed, and all others read from the live ones."""

    def __init__(self, live: dict[str, Any]) -> None:
        super().__init__((name, value) for name, value in live.items() if name.startswith("__"))
        self.live = live

    def __missing__(self, name: str) -> Any:
        return self.live[name]


class Freezer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._copies: dict[int, Any] = {}
        self._unfilled: list[tuple[FunctionState, FunctionType]] = []

    def freeze(self, value: Any) -> Any:
        """The value with the code in it frozen. Mutable objects stay as they are."""
        frozen = self._copy(value)
        while self._unfilled:  # A queue, because functions refer to each other in cycles.
            self._fill(*self._unfilled.pop())
        return frozen

    def _copy(self, value: Any) -> Any:
        key, snapshot = id(value), self._snapshot
        if key in self._copies:
            return self._copies[key]
        if key in snapshot.functions:
            return self._copies.setdefault(key, self._copy_function(snapshot.functions[key]))
        if key in snapshot.classes:
            return self._copies.setdefault(key, self._copy_class(*snapshot.classes[key]))
        if key in snapshot.modules:
            return self._copy_module(*snapshot.modules[key])
        if key in snapshot.objects:
            parts = {name: self._copy(each) for name, each in snapshot.objects[key][1].items()}
            return self._copies.setdefault(key, wrappers.with_parts(value, parts))
        if wrapper := wrappers.recognise(value):
            inner = self._copy(wrapper.function)
            copy = value if inner is wrapper.function else wrapper.around(inner)
            return self._copies.setdefault(key, copy)
        kind = type(value)
        if kind is staticmethod or kind is classmethod:
            return kind(self._copy(value.__func__))
        if kind is property:
            return property(*map(self._copy, (value.fget, value.fset, value.fdel)))
        if kind is functools.partial:
            keywords = {name: self._copy(each) for name, each in value.keywords.items()}
            return functools.partial(self._copy(value.func), *self._copy(value.args), **keywords)
        return tuple(map(self._copy, value)) if kind is tuple else value

    def _copy_function(self, state: FunctionState) -> Any:
        original, scope = state.function, state.function.__globals__
        if origins.source_loader(scope):
            return original
        if state.users:
            scope = self._copies.setdefault(id(scope), _Scope(scope))
        cells = tuple(
            cell if self._snapshot.is_shared(cell, name) or name == "__class__" else CellType()
            for name, cell in zip(state.code.co_freevars, original.__closure__ or (), strict=True)
        )
        copy = FunctionType(state.code, scope, original.__name__, None, cells)
        vars(copy).update(vars(original))
        self._unfilled.append((state, copy))
        assigns = usage_of(state.code).assigns
        return _sharing(copy, scope, assigns) if assigns and isinstance(scope, _Scope) else copy

    def _fill(self, state: FunctionState, copy: FunctionType) -> None:
        copy.__defaults__ = self._copy(state.defaults)
        copy.__kwdefaults__ = {k: self._copy(v) for k, v in (state.kwdefaults or {}).items()}
        cells = zip(copy.__closure__ or (), state.function.__closure__ or (), strict=True)
        for (cell, original), value in zip(cells, state.cells, strict=True):
            if cell is not original and value is not MISSING:
                cell.cell_contents = self._copy(value)
        for name, value in state.globals.items():
            shared = self._snapshot.is_shared(state.function.__globals__, name)
            if value is not MISSING and not shared:
                copy.__globals__[name] = self._copy(value)

    def _copy_module(self, module: ModuleType, attributes: dict[str, Any]) -> ModuleType:
        if origins.source_loader(vars(module)):
            return module
        copy = self._copies[id(module)] = ModuleType(module.__name__)
        vars(copy)["__getattr__"] = functools.partial(getattr, module)
        for name, value in attributes.items():
            if not self._snapshot.is_shared(vars(module), name):
                setattr(copy, name, self._copy(value))
        return copy

    def _copy_class(self, cls: type, members: dict[str, Any]) -> type:
        """A subclass, so that instances can be moved to it and `super()` keeps working.

        Each class is followed by its frozen bases: the order is Frozen(D), D, Frozen(B), B.
        """
        methods = {
            name: self._copy(member)
            for name, member in members.items()
            if self._needs_copy(getattr(member, "__func__", getattr(member, "fget", member)))
        }
        bases = [copy for base in cls.__bases__ if (copy := self._copy(base)) is not base]
        if not methods and not bases:
            return cls
        body = {"__slots__": (), "__module__": cls.__module__, "__qualname__": cls.__qualname__}
        try:
            frozen: type = _stand_in(type(cls))(cls.__name__, (cls, *bases), body | methods)
        except TypeError:  # It cannot be subclassed, as an Enum cannot.
            return cls
        frozen.__frozen__ = True  # type: ignore[attr-defined]  # Its metaclass has set it up.
        return frozen

    def _needs_copy(self, function: Any) -> bool:
        while wrapper := wrappers.recognise(function):
            function = wrapper.function
        state = self._snapshot.functions.get(id(function))
        return state is not None and not origins.source_loader(state.function.__globals__)


def substituted(value: Any, stand_ins: dict[int, Any]) -> Any:
    """A function that, with its helpers, finds a stand-in for each object whose id is a key."""
    if isinstance(value, MethodType):
        return MethodType(substituted(value.__func__, stand_ins), value.__self__)
    if not (isinstance(value, FunctionType) and origins.is_users(value.__globals__)):
        return stand_ins.get(id(value), value)
    if id(value) not in stand_ins:
        scope, originals = _Scope(value.__globals__), value.__closure__ or ()
        cells = tuple(CellType() for _ in originals)
        copy = stand_ins[id(value)] = FunctionType(
            value.__code__, scope, None, value.__defaults__, cells
        )
        copy.__kwdefaults__ = value.__kwdefaults__
        for cell, original in zip(cells, originals, strict=True):
            cell.cell_contents = substituted(contents(original), stand_ins)
        for name in usage_of(value.__code__).reads:
            with contextlib.suppress(KeyError):  # A built-in.
                scope[name] = substituted(scope[name], stand_ins)
    return stand_ins[id(value)]


@contextlib.contextmanager
def old_classes_by_name(snapshot: Snapshot) -> Iterator[None]:
    """Let pickle find the snapshot's classes by name. Loading then gives their successors."""
    classes = [cls for cls, _ in snapshot.classes.values() if cls.__module__ in sys.modules]
    real = {cls.__module__: sys.modules[cls.__module__] for cls in classes}
    for name, module in real.items():
        sys.modules[name] = overlay = ModuleType(name)
        vars(overlay).update(
            vars(module), **{c.__qualname__: c for c in classes if c.__module__ == name}
        )
    try:
        yield
    finally:
        sys.modules.update(real)


@functools.cache
def _stand_in(metaclass: type) -> Any:
    """The metaclass of frozen classes, which share their originals' instances and attributes."""

    def assign(cls: type, name: str, value: Any) -> None:
        internal = name.startswith(("__", "_abc_")) or "__frozen__" not in vars(cls)
        type.__setattr__(cls if internal else cls.__bases__[0], name, value)

    body = {
        "__instancecheck__": lambda cls, value: cls.__bases__[0] in type(value).__mro__,
        "__setattr__": assign,
    }
    parents = (metaclass,) if metaclass is type else (_stand_in(type), metaclass)
    return type("Frozen", parents, body)


def _sharing(function: FunctionType, scope: _Scope, names: set[str]) -> Any:
    """Pass what the function assigns on to the live globals: assignment ignores `_Scope`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        finally:
            for name in names:
                if (value := scope.pop(name, MISSING)) is not MISSING:
                    scope.live[name] = value

    return call
