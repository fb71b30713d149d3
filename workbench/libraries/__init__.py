"""The array libraries that kernels, references and callers use. The core sees only NumPy."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, Protocol

from workbench.errors import require
from workbench.schema.dtypes import Array

#: Each is a module of this package, which imports the library of the same name.
NAMES = ("numpy", "torch", "jax")


class Library(Protocol):
    def owns(self, value: object) -> bool:
        """Whether it is one of this library's arrays."""

    def to_host(self, array: Any) -> Array:
        """It waits for the values, and shares their memory and strides where it can."""

    def from_host(self, array: Array) -> Any:
        """It shares the memory and strides where it can."""

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a function of this library's arrays as if it took and gave NumPy's."""


@functools.cache
def named(name: str) -> Library:
    require(name, name)
    library: Any = importlib.import_module(f"{__name__}.{name}")
    return library  # type: ignore[no-any-return]


def name_of(value: Any) -> str | None:
    """That of the library whose array it is. It imports no library."""
    return next((name for name in NAMES if name in sys.modules and named(name).owns(value)), None)


def to_host(value: Any) -> Array:
    """An array of any library, or what NumPy can make one of."""
    return named(name_of(value) or "numpy").to_host(value)
