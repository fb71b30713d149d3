"""The forward and backward passes on plain CPU tensors, however PyTorch came to ask for them."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch._C._functorch import is_legacy_batchedtensor

from workbench.errors import StaleError, UnsupportedError
from workbench.exports.calls import Call, Places
from workbench.exports.exported import Exported, token_of
from workbench.libraries.torch import from_host, in_backward, numpy_dtype, to_host
from workbench.runtime.instance import Instance
from workbench.schema.dtypes import is_inexact
from workbench.schema.schema import nested

_numpy, _from_numpy = torch.Tensor.numpy, torch.from_numpy


class _Token(np.ndarray[Any, Any]):
    instance: Instance


class Passes(Exported):
    def __init__(self, callee: Any) -> None:
        super().__init__(callee)
        #: The instance that ran last, and whether it writes to its inputs.
        self._latest: Callable[[], Instance | None] = lambda: None
        self._mutates = self._has_run = False
        #: Whether that began outside a backward pass, as an op that only a hook calls does not.
        self._ran_forward = False
        #: Autograd's nodes with lower numbers are from before the last edit.
        self._first_node = 0

    def _forward(self, call: Call, tensors: Sequence[Any]) -> tuple[Instance, Any]:
        """The instance that ran, and its result with tensors for arrays."""
        try:  # Each Python frame here would be a twentieth of a call.
            arrays = list(map(_numpy, tensors))
        except (TypeError, RuntimeError):
            arrays = list(map(to_host, tensors))
        args, kwargs = (arrays, call.kwargs) if call.args is None else call.on(arrays)
        result, instance = self._callee._call_with_instance(*args, **kwargs)
        if self._latest() is not instance:
            self._note_edit(instance)
        elif self._first_node and _is_recomputing_for(self._first_node):
            refuse_recomputation(self.__name__)
        if type(result) is np.ndarray and not self._mutates:
            try:
                return instance, _from_numpy(result)
            except (TypeError, ValueError):
                pass
        schema = instance.program.definition.schema
        written = {}
        for index in places(call, instance, tensors).mutated() if schema.mutates else ():
            tensor = written[id(arrays[index])] = tensors[index]
            if tensor.is_conj() or tensor.is_neg():
                tensor.copy_(from_host(arrays[index]))  # The kernel wrote to a resolved copy.
            torch.autograd.graph.increment_version(tensor)
        ports = schema.ports_of(result)
        return instance, schema.nest_outputs(
            [[written[id(y)] if id(y) in written else from_host(y) for y in port] for port in ports]
        )

    def _note_edit(self, instance: Instance) -> None:
        backward = in_backward()
        recomputing, self._ran_forward = backward and self._ran_forward, not backward
        self._mutates = bool(instance.program.definition.schema.mutates)
        if self._has_run and not backward:  # A checkpoint around this call has its node already.
            self._first_node = torch.autograd._get_sequence_nr() - 1
        self._latest, self._has_run = weakref.ref(instance), True
        if recomputing:
            refuse_recomputation(self.__name__)


def _is_recomputing_for(first_node: int) -> bool:
    """Whether a backward pass is computing a forward pass again that is older than that node."""
    node = torch._C._current_autograd_node()
    recomputes = node and node.name() in ("CheckpointFunctionBackward", "CompiledFunctionBackward")
    return bool(recomputes and node._sequence_nr() < first_node)


def places(call: Call, instance: Instance, tensors: Sequence[Any]) -> Places:
    return call.places(instance, [numpy_dtype(tensor.dtype) for tensor in tensors])


def flattened(instance: Instance, result: Any) -> tuple[list[int], tuple[Any, ...]]:
    """The length of each output, and their tensors."""
    ports = instance.program.definition.schema.ports_of(result)
    return [len(port) for port in ports], tuple(y for port in ports for y in port)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def backward(
    call: Call,
    instance: Instance,
    counts: Sequence[int],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    upstream: Sequence[Any],
    needs: Sequence[bool] | None = None,
) -> list[Any]:
    """A gradient or None for each input."""
    if any(g is not None and is_legacy_batchedtensor(g) for g in upstream):
        raise UnsupportedError(
            f"[{instance.program.name}] cannot take batched gradients. Use torch.func.jacrev, or "
            "leave out vectorize=True."
        )
    ys = [to_host(output) for output in outputs]
    gs = [
        None if not is_inexact(y.dtype) else np.zeros_like(y) if g is None else to_host(g)
        for y, g in zip(ys, upstream, strict=True)
    ]
    xs = [to_host(x) for x in inputs]
    found = call.gradients(instance, xs, nested(counts, ys), nested(counts, gs), needs)
    return [None if g is None or not is_inexact(g.dtype) else from_host(g) for g in found]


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
