"""Writing values as Python expressions."""

import base64
import copyreg
import dataclasses
import enum
import functools
import io
import math
import pathlib
import sys
import textwrap
import zlib
from collections.abc import Callable, Iterable
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any, Protocol

import numpy as np

from workbench import libraries
from workbench.code.digests import is_tensor, torch_module
from workbench.schema.dtypes import Array, is_inexact

WIDTH = 88
MOST_INLINE = 64

_RESTORE = '''def _restored(value, state):
    """An object with that state, made without running its __init__."""
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
    else:
        vars(value).update(state)
    return value'''
_MODULE = '''def _module(cls, attributes, buffers=()):
    """A module with those attributes, made without running its __init__."""
    module = cls.__new__(cls)
    {torch}.nn.Module.__init__(module)
    for name, value in attributes.items():
        if name in buffers:
            module.register_buffer(name, value, persistent=buffers[name])
        else:
            setattr(module, name, value)
    return module'''


class Unwritable(Exception):
    """Its text says what the value is."""


class Context(Protocol):
    def module(self, name: str) -> str:
        """The name under which that module is imported."""

    def code(self, value: Any, hint: str) -> str | None:
        """An expression for a function, class, module or op."""

    def helper(self, text: str) -> None: ...

    def large(self, array: Array, hint: str) -> str:
        """An expression for an array of one of NumPy's own dtypes."""


def joined(opening: str, items: Iterable[str], closing: str = ")") -> str:
    parts = list(items)
    line = ", ".join(parts)
    if len(opening + line) < WIDTH - 16 and "\n" not in line:
        return opening + line + ("," if opening == "(" and len(parts) == 1 else "") + closing
    if all(len(part) < 28 and " " not in part for part in parts):
        rows = textwrap.wrap(line + ",", WIDTH - 16, break_on_hyphens=False)
    else:
        rows = [f"{part}," for part in parts]
    return f"{opening}\n{textwrap.indent(chr(10).join(rows), '    ')}\n{closing}"


def text(value: str) -> str:
    return f'"{repr(value)[1:-1]}"' if '"' not in value and "'" not in value else repr(value)


def packed(array: Array, module: Callable[[str], str]) -> str:
    """Return an expression that holds the whole array. `module` imports one, and gives its name."""
    np.save(file := io.BytesIO(), array)
    encoded = base64.b64encode(zlib.compress(file.getvalue())).decode()
    data = f'{module("zlib")}.decompress({module("base64")}.b64decode("{encoded}"))'
    return f"{module('numpy')}.load({module('io')}.BytesIO({data}))"


