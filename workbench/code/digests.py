"""Digests of the data that ops read: constants, arrays, containers and other objects."""

import functools
import hashlib
import pickle
import threading
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Larger data is known by identity, so that defining an op never reads a huge mapped file.
_MAX_BYTES = 256 * 2**20

CODE_TYPES = (types.FunctionType, type, types.ModuleType)

# What stands for the objects that pickle refuses or would only name.
_CONTENTS: dict[type, Callable[[Any], Any]] = {
    staticmethod: lambda method: method.__func__,
    classmethod: lambda method: method.__func__,
    property: lambda p: (p.fget, p.fset, p.fdel),
    functools.cached_property: lambda p: p.func,
    types.MethodType: lambda method: (method.__func__, method.__self__),
    types.MappingProxyType: dict,
    type(threading.Lock()): lambda _: None,
    type(threading.RLock()): lambda _: None,
}


class Opaque:
    """Known by identity alone: an op, say, is the same op whatever it runs by now."""


class Digest(NamedTuple):
    value: Any  #: Kept, so that its id is not reused.
    text: str
    #: The functions, classes and modules in the value, which `text` knows only by position.
    code: list[Any]
    #: The objects in it that are known only by their ids, such as ops. They are kept for that too.
    opaque: list[Any]


def digest(value: Any) -> Digest:
    """Equal texts mean equal data. What cannot be read is equal only to itself."""
    hasher = _Hasher()
    reader = _Reader(hasher)
    try:
        reader.dump(value)
    except Exception:
        return Digest(value, f"at {id(value)}", reader.code, reader.opaque)
    return Digest(value, hasher.hash.hexdigest(), reader.code, reader.opaque)


class _Hasher:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.size = 0

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += view.nbytes
        if self.size > _MAX_BYTES:
            raise OverflowError
        self.hash.update(view)


class _Token:
    """Stands in the stream for an object. Nothing is ever loaded from the stream."""


class _Reader(pickle.Pickler):
    def __init__(self, hasher: _Hasher) -> None:
        super().__init__(hasher, protocol=5)
        self.code: list[Any] = []
        self.opaque: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if value is _Token:
            return NotImplemented
        kind = type(value)
        if issubclass(kind, CODE_TYPES):
            self.code.append(value)
            return _Token, ()
        if kind in _CONTENTS:
            return _Token, (kind.__name__, _CONTENTS[kind](value))
        try:
            return self._reduce(value)
        except Exception:
            self.opaque.append(value)
            return _Token, (id(value),)

    def _reduce(self, value: Any) -> Any:
        if isinstance(value, Opaque):
            raise TypeError
        if isinstance(value, np.ndarray) and value.nbytes > _MAX_BYTES:
            raise OverflowError
        if isinstance(value, np.ufunc):
            if not all("O" in types for types in value.types):  # Not one of np.frompyfunc's.
                return _Token, (value.__name__, value.types)
            raise TypeError("it hides a Python function")
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            # Its pickle has a new id each time, and the signatures that it has compiled so far.
            return _Token, (type(value), value.py_func, value.targetoptions)
        reduced = value.__reduce_ex__(5)
        if isinstance(reduced, str):  # It goes by name, as a function under lru_cache does.
            module = getattr(value, "__module__", None)
            wrapped = getattr(value, "__wrapped__", None)
            return _Token, (type(value), reduced, wrapped or module)
        if len(reduced) > 5:
            return reduced
        # The callable goes among the arguments, since pickle inspects it otherwise.
        return _Token, reduced[:2], *reduced[2:]
