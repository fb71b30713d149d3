"""Telling whether autograd has seen all that a kernel did."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.libraries.torch import in_transform


def is_whole(inputs: Sequence[Any], outputs: Sequence[Any], *, launches: bool) -> bool:
    """True if a gradient can flow from the outputs to every input that needs one.

    Autograd sees no Triton launch, so a kernel that `launches` also needs a backward of its own.
    """
    ends = [y for y in outputs if y.requires_grad]
    if not ends or in_transform():
        return bool(ends)
    wanted, queue = {*_nodes(inputs)}, _nodes(ends)
    seen = set(queue)
    for node in queue:  # It grows, as far as the inputs.
        earlier = () if node in wanted else (each for each, _ in node.next_functions)
        queue += (new := {*earlier} - seen - {None})
        seen |= new
    custom = torch.autograd.function.BackwardCFunction
    return wanted <= seen and (not launches or any(isinstance(n, custom) for n in seen - wanted))


def _nodes(tensors: Sequence[Any]) -> list[Any]:
    edge = torch.autograd.graph.get_gradient_edge
    return [each.grad_fn or edge(each).node for each in tensors if each.requires_grad]
