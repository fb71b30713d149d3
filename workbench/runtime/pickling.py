"""The stored form of an op: its code by value, so that it runs where its source is unknown.

A pickled op is a format version, a Python version and a payload. The payload names the
functions of this module that begin with `load_`, so they keep their names and parameters.
"""

import builtins
import ctypes
import enum
import functools
import hashlib
import inspect
import io
import linecache
import os
import pickle
import pkgutil
import sys
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from workbench.code import origins, wrappers
from workbench.code.bytecode import nested_code
from workbench.code.digests import CODE_TYPES, Opaque
from workbench.code.snapshot import MISSING, FunctionState, Snapshot, contents
from workbench.errors import LoadError, UnsupportedError
from workbench.libraries.nesting import is_module
from workbench.runtime import pickled_classes
from workbench.runtime.attachments import Attachment, Rule
from workbench.runtime.definition import read_definition
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.locks import Lock
from workbench.runtime.program import Program
from workbench.schema.arrays import describe

FORMAT = 2

# cloudpickle's list of modules to pickle by value is global.
_BY_VALUE_LOCK = Lock()
# Left alone, one of these would be pickled as a name.
_CACHED: set[type] = {type(functools.lru_cache(len))}
DISPATCHING = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def dumps(
    program: Program, program_of: Callable[[Any], Program | None], *luggage: Any
) -> tuple[Any, ...]:
    """Pickle a revision and the ops that it calls. `program_of` recognises a handle on one.

    `luggage` is some code and some data that go along, to a process of the same release.
    """
    file, each = io.BytesIO(), program
    pickler = _Pickler(file, program_of, is_transient=bool(luggage))
    pickler.include(program)
    try:
        for each in pickler.programs:  # It grows as ops turn up.
            pickler.dump_program(each)
            if luggage and each is program:
                pickler.dump_luggage(*luggage)
    except Exception as error:
        raise UnsupportedError(
            f"[{program.name}] cannot be pickled, because {_culprit(each)}: {error}. "
            "Make that object inside the kernel, or in __init__."
        ) from error
    pickler.dump(None)
    return FORMAT, sys.version_info[:2], file.getvalue()


def _refuse_library(value: Any) -> None:
    """cloudpickle would take it, and fail only on loading."""
    if isinstance(value, ctypes.CDLL):
        raise TypeError("a library that ctypes has loaded belongs to one process")


def _culprit(program: Program) -> str:
    """Words on the first variable that cannot be pickled by itself."""
    for state in program.fingerprint.snapshot.functions.values():
        variables = state.globals | dict(zip(state.code.co_freevars, state.cells, strict=True))
        for name, value in variables.items() if state.users else ():
            try:
                if not (value is MISSING or isinstance(value, (*CODE_TYPES, Opaque))):
                    _refuse_library(value)
                    cloudpickle.dumps(value)
            except Exception:
                return f"{state.function.__name__} uses {name!r}, {describe(value)}"
    return "of something that it uses"


def loads(
    stored: tuple[Any, ...], handle_for: Callable[[int, str], Any]
) -> tuple[list[tuple[Fingerprint, int]], Any]:
    """Return the revisions with their numbers, and any luggage.

    `handle_for` gives the op for an index and a name.
    """
    version, python, payload = stored[:3]
    if version > FORMAT:
        raise LoadError(
            f"This op was pickled in format {version}, and this release reads up to {FORMAT}. "
            "Upgrade op-workbench."
        )
    if python != sys.version_info[:2]:
        raise LoadError(
            f"This op was pickled under Python {python[0]}.{python[1]}, and holds its bytecode. "
            "Open it with that version."
        )

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            return handle_for(*key)

    revisions, luggage = [], None
    for record in list(iter(Unpickler(io.BytesIO(payload)).load, None)):
        if "luggage" in record:
            luggage = record["luggage"]
            continue
        if record.get("parts"):
            definition = record["assemble"](record["name"], record["parts"])
        else:
            fields = ("kernel", "name", "outputs", "mutates", "signature")
            definition = read_definition(*(record[field] for field in fields))
        dated = _attached_in_format_1(record) if version == 1 else record["attached"]
        attached = {value.label: Attachment(value, own=True, order=0) for value, _ in dated}
        for value, _ in sorted((pair for pair in dated if pair[1]), key=lambda pair: pair[1]):
            attached[value.label] = Attachment(value, own=True)
        definition = definition.keeping(attached)
        revisions.append((Fingerprint.of(definition), record["number"]))
    return revisions, luggage


