"""Autograd for the dispatcher's ops. A forward op's token names the revision that ran."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from workbench.exports.exported import instance_of, refuse_derivative
from workbench.exports.torch import operators, passes, saving, sites
from workbench.schema.schema import nested


def autograd_kernel(op: Any, tensors: list[Any], key: str) -> list[Any]:
    wanted = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if wanted or torch.autograd.forward_ad._current_level >= 0:
        return list(Forward.apply(op, key, *tensors))
    return list(Forward.forward(op, key, *tensors))


def run(
    key: str,
    token: Any,
    counts: list[int],
    saved: Sequence[Any],
    upstream: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    inputs = saved[: len(saved) - len(upstream)]
    filled = [
        torch.zeros_like(y) if g is None else g
        for y, g in zip(saved[len(inputs) :], upstream, strict=True)
    ]
    found = iter(_Backward.apply(key, (*counts, *needs), token, *saved, *filled))
    return [next(found) if passes.is_differentiable(x) else None for x in inputs]


@functools.cache
def _backward_op(name: str) -> Any:
    tensors = "Tensor token, Tensor[] inputs, Tensor[] outputs, Tensor[] upstream"
    signature = f"({tensors}, int[] counts, bool[] needs, str key) -> Tensor[]"
    return operators.define(
        f"{name}_backward", signature, _real_backward, _fake_backward, has_token=False
    )


def _real_backward(
    token: Any,
    inputs: list[Any],
    outputs: list[Any],
    upstream: list[Any],
    counts: list[int],
    needs: list[bool],
    key: str,
) -> list[Any]:
    site = sites.by_key[key]
    instance = instance_of(int(token), site.function.__name__)
    found = passes.backward(site.call, instance, counts, inputs, outputs, upstream, needs)
    pairs = ((x, g) for x, g in zip(inputs, found, strict=True) if passes.is_differentiable(x))
    return [x.new_zeros(x.shape) if g is None else g.contiguous() for x, g in pairs]


def _fake_backward(token: Any, inputs: list[Any], *_: Any) -> list[Any]:
    return [x.new_empty(x.shape) for x in inputs if passes.is_differentiable(x)]


class _Opaque(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Any:
        refuse_derivative(ctx.op, "forward-mode derivative (jvp)")


class Forward(_Opaque):
    @staticmethod
    def forward(op: Any, key: str, *tensors: Any) -> tuple[Any, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(op(list(tensors), key))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        (_, ctx.key, *tensors), (*outputs, token) = inputs, output
        site = ctx.site = sites.by_key[ctx.key]  # It has to last until the backward pass.
        ctx.counts, ctx.op = sites.latest.counts, site.function.__name__
        saved = [*tensors, *outputs]
        if any(ctx.needs_input_grad):
            instance = site.function._callee._instance()
            passes.require_backward(instance, outputs)
            passes.places(site.call, instance, tensors).require_inputs(ctx.needs_input_grad[2:])
            # A traced graph has to outlast edits to the rule, and overwrites nothing anyway.
            if not (torch._C._len_torch_dispatch_stack() or torch._guards.detect_fake_mode(saved)):
                pairs = zip(
                    saved, saving.needed(site.call, instance, tensors, ctx.counts), strict=True
                )
                saved = [t if read else t.new_empty(()).expand(t.shape) for t, read in pairs]
        ctx.save_for_backward(token, *saved)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        token, *saved = ctx.saved_tensors
        return (
            None,
            None,
            *run(ctx.key, token, ctx.counts, saved, upstream[:-1], ctx.needs_input_grad[2:]),
        )


class _Backward(_Opaque):
    """It is there to refuse a second derivative, which would otherwise pass for zero."""

    @staticmethod
    def forward(key: str, numbers: tuple[int, ...], token: Any, *tensors: Any) -> tuple[Any, ...]:
        """`numbers` are the counts of the outputs, and then whether each gradient is needed."""
        counts, needs = ([n for n in numbers if type(n) is kind] for kind in (int, bool))
        total = sum(counts)
        groups = nested([len(tensors) - 2 * total, total, total], tensors)
        op = _backward_op(sites.by_key[key].function.__name__)
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(op(token, *groups, counts, needs, key))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.op = sites.by_key[inputs[0]].function.__name__

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        refuse_derivative(ctx.op, "second derivative")
