"""PyTorch's modules as targets: their arrays and their settings."""

import threading
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import torch

_BARE = set(vars(torch.nn.Module())) - {"training"}
_swapping = threading.RLock()
_ParametrizationList = torch.nn.utils.parametrize.ParametrizationList


def of(target: Any) -> Any:
    """Return the module that the target is, or is a method of, or else None."""
    owner = target.__self__ if type(target) is MethodType else target
    return owner if isinstance(owner, torch.nn.Module) else None


def arrays(module: Any) -> dict[str, Any]:
    return {} if module is None else dict([*module.named_parameters(), *module.named_buffers()])


def operands(module: Any) -> dict[str, Any]:
    """Return its arrays as a kernel takes them: a parametrized one in place of its originals."""
    found = arrays(module)
    if "parametrizations." not in "".join(found):
        return found
    computed = {label: getattr(owner, name) for label, owner, name in _parametrized(module)}
    return computed | {k: v for k, v in found.items() if "parametrizations." not in k}


def _parametrized(module: Any) -> list[tuple[str, Any, str]]:
    return [
        (f"{path}.{name}".lstrip("."), owner, name)
        for path, owner in module.named_modules()
        for name in owner._modules.get("parametrizations") or ()
    ]


class _Given(torch.nn.Module):  # type: ignore[misc]
    """A stand-in for a parametrization whose result is known."""

    def __init__(self, tensor: Any) -> None:
        super().__init__()
        self._tensor = [tensor]

    def forward(self) -> Any:
        return self._tensor[0]


class _Members(dict[str, Any]):
    """A parametrized tensor is computed only if it is asked for, since that may change state."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return value() if isinstance(value, _Given | _ParametrizationList) else value


def attributes(module: Any) -> dict[str, Any]:
    """Return a module's attributes, but for PyTorch's own bookkeeping."""
    return {name: value for name, value in vars(module).items() if name not in _BARE}


def members(module: Any) -> dict[str, Any]:
    plain = {name: value for name, value in attributes(module).items() if name[0] != "_"}
    tables = module._modules, module._modules.get("parametrizations", {}), module._parameters
    return _Members(
        pair
        for table in ({"self": module}, plain, *tables, module._buffers)
        for pair in table.items()
    )


def numbers(module: Any) -> list[Any]:
    """Return the plain values in a module and in the modules inside it."""
    return [
        (name, value)
        for each in module.modules()
        for name, value in each.__dict__.items()
        if isinstance(value, int | float | str) and name[0] != "_"
    ]


def with_arrays(module: Any, own: Mapping[str, Any], call: Callable[[], Any]) -> Any:
    """Make the call while the module has those arrays. Tied weights stay tied."""
    now = arrays(module) if own else {}
    if all(now.get(name) is each for name, each in own.items()):
        return call()
    tables = [
        t for each in module.modules() for t in (each._parameters, each._buffers, each._modules)
    ]
    with _swapping:
        new = {id(each): own[name] for name, each in arrays(module).items() if name in own}
        for label, owner, name in _parametrized(module):
            new |= {id(owner.parametrizations[name]): _Given(own[label])} if label in own else {}
        before = list(map(dict, tables))
        try:
            for table in tables:
                table.update({name: new[id(old)] for name, old in table.items() if id(old) in new})
            return call()
        finally:
            for table, old in zip(tables, before, strict=True):
                table.update(old)