def _attached_in_format_1(record: dict[str, Any]) -> list[tuple[Any, int]]:
    """The values and their orders. It kept the C++ kernel among the rules."""
    values = {k: code if k == "cpp" else Rule(k, code) for k, code in record["rules"].items()}
    return [(value, 0 if k in record.get("outdated", ()) else 1) for k, value in values.items()]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes the user's functions from snapshots, so that a rolled-back op keeps its bindings."""

    def __init__(
        self, file: io.BytesIO, program_of: Callable[[Any], Program | None], is_transient: bool
    ) -> None:
        super().__init__(file, protocol=5)
        self._is_transient = is_transient
        self.programs: list[Program] = []
        self._program_of = program_of
        self._snapshot = Snapshot()
        #: The classes that must not turn out to be the live ones, with their live globals.
        self._copied: set[type] = set()
        self._cells: dict[int, Any] = {}
        self._scopes: dict[int, dict[str, Any]] = {}

    def include(self, program: Program) -> int:
        if program not in self.programs:
            self.programs.append(program)
        return self.programs.index(program)

    def dump_program(self, program: Program) -> None:
        definition = program.definition
        fingerprint = program.fingerprint if program.frozen else Fingerprint.of(definition)
        self._snapshot = fingerprint.snapshot
        self._copied.update(getattr(definition.code, "__mro__", ()))
        self._copied.update(each for each in definition.parts.values() if isinstance(each, type))
        for cls, members in self._snapshot.classes.values() if program.frozen else ():
            if not issubclass(cls, enum.Enum) and any(map(inspect.isfunction, members.values())):
                self._copied.add(cls)
        bindings = self._snapshot.bindings()
        self._cells |= {id(b.place): b.value for b in bindings if type(b.place) is CellType}
        record = {
            "assemble": definition.assemble,  # First, so that loading imports the dialect first.
            "parts": dict(definition.parts),
            "name": program.name,
            "number": program.number,
            "kernel": definition.code,
            "signature": None if definition.parts else definition.schema.signature,
            "outputs": definition.options[0],
            "mutates": definition.options[1],
            "attached": [(each.value, each.order) for each in definition.attached.values()],
            # An op before this one may have brought these modules without these attributes.
            "modules": [_Filling(*pair) for pair in self._snapshot.modules.values()],
        }
        self.dump(record)

    def dump_luggage(self, code: Any, data: Any) -> None:
        self._snapshot = Snapshot()
        self._snapshot.add("", code)
        modules = [_Filling(*pair) for pair in self._snapshot.modules.values()]
        self.dump({"modules": modules, "luggage": (code, data)})

    def persistent_id(self, value: Any) -> Any:
        program = self._program_of(value)
        return program and (self.include(program), program.name)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CellType:
            inside = self._cells.get(id(value), contents(value))
            filling = None if inside is MISSING else (inside,)
            return load_cell, (), filling, None, None, load_contents
        _refuse_library(value)
        if self._is_transient and is_module(value):  # Some refuse to be pickled, or drop state.
            return load_object, (type(value),), vars(value), None, None, load_attributes
        if self._is_transient and type(value) is weakref.ref:
            return load_reference, (value(),)
        if type(value) is _Filling:
            return load_attributes, (value.module, value.attributes)
        if isinstance(value, ModuleType) and origins.is_users(vars(value)):
            return load_module, (value.__name__,)
        if (state := self._snapshot.functions.get(id(value))) and state.users:
            return self._reduce_function(state)
        if isinstance(value, type) and origins.is_users_class(value):
            return pickled_classes.reduce(value, self._by_value(value), copy=value in self._copied)
        if isinstance(value, FunctionType) and value.__code__ is DISPATCHING:
            return load_dispatching, (), dict(vars(value)["registry"]), None, None, load_registry
        if "_init_fn" in (parts := self._snapshot.objects.get(id(value), (None, {}))[1]):
            names = "_init_fn", "_backward_fn", "_setup_context_fn"
            return wrappers.load_custom_op, tuple(parts[name] for name in names)
        if parts and wrappers.parts_of(value):  # Its class makes no instance without a function.
            return load_object, (type(value),), vars(value), None, None, load_attributes
        if type(value).__name__ == "OpOverload":  # It cannot be pickled, but it has a name.
            return pkgutil.resolve_name, (f"torch:ops.{value}",)
        if (wrapper := wrappers.recognise(value)) and (reduced := wrapper.reduce()):
            return reduced
        home = sys.modules.get(value.__module__) if isinstance(value, FunctionType) else None
        if home and origins.is_users(vars(home)):
            return self._by_value(value)
        if type(value) in _CACHED and id(value.__wrapped__) in self._snapshot.functions:
            return load_cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)

    def _reduce_function(self, state: FunctionState) -> Any:
        function, live = state.function, state.function.__globals__
        scope = self._scopes.setdefault(id(live), {"__name__": live.get("__name__")})
        values = {
            name: live.get(name, MISSING) if self._snapshot.is_shared(live, name) else value
            for name, value in state.globals.items()
        }
        filename, lines = self._snapshot.texts[id(state.code)]
        fields = {
            "globals": {name: value for name, value in values.items() if value is not MISSING},
            "imports": state.imports,
            "submodules": _submodules(state.code, [*values.values(), *state.cells]),
            "attributes": {
                "__defaults__": state.defaults,
                "__kwdefaults__": state.kwdefaults,
                "__doc__": function.__doc__,
                "__name__": function.__name__,
                "__qualname__": function.__qualname__,
                **vars(function),
            },
        }
        filename = os.path.basename(filename)
        made = _moved(state.code, filename), scope, function.__closure__, lines
        return load_function, made, fields, None, None, load_fields

    def _by_value(self, code: Any) -> Any:
        module = ModuleType(code.__module__)  # Only its name is looked at.
        with _BY_VALUE_LOCK:
            listed = code.__module__ in cloudpickle.list_registry_pickle_by_value()
            listed |= code.__module__ not in sys.modules
            if not listed:
                cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(code)
            finally:
                if not listed:
                    cloudpickle.unregister_pickle_by_value(module)


