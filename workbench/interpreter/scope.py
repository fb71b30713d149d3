"""Simulating a GPU for one call of an op on CPU tensors, and for its backward pass."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from workbench.interpreter.cuda import placement, replacing, state


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function with its launches interpreted. On a GPU's tensors, it is a plain call."""
    given = _tensors((args, kwargs))
    with torch._C.DisableTorchFunction():
        is_meta = any(each.is_meta for each in given)
        is_plain = not all(each.is_cpu or each.is_meta for each in given)
        is_plain |= bool(state.whole and (not given or any(map(placement.is_on_gpu, given))))
    if is_plain:
        return function(*args, **kwargs)
    start = torch._C._autograd._get_sequence_nr()
    with replacing.for_one_call("meta" if is_meta else "cpu"):
        result = function(*args, **kwargs)
    queue = [each.grad_fn for each in (*_tensors(result), *given)]
    seen, end = set(), torch._C._autograd._get_sequence_nr()
    for node in queue:  # It grows, through the nodes that this call has made.
        if node is not None and node not in seen and start <= node._sequence_nr() < end:
            seen.add(node)
            queue += [earlier for earlier, _ in node.next_functions]
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                node.is_on_gpu, node.apply = False, functools.partial(_backward, weakref.ref(node))
    return result


def _tensors(value: Any) -> list[Any]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def _backward(node: "weakref.ref[Any]", *gradients: Any) -> Any:
    context: Any = node()
    return call(type(context).apply, context, *gradients)