class Speller:
    def __init__(self, context: Context) -> None:
        self._context, self._module = context, context.module
        self._open: list[int] = []

    def __call__(self, value: Any, hint: str) -> str:
        """`hint` is what the user calls it."""
        if id(value) in self._open:
            raise Unwritable("a value that contains itself")
        if (plain := self._plain(value) or self._context.code(value, hint)) is not None:
            return plain
        self._open.append(id(value))
        try:
            return (
                self._array(value, hint) or self._container(value, hint) or self._made(value, hint)
            )
        finally:
            self._open.pop()

    def call(self, function: str, hint: str, /, *args: Any, **kwargs: Any) -> str:
        named = (f"{name}={self(value, f'{hint}_{name}')}" for name, value in kwargs.items())
        return joined(f"{function}(", [*(self(value, hint) for value in args), *named])

    def _plain(self, value: Any) -> str | None:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if kind is complex:
            return self.call("complex", "", value.real, value.imag)
        if kind is str:
            return text(value)
        if kind in (type(None), bool, int, float, bytes, range):
            return repr(value)
        if isinstance(value, np.dtype) and not value.fields:
            return f"{self._module('numpy')}.dtype({self._dtype(value)})"
        if kind.__module__ == "torch" and kind.__name__ in ("dtype", "device"):
            name = f'device("{value}")' if kind.__name__ == "device" else str(value).split(".")[1]
            return f"{self._module('torch')}.{name}"
        return "..." if value is ... else None

    def _dtype(self, dtype: np.dtype[Any]) -> str:
        if dtype.type.__module__ == "ml_dtypes":
            return f"{self._module('ml_dtypes')}.{dtype.name}"
        return f"{self._module('numpy')}.{dtype.name}" if dtype.kind in "iufc" else f'"{dtype}"'

    def _numbers(self, array: Array) -> str:
        if array.ndim:
            return joined("[", (self._numbers(np.asarray(row)) for row in array), "]")
        if array.dtype.kind == "f":  # The fewest digits that give the same number.
            return self(float(str(array[()])), "")
        real = is_inexact(array.dtype) and array.dtype.kind != "c"
        return self(float(array) if real else array.item(), "")

    def numpy(self, array: Array, hint: str) -> str:
        numpy, dtype = self._module("numpy"), array.dtype
        if array.size > MOST_INLINE and not dtype.hasobject:
            if dtype.type.__module__ != "ml_dtypes":
                return self._context.large(array, hint)
            bits = self._context.large(array.view(f"u{dtype.itemsize}"), hint)
            return f"{bits}.view({self._dtype(dtype)})"
        if not array.size:
            return f"{numpy}.zeros({array.shape}, {self._dtype(dtype)})"
        return joined(f"{numpy}.array(", [self._numbers(array), self._dtype(dtype)])

    def torch(self, array: Array, hint: str, device: Any) -> str:
        torch = self._module("torch")
        dtype, move = (
            f"{torch}.{array.dtype.name}",
            f'.to("{device}")' if str(device) != "cpu" else "",
        )
        if not array.size:
            return f"{torch}.zeros({array.shape}, dtype={dtype}){move}"
        if array.size <= MOST_INLINE:
            return joined(f"{torch}.tensor(", [self._numbers(array), f"dtype={dtype}"]) + move
        if array.dtype.type.__module__ != "ml_dtypes":
            return f"{torch}.from_numpy({self._context.large(array, hint)}){move}"
        bits = self._context.large(array.view(f"i{array.itemsize}"), hint)
        return f"{torch}.from_numpy({bits}).view({dtype}){move}"

    def _array(self, value: Any, hint: str) -> str | None:
        if isinstance(value, np.generic) and value.dtype.kind in "iufcV":
            return f"{self._dtype(value.dtype)}({self._numbers(np.asarray(value))})"
        if type(value) in (np.ndarray, np.memmap):
            return self.numpy(value, hint)
        if is_tensor(value):
            made = self.torch(libraries.to_host(value), hint, value.device)
            if isinstance(value, sys.modules["torch"].nn.Parameter):
                frozen = ["requires_grad=False"] if not value.requires_grad else []
                return joined(f"{self._module('torch')}.nn.Parameter(", [made, *frozen])
            return made + (".requires_grad_()" if value.requires_grad else "")
        if "jax" in sys.modules and libraries.named("jax").owns(value):
            jax = sys.modules["jax"]
            if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                data = np.asarray(jax.random.key_data(value))
                return self.call(f"{self._module('jax')}.random.wrap_key_data", hint, data)
            return self.call(f"{self._module('jax.numpy')}.asarray", hint, np.asarray(value))
        return None

    def _container(self, value: Any, hint: str) -> str | None:
        kind = type(value)
        if kind is dict:
            pairs = (f"{self(k, hint)}: {self(v, f'{hint}_{k}')}" for k, v in value.items())
            return joined("{", pairs, "}")
        if kind in (list, tuple):
            items = (self(each, hint) for each in value)
            return joined("[", items, "]") if kind is list else joined("(", items)
        if kind is set and value:
            return joined("{", sorted(self(each, hint) for each in value), "}")
        return None

    def _made(self, value: Any, hint: str) -> str:
        def making(*args: Any, **kwargs: Any) -> str:
            return self.call(self(type(value), type(value).__name__), hint, *args, **kwargs)

        if isinstance(value, enum.Enum) and str(value.name).isidentifier():
            return f"{self(type(value), type(value).__name__)}.{value.name}"
        if type(value) is MethodType:
            return f"{self(value.__self__, hint)}.{value.__name__}"
        if type(value) is functools.partial:
            return making(value.func, *value.args, **value.keywords)
        if isinstance(value, pathlib.Path):
            return self.call(f"{self._module('pathlib')}.Path", hint, str(value))
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return making(**value._asdict())
        if isinstance(value, SimpleNamespace) or _is_all_fields(value):
            return making(**vars(value))
        if isinstance(value, torch_module()):
            return self._torch_module(value, hint)
        return self._reduced(value, hint)

    def _torch_module(self, module: Any, hint: str) -> str:
        torch: ModuleType = sys.modules["torch"]
        usual = vars(torch.nn.Module())
        if any(each for name, each in vars(module).items() if name.endswith("_hooks")):
            raise Unwritable(f"a {type(module).__name__} with hooks")
        plain = {k: v for k, v in vars(module).items() if k not in usual or k == "training"}
        attributes = plain | module._parameters | module._buffers | module._modules
        buffers = {name: name not in module._non_persistent_buffers_set for name in module._buffers}
        self._context.helper(_MODULE.format(torch=self._module("torch")))
        return self.call("_module", hint, type(module), attributes, *([buffers] if buffers else []))

    def _reduced(self, value: Any, hint: str) -> str:
        """As pickle would make it."""
        try:
            reducer: Callable[[Any], Any] | None = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
            parts: list[Any] = [*reduced, None, None, None]
            function, args, state, items, pairs = parts[:5]
            assert callable(function)
        except Exception:
            kind = type(value).__name__
            raise Unwritable("an open file" if hasattr(value, "fileno") else f"a {kind}") from None
        contents = [list(items)] if items else [dict(pairs)] if pairs else []
        if function is not getattr(copyreg, "__newobj__"):  # noqa: B009
            made = self.call(self(function, hint), hint, *args, *contents)
        elif contents:
            raise Unwritable(f"a {type(value).__name__}")
        else:
            made = self.call(f"{self(args[0], args[0].__name__)}.__new__", hint, *args)
        if not state:
            return made
        self._context.helper(_RESTORE)
        return joined("_restored(", [made, self(state, hint)])


def _is_all_fields(value: Any) -> bool:
    if not dataclasses.is_dataclass(value) or hasattr(value, "__post_init__"):
        return False
    names = {field.name for field in dataclasses.fields(value) if field.init}
    return names == getattr(value, "__dict__", {}).keys()
