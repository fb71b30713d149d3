"""PyTorch's modules as targets: their arrays, their settings, and copies of them."""

import copy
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


def copied(module: Any, copy_tensor: Callable[[Any], Any]) -> Any:
    """With its own tensors and no hooks. It shares its other attributes."""

    def tensor(value: Any) -> Any:
        if isinstance(value, torch.nn.Parameter):
            with torch.inference_mode(False):
                return torch.nn.Parameter(copy_tensor(value), value.requires_grad)
        return copy_tensor(value) if isinstance(value, torch.Tensor) else value

    new = object.__new__(type(module))
    torch.nn.Module.__init__(new)
    plain = attributes(module).items()
    vars(new).update({k: tensor(v) for k, v in plain if of(v) is not module})
    new._parameters.update({name: tensor(each) for name, each in module._parameters.items()})
    new._buffers.update({name: tensor(each) for name, each in module._buffers.items()})
    new._modules.update(
        {k: m if m is None else copied(m, copy_tensor) for k, m in module._modules.items()}
    )
    new._non_persistent_buffers_set = copy.copy(module._non_persistent_buffers_set)
    return new
