"""Digests of the data that ops read: constants, arrays, containers and other objects."""

import ctypes
import functools
import hashlib
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.code import wrappers

# Larger data is known by identity, so that defining an op never reads a huge mapped file.
_MAX_BYTES = 256 * 2**20
# From this size, data is read once for all the ops that reach it.
LARGE_BYTES = 64 * 2**10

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


@dataclass(frozen=True)
class Digest:
    value: Any  #: Kept, so that its id is not reused.
    text: str
    #: The functions, classes and modules in the value, which `text` knows only by position.
    code: list[Any]
    #: The objects in it that are known only by their ids, such as ops. They are kept for that too.
    opaque: list[Any]
    #: False if it is too large for all of it to have been read.
    whole: bool = True


_LARGE_VALUES: "weakref.WeakValueDictionary[int, Digest]" = weakref.WeakValueDictionary()
_LARGE_ARRAYS: dict[int, tuple[weakref.ref[Any], str]] = {}


def digest(value: Any, *, reuse: bool = False) -> Digest:
    """Equal texts mean equal data. What cannot be read is equal only to itself.

    With `reuse`, large data has the digest that it had when it was first read.
    """
    if reuse and (known := _LARGE_VALUES.get(id(value))):
        return known
    hasher = _Hasher()
    reader = _Reader(hasher, reuse)
    try:
        reader.dump(value)
        result = Digest(value, hasher.hash.hexdigest(), reader.code, reader.opaque, reader.whole)
    except Exception:
        result = Digest(value, f"at {id(value)}", reader.code, reader.opaque, whole=False)
    if reuse and hasher.size >= LARGE_BYTES:
        _LARGE_VALUES[id(value)] = result
    return result


def digest_beside(value: Any, others: Iterable[Any]) -> str:
    """The others, and views of them, count by identity. Empty if it cannot all be read."""
    held = {_memory_of(each) for each in others}

    class Reader(_Reader):
        def persistent_id(self, each: Any) -> object:
            return repr(place) if (place := _memory_of(each)) in held else None

    reader = Reader(hasher := _Hasher(), reuse=False)
    try:
        reader.dump(value)
    except Exception:
        return ""
    return hasher.hash.hexdigest() if reader.whole else ""


def _memory_of(value: Any) -> int:
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    if is_tensor(value) and (memory := tensor_bytes(value)) is not None and memory.size:
        return int(value.untyped_storage().data_ptr())
    return id(value)


def forget(value: Any) -> None:
    """Have it read again, as it may have changed."""
    _LARGE_VALUES.pop(id(value), None)
    _LARGE_ARRAYS.pop(id(value), None)


def is_tensor(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def torch_module() -> Any:
    """`nn.Module`, to test for. If PyTorch is not imported, it is something that nothing is."""
    return getattr(sys.modules.get("torch.nn"), "Module", ())


def tensor_bytes(tensor: Any) -> "np.ndarray[Any, Any] | None":
    """The memory that a PyTorch tensor spans, not copied. None unless it is the host's."""
    torch = sys.modules["torch"]
    if not (type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu):
        return None
    try:
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in pairs) if tensor.numel() else 0
        memory = (ctypes.c_char * (span * tensor.element_size())).from_address(tensor.data_ptr())
    except RuntimeError:  # It is sparse, or has no memory.
        return None
    memory.storage = tensor.untyped_storage()
    return np.frombuffer(memory, np.uint8)


def tensor_version(tensor: Any) -> int | None:
    """It grows with each of PyTorch's writes in place."""
    return None if tensor.is_inference() else int(tensor._version)


class _Hasher:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.size = 0

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += view.nbytes
        if self.size > 2 * _MAX_BYTES:
            raise OverflowError
        self.hash.update(view)


class _Token:
    """Stands in the stream for an object. Nothing is ever loaded from the stream."""


class _Reader(pickle.Pickler):
    def __init__(self, hasher: _Hasher, reuse: bool) -> None:
        super().__init__(hasher, protocol=5)
        self.code: list[Any] = []
        self.opaque: list[Any] = []
        self.whole = True
        self._hasher, self._reuse = hasher, reuse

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

    def _read(self, owner: Any, memory: "np.ndarray[Any, Any]") -> str:
        """The digest of an array's contiguous memory."""
        key, large = id(owner), memory.nbytes >= LARGE_BYTES
        if self._hasher.size + memory.nbytes > _MAX_BYTES:
            self.whole &= not memory.flags.writeable
            raise OverflowError
        self._hasher.size += memory.nbytes
        if large and self._reuse and key in _LARGE_ARRAYS:
            return _LARGE_ARRAYS[key][1]
        text = hashlib.sha256(memory.ravel("K").view(np.uint8).data).hexdigest()
        if large and self._reuse:
            known = _LARGE_ARRAYS  # At exit the globals may be gone.
            known[key] = weakref.ref(owner, lambda _: known.pop(key, None)), text
        return text

    def _reduce(self, value: Any) -> Any:
        if isinstance(value, Opaque):
            raise TypeError
        if is_tensor(value):
            return _Token, self._describe_tensor(value)
        plain = type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject
        if plain and value.nbytes >= LARGE_BYTES:
            order = np.argsort(value.strides).tolist()
            return _Token, (value.shape, value.dtype, order, self._read(value, value))
        if isinstance(value, np.ufunc):
            if not all("O" in types for types in value.types):  # Not one of np.frompyfunc's.
                return _Token, (value.__name__, value.types)
            raise TypeError("it hides a Python function")
        if wrapper := wrappers.recognise(value):
            return _Token, (type(value), wrapper.function, wrapper.options())
        reduced = value.__reduce_ex__(5)
        if isinstance(reduced, str):  # It goes by name.
            module = getattr(value, "__module__", None)
            wrapped = getattr(value, "__wrapped__", None)
            return _Token, (type(value), reduced, wrapped or module)
        if len(reduced) > 5:
            return reduced
        # The callable goes among the arguments, since pickle inspects it otherwise.
        return _Token, reduced[:2], *reduced[2:]

    def _describe_tensor(self, tensor: Any) -> tuple[Any, ...]:
        memory = tensor_bytes(tensor)
        if memory is None or self._hasher.size + memory.nbytes > _MAX_BYTES:
            self.opaque.append(tensor)
            return id(tensor), None if self._reuse else tensor_version(tensor)
        layout = tuple(tensor.shape), tensor.stride(), str(tensor.dtype)
        flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
        return type(tensor), layout, flags, self._read(tensor, memory)