def _submodules(code: CodeType, values: list[Any]) -> list[ModuleType]:
    """Those that the code reaches through their packages. Unpickling them imports them."""
    names = tuple(name for each in nested_code(code) for name in each.co_names)
    found = cloudpickle.cloudpickle._find_imported_submodules(
        SimpleNamespace(co_names=names), values
    )
    return [each for each in found if each is not None and not origins.is_users(vars(each))]


class _Filling:
    def __init__(self, module: ModuleType, attributes: dict[str, Any]) -> None:
        self.module, self.attributes = module, attributes


def load_cell() -> CellType:
    return CellType()


def load_contents(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def load_module(name: str) -> ModuleType:
    module = ModuleType(name)
    vars(module)["__builtins__"] = builtins
    return module


def load_attributes(module: ModuleType, attributes: dict[str, Any]) -> None:
    vars(module).update(attributes)


def load_object(cls: type) -> Any:
    return object.__new__(cls)


def load_reference(target: Any) -> Any:
    return (lambda: None) if target is None else weakref.ref(target)


def load_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def load_dispatching() -> Any:
    return functools.singledispatch(lambda _: None)


def load_registry(function: Any, registry: dict[type, Any]) -> None:
    function.__name__ = getattr(registry[object], "__name__", "")
    for kind, implementation in registry.items():
        function.register(kind, implementation)


def load_function(
    code: CodeType, scope: dict[str, Any], cells: Any, lines: list[str]
) -> FunctionType:
    text = "".join(lines)
    filename = f"{code.co_filename} (pickled, {hashlib.sha256(text.encode()).hexdigest()[:8]})"
    linecache.cache[filename] = len(text), None, lines, filename
    if "__loader__" not in scope:
        scope["__loader__"] = imports = _Imports()
        scope["__builtins__"] = vars(builtins) | {"__import__": imports}
    return FunctionType(_moved(code, filename), scope, None, None, cells)


def load_fields(function: FunctionType, fields: dict[str, Any]) -> None:
    function.__globals__.update(fields["globals"])
    function.__globals__["__loader__"].modules.update(fields["imports"])
    for name, value in fields["attributes"].items():
        setattr(function, name, value)


def _moved(code: CodeType, filename: str) -> CodeType:
    nested = (_moved(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(nested))


class _Imports:
    """Serves the imports inside an unpickled function with the helpers that came along."""

    def __init__(self) -> None:
        self.modules: dict[origins.Import, ModuleType] = {}

    def import_local(self, statement: origins.Import) -> ModuleType | None:
        return self.modules.get(statement)

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        local = self.import_local((name, tuple(fromlist or ()), level))
        return local or builtins.__import__(name, globals, locals, fromlist, level)
