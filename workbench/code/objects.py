"""What can be told about a user's object from outside, without running its code."""

import argparse
import dataclasses
import enum
import functools
from collections import ChainMap, UserDict
from collections.abc import MutableMapping
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from workbench.code import origins, wrappers
from workbench.code.bytecode import usage_of
from workbench.code.digests import Opaque, torch_module
from workbench.code.snapshot import contents

_MOST_HELD = 64


def attributes(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _is_torch_module(value: Any) -> bool:
    return issubclass(type(value), torch_module())


def is_plain(value: Any) -> bool:
    """Whether it is all in its attributes, as a logger or a generator of random numbers is not."""
    if isinstance(value, enum.Enum):
        return False
    known = isinstance(
        value, SimpleNamespace | argparse.Namespace | UserDict | ChainMap
    ) or _is_torch_module(value)
    return known or dataclasses.is_dataclass(value) or origins.is_users_class(type(value))


def callables(values: Any, depth: int = 4) -> list[Any]:
    """The functions and wrappers in some lists, tuples and dicts."""
    if isinstance(values, list | tuple | dict) and depth and len(values) <= _MOST_HELD:
        inside = values.values() if isinstance(values, dict) else values
        return [each for value in list(inside) for each in callables(value, depth - 1)]
    is_code = type(values) in (FunctionType, functools.partial) or wrappers.recognise(values)
    return [values] if is_code else []


class UnknownWrapper(wrappers.Wrapper):
    """Something that holds a function of the user's, and may keep its results."""

    def __init__(self, value: Any, function: Any) -> None:
        self.value, self.function = value, function


def unknown_wrapper(value: Any) -> UnknownWrapper | None:
    if (
        not callable(value)
        or isinstance(value, type | Opaque | np.vectorize)
        or _is_torch_module(value)
    ):
        return None
    caller: Any
    if type(value) is FunctionType:
        held, caller = [contents(cell) for cell in value.__closure__ or ()], value
        package = value.__globals__.get("__name__")
    else:
        held, caller = list(attributes(value).values()), type(value).__call__
        package = type(value).__module__
    if str(package).partition(".")[0] in ("functools", "contextlib", "jax", "torch", "workbench"):
        return None
    functions = [f for f in callables(held, 1) if f is not value and _is_users(f)]
    has_table = any(isinstance(each, MutableMapping) for each in held)
    if not functions:
        return None
    if type(caller) is FunctionType and origins.is_users(caller.__globals__):
        usage = usage_of(caller.__code__)
        keeps = has_table and (usage.assigns_items or "setdefault" in usage.attributes)
    else:
        keeps = has_table or caller is not value
    return UnknownWrapper(value, functions[0]) if keeps else None


def _is_users(function: Any) -> bool:
    return type(function) is not FunctionType or origins.is_users(function.__globals__)
