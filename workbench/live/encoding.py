"""A call's arguments as JSON and named arrays, and back.

A class is stored as its name, and found again only among those that are imported already. Nothing
that a file names is ever called.
"""

import dataclasses
import enum
import math
import sys
from collections import namedtuple
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench import libraries
from workbench.code.digests import is_tensor, torch_module
from workbench.runtime.definition import Definition
from workbench.schema.arrays import strided_copy
from workbench.schema.dtypes import Array, as_dtype

_NATIVE = {"bool", "float16", "bfloat16", "float32", "float64"}
_NATIVE |= {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
_SEQUENCES = {"tuple": tuple, "set": set, "bytes": bytes}


class Unencodable(Exception):
    """Its text says what the value is."""


def _is_module(cls: type) -> bool:
    return issubclass(cls, torch_module())


def _is_data(cls: type) -> bool:
    return _is_module(cls) or dataclasses.is_dataclass(cls) or cls.__name__.endswith("Config")


def _name(code: Any) -> str:
    return f"{code.__module__}:{code.__qualname__}"


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in (type(None), bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (float, complex):
            return {kind.__name__: str(value)}
        if kind is list:
            return list(map(self, value))
        if isinstance(value, enum.Enum):
            return {"enum": _name(kind), "member": value.name}
        if hasattr(value, "_asdict"):
            return {"namedtuple": _name(kind), "fields": self._named(value._asdict())}
        for name, base in _SEQUENCES.items():
            if isinstance(value, base):
                return {name: list(map(self, value))}
        if isinstance(value, dict):
            return {"dict": [[self(key), self(each)] for key, each in value.items()]}
        if kind is slice:
            return {"slice": self([value.start, value.stop, value.step])}
        if isinstance(value, np.dtype) or (isinstance(value, type) and hasattr(value, "dtype")):
            return {"dtype": np.dtype(value).name}
        if kind.__module__ == "torch" and kind.__name__ in ("dtype", "device"):
            return {f"torch {kind.__name__}": str(value).removeprefix("torch.")}
        if library := libraries.name_of(value):
            return self._array(library, value)
        if _is_data(kind):
            return {
                "object": _name(kind),
                "state": self._named(vars(value), lenient=_is_module(kind)),
            }
        name, functional = getattr(value, "__name__", ""), sys.modules.get("torch.nn.functional")
        if functional and getattr(functional, name, None) is value:
            return {"torch function": name}
        raise Unencodable(f"a {kind.__name__}")

    def _named(self, values: Mapping[str, Any], *, lenient: bool = False) -> dict[str, Any]:
        """A module may hold anything, and a kernel reads little of it."""
        found: dict[str, Any] = {}
        for name, value in values.items():
            try:
                found |= {} if lenient and "_hook" in name else {name: self(value)}
            except Unencodable:
                if not lenient:
                    raise
        return found

    def _array(self, library: str, value: Any) -> dict[str, Any]:
        more: dict[str, Any] = {"scalar": True} if isinstance(value, np.generic) else {}
        if library == "jax" and not isinstance(value.dtype, np.dtype):
            value, more = sys.modules["jax"].random.key_data(value), {"key": True}
        array = libraries.to_host(value)
        strides = [step // array.itemsize for step in array.strides]
        if is_tensor(value):
            strides, more = list(value.stride()), {"device": str(value.device)}
            if isinstance(value, sys.modules["torch"].nn.Parameter):
                more["parameter"] = value.requires_grad
        name, dense = str(len(self.arrays)), array.copy()
        self.arrays[name] = (
            dense if dense.dtype.name in _NATIVE else dense.reshape(-1).view(np.uint8)
        )
        described = {"library": library, "dtype": array.dtype.name, "shape": list(array.shape)}
        return {"array": name, **described, "strides": strides, **more}


class Decoder:
    def __init__(self, arrays: Mapping[str, Any], definition: Definition) -> None:
        self._arrays = arrays
        code = getattr(definition.code, "execute", definition.code)
        self._scopes = [getattr(code, "__globals__", {}), vars(sys.modules["__main__"])]

    def __call__(self, data: Any) -> Any:
        match data:
            case list():
                return list(map(self, data))
            case {"array": name}:
                return self._array(self._arrays[name]["data"], data)
            case {"float": text}:
                return float(text)
            case {"complex": text}:
                return complex(text)
            case {"dict": pairs}:
                return {self(key): self(value) for key, value in pairs}
            case {"slice": ends}:
                return slice(*self(ends))
            case {"dtype": name}:
                return as_dtype(name)
            case {"torch dtype": name} if type(getattr(_torch(), name)) is _torch().dtype:
                return getattr(_torch(), name)
            case {"torch device": name}:
                return _device(name)
            case {"torch function": name} if not name.startswith("_"):
                return getattr(_torch().nn.functional, name)
            case {"enum": name, "member": member}:
                return self._class(name, lambda cls: issubclass(cls, enum.Enum))[member]
            case {"namedtuple": name, "fields": fields}:
                try:
                    cls = self._class(name, lambda cls: getattr(cls, "_fields", 0) == tuple(fields))
                except Unencodable:
                    return namedtuple("Fields", fields)(*map(self, fields.values()))
                return cls._make(map(self, fields.values()))
            case {"object": name, "state": state}:
                value = object.__new__(cls := self._class(name, _is_data))
                if _is_module(cls):
                    _torch().nn.Module.__init__(value)
                vars(value).update({key: self(each) for key, each in state.items()})
                return value
            case dict():
                ((kind, items),) = data.items()
                return _SEQUENCES[kind](self(items))
        return data

    def _class(self, name: str, fits: Any) -> Any:
        module, _, qualified = name.partition(":")
        for scope in [getattr(sys.modules.get(module), "__dict__", {}), *self._scopes]:
            first, *rest = qualified.rpartition("<locals>.")[2].split(".")
            found = scope.get(first)
            for part in rest:
                found = getattr(found, part, None)
            if isinstance(found, type) and fits(found):
                return found
        raise Unencodable(f"a {qualified}, which is not known here. Import it from {module} first")

    def _array(self, raw: bytes, data: dict[str, Any]) -> Any:
        dtype = as_dtype(data["dtype"])
        dense = np.frombuffer(raw, dtype).reshape(data["shape"])
        array = strided_copy(dense, tuple(step * dtype.itemsize for step in data["strides"]))
        if data["library"] == "numpy":
            return array[()] if data.get("scalar") else array
        made = libraries.named(data["library"]).from_host(array)
        if data.get("key"):
            return sys.modules["jax"].random.wrap_key_data(made)
        made = made.to(_device(data["device"])) if "device" in data else made
        return _torch().nn.Parameter(made, data["parameter"]) if "parameter" in data else made


def _torch() -> Any:
    libraries.named("torch")
    return sys.modules["torch"]


def _device(name: str) -> Any:
    """The CPU, where there is no such device."""
    device, torch = _torch().device(name), _torch()
    is_here = device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    return device if is_here else torch.device("cpu")
