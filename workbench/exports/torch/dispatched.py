"""The long way, through ops of PyTorch's dispatcher, which compilers and transforms can see.

Each such op takes a call's tensors, and a key that stands for the rest of it. It returns the
outputs, and a token for the backward pass.
"""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from workbench.code.freezing import substituted
from workbench.errors import StaleError
from workbench.exports.calls import Call
from workbench.exports.exported import keeps_state
from workbench.exports.torch import gradients, operators, passes, sites
from workbench.libraries.torch import torch_dtype
from workbench.schema.schema import Arity


def plan(
    function: Any, call: Call, tensors: list[Any], mark: str = ""
) -> tuple[Any, tuple[Any, ...]]:
    """The dispatcher op for a call, and its arguments."""
    instance = function._callee._instance()
    program, name = instance.program, function.__name__
    outline, schema = function._outline(program), program.definition.schema
    if not schema.mutates:
        op = _forward_op(name, keeps_state(program.definition))
        return op, (tensors, sites.key_for(function, outline, call, [], mark))
    places = passes.places(call, instance, tensors)
    mutated, count = places.mutated(), len(schema.outputs)
    if any(port.arity is not Arity.ONE for port in schema.outputs):
        count = sum(map(len, places.infer([tensor.shape for tensor in tensors], "tracing")))
    written = [tensors[index] for index in mutated]
    read = [tensor for index, tensor in enumerate(tensors) if index not in mutated]
    key = sites.key_for(function, outline, call, mutated, mark)
    return _in_place_op(name, count), (written, read, key)


def run(
    function: Any, call: Call, tensors: list[Any], mark: str = ""
) -> tuple[list[int], Sequence[Any]]:
    op, arguments = plan(function, call, tensors, mark)
    if len(arguments) == 3:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            passes.require_backward(function._callee._instance(), [])
        outputs = operators.listed(op(*arguments))
    elif torch._C._are_functorch_transforms_active():  # They cannot see into an autograd kernel.
        outputs = gradients.Forward.apply(op, arguments[-1], *tensors)
    else:
        outputs = op(*arguments)
    return sites.latest.counts, outputs[:-1]


@functools.cache
def _forward_op(name: str, ordered: bool) -> Any:
    op = operators.define(
        name + "_ordered" * ordered, "(Tensor[] inputs, str key) -> Tensor[]", _real, _fake
    )
    operators.library.impl(op, functools.partial(gradients.autograd_kernel, op), "Autograd")
    if ordered:  # Otherwise a compiler may drop or reorder its calls.
        torch.library._register_effectful_op(
            op, torch.library.EffectType.ORDERED, lib=operators.library
        )
    return op


@functools.cache
def _in_place_op(name: str, outputs: int) -> Any:
    """The compiler takes an op that writes only if it has a fixed number of results."""

    def merging(kernel: Any) -> Any:
        def run(written: list[Any], read: list[Any], key: str) -> Any:
            results = kernel(sites.by_key[key].merge(written, read), key)
            return tuple(results) if outputs else results[0]

        return run

    returns = ", ".join(["Tensor"] * (outputs + 1))
    signature = f"(Tensor(a!)[] written, Tensor[] read, str key) -> ({returns})"
    return operators.define(f"{name}_in_place_{outputs}", signature, merging(_real), merging(_fake))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _real(tensors: list[Any], key: str) -> list[Any]:
    site = sites.by_key[key]
    function, outline, call = site.function, site.outline, site.call
    if function._outline(function._callee._instance().program) != outline:
        raise StaleError(
            f"[{function.__name__}] its schema or infer rule has changed since this graph was "
            "traced. Trace it again, or call the compiled function once more."
        )
    instance, result = function._forward(call, tensors)
    sites.latest.counts, outputs = passes.flattened(instance, result)
    given = set(map(id, tensors))  # An op of the dispatcher may not return its input.
    dense = [
        y.clone(memory_format=torch.contiguous_format) if id(y) in given else y.contiguous()
        for y in outputs
    ]
    return [*dense, passes.new_token(instance)]


def _fake(tensors: list[Any], key: str) -> list[Any]:
    function, call = sites.by_key[key].function, sites.by_key[key].call
    places = passes.places(call, function._callee._instance(), tensors)
    specs = places.infer([tensor.shape for tensor in tensors], "tracing", _keeping_symbols)
    sites.latest.counts = [len(port) for port in specs]
    device = tensors[0].device if tensors else "cpu"

    def empty(shape: Any, dtype: Any) -> Any:
        sizes = [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in shape]
        return torch.empty(sizes, dtype=dtype, device=device)

    outputs = [empty(spec.shape, torch_dtype(spec.dtype)) for port in specs for spec in port]
    return [*outputs, empty((), torch.int64)]


def _broadcast_shapes(*shapes: Any) -> Any:
    dims = (dim for shape in shapes if isinstance(shape, tuple) for dim in shape)
    symbolic = any(isinstance(dim, torch.SymInt) for dim in dims)
    return tuple(torch.broadcast_shapes(*shapes)) if symbolic else np.broadcast_shapes(*shapes)


def _keeping_symbols(rule: Any) -> Any:
    """NumPy's `broadcast_shapes`, which most infer rules use, would fix each dynamic dimension."""
    numpy = ModuleType("numpy")
    vars(numpy).update(
        broadcast_shapes=_broadcast_shapes, __getattr__=functools.partial(getattr, np)
    )
    return substituted(rule, {id(np): numpy, id(np.broadcast_shapes): _broadcast_shapes})
