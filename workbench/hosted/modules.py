"""PyTorch's modules as targets: their arrays and their settings."""

import threading
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import torch

_BARE = set(vars(torch.nn.Module())) - {"training"}
_swapping = threading.RLock()


def of(target: Any) -> Any:
    """The module that it is, or is a method of, or else None."""
    owner = target.__self__ if type(target) is MethodType else target
    return owner if isinstance(owner, torch.nn.Module) else None


def arrays(module: Any) -> dict[str, Any]:
    return {} if module is None else dict([*module.named_parameters(), *module.named_buffers()])


def attributes(module: Any) -> dict[str, Any]:
    """Those that are not PyTorch's own bookkeeping."""
    return {name: value for name, value in vars(module).items() if name not in _BARE}


def members(module: Any) -> dict[str, Any]:
    plain = {name: value for name, value in attributes(module).items() if name[0] != "_"}
    return {"self": module, **plain, **module._modules, **module._parameters, **module._buffers}


def numbers(module: Any) -> list[Any]:
    """The plain values in it and the modules inside it."""
    return [
        (name, value)
        for each in module.modules()
        for name, value in each.__dict__.items()
        if isinstance(value, int | float | str) and name[0] != "_"
    ]


def with_arrays(module: Any, own: Mapping[str, Any], call: Callable[[], Any]) -> Any:
    """By identity, so that tied weights stay tied."""
    if not own or all(own.get(name, each) is each for name, each in arrays(module).items()):
        return call()
    tables = [table for each in module.modules() for table in (each._parameters, each._buffers)]
    with _swapping:
        new = {id(each): own[name] for name, each in arrays(module).items() if name in own}
        before = list(map(dict, tables))
        try:
            for table in tables:
                table.update({name: new[id(old)] for name, old in table.items() if id(old) in new})
            return call()
        finally:
            for table, old in zip(tables, before, strict=True):
                table.update(old)
