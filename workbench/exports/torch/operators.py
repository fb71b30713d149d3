"""Adding ops to PyTorch's dispatcher, each with a rule for `vmap`."""

import functools
import re
import threading
from typing import Any

import torch

from workbench.errors import UnsupportedError
from workbench.exports.torch import sites

library = torch.library.Library("workbench", "FRAGMENT")
_defined: set[str] = set()
_registering = threading.Lock()


def define(name: str, signature: str, real: Any, fake: Any, *, has_token: bool = True) -> Any:
    """Only profiles and messages need ops of different names to be separate."""
    name = re.sub(r"^(?=\d|_)|\W", "op_", name, flags=re.ASCII)
    with _registering:
        while name in _defined:
            name += "_"
        _defined.add(name)
    library.define(name + signature, tags=[torch.Tag.pt2_compliant_tag])
    library.impl(name, real, "CompositeExplicitAutograd")
    op = getattr(torch.ops.workbench, name).default
    torch.library.register_fake(op, fake, lib=library)
    torch.library.register_vmap(op, functools.partial(_looped, op, has_token), lib=library)
    return op


def listed(results: Any) -> list[Any]:
    return [results] if isinstance(results, torch.Tensor) else list(results)


def _looped(op: Any, has_token: bool, info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
    """The `vmap` rule. An empty batch still has to give shapes, so it runs once on meta tensors."""

    def item(index: int, value: Any, dim: Any) -> Any:
        if isinstance(value, list):
            return [
                item(index, *pair) for pair in zip(value, dim or [None] * len(value), strict=True)
            ]
        if isinstance(value, torch.Tensor) and not info.batch_size:
            shape = [size for axis, size in enumerate(value.shape) if axis != dim]
            return value.new_empty(shape, device="meta")
        return value if dim is None else value.select(dim, index)

    if op._schema.is_mutable and None in (dims[0] or [None] * len(arguments[0])):
        name = sites.by_key[arguments[-1]].function.__name__
        raise UnsupportedError(
            f"[{name}] under vmap, a tensor that it writes to has to be batched too."
        )
    runs = [
        listed(op(*item(index, list(arguments), dims))) for index in range(info.batch_size or 1)
    ]
    count = len(runs[0]) - has_token
    if info.batch_size:
        stacked = [torch.stack([outputs[i] for outputs in runs]) for i in range(count)]
    else:
        stacked = [torch.empty(0, *y.shape, dtype=y.dtype) for y in runs[0][:count]]
    results, places = [*stacked, *runs[0][count:]], [0] * count + ([None] if has_token else [])
    if str(op._schema.returns[0].type) != "Tensor":
        return results, places
    return (tuple(results), tuple(places)) if count else (results[0], None)
