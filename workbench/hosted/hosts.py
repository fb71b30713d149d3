"""What differs between the libraries that an op can be written in. This class is NumPy's."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from workbench import libraries
from workbench.errors import UnsupportedError, require
from workbench.libraries import nesting
from workbench.schema.arrays import strided_copy
from workbench.schema.dtypes import Array

#: From a list of arrays to a list of arrays.
Flat = Callable[[Sequence[Any]], list[Any]]
#: From the inputs, the outputs and their gradients to the inputs' gradients, any of them None.
Backward = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], list[Any]]

ANY_SIGNATURE = inspect.signature(lambda *args, **kwargs: None)


class Host:
    name = title = "numpy"
    differentiates = False
    #: Whether each new shape costs a compilation, so that it is worth keeping.
    compiles = False

    def __init__(self) -> None:
        self.library = libraries.named(self.name)

    def __reduce__(self) -> Any:
        return named, (self.name,)

    # Arrays

    def is_input(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def is_output(self, value: Any) -> bool:
        return self.library.owns(value)

    def misfit(self, array: Any) -> str:
        """Return why an array cannot be brought to the host, or nothing."""
        return ""

    def copy(self, array: Any) -> Any:
        """Return a copy with the same strides, and no history."""
        return strided_copy(array)

    def copy_all(self, value: Any, *, detached: bool = False) -> Any:
        """Copy nested arrays and the objects around them. `detached` inputs need no gradient."""
        return nesting.copied(value, self.is_input, lambda arrays: map(self.copy, arrays))

    def private_copy(self, target: Any) -> Any:
        """Return the target, or if it has state, a copy that shares only its parameters."""
        return target

    def device(self, array: Any) -> Any:
        return None

    def to_host(self, array: Any) -> Array:
        return self.library.to_host(array)

    def from_host(self, array: Array, device: Any) -> Any:
        return array

    def wait(self, arrays: Sequence[Any]) -> None:
        """Wait until the device has computed them."""

    # Targets

    def unwrap(self, target: Any) -> Any:
        """Return the object that has the target's code, if the target only names it."""
        return target

    def name_of(self, target: Any) -> str:
        inner = target.func if isinstance(target, functools.partial) else target
        return str(getattr(inner, "__name__", type(inner).__name__))

    def signature(self, target: Any) -> inspect.Signature:
        try:
            return inspect.signature(target)
        except (TypeError, ValueError):
            return ANY_SIGNATURE

    def callable(self, target: Any) -> Any:
        return target

    def is_module(self, value: Any) -> bool:
        return False

    def settings(self, target: Any) -> Any:
        """Return all about a module but its arrays, as plain data."""

    def own_arrays(self, target: Any) -> dict[str, Any]:
        """Return a module's parameters and buffers."""
        return {}

    def extras(self, target: Any) -> dict[str, Any]:
        """Return what a kernel may ask a module for by name."""
        return {}

    def with_own(self, target: Any, own: Mapping[str, Any], call: Callable[[], Any]) -> Any:
        """Call it while a module has those arrays in place of its own."""
        return call()

    def state(self, target: Any, given: Mapping[str, Any]) -> list[str]:
        """Return the names of the arrays that the target updates as a side effect."""
        return []

    def may_write(self, target: Any, given: Mapping[str, Any]) -> tuple[list[str], bool]:
        """Return the arguments that the target declares it writes to, and whether it may write to
        any.
        """
        return [], False

    def is_opaque(self, target: Any) -> bool:
        """True if the library goes by what is declared about the target, and cannot look inside."""
        return self.name == "numpy"

    # Running

    @contextlib.contextmanager
    def looking(self, arrays: Sequence[Any], autocast: str = "") -> Iterator[None]:
        """Make a call for a diff or a view repeatable."""
        yield

    def autocast(self) -> str:
        """Return the name of the dtype that autocast is on for, or nothing."""
        return ""

    def prepared(self, function: Flat) -> Flat:
        """Return the function, made ready for a view that will call it many times."""
        return function

    def vjp(self, function: Flat, arrays: Sequence[Any]) -> tuple[list[Any], Flat]:
        raise UnsupportedError("A captured NumPy function has no gradient. Define it with wb.op.")

    def backward_pass(
        self, function: Flat, arrays: Sequence[Any], outputs: Sequence[Any]
    ) -> Callable[[], Any]:
        """Return a forward and a backward pass to time, with the outputs as their own gradients."""
        return lambda: self.vjp(function, arrays)[1](outputs)

    def specs(self, function: Flat, specs: Sequence[Any], device: Any) -> list[tuple[Any, Any]]:
        """Return the outputs' shapes and dtypes, with nothing computed."""
        raise NotImplementedError("NumPy has no fake implementations")

    def with_gradient(self, forward: Flat, backward: Backward, arrays: Sequence[Any]) -> list[Any]:
        return forward(arrays)

    def with_fallback(
        self, forward: Flat, backward: Backward, launches: bool, arrays: Sequence[Any]
    ) -> list[Any]:
        """Call `forward`, with a gradient.

        `backward` is used only if the library cannot differentiate all of `forward`.
        """
        return forward(arrays)

    def differentiates_all(self, forward: Flat, arrays: Sequence[Any], launches: bool) -> bool:
        """True if `with_fallback` would not use its `backward`."""
        return False

    def export(self, op: Any) -> Any:
        """Return a NumPy op as a function of this library."""
        return op

    def traceable(
        self, target: Any, call: Callable[..., Any], digest: str, direct: Any
    ) -> Callable[..., Any]:
        """Return `call(args, kwargs, own arrays, traced)` as a function that compilers can take.

        They may call `direct` in its place, if there is one and the arrays are on a device.
        """
        return lambda *args, **kwargs: call(args, kwargs, {}, False)

    def marked(self, function: Callable[..., Any], fingerprint: Any) -> Callable[..., Any]:
        """Return the function, with a mark of its revision for a compiler's cache."""
        return function

    def announce_edit(self) -> None:
        """Tell the library that compiled callers of an op are out of date."""


@functools.cache
def named(name: str) -> Host:
    require(name, name)
    return Host() if name == "numpy" else importlib.import_module(f"workbench.hosted.{name}").HOST
