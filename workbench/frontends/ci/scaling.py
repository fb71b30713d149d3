"""Making a KernelBench task small enough for a CPU, by lowering the integers in its source."""

import ast
import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

#: In elements of the inputs, weights and outputs. This many operations count as one.
_MOST, _OPERATIONS = 2**18, 500
#: Smaller integers are strides, paddings and the like.
_LEAST = 8
_MAKERS = ("get_inputs", "get_init_inputs")


def scale_down(tree: ast.Module, scope: dict[str, Any]) -> None:
    """Run the assignments and the two functions of a task again in its scope, with smaller sizes.

    Equal integers stay equal. Each step halves the largest one that the model can do without.
    """
    statements = [
        each
        for each in tree.body
        if isinstance(each, ast.Assign | ast.AnnAssign) or getattr(each, "name", "") in _MAKERS
    ]
    sizing = ast.Module(statements, [])

    def apply(sizes: Mapping[int, int]) -> None:
        changed = copy.deepcopy(sizing)
        for node in _integers(changed):
            node.value = sizes.get(node.value, node.value)
        exec(compile(changed, scope["__file__"], "exec"), scope)

    def cost(sizes: Mapping[int, int]) -> float:
        try:
            with torch.device("meta"), torch.no_grad():
                apply(sizes)
                return _cost(scope)
        except Exception:
            return math.inf

    apply(_lowered({each.value: each.value for each in _integers(sizing)}, cost))


def _integers(tree: ast.AST) -> list[Any]:
    return [x for x in ast.walk(tree) if isinstance(x, ast.Constant) and type(x.value) is int]


def _lowered(sizes: dict[int, int], cost: Callable[[Mapping[int, int]], float]) -> dict[int, int]:
    now = cost(sizes)
    while _MOST < now < math.inf:
        order = sorted((k for k in sizes if sizes[k] > _LEAST), key=lambda k: -sizes[k])
        # Sizes may have to divide each other, so the last resort is to halve several at once.
        groups = [*([k] for k in order), *(order[:n] for n in range(2, len(order) + 1))]
        options = (sizes | {k: sizes[k] // 2 for k in group} for group in groups)
        found = next(((each, c) for each in options if (c := cost(each)) < now), None)
        if not found:
            break
        sizes, now = found
    return sizes


def _cost(scope: dict[str, Any]) -> float:
    """Raise if the model refuses the sizes."""
    model, inputs = scope["Model"](*scope["get_init_inputs"]()), scope["get_inputs"]()
    found = [*inputs, *model.parameters()]
    with FlopCounterMode(display=False) as counter:
        try:
            found.append(model(*inputs))
        except (RuntimeError, NotImplementedError) as error:
            if "meta" not in str(error).lower():  # Or else it needs values, which says nothing.
                raise
    elements = sum(x.numel() for x in tree_leaves(found) if isinstance(x, torch.Tensor))
    return float(elements + counter.get_total_flops() / _OPERATIONS)
