"""The forward and backward passes on plain CPU tensors, however PyTorch came to ask for them."""

import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from workbench.errors import StaleError, UnsupportedError
from workbench.exports import calls
from workbench.exports.calls import Call
from workbench.exports.exported import Exported, token_of
from workbench.exports.torch.tensors import to_array, to_tensor
from workbench.runtime.instance import Instance
from workbench.schema.dtypes import is_inexact


class _Token(np.ndarray[Any, Any]):
    instance: Instance


class Passes(Exported):
    def __init__(self, callee: Any) -> None:
        super().__init__(callee)
        self._latest: weakref.ref[Instance] | None = None

    def _forward(self, call: Call, tensors: Sequence[Any]) -> tuple[Instance, list[int], list[Any]]:
        """The instance that ran, the length of each output, and the flattened outputs."""
        arrays = [to_array(tensor) for tensor in tensors]
        callee = self._callee
        _, instance, inputs, _, ports = callee._route().observe(*call.on(arrays), callee._backend)
        if self._latest is None or self._latest() is not instance:
            self._note_edit(instance)
        schema = instance.program.definition.schema
        if not schema.mutates:
            return (
                instance,
                [len(port) for port in ports],
                [to_tensor(y) for port in ports for y in port],
            )
        given = {id(array): tensor for array, tensor in zip(arrays, tensors, strict=True)}
        for declared, port in zip(schema.inputs, inputs, strict=True):
            for array in port if declared.mutated else ():
                if (tensor := given.get(id(array))) is not None:
                    if tensor.is_conj() or tensor.is_neg():
                        tensor.copy_(to_tensor(array))  # The kernel wrote to a resolved copy.
                    torch.autograd.graph.increment_version(tensor)
        outputs = [given[id(y)] if id(y) in given else to_tensor(y) for port in ports for y in port]
        return instance, [len(port) for port in ports], outputs

    def _note_edit(self, instance: Instance) -> None:
        if self._latest is not None and torch._C._current_graph_task_id() != -1:
            refuse_recomputation(self.__name__)
        self._latest = weakref.ref(instance)


def backward(
    call: Call,
    instance: Instance,
    counts: Sequence[int],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    upstream: Sequence[Any],
) -> list[Any]:
    """A gradient or None for each input."""
    ys = [to_array(output) for output in outputs]
    gs = [
        None if not is_inexact(y.dtype) else np.zeros_like(y) if g is None else to_array(g)
        for y, g in zip(ys, upstream, strict=True)
    ]
    xs = [to_array(x) for x in inputs]
    found = call.gradients(instance, xs, calls.nested(counts, ys), calls.nested(counts, gs))
    return [None if g is None or not is_inexact(g.dtype) else to_tensor(g) for g in found]


def new_token(instance: Instance) -> Any:
    """A tensor whose memory keeps the instance alive, and whose value finds it."""
    token = np.array(token_of(instance)).view(_Token)
    token.instance = instance
    return torch.from_numpy(token)


def require_backward(instance: Instance, outputs: Sequence[Any]) -> None:
    program = instance.program
    wanted = program.definition.schema.mutates or any(map(is_differentiable, outputs))
    if "backward" not in program.capabilities and wanted:
        raise UnsupportedError(
            f"[{program.name}] has no backward rule, but was given a tensor that requires grad. "
            "Attach a rule with @op.backward, or call it under torch.no_grad()."
        )


def is_differentiable(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def refuse_recomputation(op: str) -> NoReturn:
    raise StaleError(
        f"[{op}] was edited between a checkpointed forward pass and its backward pass, which "
        "would compute it again with other code. Run the forward pass again."
    )


def refuse_double_backward(op: str) -> NoReturn:
    raise UnsupportedError(
        f"[{op}] its backward rule is NumPy code, which PyTorch cannot differentiate again."
    )
