"""Writing the wrappers that libraries put around the user's functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.code import wrappers
from workbench.code.digests import Opaque
from workbench.code.snapshot import Snapshot
from workbench.runtime.pickling import DISPATCHING
from workbench.saving.values import Speller


def _inside(value: Any) -> Any:
    if wrapper := wrappers.recognise(value):
        return wrapper.function
    if parts := wrappers.parts_of(value):
        return next(iter(parts.values()))
    if isinstance(value, Opaque | type) or not callable(value):
        return None
    return value.pyfunc if isinstance(value, np.vectorize) else getattr(value, "__wrapped__", None)


def layers(value: Any) -> list[Any]:
    """The value, then what it wraps, and so on."""
    inner = _inside(value)
    return [value] if inner is None or inner is value else [value, *layers(inner)]


def making(value: Any, spell: Speller, module: Callable[[str], str], hint: str) -> str | None:
    """The call that makes something which no statement of the user's defines."""
    if isinstance(value, type) and hasattr(value, "_fields"):
        return spell.call(
            f"{module('collections')}.namedtuple", hint, value.__name__, value._fields
        )
    wrapper = wrappers.recognise(value)
    if not (wrapper and wrapper.maker):
        return None
    home, name = wrapper.maker.rsplit(".", 1)
    options = {key: each for key, each in wrapper.keywords().items() if each != ()}
    inner = spell(wrapper.function, getattr(wrapper.function, "__name__", hint).strip("<>"))
    maker = f"{module(home)}.{name}"
    if home == "jax" and options:
        maker = spell.call(f"{module('functools')}.partial", hint, __import__("jax").jit, **options)
    elif options:
        maker = spell.call(maker, hint, **options)
    return f"{maker}({inner})"


def attached(value: Any, name: str, snapshot: Snapshot, spell: Speller) -> list[str]:
    """The statements that attach a custom op's or derivative's rules, or a dispatcher's cases."""
    lines = []
    for depth, layer in enumerate(layers(value)):
        parts = snapshot.objects.get(id(layer), (None, wrappers.parts_of(layer)))[1]
        calls = [*wrappers.attaching_calls(parts)]
        if getattr(layer, "__code__", None) is DISPATCHING:
            calls += [
                ("register", pair, {}) for pair in layer.registry.items() if pair[0] is not object
            ]
        for method, args, kwargs in calls:
            owner = name + ".__wrapped__" * depth
            lines.append(
                spell.call(
                    f"{owner}.{method}", f"{name}_{method.rpartition('_')[2]}", *args, **kwargs
                )
            )
    return lines
